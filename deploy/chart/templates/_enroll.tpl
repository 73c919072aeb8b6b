{{/* For a hosted release that installs its own side of the workload cluster. */}}

{{- define "nodebridge.enrolls" -}}
{{ if and (eq .Values.placement "hosted") (.Values.hosted.adminKubeconfigSecret).name }}true{{ end }}
{{- end }}

{{/* What placement tenant would install in the namespace of the Lease, as a JSON list. */}}
{{- define "nodebridge.enroll.objects" -}}
{{- $values := deepCopy .Values -}}
{{- $_ := set $values "placement" "tenant" -}}
{{- $_ = set $values "serviceAccount" (dict "create" true) -}}
{{- $_ = set $values "cleanup" (dict "enabled" false) -}}
{{- $_ = set $values.rbac "create" true -}}
{{- $release := dict "Name" .Release.Name "Namespace" (include "nodebridge.lease" . | fromYaml).namespace -}}
{{- $tenant := dict "Values" $values "Release" $release "Files" .Files "Enrolled" true -}}
{{- $objects := list -}}
{{- range list "crd" "rbac" "user-roles" }}
{{- range regexSplit "(?m)^---$" (include (printf "%s/%s.yaml" $.Template.BasePath .) $tenant) -1 }}
{{- with fromYaml . }}{{ $objects = append $objects . }}{{ end }}
{{- end }}
{{- end -}}
{{ toJson $objects }}
{{- end }}

{{- define "nodebridge.enroll.marker" -}}
objects-{{ include "nodebridge.enroll.objects" . | sha256sum | trunc 8 }}
{{- end }}

{{- define "nodebridge.enroll.adminFlags" -}}
- --admin-secret={{ .Values.hosted.adminKubeconfigSecret.name }}
{{- with .Values.hosted.adminKubeconfigSecret.key }}
- --admin-key={{ . }}
{{- end }}
{{- end }}

{{- define "nodebridge.enroll.rules.admin" -}}
{{ include "nodebridge.rules.get" (list "secrets" .Values.hosted.adminKubeconfigSecret.name) }}
{{- end }}
