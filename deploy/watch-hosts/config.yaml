# Made from deploy/chart by `npm run manifests`.
apiVersion: v1
kind: ConfigMap
metadata:
  name: nodebridge-watch-hosts
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: nodebridge
    app.kubernetes.io/instance: "nodebridge-watch-hosts"
data:
  config.yaml: |
    apiVersion: nodebridge.io/v1alpha1
    kind: HostsConfig
    leaderElection:
      name: nodebridge-watch-hosts
      namespace: kube-system
    mode: recover
    redfish:
    - address: https://bmc-1.example
      secretRef:
        name: nodebridge-bmc
        namespace: kube-system
