# Prometheus alert rules for Chainring. monitoring.md, in its docs, says what to do for each.
#
# They take one job to be one cluster, its managers and its servers together, and the job's name to
# start with "chainring".
groups:
  - name: chainring
    rules:
      - alert: ChainringArcsDown
        expr: chainring_arcs{state="down"} > 0
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} arcs of {{ $labels.job }} have no live copy, so requests for their keys wait."

      - alert: ChainringWritesStalled
        expr: chainring_arcs{state="stalled"} > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} arcs of {{ $labels.job }} have fewer than --min-copies, so pushes wait."

      - alert: ChainringRollback
        # A manager that is starting shows no cluster, which must not end the alert.
        expr: max by (job) (last_over_time(chainring_arcs_rolled_back[2m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} has revived arcs that may lack acknowledged updates."

      - alert: ChainringUpdatesHeldBack
        expr: chainring_server_arcs_held_back > 0
        labels: {severity: critical}
        annotations:
          summary: "Server {{ $labels.server }} of {{ $labels.job }} holds updates that {{ $value }} arcs were revived without."

      - alert: ChainringNoManager
        expr: >-
          max by (job) (chainring_manager_leader) == 0
          or max by (job) (chainring_manager_connected) == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "No manager leads {{ $labels.job }}, so nothing fails over and no job can start."

      - alert: ChainringPushesRefused
        expr: sum by (job, reason) (increase(chainring_refused_pushes_total{reason=~"no_room|invalid|updater"}[5m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.job }} refuses pushes: {{ $labels.reason }}."

      - alert: ChainringDiskFull
        expr: chainring_server_disk_full > 0
        labels: {severity: critical}
        annotations:
          summary: "The disk of server {{ $labels.server }} of {{ $labels.job }} is full, so its chains refuse pushes."

      - alert: ChainringDiskStalled
        expr: chainring_disk_wait_seconds > 5
        for: 30s
        labels: {severity: critical}
        annotations:
          summary: "The disk of {{ $labels.instance }} finishes no write."

      - alert: ChainringArcsDegraded
        expr: chainring_arcs{state="degraded"} > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} arcs of {{ $labels.job }} have fewer copies than --replicas."

      - alert: ChainringProcessDown
        expr: up{job=~"chainring.*"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} does not answer for its metrics."

      - alert: ChainringNotReady
        expr: chainring_ready == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not ready; its /readyz says why."

      - alert: ChainringServersFlapping
        expr: sum by (job) (increase(chainring_server_failures_total[30m])) > 3
        labels: {severity: warning}
        annotations:
          summary: "Servers of {{ $labels.job }} have failed more than 3 times in 30 minutes."

      - alert: ChainringServerSlow
        expr: max_over_time(chainring_server_slow[5m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Server {{ $labels.server }} of {{ $labels.job }} is slow, and kept out of the chains that can spare it."

      - alert: ChainringReplicationLag
        expr: chainring_replication_lag_seconds > 2
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Pushes at {{ $labels.instance }} wait for over 2 s to commit."

      - alert: ChainringMemoryLow
        # A server whose rows move to disk stays near its limit, and is well.
        expr: chainring_server_full > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Server {{ $labels.server }} of {{ $labels.job }} is full of rows that cannot move to disk."

      - alert: ChainringDiskLow
        expr: chainring_disk_free_bytes / chainring_disk_size_bytes < 0.1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.instance }} has under 10% free."

      - alert: ChainringUpdatesOverflow
        expr: sum by (job, table) (increase(chainring_overflowed_rows_total[5m])) > 0
        labels: {severity: warning}
        annotations:
          summary: "Updates to the table {{ $labels.table }} are left out, since they would overflow or lose a count."

      - alert: ChainringWorkersBlocked
        expr: >-
          max by (job, group) (changes(chainring_worker_iteration[5m])) == 0
          and on (job) sum by (job) (chainring_parked_pulls) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "No worker of the group {{ $labels.group }} ends an iteration, and pulls are parked."
