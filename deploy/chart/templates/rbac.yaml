{{- $name := include "nodebridge.name" . }}
{{- $account := list (dict "kind" "ServiceAccount" "name" (include "nodebridge.serviceAccount" .) "namespace" .Release.Namespace) }}
{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "nodebridge.serviceAccount" . | quote }}
  namespace: {{ .Release.Namespace | quote }}
  labels:
    {{- include "nodebridge.labels" . | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
{{- if and .Values.rbac.create (eq .Values.placement "watch-hosts") }}
{{- $grant := dict "root" . "name" $name "subjects" (concat $account .Values.rbac.extraSubjects) }}
{{ include "nodebridge.grant" (merge (dict "rules" (include "nodebridge.watchHosts.rules.cluster" .)) $grant) }}
{{- range $namespace, $rules := include "nodebridge.watchHosts.rules.namespaces" . | fromYaml }}
{{ include "nodebridge.grant" (merge (dict "rules" $rules "namespace" $namespace) $grant) }}
{{- end }}
{{- end }}
{{- if and .Values.rbac.create (has .Values.placement (list "workload" "tenant")) }}
{{- $subjects := concat $account .Values.rbac.extraSubjects }}
{{- $lease := include "nodebridge.lease" . | fromYaml }}
{{ include "nodebridge.grant" (dict "root" . "name" $name "subjects" $subjects "rules" (include "nodebridge.rules.cluster" .)) }}
{{ include "nodebridge.grant" (dict "root" . "name" (print $name "-heartbeats") "namespace" "kube-node-lease" "subjects" $subjects "rules" (include "nodebridge.rules.heartbeats" .)) }}
{{ include "nodebridge.grant" (dict "root" . "name" (print $name "-leader") "namespace" $lease.namespace "subjects" $subjects "rules" (include "nodebridge.rules.leader" .)) }}
{{- range (.Values.config.policy | default dict).releaseLeasesIn | default list | uniq }}
{{- if eq . "kube-node-lease" }}
{{- fail "config.policy.releaseLeasesIn: the Leases in kube-node-lease are the kubelets' heartbeats. Take it off the list." }}
{{- end }}
{{ include "nodebridge.grant" (dict "root" $ "name" (print $name "-release-leases") "namespace" . "subjects" $subjects "rules" (include "nodebridge.rules.releaseLeases" $)) }}
{{- end }}
{{- end }}
{{- if and .Values.rbac.create (ne .Values.placement "tenant") }}
{{- /* Hosted bridges share a name, and may all read from one namespace. */}}
{{- $sources := ternary (printf "%s-sources-%s" $name .Release.Namespace) (print $name "-sources") (eq .Values.placement "hosted") }}
{{- range $namespace, $rules := include "nodebridge.rules.sources" . | fromYaml }}
{{ include "nodebridge.grant" (dict "root" $ "name" $sources "namespace" $namespace "subjects" $account "rules" $rules) }}
{{- end }}
{{- end }}
