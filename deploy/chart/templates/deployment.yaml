{{- if ne .Values.placement "tenant" }}
{{- $name := include "nodebridge.name" . }}
{{- $hosted := eq .Values.placement "hosted" }}
{{- $selector := include "nodebridge.selector" . | fromYaml }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ $name }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "nodebridge.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicaCount }}
  selector:
    matchLabels:
      {{- toYaml $selector | nindent 6 }}
  strategy:
    # With no surge, a rollout needs no third node.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels:
        {{- toYaml (merge (dict) $selector .Values.podLabels) | nindent 8 }}
      annotations:
        {{- toYaml (merge (dict "checksum/config" (include "nodebridge.config" . | sha256sum)) .Values.podAnnotations) | nindent 8 }}
    spec:
      serviceAccountName: {{ include "nodebridge.serviceAccount" . | quote }}
      {{- include "nodebridge.pod" . | nindent 6 }}
      affinity:
        {{- with .Values.nodeAffinity }}
        nodeAffinity:
          {{- toYaml . | nindent 10 }}
        {{- end }}
        {{- $apart := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" $selector) }}
        podAntiAffinity:
          {{- if eq .Values.podAntiAffinity "required" }}
          requiredDuringSchedulingIgnoredDuringExecution:
            {{- toYaml (list $apart) | nindent 12 }}
          {{- else }}
          preferredDuringSchedulingIgnoredDuringExecution:
            {{- toYaml (list (dict "weight" 100 "podAffinityTerm" $apart)) | nindent 12 }}
          {{- end }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - name: nodebridge
          {{- include "nodebridge.image" . | nindent 10 }}
          args:
            - {{ ternary "watch-hosts" "run" (eq .Values.placement "watch-hosts") }}
            - --config=/etc/nodebridge/config/config.yaml
            - --metrics-listen=:8080
            - --log-level={{ .Values.logLevel }}
            {{- with .Values.clusterName }}
            - {{ print "--cluster-name=" . | quote }}
            {{- end }}
            {{- if $hosted }}
            {{- include "nodebridge.kubeconfigFlag" . | nindent 12 }}
            {{- end }}
            {{- if .Values.api.enabled }}
            - --listen=:8443
            - --tls-cert-file=/etc/nodebridge/tls/tls.crt
            - --tls-key-file=/etc/nodebridge/tls/tls.key
            {{- end }}
          env:
            {{- if $hosted }}
            # For the commands that "kubectl exec" runs.
            - name: KUBECONFIG
              value: {{ include "nodebridge.kubeconfigPath" . }}
            {{- else }}
            # So that it never powers off its own node.
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            {{- if ne .Values.placement "watch-hosts" }}
            # So that a standby can take over as soon as the leader's node is proven dead.
            - name: POD_UID
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
            {{- end }}
            {{- end }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 8080}
            {{- if .Values.api.enabled }}
            - {name: api, containerPort: 8443}
            {{- end }}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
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
            {{- if .Values.api.enabled }}
            - {name: tls, mountPath: /etc/nodebridge/tls, readOnly: true}
            {{- end }}
            {{- range $index, $path := .Values.hostFiles }}
            - {name: host-{{ $index }}, mountPath: {{ quote $path }}, readOnly: true}
            {{- end }}
            {{- with .Values.extraVolumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        {{- if $hosted }}
        {{- include "nodebridge.kubeconfigVolume" . | nindent 8 }}
        {{- end }}
        {{- if .Values.api.enabled }}
        - name: tls
          secret: {secretName: {{ required "Set api.tlsSecretName: the trigger API takes tokens, so it serves only TLS." .Values.api.tlsSecretName | quote }}}
        {{- end }}
        {{- range $index, $path := .Values.hostFiles }}
        - name: host-{{ $index }}
          hostPath: {path: {{ quote $path }}, type: File}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
{{- end }}
