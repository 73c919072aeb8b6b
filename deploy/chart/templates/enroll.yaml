{{- /*
No hook, so that an install need not wait for a workload cluster that is still being made. The Job runs whenever its
pod or the objects change, and the CronJob runs the same pod to renew the token and mend what has drifted.
*/}}
{{- if include "nodebridge.enrolls" . }}
{{- /* A CronJob's name has at most 52 characters. */}}
{{- $name := print (include "nodebridge.name" . | trunc 45 | trimSuffix "-") "-enroll" }}
{{- $secret := print (include "nodebridge.name" .) "-account" }}
{{- $marker := include "nodebridge.enroll.marker" . }}
{{- $metadata := dict "name" $name "namespace" .Release.Namespace "labels" (include "nodebridge.labels" . | fromYaml) }}
{{- if eq $name (include "nodebridge.serviceAccount" .) }}
{{- fail (printf "serviceAccount.name: %s reads the administrator's kubeconfig, which the bridge must not. Choose another name." $name) }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- toYaml $metadata | nindent 2 }}
{{- if .Values.rbac.create }}
{{- $rules := printf "%s\n- {apiGroups: [\"\"], resources: [secrets], resourceNames: [%q], verbs: [get, patch]}" (include "nodebridge.enroll.rules.admin" .) $secret }}
{{ include "nodebridge.grant" (dict "root" . "name" $name "namespace" .Release.Namespace "rules" $rules "subjects" (list (dict "kind" "ServiceAccount" "name" $name "namespace" .Release.Namespace))) }}
{{- end }}
---
# The Jobs fill it.
apiVersion: v1
kind: Secret
metadata:
  {{- toYaml (merge (dict "name" $secret) $metadata) | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- toYaml (merge (dict "name" (print $name "-" $marker)) $metadata) | nindent 2 }}
data:
  objects.json: {{ include "nodebridge.enroll.objects" . | quote }}
{{- $args := concat (list "enroll") (include "nodebridge.enroll.adminFlags" . | fromYamlArray) (list
  "--objects=/etc/nodebridge/config/objects.json"
  (print "--secret=" $secret)
  (print "--marker=" $marker)
  (print "--token-lifetime=" .Values.hosted.tokenLifetime)) }}
{{- $pod := include "nodebridge.jobPod" (dict "root" . "component" "enroll" "account" $name "configMap" (print $name "-" $marker) "args" $args "restartPolicy" "Never") }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- toYaml (merge (dict "name" (print $name "-" (sha256sum $pod | trunc 8))) $metadata) | nindent 2 }}
spec:
  {{- $pod | nindent 2 }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  {{- toYaml $metadata | nindent 2 }}
spec:
  {{- /* Each release has its own minute. */}}
  schedule: {{ .Values.hosted.renewSchedule | default (printf "%d * * * *" (mod (adler32sum (print .Release.Namespace $name)) 60)) | quote }}
  concurrencyPolicy: Replace
  successfulJobsHistoryLimit: 1
  jobTemplate:
    spec:
      backoffLimit: 1
      {{- $pod | nindent 6 }}
{{- end }}
