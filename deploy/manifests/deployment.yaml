# Made from deploy/chart by `npm run manifests`.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: nodebridge
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: nodebridge
    app.kubernetes.io/instance: "nodebridge"
spec:
  replicas: 2
  selector:
    matchLabels:
      app.kubernetes.io/component: controller
      app.kubernetes.io/instance: nodebridge
      app.kubernetes.io/name: nodebridge
  strategy:
    # With no surge, a rollout needs no third node.
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels:
        app.kubernetes.io/component: controller
        app.kubernetes.io/instance: nodebridge
        app.kubernetes.io/name: nodebridge
    spec:
      serviceAccountName: "nodebridge"
      dnsPolicy: Default
      priorityClassName: system-cluster-critical
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      tolerations:
      - effect: NoSchedule
        key: node.cloudprovider.kubernetes.io/uninitialized
        operator: Exists
      - effect: NoSchedule
        key: node-role.kubernetes.io/control-plane
        operator: Exists
      - effect: NoSchedule
        key: node-role.kubernetes.io/master
        operator: Exists
      - key: CriticalAddonsOnly
        operator: Exists
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - labelSelector:
                matchLabels:
                  app.kubernetes.io/component: controller
                  app.kubernetes.io/instance: nodebridge
                  app.kubernetes.io/name: nodebridge
              topologyKey: kubernetes.io/hostname
      containers:
        - name: nodebridge
          image: "registry.invalid/node-lifecycle-bridge:0.1.0"
          imagePullPolicy: IfNotPresent
          args:
            - run
            - --config=/etc/nodebridge/config/config.yaml
            - --metrics-listen=:8080
            - --log-level=info
          env:
            # So that it never powers off its own node.
            - name: NODE_NAME
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
            # So that a standby can take over as soon as the leader's node is proven dead.
            - name: POD_UID
              valueFrom: {fieldRef: {fieldPath: metadata.uid}}
          ports:
            - {name: metrics, containerPort: 8080}
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            limits:
              memory: 512Mi
            requests:
              cpu: 10m
              memory: 128Mi
          securityContext:
            allowPrivilegeEscalation: false
            capabilities:
              drop:
              - ALL
            readOnlyRootFilesystem: true
            runAsGroup: 65532
          terminationMessagePolicy: FallbackToLogsOnError
          volumeMounts:
            - {name: config, mountPath: /etc/nodebridge/config, readOnly: true}
      volumes:
        - name: config
          configMap: {name: nodebridge}
