{{- include "nodebridge.watchHosts.validate" . }}
{{- if ne .Values.placement "tenant" }}
{{- if not (or .Values.config.providers (eq .Values.placement "watch-hosts")) }}
{{- fail "Set config.providers: at least one kubevirt or vsphere provider. See deploy/examples/." }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "nodebridge.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "nodebridge.labels" . | nindent 4 }}
data:
  config.yaml: |
    {{- include "nodebridge.config" . | nindent 4 }}
{{- end }}
