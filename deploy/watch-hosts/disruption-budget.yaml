# Made from deploy/chart by `npm run manifests`.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: nodebridge-watch-hosts
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: nodebridge
    app.kubernetes.io/instance: "nodebridge-watch-hosts"
spec:
  maxUnavailable: 1
  # A replica that can't start must not block a drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: nodebridge
      app.kubernetes.io/instance: "nodebridge-watch-hosts"
      app.kubernetes.io/component: controller
