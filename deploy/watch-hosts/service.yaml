# Made from deploy/chart by `npm run manifests`.
apiVersion: v1
kind: Service
metadata:
  name: nodebridge-watch-hosts
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: nodebridge
    app.kubernetes.io/instance: "nodebridge-watch-hosts"
spec:
  selector:
    app.kubernetes.io/name: nodebridge
    app.kubernetes.io/instance: "nodebridge-watch-hosts"
    app.kubernetes.io/component: controller
  ports:
    - {name: metrics, port: 8080, targetPort: metrics}
