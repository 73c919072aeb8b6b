# Made from deploy/chart by `npm run manifests`.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodebridge-fence
  labels:
    app.kubernetes.io/name: nodebridge
    app.kubernetes.io/instance: "nodebridge"
rules:
  # No write: requests are stored in NodeVMs, so whoever may write one may fence.
  - {apiGroups: [nodebridge.io], resources: [nodevms], verbs: [get, list, watch]}
  - {apiGroups: [nodebridge.io], resources: [nodevms/recover, nodevms/fence], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodebridge-inspect
  labels:
    app.kubernetes.io/name: nodebridge
    app.kubernetes.io/instance: "nodebridge"
rules:
  - {apiGroups: [""], resources: [nodes, persistentvolumes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch]}
  - {apiGroups: [nodebridge.io], resources: [nodevms], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodebridge-operate
  labels:
    app.kubernetes.io/name: nodebridge
    app.kubernetes.io/instance: "nodebridge"
rules:
  - {apiGroups: [""], resources: [nodes, persistentvolumes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch]}
  - {apiGroups: [nodebridge.io], resources: [nodevms], verbs: [get, list, watch]}
  # Requests are stored in NodeVMs, so this is the right to fence.
  - {apiGroups: [nodebridge.io], resources: [nodevms], verbs: [create, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodebridge-trigger
  labels:
    app.kubernetes.io/name: nodebridge
    app.kubernetes.io/instance: "nodebridge"
rules:
  # No write: requests are stored in NodeVMs, so whoever may write one may fence.
  - {apiGroups: [nodebridge.io], resources: [nodevms], verbs: [get, list, watch]}
  - {apiGroups: [nodebridge.io], resources: [nodevms/recover], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: nodebridge-view
  labels:
    app.kubernetes.io/name: nodebridge
    app.kubernetes.io/instance: "nodebridge"
rules:
  # No write: requests are stored in NodeVMs, so whoever may write one may fence.
  - {apiGroups: [nodebridge.io], resources: [nodevms], verbs: [get, list, watch]}
