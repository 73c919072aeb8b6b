# Optional, and read-only. With sight of the hosts, nodebridge can also prove a death that it did not watch, and
# recover the VMs of a host that is declared fenced. Put the namespace of the VMs in place of tenant-a:
#   sed s/tenant-a/NAMESPACE/ kubevirt-hosts.yaml | kubectl apply -f -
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
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: nodebridge-hosts-tenant-a
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: nodebridge-hosts
subjects:
  - kind: ServiceAccount
    name: nodebridge
    namespace: tenant-a
  - kind: ServiceAccount
    name: nodebridge-read-only
    namespace: tenant-a
