# Made from deploy/chart by `npm run manifests`.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodevms.nodebridge.io
spec:
  group: nodebridge.io
  names:
    kind: NodeVM
    listKind: NodeVMList
    plural: nodevms
    singular: nodevm
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.phase
      name: Phase
      priority: 0
      type: string
    - jsonPath: .status.vm.name
      name: VM
      priority: 0
      type: string
    - jsonPath: .status.verdict.state
      name: State
      priority: 0
      type: string
    - jsonPath: .status.wait.reason
      name: Reason
      priority: 0
      type: string
    - jsonPath: .status.host.name
      name: Host
      priority: 1
      type: string
    - jsonPath: .status.vm.provider
      name: Provider
      priority: 1
      type: string
    - jsonPath: .status.wait.message
      name: Message
      priority: 1
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: What nodebridge knows of the node of the same name and its VM.
        properties:
          spec:
            properties:
              request:
                description: A pending manual request.
                properties:
                  at:
                    type: string
                  caller:
                    type: string
                  confirmFenced:
                    description: The VM that the caller says is off.
                    type: string
                  detachOrphans:
                    type: boolean
                  heartbeat:
                    description: The kubelet's last heartbeat. powerOff and confirmFenced
                      lapse at the next.
                    type: string
                  id:
                    type: string
                  incarnation:
                    description: The boot of the VM that powerOff and confirmFenced
                      apply to.
                    type: string
                  owner:
                    description: The Lease of the controller that it was filed with.
                    type: string
                  powerOff:
                    type: boolean
                  reason:
                    type: string
                required:
                - id
                - caller
                - owner
                - at
                type: object
            type: object
          status:
            properties:
              absentSince:
                description: Since when there has been no Node and no attachment.
                type: string
              earlier:
                description: Other VMs that had this node's name, with the UIDs of
                  their unsettled attachments.
                items:
                  properties:
                    attachments:
                      items:
                        type: string
                      type: array
                    confirmed:
                      description: The VM was seen running while the kubelet sent
                        heartbeats.
                      type: boolean
                    contradicted:
                      description: The kubelet sent a heartbeat while this VM was
                        down, so the match is wrong.
                      type: boolean
                    csiNodeIds:
                      items:
                        type: string
                      type: array
                    forgotten:
                      description: No Node leads to this VM, but it holds a volume
                        of the cluster.
                      type: boolean
                    id:
                      type: string
                    memory:
                      description: The provider's own notes.
                      type: string
                    missing:
                      description: The VM was never seen; the id stands for the node's
                        identifiers.
                      type: boolean
                    name:
                      type: string
                    provider:
                      type: string
                    providerId:
                      type: string
                    systemUuid:
                      type: string
                  required:
                  - provider
                  - id
                  - name
                  - csiNodeIds
                  - attachments
                  type: object
                type: array
              fence:
                description: A power-off of ours, until the kubelet is heard again.
                properties:
                  at:
                    type: string
                  caller:
                    type: string
                  incarnation:
                    type: string
                  restartedAt:
                    type: string
                  vmId:
                    type: string
                required:
                - vmId
                - incarnation
                - caller
                - at
                type: object
              findings:
                items:
                  properties:
                    benign:
                      description: No person is needed.
                      type: boolean
                    claim:
                      type: string
                    kind:
                      enum:
                      - attachment
                      - orphan
                      - pod
                      - backend
                      - step
                      - vm
                      type: string
                    message:
                      type: string
                    pods:
                      description: The pods that wait for it, as namespace/name.
                      items:
                        type: string
                      type: array
                    reason:
                      description: A stable code.
                      type: string
                    remedy:
                      type: string
                    since:
                      type: string
                    subject:
                      type: string
                  required:
                  - kind
                  - subject
                  - reason
                  - message
                  - remedy
                  - since
                  type: object
                type: array
              host:
                description: The hypervisor that the VM runs on, or last ran on.
                properties:
                  fencedBy:
                    description: Who or what says that it is off.
                    type: string
                  lost:
                    description: The infrastructure has lost touch with it.
                    type: boolean
                  name:
                    type: string
                required:
                - name
                type: object
              lastRequest:
                properties:
                  at:
                    type: string
                  caller:
                    type: string
                  id:
                    type: string
                  message:
                    type: string
                  outcome:
                    enum:
                    - Done
                    - Refused
                    - Expired
                    type: string
                  reason:
                    description: A stable code.
                    type: string
                  remedy:
                    type: string
                required:
                - id
                - caller
                - outcome
                - at
                - reason
                - message
                - remedy
                type: object
              outstanding:
                description: A write to the provider that may still land.
                properties:
                  at:
                    type: string
                  caller:
                    type: string
                  disks:
                    items:
                      properties:
                        attachment:
                          type: string
                        attachmentUid:
                          type: string
                        claim:
                          description: namespace/name
                          type: string
                        driver:
                          type: string
                        handle:
                          type: string
                        id:
                          type: string
                        persistentVolume:
                          type: string
                        serial:
                          type: string
                      required:
                      - driver
                      - id
                      type: object
                    type: array
                  incarnation:
                    type: string
                  provider:
                    type: string
                  step:
                    enum:
                    - detach
                    - powerOff
                    - powerOn
                    type: string
                  vmId:
                    type: string
                required:
                - step
                - provider
                - vmId
                - incarnation
                - caller
                - at
                type: object
              owner:
                description: The Lease of the controller that keeps this record.
                type: string
              phase:
                enum:
                - Healthy
                - Waiting
                - Recovering
                - Recovered
                - Excluded
                type: string
              recoveries:
                description: The last few, newest first.
                items:
                  properties:
                    caller:
                      description: '`controller`, or who asked.'
                      type: string
                    evidence:
                      items:
                        type: string
                      type: array
                    id:
                      type: string
                    outcome:
                      enum:
                      - InProgress
                      - Recovered
                      - Returned
                      - Observed
                      type: string
                    pods:
                      description: Evicted pods, as namespace/name.
                      items:
                        type: string
                      type: array
                    request:
                      type: string
                    state:
                      type: string
                    steps:
                      properties:
                        detached:
                          type: string
                        ended:
                          description: When the kubelet was heard again.
                          type: string
                        evicted:
                          type: string
                        finished:
                          type: string
                        lifted:
                          type: string
                        noExecute:
                          type: string
                        recorded:
                          type: string
                        released:
                          type: string
                        releasedByKubernetes:
                          description: 'In observe mode: when the last recorded attachment
                            went.'
                          type: string
                        tainted:
                          type: string
                      required:
                      - recorded
                      type: object
                    vm:
                      type: string
                    volumes:
                      items:
                        properties:
                          attachment:
                            type: string
                          attachmentUid:
                            type: string
                          claim:
                            description: namespace/name
                            type: string
                          driver:
                            type: string
                          handle:
                            type: string
                          persistentVolume:
                            type: string
                          serial:
                            type: string
                        required:
                        - driver
                        type: object
                      type: array
                  required:
                  - id
                  - caller
                  - vm
                  - state
                  - evidence
                  - volumes
                  - pods
                  - steps
                  type: object
                type: array
              verdict:
                properties:
                  evidence:
                    items:
                      type: string
                    type: array
                  reason:
                    type: string
                  state:
                    enum:
                    - running
                    - stopped
                    - gone
                    - unknown
                    type: string
                required:
                - state
                - reason
                - evidence
                type: object
              vm:
                properties:
                  confirmed:
                    description: The VM was seen running while the kubelet sent heartbeats.
                    type: boolean
                  contradicted:
                    description: The kubelet sent a heartbeat while this VM was down,
                      so the match is wrong.
                    type: boolean
                  csiNodeIds:
                    items:
                      type: string
                    type: array
                  forgotten:
                    description: No Node leads to this VM, but it holds a volume of
                      the cluster.
                    type: boolean
                  id:
                    type: string
                  memory:
                    description: The provider's own notes.
                    type: string
                  missing:
                    description: The VM was never seen; the id stands for the node's
                      identifiers.
                    type: boolean
                  name:
                    type: string
                  provider:
                    type: string
                  providerId:
                    type: string
                  systemUuid:
                    type: string
                required:
                - provider
                - id
                - name
                - csiNodeIds
                type: object
              wait:
                description: Why nothing more is being done, and what would end that.
                properties:
                  benign:
                    description: No person is needed.
                    type: boolean
                  message:
                    type: string
                  reason:
                    description: A stable code.
                    type: string
                  remedy:
                    type: string
                required:
                - reason
                - message
                - remedy
                type: object
            type: object
        type: object
    served: true
    storage: true
