{{/* What is particular to the placement watch-hosts. */}}

{{/* The schema takes the keys of both kinds of config, and a key of the wrong kind would stop the pods at their start. */}}
{{- define "nodebridge.watchHosts.validate" -}}
{{- $config := omit (include "nodebridge.config" . | fromYaml) "apiVersion" "kind" "mode" "leaderElection" -}}
{{- $watching := eq .Values.placement "watch-hosts" -}}
{{- range keys $config | sortAlpha }}
{{- $ofBridge := has . (list "providers" "policy" "limits" "deadlines") }}
{{- if and $watching $ofBridge }}
{{- fail (printf "config.%s is a bridge's key. For placement watch-hosts, start from deploy/examples/watch-hosts.yaml." .) }}
{{- else if not (or $watching $ofBridge) }}
{{- fail (printf "config.%s is a key of placement watch-hosts. Remove it, or set that placement." .) }}
{{- end }}
{{- end }}
{{- if and $watching .Values.api.enabled }}
{{- fail "api.enabled: watch-hosts has no trigger API. Turn it off." }}
{{- end }}
{{- if and $watching (not (or $config.redfish $config.fenceAgentsRemediation)) }}
{{- fail "Set config.redfish or config.fenceAgentsRemediation, or no host can be proven off. See deploy/examples/watch-hosts.yaml." }}
{{- end }}
{{- end }}

{{- define "nodebridge.watchHosts.rules.cluster" -}}
- {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
- {apiGroups: [""], resources: [pods], verbs: [list]}
- {apiGroups: [kubevirt.io], resources: [virtualmachines, virtualmachineinstances], verbs: [get]}
{{- if or .Values.rbac.allFeatures (ne .Values.config.mode "observe") }}
# For mode: recover.
- {apiGroups: [""], resources: [nodes, nodes/status], verbs: [patch]}
- {apiGroups: [""], resources: [pods], verbs: [delete]}
- {apiGroups: [subresources.kubevirt.io], resources: [virtualmachineinstances/removevolume], verbs: [update]}
{{- else }}
{{- include "nodebridge.rules.lift" "nodebridge.io/fenced" }}
{{- end }}
{{- end }}

{{/* A map from each namespace to the rules of its one Role. */}}
{{- define "nodebridge.watchHosts.rules.namespaces" -}}
{{- $wanted := list
  (list "default" "- {apiGroups: [\"\"], resources: [events], verbs: [create]}")
  (list "kube-node-lease" (include "nodebridge.rules.heartbeats" .))
  (list (include "nodebridge.lease" . | fromYaml).namespace (include "nodebridge.rules.leader" .)) -}}
{{- range (include "nodebridge.config" . | fromYaml).redfish }}
{{- $wanted = append $wanted (list .secretRef.namespace (include "nodebridge.rules.get" (list "secrets" .secretRef.name))) }}
{{- end }}
{{- with .Values.config.fenceAgentsRemediation }}
{{- $wanted = append $wanted (list .namespace "- {apiGroups: [fence-agents-remediation.medik8s.io], resources: [fenceagentsremediations], verbs: [get, list, watch]}") }}
{{- end }}
{{- include "nodebridge.rules.byNamespace" $wanted }}
{{- end }}

{{/* A NetworkPolicy can't name a host, so a BMC that is given by name opens its port to any address. */}}
{{- define "nodebridge.watchHosts.egress" -}}
{{- $rules := list -}}
{{- range .Values.config.redfish }}
{{- $url := urlParse .address }}
{{- $port := regexFind ":[0-9]+$" $url.host | trimPrefix ":" | default (ternary "80" "443" (eq $url.scheme "http")) }}
{{- $rule := dict "ports" (list (dict "port" (atoi $port))) }}
{{- if regexMatch "^[0-9.]+$|:" $url.hostname }}
{{- $cidr := print $url.hostname (ternary "/128" "/32" (contains ":" $url.hostname)) }}
{{- $_ := set $rule "to" (list (dict "ipBlock" (dict "cidr" $cidr))) }}
{{- end }}
{{- $rules = append $rules $rule }}
{{- end }}
{{- with uniq $rules }}{{ toYaml . }}{{ end }}
{{- end }}
