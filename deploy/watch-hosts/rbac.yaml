# Made from deploy/chart by `npm run manifests`.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: "nodebridge-watch-hosts"
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: nodebridge
    app.kubernetes.io/instance: "nodebridge-watch-hosts"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  labels:
    app.kubernetes.io/instance: nodebridge-watch-hosts
    app.kubernetes.io/name: nodebridge
  name: nodebridge-watch-hosts
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  - {apiGroups: [kubevirt.io], resources: [virtualmachines, virtualmachineinstances], verbs: [get]}
  # For mode: recover.
  - {apiGroups: [""], resources: [nodes, nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [delete]}
  - {apiGroups: [subresources.kubevirt.io], resources: [virtualmachineinstances/removevolume], verbs: [update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: nodebridge-watch-hosts
    app.kubernetes.io/name: nodebridge
  name: nodebridge-watch-hosts
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "nodebridge-watch-hosts"}
subjects:
  - kind: ServiceAccount
    name: nodebridge-watch-hosts
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: nodebridge-watch-hosts
    app.kubernetes.io/name: nodebridge
  name: nodebridge-watch-hosts
  namespace: default
rules:
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: nodebridge-watch-hosts
    app.kubernetes.io/name: nodebridge
  name: nodebridge-watch-hosts
  namespace: kube-node-lease
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  labels:
    app.kubernetes.io/instance: nodebridge-watch-hosts
    app.kubernetes.io/name: nodebridge
  name: nodebridge-watch-hosts
  namespace: kube-system
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], resourceNames: ["nodebridge-watch-hosts"], verbs: [get, update]}
  - {apiGroups: [""], resources: [secrets], resourceNames: ["nodebridge-bmc"], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: nodebridge-watch-hosts
    app.kubernetes.io/name: nodebridge
  name: nodebridge-watch-hosts
  namespace: default
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "nodebridge-watch-hosts"}
subjects:
  - kind: ServiceAccount
    name: nodebridge-watch-hosts
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: nodebridge-watch-hosts
    app.kubernetes.io/name: nodebridge
  name: nodebridge-watch-hosts
  namespace: kube-node-lease
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "nodebridge-watch-hosts"}
subjects:
  - kind: ServiceAccount
    name: nodebridge-watch-hosts
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  labels:
    app.kubernetes.io/instance: nodebridge-watch-hosts
    app.kubernetes.io/name: nodebridge
  name: nodebridge-watch-hosts
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "nodebridge-watch-hosts"}
subjects:
  - kind: ServiceAccount
    name: nodebridge-watch-hosts
    namespace: kube-system
