{{- if and .Values.rbac.userRoles (has .Values.placement (list "workload" "tenant")) }}
{{- range $role, $rights := dict "view" (list) "trigger" (list "nodevms/recover") "fence" (list "nodevms/recover" "nodevms/fence") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "nodebridge.name" $ }}-{{ $role }}
  labels:
    {{- include "nodebridge.labels" $ | nindent 4 }}
rules:
  # No write: requests are stored in NodeVMs, so whoever may write one may fence.
  - {apiGroups: [nodebridge.io], resources: [nodevms], verbs: [get, list, watch]}
  {{- with $rights }}
  - {apiGroups: [nodebridge.io], resources: [{{ join ", " . }}], verbs: [create]}
  {{- end }}
{{- end }}
{{- end }}
