{{- /*
After the delete, not before it: a controller that still ran would taint a dead node again. By then the release's
account and ConfigMap are gone, so the hook brings its own.
*/}}
{{- if and .Values.cleanup.enabled (has .Values.placement (list "workload" "hosted")) }}
{{- $name := print (include "nodebridge.name" .) "-cleanup" }}
{{- $hosted := eq .Values.placement "hosted" }}
{{- $lease := include "nodebridge.lease" . | fromYaml }}
{{- $hook := dict "helm.sh/hook" "post-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $metadata := dict "name" $name "namespace" .Release.Namespace "labels" (include "nodebridge.labels" . | fromYaml) "annotations" $hook }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- toYaml $metadata | nindent 2 }}
automountServiceAccountToken: {{ not $hosted }}
{{- if and .Values.rbac.create (not $hosted) }}
{{- $grant := dict "root" . "name" $name "annotations" $hook "subjects" (list (dict "kind" "ServiceAccount" "name" $name "namespace" .Release.Namespace)) }}
{{ include "nodebridge.grant" (merge (dict "rules" (include "nodebridge.rules.cleanup" .)) $grant) }}
{{ include "nodebridge.grant" (merge (dict "rules" (include "nodebridge.rules.cleanupLease" .) "namespace" $lease.namespace) $grant) }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- toYaml $metadata | nindent 2 }}
data:
  config.yaml: |
    apiVersion: nodebridge.io/v1alpha1
    kind: Config
    leaderElection:
      {{- toYaml $lease | nindent 6 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- toYaml (mergeOverwrite (deepCopy $metadata) (dict "annotations" (dict "helm.sh/hook-weight" "1"))) | nindent 2 }}
spec:
  activeDeadlineSeconds: 270
  template:
    metadata:
      labels:
        {{- toYaml (merge (dict "app.kubernetes.io/component" "cleanup") $metadata.labels .Values.podLabels) | nindent 8 }}
    spec:
      serviceAccountName: {{ $name }}
      restartPolicy: OnFailure
      {{- include "nodebridge.pod" . | nindent 6 }}
      containers:
        - name: cleanup
          {{- include "nodebridge.image" . | nindent 10 }}
          args:
            - cleanup
            - --yes
            - --config=/etc/nodebridge/config/config.yaml
            {{- if $hosted }}
            {{- include "nodebridge.kubeconfigFlag" . | nindent 12 }}
            {{- end }}
          {{- with .Values.extraEnv }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          resources:
            {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            {{- include "nodebridge.securityContext" . | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/nodebridge/config, readOnly: true}
            {{- if $hosted }}
            {{- include "nodebridge.kubeconfigMount" . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        {{- if $hosted }}
        {{- include "nodebridge.kubeconfigVolume" . | nindent 8 }}
        {{- end }}
{{- end }}
