{{- /*
After the delete, not before it: a controller that still ran would taint a dead node again. By then the release's
account and ConfigMap are gone, so the hook brings its own.
*/}}
{{- if and .Values.cleanup.enabled (has .Values.placement (list "workload" "hosted")) }}
{{- $name := print (include "nodebridge.name" .) "-cleanup" }}
{{- $hosted := eq .Values.placement "hosted" }}
{{- $enrolls := include "nodebridge.enrolls" . }}
{{- $lease := include "nodebridge.lease" . | fromYaml }}
{{- $hook := dict "helm.sh/hook" "post-delete" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
{{- $metadata := dict "name" $name "namespace" .Release.Namespace "labels" (include "nodebridge.labels" . | fromYaml) "annotations" $hook }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- toYaml $metadata | nindent 2 }}
automountServiceAccountToken: {{ or (not $hosted) (not (empty $enrolls)) }}
{{- $grant := dict "root" . "name" $name "annotations" $hook "subjects" (list (dict "kind" "ServiceAccount" "name" $name "namespace" .Release.Namespace)) }}
{{- if and .Values.rbac.create $enrolls }}
{{ include "nodebridge.grant" (merge (dict "rules" (include "nodebridge.enroll.rules.admin" .) "namespace" .Release.Namespace) $grant) }}
{{- else if and .Values.rbac.create (not $hosted) }}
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
  {{- $args := list "cleanup" "--yes" }}
  {{- if $enrolls }}
  {{- $args = concat (list "unenroll" (print "--account=" (include "nodebridge.name" .))) (include "nodebridge.enroll.adminFlags" . | fromYamlArray) }}
  {{- end }}
  {{- $args = append $args "--config=/etc/nodebridge/config/config.yaml" }}
  {{- $job := dict "root" . "component" "cleanup" "account" $name "configMap" $name "args" $args "restartPolicy" "OnFailure" }}
  {{- include "nodebridge.jobPod" (set $job "mountsKubeconfig" (and $hosted (not $enrolls))) | nindent 2 }}
{{- end }}
