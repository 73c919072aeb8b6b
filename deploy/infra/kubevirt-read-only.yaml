# Instead of kubevirt.yaml: enough for "mode: observe", dry runs, status and explain.
#   kubectl apply -n NAMESPACE -f kubevirt-read-only.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodebridge-read-only
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: nodebridge-read-only-token
  annotations:
    kubernetes.io/service-account.name: nodebridge-read-only
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodebridge-read-only
rules:
  - apiGroups: [kubevirt.io]
    resources: [virtualmachines, virtualmachineinstances]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
  - apiGroups: [cdi.kubevirt.io]
    resources: [datavolumes]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodebridge-read-only
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: nodebridge-read-only
subjects:
  - kind: ServiceAccount
    name: nodebridge-read-only
