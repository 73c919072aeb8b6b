{{- if and .Values.networkPolicy.enabled (ne .Values.placement "tenant") }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "nodebridge.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "nodebridge.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "nodebridge.selector" . | nindent 6 }}
  policyTypes: [Ingress{{ if .Values.networkPolicy.egress }}, Egress{{ end }}]
  ingress:
    - ports: [{port: metrics}]
      {{- with .Values.networkPolicy.metricsFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- if .Values.api.enabled }}
    - ports: [{port: api}]
      {{- with .Values.networkPolicy.apiFrom }}
      from:
        {{- toYaml . | nindent 8 }}
      {{- end }}
    {{- end }}
  {{- with .Values.networkPolicy.egress }}
  egress:
    {{- toYaml . | nindent 4 }}
    {{- with include "nodebridge.watchHosts.egress" $ }}
    {{- . | nindent 4 }}
    {{- end }}
  {{- end }}
{{- end }}
