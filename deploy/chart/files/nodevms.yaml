# Made by scripts/crd.ts from src/cluster/nodevm.ts.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: nodevms.nodebridge.io
spec:
  group: nodebridge.io
  scope: Cluster
  names:
    kind: NodeVM
    listKind: NodeVMList
    plural: nodevms
    singular: nodevm
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - name: Phase
          type: string
          jsonPath: .status.phase
          priority: 0
        - name: VM
          type: string
          jsonPath: .status.vm.name
          priority: 0
        - name: State
          type: string
          jsonPath: .status.verdict.state
          priority: 0
        - name: Reason
          type: string
          jsonPath: .status.wait.reason
          priority: 0
        - name: Host
          type: string
          jsonPath: .status.host.name
          priority: 1
        - name: Provider
          type: string
          jsonPath: .status.vm.provider
          priority: 1
        - name: Message
          type: string
          jsonPath: .status.wait.message
          priority: 1
        - name: Age
          type: date
          jsonPath: .metadata.creationTimestamp
      schema:
        openAPIV3Schema:
          type: object
          description: What nodebridge knows of the node of the same name and its VM.
          properties:
            spec:
              type: object
              properties:
                request:
                  description: A pending manual request.
                  type: object
                  properties:
                    id:
                      type: string
                    caller:
                      type: string
                    owner:
                      type: string
                      description: The Lease of the controller that it was filed with.
                    at:
                      type: string
                    reason:
                      type: string
                    powerOff:
                      type: boolean
                    detachOrphans:
                      type: boolean
                    vm:
                      description: The VM that the caller says is this node's.
                      type: string
                    confirmFenced:
                      description: The VM that the caller says is off.
                      type: string
                    incarnation:
                      description: The boot of the VM that powerOff and confirmFenced apply to.
                      type: string
                    heartbeat:
                      description: The kubelet's last heartbeat. powerOff and confirmFenced lapse at the next.
                      type: string
                  required:
                    - id
                    - caller
                    - owner
                    - at
            status:
              type: object
              properties:
                owner:
                  description: The Lease of the controller that keeps this record.
                  type: string
                phase:
                  type: string
                  enum:
                    - Healthy
                    - Waiting
                    - Recovering
                    - Recovered
                    - Excluded
                conditions:
                  type: array
                  items:
                    type: object
                    properties:
                      type:
                        type: string
                        description: Recoverable or VolumesDetached.
                      status:
                        type: string
                        enum:
                          - "True"
                          - "False"
                          - Unknown
                      reason:
                        type: string
                      message:
                        type: string
                      lastTransitionTime:
                        type: string
                    required:
                      - type
                      - status
                      - reason
                      - message
                      - lastTransitionTime
                drained:
                  description: The node is out of use, silent or deleted, and has no volume or pod to free.
                  type: boolean
                vm:
                  type: object
                  properties:
                    provider:
                      type: string
                    id:
                      type: string
                    name:
                      type: string
                    providerId:
                      type: string
                    systemUuid:
                      type: string
                    csiNodeIds:
                      type: array
                      items:
                        type: string
                    missing:
                      description: The VM was never seen; the id stands for the node's identifiers.
                      type: boolean
                    forgotten:
                      description: No Node leads to this VM, but it holds a volume of the cluster.
                      type: boolean
                    named:
                      description: An operator has said that this is the node's VM.
                      type: boolean
                    confirmed:
                      description: The VM was seen running while the kubelet sent heartbeats.
                      type: boolean
                    contradicted:
                      description: The kubelet sent a heartbeat while this VM was down, so the match is wrong.
                      type: boolean
                    memory:
                      description: The provider's own notes.
                      type: string
                  required:
                    - provider
                    - id
                    - name
                    - csiNodeIds
                host:
                  description: The hypervisor that the VM runs on, or last ran on.
                  type: object
                  properties:
                    name:
                      type: string
                    lost:
                      description: The infrastructure has lost touch with it.
                      type: boolean
                    fencedBy:
                      description: Who or what says that it is off.
                      type: string
                  required:
                    - name
                earlier:
                  description: Other VMs that had this node's name, with the UIDs of their unsettled attachments.
                  type: array
                  items:
                    type: object
                    properties:
                      provider:
                        type: string
                      id:
                        type: string
                      name:
                        type: string
                      providerId:
                        type: string
                      systemUuid:
                        type: string
                      csiNodeIds:
                        type: array
                        items:
                          type: string
                      missing:
                        description: The VM was never seen; the id stands for the node's identifiers.
                        type: boolean
                      forgotten:
                        description: No Node leads to this VM, but it holds a volume of the cluster.
                        type: boolean
                      named:
                        description: An operator has said that this is the node's VM.
                        type: boolean
                      confirmed:
                        description: The VM was seen running while the kubelet sent heartbeats.
                        type: boolean
                      contradicted:
                        description: The kubelet sent a heartbeat while this VM was down, so the match is wrong.
                        type: boolean
                      memory:
                        description: The provider's own notes.
                        type: string
                      attachments:
                        type: array
                        items:
                          type: string
                    required:
                      - provider
                      - id
                      - name
                      - csiNodeIds
                      - attachments
                verdict:
                  type: object
                  properties:
                    state:
                      type: string
                      enum:
                        - running
                        - stopped
                        - gone
                        - unknown
                    reason:
                      type: string
                    evidence:
                      type: array
                      items:
                        type: string
                  required:
                    - state
                    - reason
                    - evidence
                inspection:
                  description: The rest of the provider's answer, for commands with no credentials.
                  type: object
                  properties:
                    message:
                      type: string
                    remedy:
                      type: string
                    incarnation:
                      type: string
                    settling:
                      type: boolean
                    fenceable:
                      type: boolean
                    unstoppable:
                      type: object
                      properties:
                        reason:
                          type: string
                          description: A stable code.
                        message:
                          type: string
                        remedy:
                          type: string
                        benign:
                          description: No person is needed.
                          type: boolean
                      required:
                        - reason
                        - message
                        - remedy
                    nextStart:
                      type: string
                      enum:
                        - due
                        - stalled
                        - owed
                    disks:
                      description: Left out while a running VM simply holds what is attached.
                      type: array
                      items:
                        type: object
                        properties:
                          handles:
                            type: array
                            items:
                              type: string
                          removable:
                            type: boolean
                          blocked:
                            type: object
                            properties:
                              reason:
                                type: string
                                description: A stable code.
                              message:
                                type: string
                              remedy:
                                type: string
                              benign:
                                description: No person is needed.
                                type: boolean
                            required:
                              - reason
                              - message
                              - remedy
                        required:
                          - handles
                          - removable
                    unidentified:
                      type: array
                      items:
                        type: string
                    silentAfter:
                      description: The last heartbeat of a kubelet that has missed the next.
                      type: string
                    earlier:
                      type: array
                      items:
                        type: object
                        properties:
                          state:
                            type: string
                            enum:
                              - running
                              - stopped
                              - gone
                              - unknown
                          reason:
                            type: string
                          evidence:
                            type: array
                            items:
                              type: string
                          id:
                            type: string
                          message:
                            type: string
                          remedy:
                            type: string
                          incarnation:
                            type: string
                          settling:
                            type: boolean
                          fenceable:
                            type: boolean
                          unstoppable:
                            type: object
                            properties:
                              reason:
                                type: string
                                description: A stable code.
                              message:
                                type: string
                              remedy:
                                type: string
                              benign:
                                description: No person is needed.
                                type: boolean
                            required:
                              - reason
                              - message
                              - remedy
                          nextStart:
                            type: string
                            enum:
                              - due
                              - stalled
                              - owed
                          disks:
                            description: Left out while a running VM simply holds what is attached.
                            type: array
                            items:
                              type: object
                              properties:
                                handles:
                                  type: array
                                  items:
                                    type: string
                                removable:
                                  type: boolean
                                blocked:
                                  type: object
                                  properties:
                                    reason:
                                      type: string
                                      description: A stable code.
                                    message:
                                      type: string
                                    remedy:
                                      type: string
                                    benign:
                                      description: No person is needed.
                                      type: boolean
                                  required:
                                    - reason
                                    - message
                                    - remedy
                              required:
                                - handles
                                - removable
                        required:
                          - state
                          - reason
                          - evidence
                          - id
                          - message
                          - remedy
                          - incarnation
                  required:
                    - message
                    - remedy
                    - incarnation
                wait:
                  description: Why nothing more is being done, and what would end that.
                  type: object
                  properties:
                    reason:
                      type: string
                      description: A stable code.
                    message:
                      type: string
                    remedy:
                      type: string
                    benign:
                      description: No person is needed.
                      type: boolean
                  required:
                    - reason
                    - message
                    - remedy
                findings:
                  type: array
                  items:
                    type: object
                    properties:
                      kind:
                        type: string
                        enum:
                          - attachment
                          - orphan
                          - pod
                          - backend
                          - step
                          - vm
                      subject:
                        type: string
                      claim:
                        type: string
                      pods:
                        description: The pods that wait for it, as namespace/name.
                        type: array
                        items:
                          type: string
                      reason:
                        type: string
                        description: A stable code.
                      message:
                        type: string
                      remedy:
                        type: string
                      benign:
                        description: No person is needed.
                        type: boolean
                      since:
                        type: string
                    required:
                      - kind
                      - subject
                      - reason
                      - message
                      - remedy
                      - since
                fence:
                  description: A power-off of ours, until the kubelet is heard again.
                  type: object
                  properties:
                    vmId:
                      type: string
                    incarnation:
                      type: string
                    caller:
                      type: string
                    reason:
                      type: string
                    at:
                      type: string
                    poweredOffAt:
                      type: string
                    restartedAt:
                      type: string
                  required:
                    - vmId
                    - incarnation
                    - caller
                    - at
                outstanding:
                  description: A write to the provider that may still land.
                  type: object
                  properties:
                    step:
                      type: string
                      enum:
                        - detach
                        - powerOff
                        - powerOn
                    provider:
                      type: string
                    vmId:
                      type: string
                    incarnation:
                      type: string
                    caller:
                      type: string
                    at:
                      type: string
                    disks:
                      type: array
                      items:
                        type: object
                        properties:
                          driver:
                            type: string
                          handle:
                            type: string
                          serial:
                            type: string
                          persistentVolume:
                            type: string
                          claim:
                            description: namespace/name
                            type: string
                          attachment:
                            type: string
                          attachmentUid:
                            type: string
                          id:
                            type: string
                        required:
                          - driver
                          - id
                  required:
                    - step
                    - provider
                    - vmId
                    - incarnation
                    - caller
                    - at
                recoveries:
                  description: The latest, newest first.
                  type: array
                  items:
                    type: object
                    properties:
                      id:
                        type: string
                      outcome:
                        type: string
                        enum:
                          - InProgress
                          - Recovered
                          - Returned
                          - Observed
                      caller:
                        type: string
                        description: "`controller`, or who asked."
                      request:
                        type: string
                      reason:
                        description: The caller's own words.
                        type: string
                      vm:
                        type: string
                      state:
                        type: string
                      host:
                        type: string
                      fencedBy:
                        description: Who or what said that the host, or the VM on it, was off.
                        type: string
                      lastHeartbeat:
                        description: By the controller's clock or the API server's, never the node's.
                        type: string
                      powerOff:
                        description: One of ours.
                        type: object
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
                      nothingToFree:
                        description: The node was drained, or already freed. History and metrics leave it out.
                        type: boolean
                      modeChanged:
                        description: A change of mode ended it, and not the node's return.
                        type: boolean
                      unwatched:
                        description: "In observe mode: its wait may have ended while no controller was watching."
                        type: boolean
                      evidence:
                        type: array
                        items:
                          type: string
                      volumes:
                        type: array
                        items:
                          type: object
                          properties:
                            driver:
                              type: string
                            handle:
                              type: string
                            serial:
                              type: string
                            persistentVolume:
                              type: string
                            claim:
                              description: namespace/name
                              type: string
                            attachment:
                              type: string
                            attachmentUid:
                              type: string
                            stays:
                              description: Its pod tolerates the taint, so it is not freed.
                              type: boolean
                          required:
                            - driver
                      pods:
                        type: array
                        items:
                          type: string
                        description: Evicted pods, as namespace/name.
                      leases:
                        description: Leader-election Leases that the node's pods held.
                        type: array
                        items:
                          type: object
                          properties:
                            namespace:
                              type: string
                            name:
                              type: string
                            uid:
                              type: string
                            holder:
                              type: string
                            pod:
                              type: string
                              description: The pod that the holder stands for, as namespace/name.
                            renewTime:
                              type: string
                              description: As first seen after the proof. With any other, the holder is alive.
                            seconds:
                              type: number
                            releasedAt:
                              type: string
                          required:
                            - namespace
                            - name
                            - uid
                            - holder
                            - pod
                            - renewTime
                            - seconds
                      steps:
                        type: object
                        properties:
                          recorded:
                            type: string
                          tainted:
                            type: string
                          detached:
                            type: string
                          released:
                            type: string
                          evicted:
                            type: string
                          leasesReleased:
                            type: string
                          noExecute:
                            type: string
                          finished:
                            type: string
                          lifted:
                            type: string
                          ended:
                            description: When the kubelet was heard again, or the mode changed.
                            type: string
                          restarted:
                            description: When we started the VM again.
                            type: string
                          releasedByKubernetes:
                            description: "In observe mode: when the last recorded attachment went."
                            type: string
                        required:
                          - recorded
                    required:
                      - id
                      - caller
                      - vm
                      - state
                      - evidence
                      - volumes
                      - pods
                      - steps
                declined:
                  description: The latest times that nothing was done, newest first.
                  type: array
                  items:
                    type: object
                    properties:
                      reason:
                        type: string
                        description: A stable code.
                      message:
                        type: string
                      step:
                        description: The step that only observe mode held back.
                        type: string
                      host:
                        type: string
                      volumes:
                        type: number
                      since:
                        type: string
                      until:
                        type: string
                      proceeded:
                        description: A recovery was recorded later in the same silence.
                        type: boolean
                    required:
                      - reason
                      - message
                      - volumes
                      - since
                droppedUntil:
                  description: Recoveries or declined cases up to this time are no longer kept.
                  type: string
                lastRequest:
                  type: object
                  properties:
                    id:
                      type: string
                    caller:
                      type: string
                    outcome:
                      type: string
                      enum:
                        - Done
                        - Refused
                        - Expired
                    at:
                      type: string
                    reason:
                      type: string
                      description: A stable code.
                    message:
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
                absentSince:
                  description: Since when there has been no Node and no attachment.
                  type: string
