# Made from deploy/chart by `npm run manifests`.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "nodebridge"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: nodebridge
    app.kubernetes.io/instance: "nodebridge"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: nodebridge
    app.kubernetes.io/name: nodebridge
  name: nodebridge
rules:
  - {apiGroups: [""], resources: [nodes, persistentvolumes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [storage.k8s.io], resources: [csinodes], verbs: [list, watch]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [get, list, watch]}
  - {apiGroups: [nodebridge.io], resources: [nodevms], verbs: [get, list, watch, create, patch, delete]}
  # For mode: recover.
  - {apiGroups: [""], resources: [nodes, nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  - {apiGroups: [storage.k8s.io], resources: [volumeattachments], verbs: [patch, delete]}
  # For policy.deleteNodeAfter.
  - {apiGroups: [""], resources: [nodes], verbs: [delete]}
  # For vSphere's migrated in-tree volumes.
  - {apiGroups: [cns.vmware.com], resources: [cnsvspherevolumemigrations], verbs: [list]}
  # To say so when the leader of vSphere's CSI attacher has died with a node.
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: [external-attacher-leader-csi-vsphere-vmware-com], verbs: [get]}
  # For the trigger API.
  - {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: nodebridge
    app.kubernetes.io/name: nodebridge
  name: nodebridge
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "nodebridge"}
subjects:
  - kind: ServiceAccount
    name: nodebridge
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: nodebridge
    app.kubernetes.io/name: nodebridge
  name: nodebridge-heartbeats
  namespace: kube-node-lease
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: nodebridge
    app.kubernetes.io/name: nodebridge
  name: nodebridge-leader
  namespace: kube-system
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: ["nodebridge"], verbs: [get, list, watch, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: nodebridge
    app.kubernetes.io/name: nodebridge
  name: nodebridge-sources
  namespace: kube-system
rules:
  - {apiGroups: [""], resources: [secrets], resourceNames: ["nodebridge-infra"], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: nodebridge
    app.kubernetes.io/name: nodebridge
  name: nodebridge-heartbeats
  namespace: kube-node-lease
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "nodebridge-heartbeats"}
subjects:
  - kind: ServiceAccount
    name: nodebridge
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: nodebridge
    app.kubernetes.io/name: nodebridge
  name: nodebridge-leader
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "nodebridge-leader"}
subjects:
  - kind: ServiceAccount
    name: nodebridge
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: nodebridge
    app.kubernetes.io/name: nodebridge
  name: nodebridge-sources
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "nodebridge-sources"}
subjects:
  - kind: ServiceAccount
    name: nodebridge
    namespace: kube-system
