# Optional, and read-only. With sight of the hosts, nodebridge can also prove a death that it did not watch, and
# recover the VMs of a host that is declared fenced. Apply it once, and bind the account of each namespace of VMs:
#   kubectl create clusterrolebinding nodebridge-hosts-NAMESPACE --clusterrole nodebridge-hosts \
#     --serviceaccount NAMESPACE:nodebridge --serviceaccount NAMESPACE:nodebridge-read-only
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodebridge-hosts
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get, list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [volumeattachments]
    verbs: [list]
