# For `promtool test rules`. Each case has a time when its alert is quiet, and one when it fires.
rule_files: [../../packaging/monitoring/alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'chainring_arcs{job="chainring", instance="a", state="down"}', values: 0x9 3x9}
      - {series: 'chainring_arcs{job="chainring", instance="a", state="healthy"}', values: 61x19}
    alert_rule_test:
      - {alertname: ChainringArcsDown, eval_time: 10m, exp_alerts: []}
      - alertname: ChainringArcsDown
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, job: chainring, instance: a, state: down}
            exp_annotations: {summary: "3 arcs of chainring have no live copy, so requests for their keys wait."}

  - interval: 1m
    input_series:
      - {series: 'chainring_arcs{job="chainring", instance="a", state="stalled"}', values: 0x9 2x9}
    alert_rule_test:
      - {alertname: ChainringWritesStalled, eval_time: 10m, exp_alerts: []}
      - alertname: ChainringWritesStalled
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, job: chainring, instance: a, state: stalled}
            exp_annotations: {summary: "2 arcs of chainring have fewer than --min-copies, so pushes wait."}

  # The manager restarts at minute 100, and an operator acknowledges at minute 200.
  - interval: 1m
    input_series:
      - {series: 'chainring_arcs_rolled_back{job="chainring", instance="a"}', values: 0x9 3x89 stale 3x98 0x9}
    alert_rule_test:
      - {alertname: ChainringRollback, eval_time: 9m, exp_alerts: []}
      - alertname: ChainringRollback
        eval_time: 100m
        exp_alerts: &rollback
          - exp_labels: {severity: critical, job: chainring}
            exp_annotations: {summary: "chainring has revived arcs that may lack acknowledged updates."}
      - {alertname: ChainringRollback, eval_time: 199m, exp_alerts: *rollback}
      - {alertname: ChainringRollback, eval_time: 201m, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'chainring_server_arcs_held_back{job="chainring", server="2"}', values: 0x4 7x4}
      - {series: 'chainring_server_slow{job="chainring", server="2"}', values: 0x4 1 0x9}
    alert_rule_test:
      - {alertname: ChainringUpdatesHeldBack, eval_time: 4m, exp_alerts: []}
      - alertname: ChainringUpdatesHeldBack
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: chainring, server: "2"}
            exp_annotations: {summary: "Server 2 of chainring holds updates that 7 arcs were revived without."}
      - alertname: ChainringServerSlow
        eval_time: 8m
        exp_alerts:
          - exp_labels: {severity: warning, job: chainring, server: "2"}
            exp_annotations: {summary: "Server 2 of chainring is slow, and kept out of the chains that can spare it."}
      - {alertname: ChainringServerSlow, eval_time: 12m, exp_alerts: []}

  - interval: 1m
    input_series:
      - {series: 'chainring_manager_leader{job="chainring", instance="a"}', values: 1x9 0x9}
      - {series: 'chainring_manager_leader{job="chainring", instance="b"}', values: 0x19}
    alert_rule_test:
      - {alertname: ChainringNoManager, eval_time: 9m, exp_alerts: []}
      - alertname: ChainringNoManager
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, job: chainring}
            exp_annotations: {summary: "No manager leads chainring, so nothing fails over and no job can start."}

  - interval: 1m
    input_series:
      - {series: 'chainring_manager_connected{job="chainring", instance="a"}', values: 1x9 0x9}
      - {series: 'chainring_manager_connected{job="chainring", instance="b"}', values: 0x19}
    alert_rule_test:
      - {alertname: ChainringNoManager, eval_time: 9m, exp_alerts: []}
      - alertname: ChainringNoManager
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: critical, job: chainring}
            exp_annotations: {summary: "No manager leads chainring, so nothing fails over and no job can start."}

  - interval: 1m
    input_series:
      - {series: 'chainring_refused_pushes_total{job="chainring", instance="a", reason="no_room"}', values: 0x9 4x9}
      - {series: 'chainring_refused_pushes_total{job="chainring", instance="a", reason="table_dropped"}', values: 0+1x19}
    alert_rule_test:
      - {alertname: ChainringPushesRefused, eval_time: 9m, exp_alerts: []}
      - alertname: ChainringPushesRefused
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, job: chainring, reason: no_room}
            exp_annotations: {summary: "chainring refuses pushes: no_room."}

  - interval: 1m
    input_series:
      - {series: 'chainring_disk_wait_seconds{job="chainring", instance="a"}', values: 1x9 30+60x9}
    alert_rule_test:
      - {alertname: ChainringDiskStalled, eval_time: 10m, exp_alerts: []}
      - alertname: ChainringDiskStalled
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, job: chainring, instance: a}
            exp_annotations: {summary: "The disk of a finishes no write."}

  - interval: 1m
    input_series:
      - {series: 'chainring_arcs{job="chainring", instance="a", state="degraded"}', values: 48x8 0 16x19}
    alert_rule_test:
      - {alertname: ChainringArcsDegraded, eval_time: 19m, exp_alerts: []}
      - alertname: ChainringArcsDegraded
        eval_time: 21m
        exp_alerts:
          - exp_labels: {severity: warning, job: chainring, instance: a, state: degraded}
            exp_annotations: {summary: "16 arcs of chainring have fewer copies than --replicas."}

  - interval: 1m
    input_series:
      - {series: 'up{job="chainring", instance="a"}', values: 1x9 0x9}
      - {series: 'up{job="node", instance="b"}', values: 0x19}
    alert_rule_test:
      - {alertname: ChainringProcessDown, eval_time: 11m, exp_alerts: []}
      - alertname: ChainringProcessDown
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: warning, job: chainring, instance: a}
            exp_annotations: {summary: "a does not answer for its metrics."}

  - interval: 1m
    input_series:
      - {series: 'chainring_ready{job="chainring", instance="a"}', values: 0x9 1 0x19}
    alert_rule_test:
      - {alertname: ChainringNotReady, eval_time: 20m, exp_alerts: []}
      - alertname: ChainringNotReady
        eval_time: 27m
        exp_alerts:
          - exp_labels: {severity: warning, job: chainring, instance: a}
            exp_annotations: {summary: "a is not ready; its /readyz says why."}

  - interval: 1m
    input_series:
      - {series: 'chainring_server_failures_total{job="chainring", instance="a"}', values: 0x39 2x9 5x9}
    alert_rule_test:
      - {alertname: ChainringServersFlapping, eval_time: 45m, exp_alerts: []}
      - alertname: ChainringServersFlapping
        eval_time: 55m
        exp_alerts:
          - exp_labels: {severity: warning, job: chainring}
            exp_annotations: {summary: "Servers of chainring have failed more than 3 times in 30 minutes."}

  - interval: 1m
    input_series:
      - {series: 'chainring_replication_lag_seconds{job="chainring", instance="a"}', values: 0.01x9 5x9}
    alert_rule_test:
      - {alertname: ChainringReplicationLag, eval_time: 11m, exp_alerts: []}
      - alertname: ChainringReplicationLag
        eval_time: 13m
        exp_alerts:
          - exp_labels: {severity: warning, job: chainring, instance: a}
            exp_annotations: {summary: "Pushes at a wait for over 2 s to commit."}

  - interval: 1m
    input_series:
      - {series: 'chainring_server_full{job="chainring", server="2"}', values: 0x9 1x9}
      - {series: 'chainring_server_disk_full{job="chainring", server="3"}', values: 0x9 1x9}
    alert_rule_test:
      - {alertname: ChainringDiskFull, eval_time: 9m, exp_alerts: []}
      - alertname: ChainringDiskFull
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: critical, job: chainring, server: "3"}
            exp_annotations: {summary: "The disk of server 3 of chainring is full, so its chains refuse pushes."}
      - {alertname: ChainringMemoryLow, eval_time: 12m, exp_alerts: []}
      - alertname: ChainringMemoryLow
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: chainring, server: "2"}
            exp_annotations: {summary: "Server 2 of chainring is full of rows that cannot move to disk."}

  - interval: 1m
    input_series:
      - {series: 'chainring_disk_free_bytes{job="chainring", instance="a"}', values: 200x9 50x9}
      - {series: 'chainring_disk_size_bytes{job="chainring", instance="a"}', values: 1000x19}
    alert_rule_test:
      - {alertname: ChainringDiskLow, eval_time: 12m, exp_alerts: []}
      - alertname: ChainringDiskLow
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: chainring, instance: a}
            exp_annotations: {summary: "The disk of a has under 10% free."}

  - interval: 1m
    input_series:
      - {series: 'chainring_overflowed_rows_total{job="chainring", instance="a", table="w"}', values: 7x9 9x9}
    alert_rule_test:
      - {alertname: ChainringUpdatesOverflow, eval_time: 9m, exp_alerts: []}
      - alertname: ChainringUpdatesOverflow
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: chainring, table: w}
            exp_annotations: {summary: "Updates to the table w are left out, since they would overflow or lose a count."}

  - interval: 1m
    input_series:
      - {series: 'chainring_worker_iteration{job="chainring", instance="a", group="g", rank="0"}', values: 5x39}
      - {series: 'chainring_worker_iteration{job="chainring", instance="a", group="busy", rank="0"}', values: 0+1x39}
      - {series: 'chainring_parked_pulls{job="chainring", instance="b"}', values: 0x19 8x19}
    alert_rule_test:
      - {alertname: ChainringWorkersBlocked, eval_time: 19m, exp_alerts: []}
      - alertname: ChainringWorkersBlocked
        eval_time: 26m
        exp_alerts:
          - exp_labels: {severity: warning, job: chainring, group: g}
            exp_annotations: {summary: "No worker of the group g ends an iteration, and pulls are parked."}
