{{- define "nodebridge.name" -}}
{{- if eq .Values.fullnameOverride "nodebridge-hosts" }}
{{- fail "fullnameOverride: tenants are bound to the ClusterRole nodebridge-hosts, and would gain this release's rights. Choose another name." }}
{{- end -}}
{{ .Values.fullnameOverride | default (ternary "nodebridge-watch-hosts" "nodebridge" (eq .Values.placement "watch-hosts")) }}
{{- end }}

{{- define "nodebridge.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (include "nodebridge.name" .) }}
{{- end }}

{{- define "nodebridge.selector" -}}
app.kubernetes.io/name: nodebridge
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/component: controller
{{- end }}

{{- define "nodebridge.labels" -}}
app.kubernetes.io/name: nodebridge
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "nodebridge.lease" -}}
{{- $given := .Values.config.leaderElection | default dict -}}
namespace: {{ $given.namespace | default "kube-system" | quote }}
name: {{ $given.name | default (include "nodebridge.name" .) | quote }}
{{- end }}

{{- define "nodebridge.config" -}}
{{- $config := dict "leaderElection" (include "nodebridge.lease" . | fromYaml) -}}
{{- range $key, $value := omit (deepCopy .Values.config) "leaderElection" }}
{{- if not (has (toJson $value) (list "[]" "{}" "null")) }}{{ $_ := set $config $key $value }}{{ end }}
{{- end }}
{{- range concat ($config.providers | default list) ($config.redfish | default list) }}
{{- range pick . "secretRef" "configMapRef" }}{{ $_ := set . "namespace" (.namespace | default $.Release.Namespace) }}{{ end }}
{{- end -}}
apiVersion: nodebridge.io/v1alpha1
kind: {{ ternary "HostsConfig" "Config" (eq .Values.placement "watch-hosts") }}
{{ toYaml $config }}
{{- end }}

{{- define "nodebridge.image" -}}
{{- $image := .Values.image -}}
{{- $repository := required "Set image.repository. No image is published: build the Dockerfile and push it." $image.repository -}}
{{- $version := ternary (printf "@%s" $image.digest) (printf ":%v" ($image.tag | default .Chart.AppVersion)) (not (empty $image.digest)) -}}
image: {{ print $repository $version | quote }}
imagePullPolicy: {{ $image.pullPolicy }}
{{- end }}

{{/* The part of a pod's spec that the controller and the Jobs share. */}}
{{- define "nodebridge.pod" -}}
{{- $pod := dict "securityContext" .Values.podSecurityContext -}}
{{- if ne .Values.placement "hosted" }}
{{- $_ := mergeOverwrite $pod (include "nodebridge.likeCloudController" . | fromYaml) }}
{{- end }}
{{- range $key := list "priorityClassName" "tolerations" "dnsPolicy" "nodeSelector" "imagePullSecrets" }}
{{- $value := index $.Values $key }}
{{- if $value }}{{ $_ := set $pod $key $value }}
{{- else if not (kindIs "invalid" $value) }}{{ $_ := unset $pod $key }}
{{- end }}
{{- end }}
{{- range $pod.tolerations }}
{{- if and (has (.key | default "") (list "" "node.kubernetes.io/out-of-service")) (ne (.effect | default "") "PreferNoSchedule") }}
{{- fail "tolerations: one of them matches the out-of-service taint, so a replica would stay on a dead node. Name each key." }}
{{- end }}
{{- end -}}
{{ toYaml $pod }}
{{- end }}

{{/* containerd drops the group of the image's USER, and runs the process in group root. OpenShift picks its own ids. */}}
{{- define "nodebridge.securityContext" -}}
{{- $context := deepCopy (.Values.securityContext | default dict) -}}
{{- $chosen := or (hasKey $context "runAsGroup") (hasKey (.Values.podSecurityContext | default dict) "runAsGroup") -}}
{{- if not (or $chosen (.Capabilities.APIVersions.Has "security.openshift.io/v1")) }}
{{- $_ := set $context "runAsGroup" 65532 }}
{{- end -}}
{{ toYaml $context }}
{{- end }}

{{- define "nodebridge.likeCloudController" -}}
priorityClassName: system-cluster-critical
# The node's resolver: the cluster's DNS pods may be on the node that died.
dnsPolicy: Default
# Not the not-ready taint: off the host network, a pod could not start there.
tolerations:
  - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists, effect: NoSchedule}
  - {key: node-role.kubernetes.io/control-plane, operator: Exists, effect: NoSchedule}
  - {key: node-role.kubernetes.io/master, operator: Exists, effect: NoSchedule}
  - {key: CriticalAddonsOnly, operator: Exists}
{{- end }}

{{- define "nodebridge.kubeconfigVolume" -}}
- name: workload
  secret:
    {{- if include "nodebridge.enrolls" . }}
    secretName: {{ include "nodebridge.name" . }}-account
    # The kubelet holds the pod until both keys are there, so it starts with this version's CRD and roles in place.
    items:
      - {key: kubeconfig, path: kubeconfig}
      - {key: {{ include "nodebridge.enroll.marker" . }}, path: enrolled}
    {{- else }}
    secretName: {{ required "Set hosted.kubeconfigSecret.name to a Secret with the bridge's own kubeconfig of the workload cluster, or hosted.adminKubeconfigSecret.name to have one made." .Values.hosted.kubeconfigSecret.name | quote }}
    {{- end }}
{{- end }}

{{/* The whole Secret is mounted, as its kubeconfig may name certificate files beside it. */}}
{{- define "nodebridge.kubeconfigMount" -}}
- {name: workload, mountPath: /etc/nodebridge/workload, readOnly: true}
{{- end }}

{{- define "nodebridge.kubeconfigPath" -}}
/etc/nodebridge/workload/{{ ternary .Values.hosted.kubeconfigSecret.key "kubeconfig" (empty (include "nodebridge.enrolls" .)) }}
{{- end }}

{{- define "nodebridge.kubeconfigFlag" -}}
- --kubeconfig={{ include "nodebridge.kubeconfigPath" . }}
{{- end }}

{{/* A role and its binding. Takes root, name, rules and subjects, and optionally namespace and annotations. */}}
{{- define "nodebridge.grant" -}}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) -}}
{{- $metadata := dict "name" .name "labels" (include "nodebridge.labels" .root | fromYaml) -}}
{{- range $key, $value := pick . "namespace" "annotations" }}{{ $_ := set $metadata $key $value }}{{ end -}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  {{- toYaml $metadata | nindent 2 }}
rules:
  {{- .rules | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ .name | quote }}}
subjects:
  {{- toYaml .subjects | nindent 2 }}
{{- end }}
