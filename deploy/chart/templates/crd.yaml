{{- /* A template, since Helm never upgrades what is in crds/ and an old schema would drop new fields. */}}
{{- if and .Values.crds.install (has .Values.placement (list "workload" "tenant")) }}
{{- $crd := .Files.Get "files/nodevms.yaml" | fromYaml }}
{{- if .Values.crds.keep }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep") }}
{{- end }}
{{ toYaml $crd }}
{{- end }}
