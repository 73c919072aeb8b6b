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
{{- /* For people who use the command line, which reads the cluster itself. */}}
{{- range $role := list "inspect" "operate" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "nodebridge.name" $ }}-{{ $role }}
  labels:
    {{- include "nodebridge.labels" $ | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [nodes, persistentvolumes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch]}
  - {apiGroups: [nodebridge.io], resources: [nodevms], verbs: [get, list, watch]}
  {{- if eq $role "operate" }}
  # Requests are stored in NodeVMs, so this is the right to fence.
  - {apiGroups: [nodebridge.io], resources: [nodevms], verbs: [create, patch]}
  {{- end }}
{{- end }}
{{- end }}
