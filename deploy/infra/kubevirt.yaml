# The account of nodebridge in the infra cluster. Apply it to the namespace of the VMs:
#   kubectl apply -n NAMESPACE -f kubevirt.yaml
apiVersion: v1
kind: ServiceAccount
metadata:
  name: nodebridge
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: nodebridge-token
  annotations:
    kubernetes.io/service-account.name: nodebridge
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: nodebridge
rules:
  # A patch takes disks out of a VM's spec. Only an instance that runs no guest is ever deleted.
  - apiGroups: [kubevirt.io]
    resources: [virtualmachines]
    verbs: [get, list, watch, patch]
  - apiGroups: [kubevirt.io]
    resources: [virtualmachineinstances]
    verbs: [get, list, watch, delete]
  # A launcher pod's container status is the proof that qemu has ended.
  - apiGroups: [""]
    resources: [pods]
    verbs: [get, list, watch]
  # Finding the cluster's volumes here shows that a missing VM is not just in another namespace.
  - apiGroups: [""]
    resources: [persistentvolumeclaims]
    verbs: [get]
  - apiGroups: [cdi.kubevirt.io]
    resources: [datavolumes]
    verbs: [get]
  # Only for detachOrphans.
  - apiGroups: [subresources.kubevirt.io]
    resources: [virtualmachineinstances/removevolume]
    verbs: [update]
  # For powerOffAfter and --power-off. Start also replaces a waiting instance under Manual or RerunOnFailure.
  - apiGroups: [subresources.kubevirt.io]
    resources: [virtualmachines/stop, virtualmachines/start]
    verbs: [update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: nodebridge
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: nodebridge
subjects:
  - kind: ServiceAccount
    name: nodebridge
