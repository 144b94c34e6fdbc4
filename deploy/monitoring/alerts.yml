groups:
  - name: cubicle
    rules:
      - alert: CubicleDaemonDown
        expr: up{job="cubicle"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.daemon }} at {{ $labels.instance }} does not answer"

      - alert: CubicleNodeNotReady
        expr: cube_node_ready == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "Node {{ $labels.node }} is silent and gets no work"

      - alert: CubicleNoSandboxNetwork
        expr: cube_vswitch_switching == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "New sandboxes at {{ $labels.instance }} have no network; see cubectl doctor"

      - alert: CubicleDatabaseFailing
        expr: increase(cube_database_commit_failures_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: The scheduler cannot write to its database

      - alert: CubicleApiErrors
        expr: >-
          sum(rate(cube_api_requests_total{status=~"5.."}[5m]))
          / sum(rate(cube_api_requests_total[5m])) > 0.05
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Over 5% of API calls fail with a server error

      - alert: CubicleSlowCreates
        expr: >-
          histogram_quantile(0.95, sum by (le) (
            rate(cube_rpc_seconds_bucket{method="cube.Sandboxes/Create"}[10m]))) > 2.5
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Over 5% of creates take more than 2.5 seconds

      - alert: CubicleCreatesWaiting
        expr: cube_create_queue_length > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The queue of creates does not empty

      - alert: CubicleNearlyFull
        expr: >-
          sum by (resource) (cube_node_used and on (node) cube_node_ready == 1)
          / sum by (resource) (cube_node_capacity and on (node) cube_node_ready == 1) > 0.9
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Over 90% of the ready nodes' {{ $labels.resource }} is taken"

      - alert: CubicleSandboxesLost
        expr: increase(cube_sandboxes_lost_total[10m]) > 4
        labels: {severity: warning}
        annotations:
          summary: Several sandboxes have ended unasked; cubectl events gives the causes

      - alert: CubicleDiskLow
        expr: cube_disk_free_bytes / cube_disk_size_bytes < 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Under 10% of the disk of {{ $labels.daemon }} at {{ $labels.instance }} is free"

      - alert: CubicleDescriptorsLow
        expr: process_open_fds{job="cubicle"} / process_max_fds{job="cubicle"} > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.daemon }} at {{ $labels.instance }} uses over 80% of its descriptors"

      - alert: CubicleCertificateExpiring
        expr: cube_certificate_expiry_timestamp_seconds - time() < 14 * 86400
        labels: {severity: warning}
        annotations:
          summary: "tls/server.pem at {{ $labels.instance }} expires within 14 days"

      - alert: CubicleBackupOld
        expr: time() - cube_backup_timestamp_seconds > 2 * 86400
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: cubectl backup has not succeeded for two days

      - alert: CubicleAuditEntriesLost
        expr: increase(cube_audit_dropped_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The gateway at {{ $labels.instance }} has entries only in its own log"

      - alert: CubicleTeamNearQuota
        expr: cube_team_used / cube_team_quota > 0.9
        for: 15m
        labels: {severity: info}
        annotations:
          summary: "Team {{ $labels.team }} uses over 90% of its quota of {{ $labels.resource }}"
