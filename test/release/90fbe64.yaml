# What release 90fbe64 offered. Never edit this file to make a test pass: mend the product.
# `configs` and `values` are inputs that it accepted, `reasons` are its codes, and `surface` is what its own code gave.

commit: 90fbe648f81e6a5b00b1c1f5ec7621a41fdb7d4e
configs:
  least: |
    apiVersion: nodebridge.io/v1alpha1
    kind: Config
  documented: |
    apiVersion: nodebridge.io/v1alpha1
    kind: Config
    mode: recover
    providers:
      - name: infra
        type: kubevirt
        namespace: tenant-a
        secretRef: { namespace: kube-system, name: infra }
        vmSelector: cluster=tenant-a
      - name: dc1
        type: vsphere
        configFile: /etc/cloud/vsphere.conf
    policy:
      powerOffAfter: 5m
  manifest: |
    apiVersion: nodebridge.io/v1alpha1
    kind: Config
    leaderElection:
      name: nodebridge
      namespace: kube-system
    mode: recover
    providers:
    - name: infra
      secretRef:
        name: nodebridge-infra
        namespace: kube-system
      type: kubevirt
  every: |
    apiVersion: nodebridge.io/v1alpha1
    kind: Config
    mode: observe
    providers:
      - { name: files, type: kubevirt, namespace: a, kubeconfig: k, configFile: c, vmSelector: a=b, drivers: [d],
          absenceGrace: 1h30m, trustAbsence: true, trustHostTaint: true }
      - { name: refs, type: kubevirt, secretRef: { namespace: a, name: s, key: k },
          configMapRef: { namespace: a, name: c, key: k } }
      - { name: secret, type: vsphere, secretRef: { namespace: a, name: s, key: k }, drivers: [d], absenceGrace: 1m,
          trustAbsence: true, settleTime: 500ms }
      - { name: map, type: vsphere, configMapRef: { namespace: a, name: c, key: k } }
    policy: { nodeSelector: "!a", heartbeatGrace: 1s, stuckAfter: 1m, maxUnhealthy: 3, powerOffAfter: never,
      afterPowerOff: leaveOff, retention: 7d, detachOrphans: true, deleteNodeAfter: 1h }
    leaderElection: { namespace: a, name: b }
    limits: { concurrency: 1, requestsPerSecond: 2.5, burst: 3 }
  saved: "﻿---\r

    APIVERSION: nodebridge.io/v1alpha1\r

    kind: config\r

    Mode: Observe\r

    policy:\r

    \  stuck-after: 45S\r

    \  max_unhealthy: 30%\r

    \  afterPowerOff: leave-off\r

    \  detachOrphans: yes\r

    limits:\r

    \  burst: '7'\r\n"
values:
  kubevirt:
    config:
      providers:
        - name: infra
          type: kubevirt
          namespace: tenant-a
          secretRef: { namespace: kube-system, name: nodebridge-infra }
  vsphere:
    config:
      providers:
        - name: vsphere
          type: vsphere
          configMapRef: { namespace: kube-system, name: vsphere-cloud-config }
    extraSecretRefs:
      - { namespace: kube-system, name: vsphere-cloud-secret }
  hosted:
    placement: hosted
    clusterName: tenant-a
    hosted:
      kubeconfigSecret: { name: nodebridge-workload }
    config:
      providers:
        - name: infra
          type: kubevirt
          namespace: tenant-a
          vmSelector: cluster=tenant-a
          secretRef: { namespace: tenant-a, name: nodebridge-infra }
  tenant:
    placement: tenant
    clusterName: tenant-a
    hosted:
      kubeconfigSecret: { name: nodebridge-workload }
    config:
      providers:
        - name: infra
          type: kubevirt
          namespace: tenant-a
          vmSelector: cluster=tenant-a
          secretRef: { namespace: tenant-a, name: nodebridge-infra }
    fullnameOverride: other
  everything:
    clusterName: given-cluster
    config:
      mode: observe
      providers: [{ name: infra, type: kubevirt, namespace: a, secretRef: { namespace: a, name: given-secret } }]
      policy: { stuckAfter: 1m }
      limits: { burst: 7 }
      leaderElection: { namespace: kube-system, name: given-lease }
    extraSecretRefs: [{ namespace: a, name: given-extra }]
    hostFiles: [/given/file]
    image: { repository: given.invalid/bridge, tag: given-tag, pullPolicy: Always }
    imagePullSecrets: [{ name: given-pull }]
    replicaCount: 3
    logLevel: debug
    serviceAccount: { name: given-account, annotations: { a: given } }
    rbac: { allFeatures: true, extraSubjects: [{ kind: User, name: given-user }] }
    api: { enabled: true, tlsSecretName: given-tls }
    metrics:
      serviceMonitor: { enabled: true, labels: { a: given }, interval: 10s }
      prometheusRule: { enabled: true, labels: { a: given } }
      dashboard: { enabled: true, labels: { a: given } }
    networkPolicy:
      enabled: true
      metricsFrom: [{ podSelector: { matchLabels: { a: given-metrics } } }]
      apiFrom: [{ podSelector: { matchLabels: { a: given-api } } }]
      egress: [{ to: [{ podSelector: { matchLabels: { a: given } } }] }]
    podAntiAffinity: preferred
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms: [{ matchExpressions: [{ key: given, operator: Exists }] }]
    nodeSelector: { a: given }
    topologySpreadConstraints: [{ topologyKey: given, maxSkew: 1, whenUnsatisfiable: ScheduleAnyway }]
    priorityClassName: given
    tolerations: [{ key: given, operator: Exists }]
    dnsPolicy: ClusterFirst
    podLabels: { a: given }
    podAnnotations: { a: given }
    podSecurityContext: { seLinuxOptions: { type: given } }
    securityContext: { seLinuxOptions: { type: given } }
    extraEnv: [{ name: A, value: given }]
    extraVolumes: [{ name: given, emptyDir: {} }]
    extraVolumeMounts: [{ name: given, mountPath: /given }]
reasons: AbsenceUnconfirmed AlreadyPending AmbiguousVm AttachMayBeUnderWay AttachPending AttachmentsLeft
  AttachmentsReleased AwaitingDetach AwaitingEffect AwaitingHeartbeat AwaitingHost AwaitingNoExecute AwaitingPowerOff
  AwaitingSilence BadRecord BadRequest BodyTooLarge CluesDisagree ClusterUnavailable ConfirmedFenced DetachRefused
  DetachStuck DetachingOrphan DiskDetached DiskInSnapshot DiskInUse DiskMissing DiskStillHeld DisksDetached
  DisksUnreadable Done DriversTurn DryRun EarlierVmNotDown Expired Failed FaultTolerant Filed Forbidden ForeignFinalizer
  ForgottenVm HaRestarting HeadersTooLarge HostInDoubt HostUnreachable HostUnreadable HostsUnreadable Ignored
  InstanceLingers InstanceNotReady InstanceWithoutVm InternalError Interrupted KubeletAlive LauncherNotTerminated
  MatchChanged MethodNotAllowed MigratedAway MissingFromCns NeverPoweredOff NoPositiveControl NoProvider NoSuchRoute
  NodeDeleted NodeDeletedVmRunning NotInspected NotReady NotRemovable NotSelected NothingFound NothingLeft ObserveOnly
  Observed OnEarlierVm OrphanDisk OtherVmNamed OutsideDatacenters OutsideSelector Paused PodToleratesTaint PodsEvicted
  PowerOffRequested ProviderCheckFailed ProviderError Recovered RecoveryStarted Refused ReleasedByKubernetes
  RequestExpired RequestRefused RequestReplaced RequestTimeout Returned Settling SeveralProviders SilentHost
  StaleAttachment StepFailed Stopped StrayLauncher TaintLifted TaintedOutOfService TaskUnderWay TimedOut TooManyRequests
  TooManyUnhealthy Unauthorized UnconfirmedMatch UnknownNode UnwantedAttachment VmAppeared VmBusy VmGone VmMigrating
  VmNotFound VmOrphaned VmPaused VmReplaced VmRestarted VmReturned VmRunning VmStarting VmStopped VmStopping VmSuspended
  VmUnreadable VolumeReleased VolumeUnidentified WouldRecover WriteFailed WrongMatch
surface:
  commands:
    nodebridge: --version --version/-V --config= --kubeconfig= --context= --kubevirt-kubeconfig= --kubevirt-namespace=
      --vsphere-config= --dry-run --output= --output/-o --output:default=table --output=table --output=json --help
      --help/-h
    programs: kubectl-nodebridge nodebridge
    status: --no-wait --help --help/-h
    explain: --no-wait --help --help/-h <node>
    recover:
      --power-off --detach-orphans --confirm-fenced= --reason= --yes --yes/-y --timeout= --timeout:default=5m --help
      --help/-h <node>
    check: --power-off --help --help/-h
    history: --help --help/-h [node]
    pause: --for= --for:default=1h --help --help/-h
    resume: --help --help/-h
    cleanup: --yes --yes/-y --timeout= --timeout:default=1m --help --help/-h
    run:
      --metrics-listen= --cluster-name= --listen= --tls-cert-file= --tls-key-file= --log-level= --log-level:default=info
      --log-level=debug --log-level=info --log-level=warn --log-level=error --help --help/-h
  config:
    least.policy: mode="recover" nodeSelector="" heartbeatGrace=2000 stuckAfter=30000 powerOffAfter=Infinity
      afterPowerOff="restart" retention=604800000 detachOrphans=false deleteNodeAfter=Infinity
    least.policy.maxUnhealthy: percent=50
    least.lease: namespace="kube-system" name="nodebridge"
    least.limits.workload: concurrency=32 requestsPerSecond=300 burst=1000
    least.limits.provider: concurrency=16 requestsPerSecond=100 burst=300
    documented.policy: mode="recover" nodeSelector="" heartbeatGrace=2000 stuckAfter=30000 powerOffAfter=300000
      afterPowerOff="restart" retention=604800000 detachOrphans=false deleteNodeAfter=Infinity
    documented.policy.maxUnhealthy: percent=50
    documented.lease: namespace="kube-system" name="nodebridge"
    documented.limits.workload: concurrency=32 requestsPerSecond=300 burst=1000
    documented.limits.provider: concurrency=16 requestsPerSecond=100 burst=300
    documented.infra: name="infra" type="kubevirt" namespace="tenant-a" vmSelector="cluster=tenant-a"
      drivers="csi.kubevirt.io" drivers="driver.harvesterhci.io" absenceGrace=120000 trustAbsence=false
      trustHostTaint=false
    documented.infra.secretRef: namespace="kube-system" name="infra"
    documented.dc1: name="dc1" type="vsphere" configFile="/etc/cloud/vsphere.conf" drivers="csi.vsphere.vmware.com"
      absenceGrace=120000 trustAbsence=false settleTime=3000
    manifest.policy: mode="recover" nodeSelector="" heartbeatGrace=2000 stuckAfter=30000 powerOffAfter=Infinity
      afterPowerOff="restart" retention=604800000 detachOrphans=false deleteNodeAfter=Infinity
    manifest.policy.maxUnhealthy: percent=50
    manifest.lease: namespace="kube-system" name="nodebridge"
    manifest.limits.workload: concurrency=32 requestsPerSecond=300 burst=1000
    manifest.limits.provider: concurrency=16 requestsPerSecond=100 burst=300
    manifest.infra:
      name="infra" type="kubevirt" vmSelector="" drivers="csi.kubevirt.io" drivers="driver.harvesterhci.io"
      absenceGrace=120000 trustAbsence=false trustHostTaint=false
    manifest.infra.secretRef: namespace="kube-system" name="nodebridge-infra"
    every.policy: mode="observe" nodeSelector="!a" heartbeatGrace=1000 stuckAfter=60000 powerOffAfter=Infinity
      afterPowerOff="leaveOff" retention=604800000 detachOrphans=true deleteNodeAfter=3600000
    every.policy.maxUnhealthy: count=3
    every.lease: namespace="a" name="b"
    every.limits.workload: concurrency=1 requestsPerSecond=2.5 burst=3
    every.limits.provider: concurrency=1 requestsPerSecond=2.5 burst=3
    every.files: name="files" type="kubevirt" namespace="a" kubeconfig="k" configFile="c" vmSelector="a=b" drivers="d"
      absenceGrace=5400000 trustAbsence=true trustHostTaint=true
    every.refs: name="refs" type="kubevirt" vmSelector="" drivers="csi.kubevirt.io" drivers="driver.harvesterhci.io"
      absenceGrace=120000 trustAbsence=false trustHostTaint=false
    every.refs.secretRef: namespace="a" name="s" key="k"
    every.refs.configMapRef: namespace="a" name="c" key="k"
    every.secret: name="secret" type="vsphere" drivers="d" absenceGrace=60000 trustAbsence=true settleTime=500
    every.secret.secretRef: namespace="a" name="s" key="k"
    every.map: name="map" type="vsphere" drivers="csi.vsphere.vmware.com" absenceGrace=120000 trustAbsence=false settleTime=3000
    every.map.configMapRef: namespace="a" name="c" key="k"
    saved.policy: mode="observe" nodeSelector="" heartbeatGrace=2000 stuckAfter=45000 powerOffAfter=Infinity
      afterPowerOff="leaveOff" retention=604800000 detachOrphans=true deleteNodeAfter=Infinity
    saved.policy.maxUnhealthy: percent=30
    saved.lease: namespace="kube-system" name="nodebridge"
    saved.limits.workload: concurrency=32 requestsPerSecond=300 burst=7
    saved.limits.provider: concurrency=16 requestsPerSecond=100 burst=7
  openapi:
    get /v1/nodes: 200 400 401 403 429 503 default
    get /v1/nodes/{name}: 200 400 401 403 404 429 503 default
    post /v1/nodes/{name}/recover: 200 202 400 401 403 404 409 413 429 503 default
    Wish: dryRun:boolean powerOff:boolean detachOrphans:boolean confirmFenced:string reason:string
    Error: error:any
    Cause: reason:string message:string remedy:string
    VmState: ="running" ="stopped" ="gone" ="unknown"
    Report: node:string nodeExists:boolean ready:boolean phase:any kubelet:any taint:any vm:object earlierVms:array
      volumes:array pods:any findings:array next:any safeToDelete:object request:any lastRequest:object recoveries:array
    Report.phase: ="Healthy" ="Waiting" ="Recovering" ="Recovered" ="Excluded"
    Report.kubelet: ="beating" ="silent" ="undecided"
    Report.taint: ="none" ="ours" ="foreign"
    Report.vm: provider:string name:string state:any evidence:any confirmed:boolean reason:string message:string remedy:string
    Report.earlierVms[]: name:string state:any evidence:any
    Report.next: step:string description:string step:any stance:any recheckInSeconds:number reason:string message:string
      remedy:string
    Report.next.stance: ="pending" ="refused" ="settled"
    Report.safeToDelete: safe:boolean message:string
    Report.lastRequest: id:string caller:string outcome:any at:string reason:string message:string remedy:string
    Report.lastRequest.outcome: ="Done" ="Refused" ="Expired"
    Volume: driver:string handle:string persistentVolume:string claim:string attachment:string place:any pods:any
    Volume.place: ="held" ="free" ="unidentified" ="unreadable"
    Finding: kind:any subject:string claim:string reason:string message:string remedy:string
    Finding.kind: ="attachment" ="orphan" ="pod" ="backend"
    Request: id:string caller:string owner:string at:string reason:string powerOff:boolean detachOrphans:boolean
      confirmFenced:string incarnation:string
    Recovery:
      id:string outcome:any caller:string request:string vm:string state:string evidence:any volumes:array pods:any
      steps:object
    Recovery.outcome: ="InProgress" ="Recovered" ="Returned" ="Observed"
    Recovery.volumes[]: driver:string handle:string serial:string persistentVolume:string claim:string attachment:string
      attachmentUid:string
  crd:
    crd: group="nodebridge.io" scope="Cluster" v1alpha1:served=true
    crd.names: kind="NodeVM" listKind="NodeVMList" plural="nodevms" singular="nodevm"
    columns: Phase VM State Reason Provider Message Age
    v1alpha1: spec:object status:object
    v1alpha1.spec: request:object
    v1alpha1.spec.request: id:string caller:string owner:string at:string reason:string powerOff:boolean
      detachOrphans:boolean confirmFenced:string incarnation:string
    v1alpha1.status: owner:string phase:string vm:object earlier:array verdict:object wait:object findings:array
      fence:object recoveries:array lastRequest:object absentSince:string
    v1alpha1.status.phase: ="Healthy" ="Waiting" ="Recovering" ="Recovered" ="Excluded"
    v1alpha1.status.vm: provider:string id:string name:string providerId:string systemUuid:string csiNodeIds:array
      missing:boolean forgotten:boolean confirmed:boolean contradicted:boolean memory:string
    v1alpha1.status.earlier[]:
      provider:string id:string name:string providerId:string systemUuid:string csiNodeIds:array
      missing:boolean forgotten:boolean confirmed:boolean contradicted:boolean memory:string attachments:array
    v1alpha1.status.verdict: state:string reason:string evidence:array
    v1alpha1.status.verdict.state: ="running" ="stopped" ="gone" ="unknown"
    v1alpha1.status.wait: reason:string message:string remedy:string
    v1alpha1.status.findings[]: kind:string subject:string claim:string reason:string message:string remedy:string since:string
    v1alpha1.status.findings[].kind: ="attachment" ="orphan" ="pod" ="backend"
    v1alpha1.status.fence: vmId:string incarnation:string caller:string at:string restartedAt:string
    v1alpha1.status.recoveries[]: id:string outcome:string caller:string request:string vm:string state:string
      evidence:array volumes:array pods:array steps:object
    v1alpha1.status.recoveries[].outcome: ="InProgress" ="Recovered" ="Returned" ="Observed"
    v1alpha1.status.recoveries[].volumes[]:
      driver:string handle:string serial:string persistentVolume:string claim:string
      attachment:string attachmentUid:string
    v1alpha1.status.recoveries[].steps: recorded:string tainted:string detached:string released:string evicted:string
      noExecute:string finished:string lifted:string ended:string releasedByKubernetes:string
    v1alpha1.status.lastRequest: id:string caller:string outcome:string at:string reason:string message:string remedy:string
    v1alpha1.status.lastRequest.outcome: ="Done" ="Refused" ="Expired"
  metrics:
    nodebridge_steps_total: counter{result,step}
    nodebridge_step_duration_seconds: histogram{step}
    nodebridge_recoveries_total: counter{outcome}
    nodebridge_recovery_duration_seconds: histogram{}
    nodebridge_recovered_attachments_total: counter{}
    nodebridge_provider_requests_total: counter{provider,result}
    nodebridge_provider_request_duration_seconds: histogram{operation,provider}
    nodebridge_kube_requests_total: counter{method,resource,result}
    nodebridge_kube_request_duration_seconds: histogram{method}
    nodebridge_nodes: gauge{phase}
    nodebridge_verdicts: gauge{provider,reason,state}
    nodebridge_waiting_nodes: gauge{reason}
    nodebridge_node_waiting: gauge{node,phase,reason}
    nodebridge_unrecoverable_nodes: gauge{}
    nodebridge_node_unrecoverable: gauge{node,reason}
    nodebridge_node_stranded_attachments: gauge{node}
    nodebridge_findings: gauge{kind,reason}
    nodebridge_oldest_finding_age_seconds: gauge{kind}
    nodebridge_provider_checks: gauge{provider,status}
    nodebridge_leader: gauge{}
    nodebridge_paused: gauge{}
    nodebridge_observe_only: gauge{}
    process_resident_memory_bytes: gauge{}
    process_start_time_seconds: gauge{}
    process_cpu_seconds_total: counter{}
    alerts: NodeBridgeDown NodeBridgeNoLeader NodeBridgeVolumesStranded NodeBridgeNodeUnrecoverable
      NodeBridgeProviderCheckFailing NodeBridgeProviderErrors NodeBridgeStepFailing NodeBridgeRecoveryStalled
      NodeBridgeTooManyUnhealthy NodeBridgeAttachmentStuck NodeBridgeOrphanDisk NodeBridgePaused
      NodeBridgeVolumesRecovered
  chartSchema:
    values:
      placement:string fullnameOverride:string clusterName:string config:object extraSecretRefs:array hostFiles:array
      hosted:object image:object imagePullSecrets:array replicaCount:integer logLevel:string resources:object
      crds:object serviceAccount:object rbac:object api:object metrics:object networkPolicy:object cleanup:object
      podDisruptionBudget:object podAntiAffinity:string nodeAffinity:object nodeSelector:object
      topologySpreadConstraints:array priorityClassName:string priorityClassName:null tolerations:any dnsPolicy:any
      podLabels:object podAnnotations:object podSecurityContext:object securityContext:object extraEnv:array
      extraVolumes:array extraVolumeMounts:array global:object
    values.placement: ="workload" ="hosted" ="tenant"
    values.config: mode:string providers:array policy:object leaderElection:object limits:object
    values.config.mode: ="recover" ="observe"
    values.config.providers[]:
      name:string type:string namespace:string secretRef:object kubeconfig:string configFile:string
      configMapRef:object vmSelector:string drivers:array absenceGrace:any trustAbsence:boolean trustHostTaint:boolean
      settleTime:any
    values.config.providers[].secretRef: namespace:string name:string key:string
    values.config.providers[].configMapRef: namespace:string name:string key:string
    values.config.policy: nodeSelector:string heartbeatGrace:any stuckAfter:any maxUnhealthy:any powerOffAfter:any
      afterPowerOff:string retention:any detachOrphans:boolean deleteNodeAfter:any
    values.config.policy.afterPowerOff: ="restart" ="leaveOff"
    values.config.leaderElection: namespace:string name:string
    values.config.limits: concurrency:integer requestsPerSecond:number burst:integer
    values.extraSecretRefs[]: namespace:string name:string
    values.hosted: kubeconfigSecret:object
    values.hosted.kubeconfigSecret: name:string key:string
    values.image: repository:string tag:any digest:string pullPolicy:string
    values.image.pullPolicy: ="Always" ="IfNotPresent" ="Never"
    values.imagePullSecrets[]: name:string
    values.logLevel: ="debug" ="info" ="warn" ="error"
    values.crds: install:boolean keep:boolean
    values.serviceAccount: create:boolean name:string annotations:object
    values.rbac: create:boolean allFeatures:boolean extraSubjects:array userRoles:boolean
    values.api: enabled:boolean tlsSecretName:string
    values.metrics: serviceMonitor:object prometheusRule:object dashboard:object
    values.metrics.serviceMonitor: enabled:boolean labels:object interval:string
    values.metrics.prometheusRule: enabled:boolean labels:object
    values.metrics.dashboard: enabled:boolean labels:object
    values.networkPolicy: enabled:boolean metricsFrom:array apiFrom:array egress:array
    values.cleanup: enabled:boolean
    values.podDisruptionBudget: enabled:boolean
    values.podAntiAffinity: ="required" ="preferred"
    values.dnsPolicy: ="ClusterFirst" ="Default"
  chartDefaults:
    values: placement="workload" fullnameOverride="" clusterName="" extraSecretRefs=[] hostFiles=[] imagePullSecrets=[]
      replicaCount=2 logLevel="info" podAntiAffinity="required" nodeAffinity={} nodeSelector={}
      topologySpreadConstraints=[] priorityClassName=null tolerations=null dnsPolicy=null podLabels={} podAnnotations={}
      extraEnv=[] extraVolumes=[] extraVolumeMounts=[]
    values.config: mode="recover" providers=[] policy={} limits={} leaderElection={}
    values.hosted.kubeconfigSecret: name="" key="kubeconfig"
    values.image: repository="" tag="" digest="" pullPolicy="IfNotPresent"
    values.resources.requests: cpu="10m" memory="128Mi"
    values.resources.limits: memory="512Mi"
    values.crds: install=true keep=true
    values.serviceAccount: create=true name="" annotations={}
    values.rbac: create=true allFeatures=false extraSubjects=[] userRoles=true
    values.api: enabled=false tlsSecretName=""
    values.metrics.serviceMonitor: enabled=false labels={} interval="30s"
    values.metrics.prometheusRule: enabled=false labels={}
    values.metrics.dashboard: enabled=false
    values.metrics.dashboard.labels: grafana_dashboard="1"
    values.networkPolicy: enabled=false metricsFrom=[] apiFrom=[] egress=[]
    values.cleanup: enabled=true
    values.podDisruptionBudget: enabled=true
    values.podSecurityContext: runAsNonRoot=true
    values.podSecurityContext.seccompProfile: type="RuntimeDefault"
    values.securityContext: allowPrivilegeEscalation=false readOnlyRootFilesystem=true
    values.securityContext.capabilities: drop="ALL"
  chart:
    kubevirt: PodDisruptionBudget/nodebridge ServiceAccount/nodebridge ConfigMap/nodebridge
      CustomResourceDefinition/nodevms.nodebridge.io ClusterRole/nodebridge ClusterRole/nodebridge-fence
      ClusterRole/nodebridge-trigger ClusterRole/nodebridge-view ClusterRoleBinding/nodebridge
      Role/nodebridge-heartbeats Role/nodebridge-leader Role/nodebridge-sources RoleBinding/nodebridge-heartbeats
      RoleBinding/nodebridge-leader RoleBinding/nodebridge-sources Service/nodebridge Deployment/nodebridge
      ServiceAccount/nodebridge-cleanup ConfigMap/nodebridge-cleanup ClusterRole/nodebridge-cleanup
      ClusterRoleBinding/nodebridge-cleanup Role/nodebridge-cleanup RoleBinding/nodebridge-cleanup
      Job/nodebridge-cleanup
    kubevirt config.yaml: apiVersion="nodebridge.io/v1alpha1" kind="Config" mode="recover"
    kubevirt config.yaml.leaderElection: name="nodebridge" namespace="kube-system"
    kubevirt config.yaml.providers[]: name="infra" namespace="tenant-a" type="kubevirt"
    kubevirt config.yaml.providers[].secretRef: name="nodebridge-infra" namespace="kube-system"
    vsphere: PodDisruptionBudget/nodebridge ServiceAccount/nodebridge ConfigMap/nodebridge
      CustomResourceDefinition/nodevms.nodebridge.io ClusterRole/nodebridge ClusterRole/nodebridge-fence
      ClusterRole/nodebridge-trigger ClusterRole/nodebridge-view ClusterRoleBinding/nodebridge
      Role/nodebridge-heartbeats Role/nodebridge-leader Role/nodebridge-sources RoleBinding/nodebridge-heartbeats
      RoleBinding/nodebridge-leader RoleBinding/nodebridge-sources Service/nodebridge Deployment/nodebridge
      ServiceAccount/nodebridge-cleanup ConfigMap/nodebridge-cleanup ClusterRole/nodebridge-cleanup
      ClusterRoleBinding/nodebridge-cleanup Role/nodebridge-cleanup RoleBinding/nodebridge-cleanup
      Job/nodebridge-cleanup
    vsphere config.yaml: apiVersion="nodebridge.io/v1alpha1" kind="Config" mode="recover"
    vsphere config.yaml.leaderElection: name="nodebridge" namespace="kube-system"
    vsphere config.yaml.providers[].configMapRef: name="vsphere-cloud-config" namespace="kube-system"
    vsphere config.yaml.providers[]: name="vsphere" type="vsphere"
    hosted: PodDisruptionBudget/nodebridge ServiceAccount/nodebridge ConfigMap/nodebridge
      Role/nodebridge-sources-kube-system RoleBinding/nodebridge-sources-kube-system Service/nodebridge
      Deployment/nodebridge ServiceAccount/nodebridge-cleanup ConfigMap/nodebridge-cleanup Job/nodebridge-cleanup
    hosted config.yaml: apiVersion="nodebridge.io/v1alpha1" kind="Config" mode="recover"
    hosted config.yaml.leaderElection: name="nodebridge" namespace="kube-system"
    hosted config.yaml.providers[]: name="infra" namespace="tenant-a" type="kubevirt" vmSelector="cluster=tenant-a"
    hosted config.yaml.providers[].secretRef: name="nodebridge-infra" namespace="tenant-a"
    tenant:
      ServiceAccount/other CustomResourceDefinition/nodevms.nodebridge.io ClusterRole/other ClusterRole/other-fence
      ClusterRole/other-trigger ClusterRole/other-view ClusterRoleBinding/other Role/other-heartbeats Role/other-leader
      RoleBinding/other-heartbeats RoleBinding/other-leader
    everything:
      NetworkPolicy/nodebridge PodDisruptionBudget/nodebridge ServiceAccount/given-account ConfigMap/nodebridge
      ConfigMap/nodebridge-dashboard CustomResourceDefinition/nodevms.nodebridge.io ClusterRole/nodebridge
      ClusterRole/nodebridge-fence ClusterRole/nodebridge-trigger ClusterRole/nodebridge-view
      ClusterRoleBinding/nodebridge Role/nodebridge-heartbeats Role/nodebridge-leader Role/nodebridge-sources
      RoleBinding/nodebridge-heartbeats RoleBinding/nodebridge-leader RoleBinding/nodebridge-sources Service/nodebridge
      Deployment/nodebridge PrometheusRule/nodebridge ServiceMonitor/nodebridge ServiceAccount/nodebridge-cleanup
      ConfigMap/nodebridge-cleanup ClusterRole/nodebridge-cleanup ClusterRoleBinding/nodebridge-cleanup
      Role/nodebridge-cleanup RoleBinding/nodebridge-cleanup Job/nodebridge-cleanup
    everything NetworkPolicy.spec.ingress[].from[].podSelector.matchLabels: a=given-metrics a=given-api
    everything NetworkPolicy.spec.egress[].to[].podSelector.matchLabels: a=given
    everything ServiceAccount.metadata: name=given-account
    everything ServiceAccount.metadata.annotations: a=given
    everything config.yaml: apiVersion="nodebridge.io/v1alpha1" kind="Config" mode="observe"
    everything config.yaml.leaderElection: name="given-lease" namespace="kube-system"
    everything config.yaml.limits: burst=7
    everything config.yaml.policy: stuckAfter="1m"
    everything config.yaml.providers[]: name="infra" namespace="a" type="kubevirt"
    everything config.yaml.providers[].secretRef: name="given-secret" namespace="a"
    everything ConfigMap.metadata.labels: a=given
    everything ClusterRoleBinding.subjects[]: name=given-account name=given-user
    everything Role.rules[]: resourceNames=given-lease resourceNames=given-secret resourceNames=given-extra
    everything RoleBinding.subjects[]: name=given-account name=given-user
    everything Deployment.spec.template.metadata.labels: a=given
    everything Deployment.spec.template.metadata.annotations: a=given
    everything Deployment.spec.template.spec: serviceAccountName=given-account priorityClassName=given
    everything Deployment.spec.template.spec.imagePullSecrets[]: name=given-pull
    everything Deployment.spec.template.spec.nodeSelector: a=given
    everything Deployment.spec.template.spec.securityContext.seLinuxOptions: type=given
    everything Deployment.spec.template.spec.tolerations[]: key=given
    everything Deployment.spec.template.spec.affinity.nodeAffinity.requiredDuringSchedulingIgnoredDuringExecution.nodeSelectorTerms[].matchExpressions[]: key=given
    everything Deployment.spec.template.spec.topologySpreadConstraints[]: topologyKey=given
    everything Deployment.spec.template.spec.containers[]: image=given.invalid/bridge:given-tag args=--cluster-name=given-cluster
    everything Deployment.spec.template.spec.containers[].env[]: value=given
    everything Deployment.spec.template.spec.containers[].securityContext.seLinuxOptions: type=given
    everything Deployment.spec.template.spec.containers[].volumeMounts[]: mountPath=/given/file mountPath=/given name=given
    everything Deployment.spec.template.spec.volumes[].secret: secretName=given-tls
    everything Deployment.spec.template.spec.volumes[].hostPath: path=/given/file
    everything Deployment.spec.template.spec.volumes[]: name=given
    everything PrometheusRule.metadata.labels: a=given
    everything ServiceMonitor.metadata.labels: a=given
    everything Job.spec.template.metadata.labels: a=given
    everything Job.spec.template.spec.imagePullSecrets[]: name=given-pull
    everything Job.spec.template.spec.nodeSelector: a=given
    everything Job.spec.template.spec: priorityClassName=given
    everything Job.spec.template.spec.securityContext.seLinuxOptions: type=given
    everything Job.spec.template.spec.tolerations[]: key=given
    everything Job.spec.template.spec.containers[]: image=given.invalid/bridge:given-tag
    everything Job.spec.template.spec.containers[].env[]: value=given
    everything Job.spec.template.spec.containers[].securityContext.seLinuxOptions: type=given
  output:
    check: ok:boolean
    check.checks[]: area:string status:string subject:string message:string
    pause: lease:string
    pause.paused: until:string by:string
    refused: node:string outcome:string reason:string message:string remedy:string
    refused.report:
      node:string nodeExists:boolean ready:boolean phase:string kubelet:string taint:string earlierVms volumes
      pods findings recoveries
    refused.report.vm: provider:string name:string state:string evidence:string confirmed:boolean reason:string
      message:string remedy:string
    refused.report.next: step:string stance:string reason:string message:string remedy:string
    refused.report.safeToDelete: safe:boolean message:string
    status.nodes[]: node:string nodeExists:boolean ready:boolean phase:string kubelet:string taint:string earlierVms
      pods:string findings recoveries volumes pods
    status.nodes[].vm: provider:string name:string state:string evidence:string confirmed:boolean reason:string
      message:string remedy:string
    status.nodes[].volumes[]: driver:string handle:string persistentVolume:string claim:string attachment:string place:string pods:string
    status.nodes[].next: step:string stance:string recheckInSeconds:number reason:string message:string remedy:string
    status.nodes[].safeToDelete: safe:boolean message:string
    status: leader:string
    status.paused: until:string by:string
    dryRun: node:string outcome:string
    dryRun.report: node:string nodeExists:boolean ready:boolean phase:string kubelet:string taint:string earlierVms
      pods:string findings recoveries
    dryRun.report.vm: provider:string name:string state:string evidence:string confirmed:boolean reason:string
      message:string remedy:string
    dryRun.report.volumes[]: driver:string handle:string persistentVolume:string claim:string attachment:string place:string pods:string
    dryRun.report.next: step:string description:string
    dryRun.report.safeToDelete: safe:boolean message:string
    explain:
      node:string nodeExists:boolean ready:boolean phase:string kubelet:string taint:string earlierVms pods:string
      findings recoveries
    explain.vm: provider:string name:string state:string evidence:string confirmed:boolean reason:string message:string
      remedy:string
    explain.volumes[]: driver:string handle:string persistentVolume:string claim:string attachment:string place:string pods:string
    explain.next: step:string stance:string recheckInSeconds:number reason:string message:string remedy:string
    explain.safeToDelete: safe:boolean message:string
    list 200: nodes
    get 200: node nodeExists ready phase kubelet taint vm earlierVms volumes pods findings next safeToDelete recoveries
    get 404: error
    recover 200: dryRun report
    recover 409: error report
    recover: node:string outcome:string reason:string message:string remedy:string ledBy:string tainted:boolean findings actions
    recover.request: id:string caller:string owner:string at:string reason:string
    recover.recovery: id:string outcome:string caller:string request:string vm:string state:string evidence:string pods:string
    recover.recovery.volumes[]: driver:string handle:string serial:string persistentVolume:string claim:string
      attachment:string attachmentUid:string
    recover.recovery.steps: recorded:string tainted:string detached:string released:string evicted:string noExecute:string finished:string
    recover 202: request report
    history.recoveries[]: node:string id:string outcome:string caller:string request:string vm:string state:string
      evidence:string pods:string
    history.recoveries[].volumes[]: driver:string handle:string serial:string persistentVolume:string claim:string
      attachment:string attachmentUid:string
    history.recoveries[].steps: recorded:string tainted:string detached:string released:string evicted:string noExecute:string finished:string
    resume: lease:string wasPaused:boolean
    /metrics: "200"
    /healthz: "200"
    /readyz: "200"
    cleanup: outcome:string nodes:string nodeVms:string lease:string warnings failures
    audit:
      version:number mode:string node:string action:string description:string result:string failures recoveryId:string
      caller:string requestReason:string provider:string vm:string vmState:string evidence:string pods claims:string
      tasks startedAt:string seconds:number claims volumes tasks:string pods:string
    audit.volumes[]: driver:string handle:string persistentVolume:string attachment:string
    audit.steps: recorded:string tainted:string detached:string released:string evicted:string noExecute:string finished:string
    requested: level:string time:string node:string outcome:string msg:string
    requested.request: id:string caller:string owner:string at:string
