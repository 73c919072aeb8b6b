{{/* A Job's pod. Takes root, component, account, configMap, args and restartPolicy, and optionally mountsKubeconfig. */}}
{{- define "nodebridge.jobPod" -}}
{{- $root := .root -}}
template:
  metadata:
    labels:
      {{- toYaml (merge (dict "app.kubernetes.io/component" .component) (include "nodebridge.labels" $root | fromYaml) $root.Values.podLabels) | nindent 6 }}
  spec:
    serviceAccountName: {{ .account }}
    restartPolicy: {{ .restartPolicy }}
    {{- include "nodebridge.pod" $root | nindent 4 }}
    containers:
      - name: {{ .component }}
        {{- include "nodebridge.image" $root | nindent 8 }}
        args:
          {{- toYaml .args | nindent 10 }}
          {{- if .mountsKubeconfig }}
          {{- include "nodebridge.kubeconfigFlag" $root | nindent 10 }}
          {{- end }}
        {{- with $root.Values.extraEnv }}
        env:
          {{- toYaml . | nindent 10 }}
        {{- end }}
        resources:
          {{- toYaml $root.Values.resources | nindent 10 }}
        securityContext:
          {{- include "nodebridge.securityContext" $root | nindent 10 }}
        terminationMessagePolicy: FallbackToLogsOnError
        volumeMounts:
          - {name: config, mountPath: /etc/nodebridge/config, readOnly: true}
          {{- if .mountsKubeconfig }}
          {{- include "nodebridge.kubeconfigMount" $root | nindent 10 }}
          {{- end }}
    volumes:
      - name: config
        configMap: {name: {{ .configMap }}}
      {{- if .mountsKubeconfig }}
      {{- include "nodebridge.kubeconfigVolume" $root | nindent 6 }}
      {{- end }}
{{- end }}
