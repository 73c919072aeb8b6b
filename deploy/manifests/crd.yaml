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
                  vm:
                    description: The VM that the caller says is this node's.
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
              conditions:
                items:
                  properties:
                    lastTransitionTime:
                      type: string
                    message:
                      type: string
                    reason:
                      type: string
                    status:
                      enum:
                      - "True"
                      - "False"
                      - Unknown
                      type: string
                    type:
                      description: Recoverable or VolumesDetached.
                      type: string
                  required:
                  - type
                  - status
                  - reason
                  - message
                  - lastTransitionTime
                  type: object
                type: array
              declined:
                description: The latest times that nothing was done, newest first.
                items:
                  properties:
                    host:
                      type: string
                    message:
                      type: string
                    proceeded:
                      description: A recovery was recorded later in the same silence.
                      type: boolean
                    reason:
                      description: A stable code.
                      type: string
                    since:
                      type: string
                    step:
                      description: The step that only observe mode held back.
                      type: string
                    until:
                      type: string
                    volumes:
                      type: number
                  required:
                  - reason
                  - message
                  - volumes
                  - since
                  type: object
                type: array
              drained:
                description: The node is out of use, silent or deleted, and has no
                  volume or pod to free.
                type: boolean
              droppedUntil:
                description: Recoveries or declined cases up to this time are no longer
                  kept.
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
                    named:
                      description: An operator has said that this is the node's VM.
                      type: boolean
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
                  poweredOffAt:
                    type: string
                  reason:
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
              inspection:
                description: The rest of the provider's answer, for commands with
                  no credentials.
                properties:
                  disks:
                    description: Left out while a running VM simply holds what is
                      attached.
                    items:
                      properties:
                        blocked:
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
                        handles:
                          items:
                            type: string
                          type: array
                        removable:
                          type: boolean
                      required:
                      - handles
                      - removable
                      type: object
                    type: array
                  earlier:
                    items:
                      properties:
                        disks:
                          description: Left out while a running VM simply holds what
                            is attached.
                          items:
                            properties:
                              blocked:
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
                              handles:
                                items:
                                  type: string
                                type: array
                              removable:
                                type: boolean
                            required:
                            - handles
                            - removable
                            type: object
                          type: array
                        evidence:
                          items:
                            type: string
                          type: array
                        fenceable:
                          type: boolean
                        id:
                          type: string
                        incarnation:
                          type: string
                        message:
                          type: string
                        nextStart:
                          enum:
                          - due
                          - stalled
                          - owed
                          type: string
                        reason:
                          type: string
                        remedy:
                          type: string
                        settling:
                          type: boolean
                        state:
                          enum:
                          - running
                          - stopped
                          - gone
                          - unknown
                          type: string
                        unstoppable:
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
                      required:
                      - state
                      - reason
                      - evidence
                      - id
                      - message
                      - remedy
                      - incarnation
                      type: object
                    type: array
                  fenceable:
                    type: boolean
                  incarnation:
                    type: string
                  message:
                    type: string
                  nextStart:
                    enum:
                    - due
                    - stalled
                    - owed
                    type: string
                  remedy:
                    type: string
                  settling:
                    type: boolean
                  silentAfter:
                    description: The last heartbeat of a kubelet that has missed the
                      next.
                    type: string
                  unidentified:
                    items:
                      type: string
                    type: array
                  unstoppable:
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
                required:
                - message
                - remedy
                - incarnation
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
                description: The latest, newest first.
                items:
                  properties:
                    caller:
                      description: '`controller`, or who asked.'
                      type: string
                    evidence:
                      items:
                        type: string
                      type: array
                    fencedBy:
                      description: Who or what said that the host, or the VM on it,
                        was off.
                      type: string
                    host:
                      type: string
                    id:
                      type: string
                    lastHeartbeat:
                      description: By the controller's clock or the API server's,
                        never the node's.
                      type: string
                    leases:
                      description: Leader-election Leases that the node's pods held.
                      items:
                        properties:
                          holder:
                            type: string
                          name:
                            type: string
                          namespace:
                            type: string
                          pod:
                            description: The pod that the holder stands for, as namespace/name.
                            type: string
                          releasedAt:
                            type: string
                          renewTime:
                            description: As first seen after the proof. With any other,
                              the holder is alive.
                            type: string
                          seconds:
                            type: number
                          uid:
                            type: string
                        required:
                        - namespace
                        - name
                        - uid
                        - holder
                        - pod
                        - renewTime
                        - seconds
                        type: object
                      type: array
                    modeChanged:
                      description: A change of mode ended it, and not the node's return.
                      type: boolean
                    nothingToFree:
                      description: The node was drained, or already freed. History
                        and metrics leave it out.
                      type: boolean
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
                    powerOff:
                      description: One of ours.
                      properties:
                        at:
                          type: string
                        caller:
                          type: string
                        reason:
                          type: string
                      required:
                      - at
                      - caller
                      type: object
                    reason:
                      description: The caller's own words.
                      type: string
                    request:
                      type: string
                    state:
                      type: string
                    steps:
                      properties:
                        detached:
                          type: string
                        ended:
                          description: When the kubelet was heard again, or the mode
                            changed.
                          type: string
                        evicted:
                          type: string
                        finished:
                          type: string
                        leasesReleased:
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
                        restarted:
                          description: When we started the VM again.
                          type: string
                        tainted:
                          type: string
                      required:
                      - recorded
                      type: object
                    unwatched:
                      description: 'In observe mode: its wait may have ended while
                        no controller was watching.'
                      type: boolean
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
                          stays:
                            description: Its pod tolerates the taint, so it is not
                              freed.
                            type: boolean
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
                  named:
                    description: An operator has said that this is the node's VM.
                    type: boolean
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
