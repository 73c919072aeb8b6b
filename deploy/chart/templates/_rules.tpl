{{/* Every RBAC rule of the bridge and of its cleanup. */}}

{{- define "nodebridge.rules.cluster" -}}
{{- $all := .Values.rbac.allFeatures -}}
{{- $policy := .Values.config.policy | default dict -}}
{{- $vsphere := $all -}}
{{- range .Values.config.providers }}{{ if eq .type "vsphere" }}{{ $vsphere = true }}{{ end }}{{ end -}}
- {apiGroups: [""], resources: [nodes, persistentvolumes], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [pods], verbs: [list]}
- {apiGroups: [""], resources: [events], verbs: [create]}
- {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [list, watch]}
- {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch]}
- {apiGroups: [nodebridge.io], resources: [nodevms], verbs: [get, list, watch, create, patch, delete]}
{{- if or $all (ne .Values.config.mode "observe") }}
# For mode: recover.
- {apiGroups: [""], resources: [nodes, nodes/status], verbs: [patch]}
- {apiGroups: [""], resources: [pods], verbs: [delete]}
- {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [patch, delete]}
{{- if or $all (and (hasKey $policy "deleteNodeAfter") (ne (toString $policy.deleteNodeAfter) "never")) }}
# For policy.deleteNodeAfter.
- {apiGroups: [""], resources: [nodes], verbs: [delete]}
{{- end }}
{{- else if .Enrolled }}
# "nodebridge enroll" puts in the names, as the lookup below would.
- {apiGroups: [""], resources: [nodes], resourceNames: ["$(TAINTED_NODES)"], verbs: [patch]}
{{- else }}
{{- include "nodebridge.rules.lift" "nodebridge.io/tainted-by" }}
{{- end }}
{{- if $vsphere }}
# For vSphere's migrated in-tree volumes.
- {apiGroups: [cns.vmware.com], resources: [cnsvspherevolumemigrations], verbs: [list]}
# To say so when the leader of vSphere's CSI attacher has died with a node.
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [external-attacher-leader-csi-vsphere-vmware-com], verbs: [get]}
{{- end }}
{{- if or $all .Values.api.enabled }}
# For the trigger API.
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
{{- end }}
{{- end }}

{{/* Takes the annotation that marks a Node with our taint. */}}
{{- define "nodebridge.rules.lift" -}}
{{- $tainted := list }}
{{- range (lookup "v1" "Node" "" "").items }}
{{- if hasKey (.metadata.annotations | default dict) $ }}{{ $tainted = append $tainted .metadata.name }}{{ end }}
{{- end }}
{{- with $tainted }}
# To lift the taints that a command or an earlier mode has left.
- {apiGroups: [""], resources: [nodes], resourceNames: {{ toJson . }}, verbs: [patch]}
{{- end }}
{{- end }}

{{- define "nodebridge.rules.heartbeats" -}}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch]}
{{- end }}

{{/* For each namespace of policy.releaseLeasesIn. */}}
{{- define "nodebridge.rules.releaseLeases" -}}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [list{{ if or .Values.rbac.allFeatures (ne .Values.config.mode "observe") }}, patch{{ end }}]}
{{- end }}

{{- define "nodebridge.rules.leader" -}}
{{- $lease := include "nodebridge.lease" . | fromYaml -}}
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ quote $lease.name }}], verbs: [get, {{ if ne .Values.placement "watch-hosts" }}list, watch, {{ end }}update]}
{{- if and (eq .Values.placement "tenant") .Values.cleanup.enabled }}
# A hosted bridge's cleanup uses the same kubeconfig.
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ quote $lease.name }}], verbs: [delete]}
{{- end }}
{{- end }}

{{- define "nodebridge.rules.cleanup" -}}
- {apiGroups: [""], resources: [nodes], verbs: [get, list, patch]}
- {apiGroups: [nodebridge.io], resources: [nodevms], verbs: [get, list, delete]}
{{- end }}

{{- define "nodebridge.rules.cleanupLease" -}}
{{- $lease := include "nodebridge.lease" . | fromYaml -}}
# It holds the Lease while it works, so that no controller does.
- {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
- {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [{{ quote $lease.name }}], verbs: [get, update, delete]}
{{- end }}

{{/* A map from each namespace to the rules that get its Secrets and ConfigMaps by name. */}}
{{- define "nodebridge.rules.sources" -}}
{{- $refs := list -}}
{{- range (include "nodebridge.config" . | fromYaml).providers }}
{{- with .secretRef }}{{ $refs = append $refs (list .namespace "secrets" .name) }}{{ end }}
{{- with .configMapRef }}{{ $refs = append $refs (list .namespace "configmaps" .name) }}{{ end }}
{{- end }}
{{- range .Values.extraSecretRefs }}{{ $refs = append $refs (list (.namespace | default $.Release.Namespace) "secrets" .name) }}{{ end }}
{{- if and (include "nodebridge.enrolls" .) (has (list .Release.Namespace "secrets" .Values.hosted.adminKubeconfigSecret.name) $refs) }}
{{- fail "A secretRef names hosted.adminKubeconfigSecret, which the bridge must not read. Name the provider's own Secret." }}
{{- end }}
{{- $wanted := list -}}
{{- range $refs }}{{ $wanted = append $wanted (list (first .) (include "nodebridge.rules.get" (rest .))) }}{{ end }}
{{- include "nodebridge.rules.byNamespace" $wanted }}
{{- end }}

{{/* Takes a resource and a name. */}}
{{- define "nodebridge.rules.get" -}}
- {apiGroups: [""], resources: [{{ first . }}], resourceNames: [{{ last . | quote }}], verbs: [get]}
{{- end }}

{{/* Takes pairs of a namespace and some rules. */}}
{{- define "nodebridge.rules.byNamespace" -}}
{{- $rules := dict -}}
{{- range uniq . }}{{ $_ := set $rules (first .) (print (get $rules (first .)) (last .) "\n") }}{{ end -}}
{{ toYaml $rules }}
{{- end }}
