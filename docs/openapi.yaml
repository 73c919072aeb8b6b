openapi: 3.1.0
info:
  title: nodebridge
  version: v1
  description: Inspects nodes and requests recoveries. api.md covers rights, TLS and limits.
security:
  - kubernetesToken: []
paths:
  /v1/nodes:
    get:
      operationId: listNodes
      summary: Every node's report. Needs `list` on `nodevms`.
      responses:
        "200":
          description: The reports, by name. A healthy node's comes from the caches.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [nodes]
                properties:
                  nodes: { type: array, items: { $ref: "#/components/schemas/Report" } }
        "400": { $ref: "#/components/responses/BadRequest" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "429": { $ref: "#/components/responses/TooManyRequests" }
        "503": { $ref: "#/components/responses/Unavailable" }
        default: { $ref: "#/components/responses/Other" }
  /v1/nodes/{name}:
    parameters:
      - $ref: "#/components/parameters/Name"
    get:
      operationId: explainNode
      summary: One node's report, from fresh reads. Needs `get` on `nodevms`.
      responses:
        "200":
          description: The report.
          content:
            application/json:
              schema: { $ref: "#/components/schemas/Report" }
        "400": { $ref: "#/components/responses/BadRequest" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/NotFound" }
        "429": { $ref: "#/components/responses/TooManyRequests" }
        "503": { $ref: "#/components/responses/Unavailable" }
        default: { $ref: "#/components/responses/Other" }
  /v1/nodes/{name}/recover:
    parameters:
      - $ref: "#/components/parameters/Name"
    post:
      operationId: recoverNode
      summary: Requests a recovery. Needs `create` on `nodevms/recover`.
      description: "`powerOff`, `detachOrphans` and `confirmFenced` also need `create` on `nodevms/fence`."
      requestBody:
        required: false
        content:
          application/json:
            schema: { $ref: "#/components/schemas/Wish" }
      responses:
        "200":
          description: A dry run that would have been accepted. `report.next` is its first step.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [dryRun, report]
                properties:
                  dryRun: { const: true }
                  report: { $ref: "#/components/schemas/Report" }
        "202":
          description: Stored. It has ended when the node's `lastRequest.id` is `request.id`.
          headers:
            Location: { required: true, schema: { type: string } }
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [request, report]
                properties:
                  request: { $ref: "#/components/schemas/Request" }
                  report: { $ref: "#/components/schemas/Report" }
        "400": { $ref: "#/components/responses/BadRequest" }
        "401": { $ref: "#/components/responses/Unauthorized" }
        "403": { $ref: "#/components/responses/Forbidden" }
        "404": { $ref: "#/components/responses/NotFound" }
        "409":
          description: Refused as unsafe, in a dry run too, or because the bridge only observes. Nothing is stored.
          content:
            application/json:
              schema:
                type: object
                additionalProperties: false
                required: [error, report]
                properties:
                  error: { $ref: "#/components/schemas/Cause" }
                  report: { $ref: "#/components/schemas/Report" }
        "413": { $ref: "#/components/responses/TooLarge" }
        "429": { $ref: "#/components/responses/TooManyRequests" }
        "503": { $ref: "#/components/responses/Unavailable" }
        default: { $ref: "#/components/responses/Other" }
components:
  securitySchemes:
    kubernetesToken: { type: http, scheme: bearer, description: A token that the workload cluster accepts. }
  parameters:
    Name: { name: name, in: path, required: true, schema: { type: string }, description: The Node's name. }
  responses:
    BadRequest:
      description: A malformed body, an unknown or repeated field, or a query parameter.
      content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
    Unauthorized:
      description: No token, or one that the cluster does not accept.
      headers: { WWW-Authenticate: { required: true, schema: { type: string } } }
      content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
    Forbidden:
      description: The caller lacks a right. The remedy is the rule.
      content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
    NotFound:
      description: No Node, NodeVM or attachment has this name.
      content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
    TooLarge:
      description: The body is over 16 KiB.
      content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
    TooManyRequests:
      description: Over the rate limit.
      headers: { Retry-After: { required: true, schema: { type: string } } }
      content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
    Unavailable:
      description: The replica is starting or stopping, or its call to the cluster failed.
      headers: { Retry-After: { required: true, schema: { type: string } } }
      content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
    Other:
      description: 405 for a wrong method, 408 for a slow request, 431 for large headers, 500 for a fault of ours.
      content: { application/json: { schema: { $ref: "#/components/schemas/Error" } } }
  schemas:
    Wish:
      type: object
      additionalProperties: false
      properties:
        dryRun: { type: boolean, description: "Say what would happen, and store nothing." }
        powerOff: { type: boolean, description: Power the VM off if its kubelet is silent and its Node NotReady. }
        detachOrphans: { type: boolean, description: Detach unused disks from the running VM. }
        confirmFenced:
          type: string
          minLength: 1
          maxLength: 253
          description: The name of the node's VM, as your word that it is off while its host is unreachable.
        reason: { type: string, maxLength: 500, description: For the audit record. }
    Error:
      type: object
      additionalProperties: false
      required: [error]
      properties:
        error: { $ref: "#/components/schemas/Cause" }
    Cause:
      type: object
      additionalProperties: false
      required: [reason, message, remedy]
      properties:
        reason: { type: string, description: A stable code. }
        message: { type: string }
        remedy: { type: string }
    Texts: { type: array, items: { type: string } }
    VmState: { enum: [running, stopped, gone, unknown] }
    Report:
      type: object
      additionalProperties: false
      required:
        [
          node,
          nodeExists,
          ready,
          phase,
          kubelet,
          taint,
          vm,
          earlierVms,
          volumes,
          pods,
          findings,
          next,
          safeToDelete,
          recoveries,
        ]
      properties:
        node: { type: string }
        nodeExists: { type: boolean }
        ready: { type: boolean }
        phase: { enum: [Healthy, Waiting, Recovering, Recovered, Excluded] }
        kubelet:
          enum: [beating, silent, undecided]
          description: "`undecided` until the process has listened for one heartbeat interval."
        taint: { enum: [none, ours, foreign], description: Who set the out-of-service taint. }
        vm:
          type: object
          additionalProperties: false
          required: [state, evidence, confirmed, reason, message, remedy]
          properties:
            provider: { type: string }
            name: { type: string }
            state: { $ref: "#/components/schemas/VmState" }
            evidence: { $ref: "#/components/schemas/Texts" }
            confirmed: { type: boolean, description: The VM was seen running beside the kubelet's heartbeats. }
            reason: { type: string }
            message: { type: string }
            remedy: { type: string }
        host:
          type: object
          description: The hypervisor that the VM runs on, or last ran on.
          additionalProperties: false
          required: [name]
          properties:
            name: { type: string }
            lost: { type: boolean, description: The infrastructure has lost touch with it. }
            fencedBy: { type: string, description: Who or what says that it is off. }
        earlierVms:
          type: array
          description: Other VMs that had this node's name, and may still hold its disks.
          items:
            type: object
            additionalProperties: false
            required: [state, evidence]
            properties:
              name: { type: string }
              state: { $ref: "#/components/schemas/VmState" }
              evidence: { $ref: "#/components/schemas/Texts" }
        volumes: { type: array, items: { $ref: "#/components/schemas/Volume" } }
        pods: { $ref: "#/components/schemas/Texts", description: The pods that a recovery would evict. }
        findings: { type: array, items: { $ref: "#/components/schemas/Finding" } }
        next:
          oneOf:
            - type: object
              additionalProperties: false
              required: [step, description]
              properties:
                step: { type: string, examples: [record, taint, detach, release, evict, lift, powerOff] }
                description: { type: string }
            - type: object
              additionalProperties: false
              required: [step, stance, reason, message, remedy]
              properties:
                step: { const: wait }
                stance:
                  enum: [pending, refused, settled]
                  description: Time will tell; it is unsafe to act; or nothing is due.
                recheckInSeconds: { type: number }
                reason: { type: string }
                message: { type: string }
                remedy: { type: string }
        safeToDelete:
          type: object
          additionalProperties: false
          required: [safe, message]
          properties:
            safe: { type: boolean }
            message: { type: string }
        request: { $ref: "#/components/schemas/Request" }
        lastRequest:
          type: object
          additionalProperties: false
          required: [id, caller, outcome, at, reason, message, remedy]
          properties:
            id: { type: string }
            caller: { type: string }
            outcome: { enum: [Done, Refused, Expired] }
            at: { type: string }
            reason: { type: string }
            message: { type: string }
            remedy: { type: string }
        recoveries: { type: array, items: { $ref: "#/components/schemas/Recovery" }, description: Newest first. }
    Volume:
      type: object
      additionalProperties: false
      required: [driver, place, pods]
      properties:
        driver: { type: string }
        handle: { type: string }
        persistentVolume: { type: string }
        claim: { type: string, description: namespace/name }
        attachment: { type: string }
        place: { enum: [held, free, unidentified, unreadable], description: Whether a VM of this node has the disk. }
        pods: { $ref: "#/components/schemas/Texts" }
    Finding:
      type: object
      additionalProperties: false
      required: [kind, subject, reason, message, remedy]
      properties:
        kind: { enum: [attachment, orphan, pod, backend, step, vm] }
        subject: { type: string }
        claim: { type: string }
        pods: { type: array, items: { type: string }, description: "The pods that wait for it, as namespace/name." }
        reason: { type: string }
        message: { type: string }
        remedy: { type: string }
    Request:
      type: object
      additionalProperties: false
      required: [id, caller, owner, at]
      properties:
        id: { type: string }
        caller: { type: string }
        owner: { type: string, description: The Lease of the controller that it was filed with. }
        at: { type: string, description: It expires 15 minutes after this. }
        reason: { type: string }
        powerOff: { type: boolean }
        detachOrphans: { type: boolean }
        confirmFenced: { type: string }
        vm: { type: string, description: The VM that the caller says is this node's. }
        incarnation: { type: string, description: The boot of the VM that powerOff and confirmFenced apply to. }
        heartbeat: { type: string, description: The kubelet's last heartbeat. Those two lapse at the next. }
    Recovery:
      type: object
      additionalProperties: false
      required: [id, outcome, caller, vm, state, evidence, volumes, pods, steps]
      properties:
        id: { type: string }
        outcome: { enum: [InProgress, Recovered, Returned, Observed] }
        caller: { type: string }
        request: { type: string }
        reason: { type: string }
        vm: { type: string }
        state: { type: string }
        host: { type: string }
        fencedBy: { type: string }
        lastHeartbeat: { type: string }
        powerOff:
          type: object
          additionalProperties: false
          required: [at, caller]
          properties: { at: { type: string }, caller: { type: string }, reason: { type: string } }
        nothingToFree: { type: boolean, description: The node was drained or already freed. }
        modeChanged: { type: boolean, description: A change of mode ended it. }
        unwatched: { type: boolean, description: Its wait may have ended while no controller was watching. }
        evidence: { $ref: "#/components/schemas/Texts" }
        volumes:
          type: array
          items:
            type: object
            additionalProperties: false
            required: [driver]
            properties:
              driver: { type: string }
              handle: { type: string }
              serial: { type: string }
              persistentVolume: { type: string }
              claim: { type: string }
              attachment: { type: string }
              attachmentUid: { type: string }
              stays: { type: boolean, description: Its pod tolerates the taint. }
        pods: { $ref: "#/components/schemas/Texts" }
        leases:
          type: array
          description: Leader-election Leases that the node's pods held.
          items:
            type: object
            additionalProperties: false
            required: [namespace, name, uid, holder, pod, renewTime, seconds]
            properties:
              namespace: { type: string }
              name: { type: string }
              uid: { type: string }
              holder: { type: string }
              pod: { type: string }
              renewTime: { type: string }
              seconds: { type: number }
              releasedAt: { type: string }
        steps:
          type: object
          description: When each step was taken, by its name.
          additionalProperties: { type: string }
