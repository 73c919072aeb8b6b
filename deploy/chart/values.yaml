# workload:    everything, in the cluster whose nodes are watched.
# hosted:      the pods, in another cluster, which also holds the infra credentials.
# tenant:      the CRD, account and roles of a hosted bridge that is given no hosted.adminKubeconfigSecret.
# watch-hosts: "nodebridge watch-hosts", once in KubeVirt's infra cluster, for all its tenants.
placement: workload

# The name of every object, and of the Lease. Change it only for a second bridge in one cluster or namespace.
fullnameOverride: ""

# Adds the label cluster="..." to every metric.
clusterName: ""

# The config file, without apiVersion and kind. A key that is left out has the bridge's own default.
# For watch-hosts it is a HostsConfig, as in deploy/examples/watch-hosts.yaml.
config:
  # recover, or observe to be granted no write to a Node, pod or VolumeAttachment.
  mode: recover
  # At least one. The bridge may get each secretRef and configMapRef by name, and no other.
  # A reference with no namespace means the release's.
  #   - {name: infra, type: kubevirt, secretRef: {name: nodebridge-infra}}
  #   - {name: dc1, type: vsphere, secretRef: {namespace: vmware-system-csi, name: vsphere-config-secret}}
  providers: []
  policy: {}
  limits: {}
  # The Lease, always in the workload cluster. The default is kube-system/nodebridge.
  leaderElection: {}

# More Secrets that the bridge may get, as {namespace, name}: those that a vsphere.conf names.
extraSecretRefs: []

# Files of the node, mounted read-only at the same path. They need the privileged Pod Security level.
hostFiles: []

# How a hosted bridge reaches the workload cluster. Either Secret is in the release's namespace.
hosted:
  # The administrator's kubeconfig, as Cluster API or Kamaji made it. Only Jobs read it. They install the CRD and
  # a narrow account in the workload cluster, and keep that account's token fresh in Secret nodebridge-account.
  adminKubeconfigSecret:
    name: ""
    # The default is the first of value, admin.svc, admin.conf and kubeconfig.
    key: ""
  tokenLifetime: 7d
  # A cron schedule. The default is hourly.
  renewSchedule: ""
  # Used if the above has no name: a kubeconfig that you made for the account of placement tenant.
  kubeconfigSecret:
    name: ""
    key: kubeconfig

image:
  # Required. No image is published: build the Dockerfile and push it to your registry.
  repository: ""
  # The default is the chart's appVersion. A digest wins over the tag.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

replicaCount: 2
logLevel: info
# The requests suit 100 nodes and the limit 5,000; see docs/performance.md.
resources:
  requests:
    cpu: 10m
    memory: 128Mi
  limits:
    memory: 512Mi

crds:
  install: true
  # Leaves the CRD in place at an uninstall, for any other bridge in the cluster.
  keep: true

serviceAccount:
  create: true
  # The default is the name of the other objects.
  name: ""
  annotations: {}

rbac:
  create: true
  # Grants what any config could need, for a config that is edited outside Helm.
  allFeatures: false
  # Also hold the bridge's roles in the workload cluster, such as the User of a hosted bridge's certificate.
  extraSubjects: []
  # The ClusterRoles nodebridge-inspect, -operate, -view, -trigger and -fence, bound to nobody.
  userRoles: true

# The trigger API, on port 8443 of the Service.
api:
  enabled: false
  # Required with it: a kubernetes.io/tls Secret in the release's namespace.
  tlsSecretName: ""

metrics:
  serviceMonitor:
    enabled: false
    labels: {}
    interval: 30s
  prometheusRule:
    enabled: false
    labels: {}
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard:
    enabled: false
    labels:
      grafana_dashboard: "1"

networkPolicy:
  enabled: false
  # NetworkPolicy peers that may reach each port. An empty list lets anyone in.
  metricsFrom: []
  apiFrom: []
  # NetworkPolicy egress rules. Empty leaves egress open; otherwise cover DNS, the API servers and each vCenter.
  # A rule for each BMC under config.redfish is added to them.
  egress: []

# Runs "nodebridge cleanup" after an uninstall, so that no taint stays behind.
cleanup:
  enabled: true

podDisruptionBudget:
  enabled: true

# required keeps the replicas on different nodes. preferred suits a cluster of one node.
podAntiAffinity: required
nodeAffinity: {}
nodeSelector: {}
topologySpreadConstraints: []

# Left unset, these three are a cloud controller manager's in the workload placement, and Kubernetes' own when hosted.
priorityClassName: null
tolerations: null
dnsPolicy: null

podLabels: {}
podAnnotations: {}
podSecurityContext:
  runAsNonRoot: true
  seccompProfile:
    type: RuntimeDefault
# Gains runAsGroup: 65532, unless either context sets a group or the cluster is OpenShift.
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]

extraEnv: []
extraVolumes: []
extraVolumeMounts: []
