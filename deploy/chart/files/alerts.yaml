# Prometheus rules for a scrape job named nodebridge. docs/monitoring.md explains each alert.
groups:
  - name: nodebridge
    rules:
      - alert: NodeBridgeDown
        expr: absent(nodebridge_leader{job="nodebridge"}) unless on () nodebridge_watch_hosts_leader{job="nodebridge"}
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: No nodebridge replica answers, so no dead node would be recovered.
          description: See the state and logs of its pods.

      - alert: NodeBridgeNoLeader
        expr: max by (cluster, namespace) (nodebridge_leader{job="nodebridge"}) == 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No nodebridge replica leads, so no dead node would be recovered.
          description: Its log says why it can't reach the workload cluster or take the Lease.

      - alert: NodeBridgeVolumesStranded
        expr: |
          max by (cluster, namespace, node) (nodebridge_node_stranded_attachments{job="nodebridge"}) > 0
            unless on (cluster, namespace, node) nodebridge_node_on_lost_host{job="nodebridge"}
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Volumes are still attached to {{ $labels.node }}, which is silent or deleted."
          description: "`nodebridge explain {{ $labels.node }}` says what would free them."

      - alert: NodeBridgeNodeUnrecoverable
        expr: |
          max by (cluster, namespace, node) (nodebridge_node_unrecoverable{job="nodebridge"}) > 0
            unless on (cluster, namespace, node) nodebridge_node_on_lost_host{job="nodebridge"}
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.node }} is healthy, but could not be recovered if it died."
          description: "`nodebridge check` names the cause and the remedy."

      - alert: NodeBridgeProviderCheckFailing
        expr: max by (cluster, namespace, provider) (nodebridge_provider_checks{job="nodebridge",status="failed"}) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Provider {{ $labels.provider }} can't be reached, or lacks a right that recovery needs."
          description: "`nodebridge check` names the cause and the remedy."

      - alert: NodeBridgeProviderErrors
        expr: |
          sum by (cluster, namespace, provider) (rate(nodebridge_provider_requests_total{job="nodebridge",result="failed"}[5m]))
            / sum by (cluster, namespace, provider) (rate(nodebridge_provider_requests_total{job="nodebridge"}[5m])) > 0.5
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Most requests to provider {{ $labels.provider }} fail."
          description: While they do, no death can be proven there.

      - alert: NodeBridgeStepFailing
        expr: sum by (cluster, namespace, step) (increase(nodebridge_steps_total{job="nodebridge",result=~"failed|partial"}[10m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.step }} step keeps failing."
          description: "`nodebridge status` shows on which node, and why."

      - alert: NodeBridgeStepStuck
        expr: sum by (cluster, namespace, reason) (nodebridge_findings{job="nodebridge",kind="step"}) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A step can't get started, or does not end: {{ $labels.reason }}."
          description: "`nodebridge status` shows on which node, and what is in its way."

      - alert: NodeBridgeRecoveryStalled
        expr: |
          max by (cluster, namespace, node) (nodebridge_node_waiting{job="nodebridge",phase="Recovering"}) > 0
            unless on (cluster, namespace, node) nodebridge_node_on_lost_host{job="nodebridge"}
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The recovery of {{ $labels.node }} has not finished."
          description: "`nodebridge explain {{ $labels.node }}` says what it waits for."

      - alert: NodeBridgeTooManyUnhealthy
        expr: max by (cluster, namespace) (nodebridge_waiting_nodes{job="nodebridge",reason="TooManyUnhealthy"}) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: So many nodes are unhealthy that policy.maxUnhealthy holds their recovery.
          description: "Find the common cause. `nodebridge recover NODE` overrides the hold."

      - alert: NodeBridgeAttachmentStuck
        expr: max by (cluster, namespace) (nodebridge_oldest_finding_age_seconds{job="nodebridge",kind="attachment"}) > 900
        labels: { severity: warning }
        annotations:
          summary: A VolumeAttachment has been stuck for over 15 minutes.
          description: "`nodebridge status` lists it, with the cause."

      - alert: NodeBridgeOrphanDisk
        expr: max by (cluster, namespace) (nodebridge_oldest_finding_age_seconds{job="nodebridge",kind="orphan"}) > 3600
        labels: { severity: warning }
        annotations:
          summary: A disk has been on a VM for over an hour with no VolumeAttachment.
          description: "It can't be attached elsewhere. `nodebridge status` lists it."

      - alert: NodeBridgePaused
        expr: max by (cluster, namespace) (nodebridge_paused{job="nodebridge"}) > 0
        for: 6h
        labels: { severity: warning }
        annotations:
          summary: nodebridge has been paused for six hours.
          description: "`nodebridge resume` ends the pause."

      - alert: NodeBridgeVolumesRecovered
        expr: sum by (cluster, namespace) (increase(nodebridge_recovered_attachments_total{job="nodebridge"}[15m])) > 0
        labels: { severity: info }
        annotations:
          summary: A node died with volumes attached, and they were freed.
          description: "`nodebridge history` shows which."

  # These read every job, so that all tenants and watch-hosts raise the same alert, which Alertmanager sends once.
  - name: nodebridge-hosts
    interval: 15s
    rules:
      - alert: NodeBridgeHostLost
        expr: sum by (host) (nodebridge_host_stranded_attachments) > 0
        for: 15s
        labels: { severity: critical }
        annotations:
          summary: "Host {{ $labels.host }} is lost, and pods wait for the volumes of its VMs."
          description: "Make sure that it is off, then run `nodebridge fence {{ $labels.host }}`. `nodebridge status` shows what is left."

      - alert: NodeBridgeHostLost
        expr: |
          max by (host) (nodebridge_host_lost > 0 or nodebridge_host_fenced > 0 or nodebridge_node_on_lost_host) > 0
            unless sum by (host) (nodebridge_host_stranded_attachments) > 0
        for: 15s
        labels: { severity: warning }
        annotations:
          summary: "Host {{ $labels.host }} is lost or fenced. No pod is known to wait for it."
          description: "Bring it back. `nodebridge status` shows any step that is left."

      - alert: NodeBridgeHostUnprovable
        expr: |
          max by (host) (nodebridge_host_provable) == 0
            unless max by (host) (nodebridge_host_lost > 0 or nodebridge_host_fenced > 0)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "If host {{ $labels.host }} died, nothing could prove it off."
          description: "`nodebridge check`, with the config of watch-hosts, names the cause and the remedy."

      - alert: NodeBridgeHostStepFailing
        expr: sum by (cluster, namespace, step) (increase(nodebridge_host_steps_total{result="failed"}[10m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.step }} step of watch-hosts keeps failing."
          description: Its log says on which host, and why.

      - alert: NodeBridgeWatchHostsNoLeader
        expr: |
          max by (cluster, namespace) (max_over_time(nodebridge_watch_hosts_leader[1h]))
            unless max by (cluster, namespace) (nodebridge_watch_hosts_leader) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: No watch-hosts replica leads, so a dead host would wait for a person.
          description: See the state and logs of its pods.
