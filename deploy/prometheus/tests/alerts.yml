# promtool test rules deploy/prometheus/tests/alerts.yml
# Each alert has a case that fires, and one of near misses that must stay quiet.
rule_files: [../hpc-alerts.yml]
evaluation_interval: 5m # each step runs every rule, so shorter ones make this file slow
tests:
  - name: the exporter is down
    interval: 1m
    input_series:
      - {series: 'up{job="hpc-exporter", instance="head:10342"}', values: 0x6}
    alert_rule_test:
      - alertname: HpcExporterDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, job: hpc-exporter, instance: "head:10342"}
            exp_annotations:
              summary: "Prometheus cannot scrape hpc-exporter at head:10342."
              description: "Every other alert for this exporter's clusters is silent meanwhile. Run `systemctl status hpc-exporter` on its host."
              runbook_url: docs/alerts.md#hpcexporterdown

  - name: a restart, and another job that is down
    interval: 1m
    input_series:
      - {series: 'up{job="hpc-exporter", instance="head:10342"}', values: 1x3 0x2}
      - {series: 'up{job="node"}', values: 0x6}
    alert_rule_test:
      - alertname: HpcExporterDown
        eval_time: 6m
        exp_alerts: []

  - name: the job has another name
    interval: 1m
    input_series:
      - {series: 'up{job="hpc"}', values: 1x16}
    alert_rule_test:
      - alertname: HpcExporterMissing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, job: hpc-exporter}
            exp_annotations:
              summary: "Prometheus has no target in a job named hpc-exporter."
              description: "HpcExporterDown cannot fire. Add the scrape job, or put your job's name in both alerts."
              runbook_url: docs/alerts.md#hpcexportermissing

  - name: a target that is down is not missing
    interval: 1m
    input_series:
      - {series: 'up{job="hpc-exporter", instance="head:10342"}', values: 0x16}
    alert_rule_test:
      - alertname: HpcExporterMissing
        eval_time: 16m
        exp_alerts: []

  - name: a reload was refused
    interval: 1m
    input_series:
      - {series: 'hpc_exporter_config_last_reload_successful{instance="head:10342"}', values: 0x7}
    alert_rule_test:
      - alertname: HpcConfigRejected
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, instance: "head:10342"}
            exp_annotations:
              summary: "hpc-exporter at head:10342 refused its changed config."
              description: "It goes on with the old config, and would not start with this one. `hpc-exporter check` names the mistake."
              runbook_url: docs/alerts.md#hpcconfigrejected

  - name: a refused config was soon corrected
    interval: 1m
    input_series:
      - {series: 'hpc_exporter_config_last_reload_successful{instance="head:10342"}', values: 0x3 1x3}
    alert_rule_test:
      - alertname: HpcConfigRejected
        eval_time: 7m
        exp_alerts: []

  - name: the queue cannot be listed
    interval: 1m
    input_series:
      - {series: 'hpc_collector_up{cluster="a", collector="queue"}', values: 0x6}
    alert_rule_test:
      - alertname: HpcSchedulerUnreachable
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: a, collector: queue}
            exp_annotations:
              summary: "The exporter cannot list the jobs of a."
              description: "The scheduler may be down, and its job metrics will be withdrawn. The exporter's page shows the error."
              runbook_url: docs/alerts.md#hpcschedulerunreachable

  - name: one failed listing, and another collector that fails
    interval: 1m
    input_series:
      - {series: 'hpc_collector_up{cluster="a", collector="queue"}', values: 1x4 0x1}
      - {series: 'hpc_collector_up{cluster="a", collector="history"}', values: 0x6}
    alert_rule_test:
      - alertname: HpcSchedulerUnreachable
        eval_time: 6m
        exp_alerts: []

  - name: history fails, whatever other clusters do
    interval: 1m
    input_series:
      - {series: 'hpc_collector_up{cluster="a", collector="queue"}', values: 1x16}
      - {series: 'hpc_collector_up{cluster="a", collector="history"}', values: 0x16}
      - {series: 'hpc_collector_up{cluster="b", collector="queue"}', values: 0x16}
    alert_rule_test:
      - alertname: HpcCollectorFailing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: a, collector: history}
            exp_annotations:
              summary: "The history collector of a keeps failing."
              description: "Its metrics are old or missing. `hpc-exporter check` says how to fix it."
              runbook_url: docs/alerts.md#hpccollectorfailing

  - name: an unreachable scheduler, and a short failure
    interval: 1m
    input_series:
      - {series: 'hpc_collector_up{cluster="a", collector="queue"}', values: 0x16}
      - {series: 'hpc_collector_up{cluster="a", collector="nodes"}', values: 0x16}
      - {series: 'hpc_collector_up{cluster="b", collector="nodes"}', values: 1x6 0x9}
    alert_rule_test:
      - alertname: HpcCollectorFailing
        eval_time: 16m
        exp_alerts: []

  - name: a fast and a slow collector hang
    interval: 1m
    input_series:
      - {series: 'hpc_collector_up{cluster="a", collector="nodes"}', values: 1x70}
      - {series: 'hpc_collector_last_success_timestamp_seconds{cluster="a", collector="nodes"}', values: 0+60x45 2700x24}
      - {series: 'hpc_collector_up{cluster="a", collector="usage"}', values: 1x70}
      - {series: 'hpc_collector_last_success_timestamp_seconds{cluster="a", collector="usage"}', values: 0x70}
    alert_rule_test:
      - alertname: HpcCollectorStale
        eval_time: 70m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: a, collector: nodes}
            exp_annotations:
              summary: "The nodes collector of a has not finished for 25m 0s."
              description: "It neither fails nor finishes. Check its interval, the hosts' clocks and the state folder."
              runbook_url: docs/alerts.md#hpccollectorstale
          - exp_labels: {severity: warning, cluster: a, collector: usage}
            exp_annotations:
              summary: "The usage collector of a has not finished for 1h 10m 0s."
              description: "It neither fails nor finishes. Check its interval, the hosts' clocks and the state folder."
              runbook_url: docs/alerts.md#hpccollectorstale

  - name: fresh, slow by design, or failing
    interval: 1m
    input_series:
      - {series: 'hpc_collector_up{cluster="a", collector="nodes"}', values: 1x70}
      - {series: 'hpc_collector_last_success_timestamp_seconds{cluster="a", collector="nodes"}', values: 0+60x70}
      - {series: 'hpc_collector_up{cluster="a", collector="info"}', values: 1x70}
      - {series: 'hpc_collector_last_success_timestamp_seconds{cluster="a", collector="info"}', values: 0+60x30 1800x39}
      - {series: 'hpc_collector_up{cluster="a", collector="history"}', values: 0x70}
      - {series: 'hpc_collector_last_success_timestamp_seconds{cluster="a", collector="history"}', values: 0x70}
    alert_rule_test:
      - alertname: HpcCollectorStale
        eval_time: 70m
        exp_alerts: []

  - name: records stay unreadable
    interval: 1m
    input_series:
      - {series: 'hpc_collector_skipped_records{cluster="a", collector="queue", reason="malformed"}', values: 2x31}
      - {series: 'hpc_collector_skipped_records{cluster="a", collector="queue", reason="bad_value"}', values: 1x31}
    alert_rule_test:
      - alertname: HpcRecordsSkipped
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: a, collector: queue}
            exp_annotations:
              summary: "The queue collector of a cannot read 3 of its records."
              description: "Those jobs or nodes are missing from every figure. The exporter's log names the first."
              runbook_url: docs/alerts.md#hpcrecordsskipped

  - name: an unreadable job came and went
    interval: 1m
    input_series:
      - {series: 'hpc_collector_skipped_records{cluster="a", collector="queue", reason="malformed"}', values: 1x20 0x10}
    alert_rule_test:
      - alertname: HpcRecordsSkipped
        eval_time: 31m
        exp_alerts: []

  - name: unread history stays, or grows
    interval: 1m
    input_series:
      - {series: 'hpc_history_unread_seconds{cluster="a"}', values: 7200x50}
      - {series: 'hpc_history_unread_seconds{cluster="b"}', values: 600+60x50}
    alert_rule_test:
      - alertname: HpcHistoryBehind
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: a}
            exp_annotations:
              summary: "The exporter is not catching up with 2h 0m 0s of the history of a."
              description: "Jobs that ended in that time are missing from the counters and the cost. The exporter's log shows the error."
              runbook_url: docs/alerts.md#hpchistorybehind
          - exp_labels: {severity: warning, cluster: b}
            exp_annotations:
              summary: "The exporter is not catching up with 1h 0m 0s of the history of b."
              description: "Jobs that ended in that time are missing from the counters and the cost. The exporter's log shows the error."
              runbook_url: docs/alerts.md#hpchistorybehind

  - name: caught up, catching up after an outage, and an unreachable scheduler
    interval: 1m
    input_series:
      - {series: 'hpc_history_unread_seconds{cluster="a"}', values: 0x50}
      - {series: 'hpc_history_unread_seconds{cluster="b"}', values: 0x15 86400-60x34}
      - {series: 'hpc_history_unread_seconds{cluster="c"}', values: 7200x50}
      - {series: 'hpc_collector_up{cluster="c", collector="queue"}', values: 0x50}
    alert_rule_test:
      - alertname: HpcHistoryBehind
        eval_time: 50m
        exp_alerts: []

  - name: 3 of 100 nodes are down, and more are powered down
    interval: 1m
    input_series:
      - {series: 'hpc_nodes{cluster="a", state="down"}', values: 3x16}
      - {series: 'hpc_nodes{cluster="a", state="idle"}', values: 97x16}
      - {series: 'hpc_nodes{cluster="a", state="powered_down"}', values: 900x16}
    alert_rule_test:
      - alertname: HpcNodesDown
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: a}
            exp_annotations:
              summary: "3% of the nodes of a are down."
              description: "Many at once point to a switch, a rack or a file system. `hpc-exporter nodes` gives the reasons."
              runbook_url: docs/alerts.md#hpcnodesdown

  - name: 2 of 100 nodes are down
    interval: 1m
    input_series:
      - {series: 'hpc_nodes{cluster="a", state="down"}', values: 2x16}
      - {series: 'hpc_nodes{cluster="a", state="drained"}', values: 8x16}
      - {series: 'hpc_nodes{cluster="a", state="idle"}', values: 90x16}
    alert_rule_test:
      - alertname: HpcNodesDown
        eval_time: 16m
        exp_alerts: []

  - name: 6 of 100 nodes are drained or draining
    interval: 1m
    input_series:
      - {series: 'hpc_nodes{cluster="a", state="drained"}', values: 3x61}
      - {series: 'hpc_nodes{cluster="a", state="draining"}', values: 3x61}
      - {series: 'hpc_nodes{cluster="a", state="idle"}', values: 94x61}
    alert_rule_test:
      - alertname: HpcNodesDrained
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: a}
            exp_annotations:
              summary: "6% of the nodes of a are drained or draining."
              description: "They start no new jobs. `hpc-exporter nodes` says why, and since when."
              runbook_url: docs/alerts.md#hpcnodesdrained

  - name: 5 of 100 nodes are drained
    interval: 1m
    input_series:
      - {series: 'hpc_nodes{cluster="a", state="drained"}', values: 5x61}
      - {series: 'hpc_nodes{cluster="a", state="down"}', values: 5x61}
      - {series: 'hpc_nodes{cluster="a", state="idle"}', values: 90x61}
    alert_rule_test:
      - alertname: HpcNodesDrained
        eval_time: 61m
        exp_alerts: []

  - name: a node fails three times; in b, three times more than the others
    interval: 1m
    input_series:
      - {series: 'hpc_nodes{cluster="a", state="idle"}', values: 4x16}
      - {series: 'hpc_node_recent_outages{cluster="a", node="n1"}', values: 3x16}
      - {series: 'hpc_nodes{cluster="b", state="idle"}', values: 3x16}
      - {series: 'hpc_node_recent_outages{cluster="b", node="n1"}', values: 1x16}
      - {series: 'hpc_node_recent_outages{cluster="b", node="n2"}', values: 1x16}
      - {series: 'hpc_node_recent_outages{cluster="b", node="n3"}', values: 4x16}
    alert_rule_test:
      - alertname: HpcNodeFailsRepeatedly
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: info, cluster: a, node: n1}
            exp_annotations:
              summary: "n1 of a has failed 3 times in 28 days."
              description: "It is likely to fail again. `hpc-exporter reliability` gives the last reason, and the jobs that it killed."
              runbook_url: docs/alerts.md#hpcnodefailsrepeatedly
          - exp_labels: {severity: info, cluster: b, node: n3}
            exp_annotations:
              summary: "n3 of b has failed 4 times in 28 days."
              description: "It is likely to fail again. `hpc-exporter reliability` gives the last reason, and the jobs that it killed."
              runbook_url: docs/alerts.md#hpcnodefailsrepeatedly

  - name: a node fails twice, and three power cuts take out all of b
    interval: 1m
    input_series:
      - {series: 'hpc_nodes{cluster="a", state="idle"}', values: 4x16}
      - {series: 'hpc_node_recent_outages{cluster="a", node="n1"}', values: 2x16}
      - {series: 'hpc_nodes{cluster="b", state="idle"}', values: 3x16}
      - {series: 'hpc_node_recent_outages{cluster="b", node="n1"}', values: 3x16}
      - {series: 'hpc_node_recent_outages{cluster="b", node="n2"}', values: 3x16}
      - {series: 'hpc_node_recent_outages{cluster="b", node="n3"}', values: 4x16}
    alert_rule_test:
      - alertname: HpcNodeFailsRepeatedly
        eval_time: 16m
        exp_alerts: []

  - name: planned maintenance, on Slurm and on PBS
    interval: 1m
    input_series:
      - {series: 'hpc_nodes{cluster="a", state="down"}', values: 0x61}
      - {series: 'hpc_nodes{cluster="a", state="drained"}', values: 0x61}
      - {series: 'hpc_nodes{cluster="a", state="maintenance"}', values: 90x61}
      - {series: 'hpc_nodes{cluster="a", state="idle"}', values: 10x61}
      - {series: 'hpc_node_state{cluster="a", node="n1", state="maintenance"}', values: 1x61}
      - {series: 'hpc_node_unavailable_since_timestamp_seconds{cluster="a", node="n1"}', values: -172800+0x61}
      - {series: 'hpc_nodes{cluster="pbs", state="down"}', values: 30x61}
      - {series: 'hpc_nodes{cluster="pbs", state="drained"}', values: 10x61}
      - {series: 'hpc_nodes{cluster="pbs", state="idle"}', values: 60x61}
      - {series: 'hpc_node_unavailable{cluster="pbs", node="n1", state="down"}', values: 1x61}
      - {series: 'hpc_node_unavailable_since_timestamp_seconds{cluster="pbs", node="n1"}', values: -172800+0x61}
      - {series: 'hpc_reservation_start_timestamp_seconds{cluster="pbs", reservation="M1", kind="maintenance"}', values: -172800+0x61}
      - {series: 'hpc_reservation_end_timestamp_seconds{cluster="pbs", reservation="M1", kind="maintenance"}', values: 86400x61}
      - {series: 'hpc_reservation_nodes{cluster="pbs", reservation="M1", kind="maintenance"}', values: 40x61}
    alert_rule_test:
      - alertname: HpcNodesDown
        eval_time: 61m
        exp_alerts: []
      - alertname: HpcNodesDrained
        eval_time: 61m
        exp_alerts: []
      - alertname: HpcNodeOutTooLong
        eval_time: 61m
        exp_alerts: []

  - name: a maintenance that is too small, lies ahead, or has other nodes on Slurm
    interval: 1m
    input_series:
      - {series: 'hpc_nodes{cluster="a", state="down"}', values: 10x16}
      - {series: 'hpc_nodes{cluster="a", state="idle"}', values: 90x16}
      - {series: 'hpc_reservation_start_timestamp_seconds{cluster="a", reservation="M1", kind="maintenance"}', values: -60+0x16}
      - {series: 'hpc_reservation_end_timestamp_seconds{cluster="a", reservation="M1", kind="maintenance"}', values: 86400x16}
      - {series: 'hpc_reservation_nodes{cluster="a", reservation="M1", kind="maintenance"}', values: 2x16}
      - {series: 'hpc_nodes{cluster="b", state="down"}', values: 10x16}
      - {series: 'hpc_nodes{cluster="b", state="idle"}', values: 90x16}
      - {series: 'hpc_reservation_start_timestamp_seconds{cluster="b", reservation="M1", kind="maintenance"}', values: 3600x16}
      - {series: 'hpc_reservation_end_timestamp_seconds{cluster="b", reservation="M1", kind="maintenance"}', values: 86400x16}
      - {series: 'hpc_reservation_nodes{cluster="b", reservation="M1", kind="maintenance"}', values: 100x16}
      - {series: 'hpc_nodes{cluster="c", state="down"}', values: 10x16}
      - {series: 'hpc_nodes{cluster="c", state="idle"}', values: 90x16}
      - {series: 'hpc_reservation_start_timestamp_seconds{cluster="c", reservation="M1", kind="maintenance"}', values: -60+0x16}
      - {series: 'hpc_reservation_end_timestamp_seconds{cluster="c", reservation="M1", kind="maintenance"}', values: 86400x16}
      - {series: 'hpc_reservation_nodes{cluster="c", reservation="M1", kind="maintenance"}', values: 100x16}
      - {series: 'hpc_cluster_info{cluster="c", scheduler="slurm"}', values: 1x16}
    alert_rule_test:
      - alertname: HpcNodesDown
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: a}
            exp_annotations:
              summary: "10% of the nodes of a are down."
              description: "Many at once point to a switch, a rack or a file system. `hpc-exporter nodes` gives the reasons."
              runbook_url: docs/alerts.md#hpcnodesdown
          - exp_labels: {severity: warning, cluster: b}
            exp_annotations:
              summary: "10% of the nodes of b are down."
              description: "Many at once point to a switch, a rack or a file system. `hpc-exporter nodes` gives the reasons."
              runbook_url: docs/alerts.md#hpcnodesdown
          - exp_labels: {severity: warning, cluster: c}
            exp_annotations:
              summary: "10% of the nodes of c are down."
              description: "Many at once point to a switch, a rack or a file system. `hpc-exporter nodes` gives the reasons."
              runbook_url: docs/alerts.md#hpcnodesdown

  - name: single nodes are out for days, by the scheduler's time or by Prometheus's
    interval: 1m
    input_series:
      - {series: 'hpc_node_unavailable{cluster="a", node="n1", state="drained", reason="fan"}', values: 1x30}
      - {series: 'hpc_node_unavailable_since_timestamp_seconds{cluster="a", node="n1"}', values: -172800+0x30}
      - {series: 'hpc_node_unavailable{cluster="oar", node="n2", state="down"}', values: 1x2 stale _x6 1x20}
      - {series: 'hpc:node_out_since_timestamp_seconds{cluster="oar", node="n2"}', values: -86400}
    alert_rule_test:
      - alertname: HpcNodeOutTooLong
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: a, node: n1, state: drained}
            exp_annotations:
              summary: "n1 of a is drained, and has been out for 2d 0h 30m 0s."
              description: "It may have been forgotten. `hpc-exporter nodes` says why it is out."
              runbook_url: docs/alerts.md#hpcnodeouttoolong
          - exp_labels: {severity: warning, cluster: oar, node: n2, state: down}
            exp_annotations:
              summary: "n2 of oar is down, and has been out for 1d 0h 30m 0s."
              description: "It may have been forgotten. `hpc-exporter nodes` says why it is out."
              runbook_url: docs/alerts.md#hpcnodeouttoolong

  - name: a node kills jobs, while its namesake in another cluster is drained
    interval: 1m
    input_series:
      - {series: 'hpc_node_suspect{cluster="a", node="n1"}', values: 1x10}
      - {series: 'hpc_node_unavailable{cluster="b", node="n1", state="drained"}', values: 1x10}
    alert_rule_test:
      - alertname: HpcNodeKillsJobs
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: a, node: n1}
            exp_annotations:
              summary: "n1 of a seems to kill jobs."
              description: "Jobs fail there that work on other nodes, and it still takes new ones. `hpc-exporter nodes` gives the evidence, and the command that drains it."
              runbook_url: docs/alerts.md#hpcnodekillsjobs

  - name: a suspect is draining, and another was cleared meanwhile
    interval: 1m
    input_series:
      - {series: 'hpc_node_suspect{cluster="a", node="n1"}', values: 1x10}
      - {series: 'hpc_node_unavailable{cluster="a", node="n1", state="draining"}', values: _x6 1x4}
      - {series: 'hpc_node_suspect{cluster="a", node="n2"}', values: 1x5 stale}
    alert_rule_test:
      - alertname: HpcNodeKillsJobs
        eval_time: 10m
        exp_alerts: []

  - name: out for an hour, still draining, back in service, and newly seen
    interval: 1m
    input_series:
      - {series: 'hpc_node_unavailable{cluster="a", node="n1", state="down"}', values: 1x30}
      - {series: 'hpc_node_unavailable_since_timestamp_seconds{cluster="a", node="n1"}', values: -3600+0x30}
      - {series: 'hpc_node_unavailable{cluster="a", node="n2", state="draining"}', values: 1x30}
      - {series: 'hpc_node_unavailable_since_timestamp_seconds{cluster="a", node="n2"}', values: -172800+0x30}
      - {series: 'hpc_node_unavailable{cluster="a", node="n3", state="down"}', values: 1x20 stale}
      - {series: 'hpc_node_unavailable_since_timestamp_seconds{cluster="a", node="n3"}', values: -172800+0x20 stale}
      - {series: 'hpc_node_unavailable{cluster="oar", node="n4", state="down"}', values: _x5 1x25}
    promql_expr_test:
      - expr: max(hpc:node_out_since_timestamp_seconds{node="n4"})
        eval_time: 30m
        exp_samples: [{value: 300}]
    alert_rule_test:
      - alertname: HpcNodeOutTooLong
        eval_time: 30m
        exp_alerts: []

  - name: idle CPUs in the queue, or on OAR in the cluster
    interval: 1m
    input_series:
      - {series: 'hpc_queue_pending_jobs{cluster="a", queue="cpu", reason="Resources"}', values: 1x61}
      - {series: 'hpc_queue_pending_jobs{cluster="a", queue="cpu", reason="Priority"}', values: 4x61}
      - {series: 'hpc_queue_cpus{cluster="a", queue="cpu", state="idle"}', values: 30x61}
      - {series: 'hpc_queue_cpus{cluster="a", queue="cpu", state="allocated"}', values: 70x61}
      - {series: 'hpc_queue_pending_jobs{cluster="oar", queue="default", reason="Resources"}', values: 2x61}
      - {series: 'hpc_nodes_cpus{cluster="oar", state="idle"}', values: 30x61}
      - {series: 'hpc_nodes_cpus{cluster="oar", state="allocated"}', values: 70x61}
    alert_rule_test:
      - alertname: HpcJobsWaitWhileIdle
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: a, queue: cpu}
            exp_annotations:
              summary: "5 jobs wait in cpu on a while CPUs sit idle."
              description: "A large job may be collecting nodes, or the idle CPUs may have no memory left. Ask `hpc-exporter why JOBID`."
              runbook_url: docs/alerts.md#hpcjobswaitwhileidle
          - exp_labels: {severity: warning, cluster: oar, queue: default}
            exp_annotations:
              summary: "2 jobs wait in default on oar while CPUs sit idle."
              description: "A large job may be collecting nodes, or the idle CPUs may have no memory left. Ask `hpc-exporter why JOBID`."
              runbook_url: docs/alerts.md#hpcjobswaitwhileidle

  - name: a full queue in an idle cluster, held jobs, no free GPU, and a full OAR
    interval: 1m
    input_series:
      - {series: 'hpc_nodes_cpus{cluster="a", state="idle"}', values: 220x61}
      - {series: 'hpc_nodes_cpus{cluster="a", state="allocated"}', values: 80x61}
      - {series: 'hpc_queue_pending_jobs{cluster="a", queue="cpu", reason="Resources"}', values: 5x61}
      - {series: 'hpc_queue_cpus{cluster="a", queue="cpu", state="idle"}', values: 20x61}
      - {series: 'hpc_queue_cpus{cluster="a", queue="cpu", state="allocated"}', values: 80x61}
      - {series: 'hpc_queue_pending_jobs{cluster="a", queue="long", reason="JobHeldUser"}', values: 5x61}
      - {series: 'hpc_queue_cpus{cluster="a", queue="long", state="idle"}', values: 100x61}
      - {series: 'hpc_queue_pending_jobs{cluster="a", queue="gpu", reason="Resources"}', values: 5x61}
      - {series: 'hpc_queue_cpus{cluster="a", queue="gpu", state="idle"}', values: 100x61}
      - {series: 'hpc_queue_gpus{cluster="a", queue="gpu", state="idle"}', values: 0x61}
      - {series: 'hpc_queue_pending_jobs{cluster="oar", queue="default", reason="Resources"}', values: 2x61}
      - {series: 'hpc_nodes_cpus{cluster="oar", state="idle"}', values: 20x61}
      - {series: 'hpc_nodes_cpus{cluster="oar", state="allocated"}', values: 80x61}
    alert_rule_test:
      - alertname: HpcJobsWaitWhileIdle
        eval_time: 61m
        exp_alerts: []

  - name: half of the CPUs that are on are idle, and maintenance is far off
    interval: 1m
    input_series:
      - {series: 'hpc_queue_pending_jobs{cluster="a", queue="cpu", reason="Resources"}', values: 5x61}
      - {series: 'hpc_queue_cpus{cluster="a", queue="cpu", state="idle"}', values: 950x61}
      - {series: 'hpc_queue_cpus{cluster="a", queue="cpu", state="allocated"}', values: 50x61}
      - {series: 'hpc_queue_powered_down_cpus{cluster="a", queue="cpu"}', values: 900x61}
      - {series: 'hpc_reservation_start_timestamp_seconds{cluster="a", reservation="M1", kind="maintenance"}', values: 604800x61}
      - {series: 'hpc_reservation_end_timestamp_seconds{cluster="a", reservation="M1", kind="maintenance"}', values: 691200x61}
      - {series: 'hpc_reservation_nodes{cluster="a", reservation="M1", kind="maintenance"}', values: 10x61}
      - {series: 'hpc_queue_pending_jobs{cluster="pbs", queue="cpu", reason="Resources"}', values: 5x61}
      - {series: 'hpc_queue_cpus{cluster="pbs", queue="cpu", state="idle"}', values: 50x61}
      - {series: 'hpc_queue_cpus{cluster="pbs", queue="cpu", state="allocated"}', values: 50x61}
      - {series: 'hpc_queue_cpus{cluster="pbs", queue="cpu", state="unavailable"}', values: 900x61}
      - {series: 'hpc_queue_powered_down_cpus{cluster="pbs", queue="cpu"}', values: 900x61}
      - {series: 'hpc_cluster_info{cluster="pbs", scheduler="pbs"}', values: 1x61}
      - {series: 'hpc_queue_pending_jobs{cluster="oar", queue="cpu", reason="Resources"}', values: 5x61}
      - {series: 'hpc_nodes_cpus{cluster="oar", state="idle"}', values: 50x61}
      - {series: 'hpc_nodes_cpus{cluster="oar", state="allocated"}', values: 50x61}
      - {series: 'hpc_nodes_cpus{cluster="oar", state="unavailable"}', values: 900x61}
      - {series: 'hpc_nodes_powered_down_cpus{cluster="oar"}', values: 900x61}
    alert_rule_test:
      - alertname: HpcJobsWaitWhileIdle
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: a, queue: cpu}
            exp_annotations:
              summary: "5 jobs wait in cpu on a while CPUs sit idle."
              description: "A large job may be collecting nodes, or the idle CPUs may have no memory left. Ask `hpc-exporter why JOBID`."
              runbook_url: docs/alerts.md#hpcjobswaitwhileidle
          - exp_labels: {severity: warning, cluster: pbs, queue: cpu}
            exp_annotations:
              summary: "5 jobs wait in cpu on pbs while CPUs sit idle."
              description: "A large job may be collecting nodes, or the idle CPUs may have no memory left. Ask `hpc-exporter why JOBID`."
              runbook_url: docs/alerts.md#hpcjobswaitwhileidle
          - exp_labels: {severity: warning, cluster: oar, queue: cpu}
            exp_annotations:
              summary: "5 jobs wait in cpu on oar while CPUs sit idle."
              description: "A large job may be collecting nodes, or the idle CPUs may have no memory left. Ask `hpc-exporter why JOBID`."
              runbook_url: docs/alerts.md#hpcjobswaitwhileidle

  - name: reserved or powered-down CPUs, and jobs that wait for maintenance
    interval: 1m
    input_series:
      - {series: 'hpc_queue_pending_jobs{cluster="reserved", queue="cpu", reason="Resources"}', values: 5x61}
      - {series: 'hpc_queue_cpus{cluster="reserved", queue="cpu", state="idle"}', values: 0x61}
      - {series: 'hpc_queue_cpus{cluster="reserved", queue="cpu", state="allocated"}', values: 20x61}
      - {series: 'hpc_queue_cpus{cluster="reserved", queue="cpu", state="unavailable"}', values: 80x61}
      - {series: 'hpc_queue_pending_jobs{cluster="cloud", queue="cpu", reason="Resources"}', values: 5x61}
      - {series: 'hpc_queue_cpus{cluster="cloud", queue="cpu", state="idle"}', values: 910x61}
      - {series: 'hpc_queue_cpus{cluster="cloud", queue="cpu", state="allocated"}', values: 90x61}
      - {series: 'hpc_queue_powered_down_cpus{cluster="cloud", queue="cpu"}', values: 900x61}
      - {series: 'hpc_queue_pending_jobs{cluster="off", queue="cpu", reason="Resources"}', values: 5x61}
      - {series: 'hpc_queue_cpus{cluster="off", queue="cpu", state="idle"}', values: 900x61}
      - {series: 'hpc_queue_powered_down_cpus{cluster="off", queue="cpu"}', values: 900x61}
      - {series: 'hpc_queue_pending_jobs{cluster="named", queue="cpu", reason="ReservedForMaintenance"}', values: 5x61}
      - {series: 'hpc_queue_cpus{cluster="named", queue="cpu", state="idle"}', values: 100x61}
      - {series: 'hpc_queue_pending_jobs{cluster="behind", queue="cpu", reason="Priority"}', values: 5x61}
      - {series: 'hpc_queue_cpus{cluster="behind", queue="cpu", state="idle"}', values: 100x61}
      - {series: 'hpc_queue_pending_jobs{cluster="behind", queue="cpu", reason="ReservedForMaintenance"}', values: 5x61}
      - {series: 'hpc_queue_pending_jobs{cluster="unnamed", queue="cpu", reason="Resources"}', values: 5x61}
      - {series: 'hpc_queue_cpus{cluster="unnamed", queue="cpu", state="idle"}', values: 100x61}
      - {series: 'hpc_reservation_start_timestamp_seconds{cluster="unnamed", reservation="M1", kind="maintenance"}', values: 43200x61}
      - {series: 'hpc_reservation_end_timestamp_seconds{cluster="unnamed", reservation="M1", kind="maintenance"}', values: 86400x61}
      - {series: 'hpc_reservation_nodes{cluster="unnamed", reservation="M1", kind="maintenance"}', values: 10x61}
    alert_rule_test:
      - alertname: HpcJobsWaitWhileIdle
        eval_time: 61m
        exp_alerts: []

  - name: a job has waited three days
    interval: 1m
    input_series:
      - {series: 'hpc_queue_oldest_pending_seconds{cluster="a", queue="cpu"}', values: 259200+60x16}
    alert_rule_test:
      - alertname: HpcJobPendingTooLong
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: info, cluster: a, queue: cpu}
            exp_annotations:
              summary: "A job has waited 3d 0h 15m 0s in cpu on a."
              description: "It may never start as it was submitted. `hpc-exporter why JOBID` says what holds it back."
              runbook_url: docs/alerts.md#hpcjobpendingtoolong

  - name: a job has waited one day
    interval: 1m
    input_series:
      - {series: 'hpc_queue_oldest_pending_seconds{cluster="a", queue="cpu"}', values: 86400+60x16}
    alert_rule_test:
      - alertname: HpcJobPendingTooLong
        eval_time: 16m
        exp_alerts: []

  - name: half of many jobs fail
    interval: 1m
    input_series:
      - {series: 'hpc_finished_jobs_total{cluster="a", state="failed"}', values: 0+3x45}
      - {series: 'hpc_finished_jobs_total{cluster="a", state="node_fail"}', values: 0+1x45}
      - {series: 'hpc_finished_jobs_total{cluster="a", state="completed"}', values: 0+4x45}
    alert_rule_test:
      - alertname: HpcJobFailureSpike
        eval_time: 45m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: a}
            exp_annotations:
              summary: "50% of the jobs that ended on a in 30 minutes failed."
              description: "One user's jobs suggest a broken array, and many users' a bad node or file system."
              runbook_url: docs/alerts.md#hpcjobfailurespike

  - name: few of many, all of a few, and cancelled jobs
    interval: 1m
    input_series:
      - {series: 'hpc_finished_jobs_total{cluster="a", state="failed"}', values: 0+2x45}
      - {series: 'hpc_finished_jobs_total{cluster="a", state="completed"}', values: 0+8x45}
      - {series: 'hpc_finished_jobs_total{cluster="b", state="failed"}', values: 500+0.5x45}
      - {series: 'hpc_finished_jobs_total{cluster="c", state="cancelled"}', values: 0+9x45}
    alert_rule_test:
      - alertname: HpcJobFailureSpike
        eval_time: 45m
        exp_alerts: []

  - name: messages pile up
    interval: 1m
    input_series:
      - {series: 'hpc_slurm_dbd_queue_messages{cluster="a"}', values: 2000+100x16}
    alert_rule_test:
      - alertname: HpcSlurmdbdBacklog
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: a}
            exp_annotations:
              summary: "3500 accounting messages of a wait for slurmdbd."
              description: "slurmctld discards messages beyond MaxDBDMsgs. Check slurmdbd and its database."
              runbook_url: docs/alerts.md#hpcslurmdbdbacklog

  - name: a burst drains
    interval: 1m
    input_series:
      - {series: 'hpc_slurm_dbd_queue_messages{cluster="a"}', values: 5000-300x16}
    alert_rule_test:
      - alertname: HpcSlurmdbdBacklog
        eval_time: 16m
        exp_alerts: []

  - name: a user calls 20 times a second
    interval: 1m
    input_series:
      - {series: 'hpc_slurm_rpc_user_calls_total{cluster="a", user="ada"}', values: 0+1200x30}
    alert_rule_test:
      - alertname: HpcUserFloodsController
        eval_time: 30m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: a, user: ada}
            exp_annotations:
              summary: "ada makes 20 calls a second to the controller of a."
              description: "That slows Slurm for everybody. Look for squeue or sbatch in a loop."
              runbook_url: docs/alerts.md#hpcuserfloodscontroller

  - name: few calls, a burst, Slurm's own calls, and the sum under drop_labels
    interval: 1m
    input_series:
      - {series: 'hpc_slurm_rpc_user_calls_total{cluster="a", user="ada"}', values: 0+300x30}
      - {series: 'hpc_slurm_rpc_user_calls_total{cluster="a", user="mei"}', values: 0x20 50000x9}
      - {series: 'hpc_slurm_rpc_user_calls_total{cluster="a", user="root"}', values: 0+9000x30}
      - {series: 'hpc_slurm_rpc_user_calls_total{cluster="a", user="slurm"}', values: 0+9000x30}
      - {series: 'hpc_slurm_rpc_user_calls_total{cluster="b"}', values: 0+9000x30}
    alert_rule_test:
      - alertname: HpcUserFloodsController
        eval_time: 30m
        exp_alerts: []

  - name: jobs wait in closed queues
    interval: 1m
    input_series:
      - {series: 'hpc_queue_state{cluster="a", queue="cpu", state="down"}', values: 1x61}
      - {series: 'hpc_queue_candidate_jobs{cluster="a", queue="cpu"}', values: 7x61}
      - {series: 'hpc_queue_state{cluster="a", queue="old", state="inactive"}', values: 1x61}
      - {series: 'hpc_queue_candidate_jobs{cluster="a", queue="old"}', values: 2x61}
    alert_rule_test:
      - alertname: HpcQueueClosed
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: a, queue: cpu}
            exp_annotations:
              summary: "7 jobs wait in cpu on a, which is closed."
              description: "The queue starts no jobs. Open it, or move them to another."
              runbook_url: docs/alerts.md#hpcqueueclosed
          - exp_labels: {severity: warning, cluster: a, queue: old}
            exp_annotations:
              summary: "2 jobs wait in old on a, which is closed."
              description: "The queue starts no jobs. Open it, or move them to another."
              runbook_url: docs/alerts.md#hpcqueueclosed

  - name: an open queue, one that still starts jobs, and an empty one
    interval: 1m
    input_series:
      - {series: 'hpc_queue_state{cluster="a", queue="cpu", state="up"}', values: 1x61}
      - {series: 'hpc_queue_candidate_jobs{cluster="a", queue="cpu"}', values: 7x61}
      - {series: 'hpc_queue_state{cluster="a", queue="gpu", state="draining"}', values: 1x61}
      - {series: 'hpc_queue_candidate_jobs{cluster="a", queue="gpu"}', values: 7x61}
      - {series: 'hpc_queue_state{cluster="a", queue="old", state="inactive"}', values: 1x61}
      - {series: 'hpc_queue_candidate_jobs{cluster="a", queue="old"}', values: 0x61}
    alert_rule_test:
      - alertname: HpcQueueClosed
        eval_time: 61m
        exp_alerts: []

  - name: budgets of an account, a user and a QOS run out
    interval: 1m
    input_series:
      - {series: 'hpc_budget_used_seconds{cluster="a", account="bio", resource="cpu"}', values: 950x16}
      - {series: 'hpc_budget_seconds{cluster="a", account="bio", resource="cpu"}', values: 1000x16}
      - {series: 'hpc_budget_used_seconds{cluster="a", account="bio", user="ada", resource="cpu"}', values: 102x16}
      - {series: 'hpc_budget_seconds{cluster="a", account="bio", user="ada", resource="cpu"}', values: 100x16}
      - {series: 'hpc_budget_used_seconds{cluster="a", qos="high", resource="cpu"}', values: 91x16}
      - {series: 'hpc_budget_seconds{cluster="a", qos="high", resource="cpu"}', values: 100x16}
    alert_rule_test:
      - alertname: HpcBudgetNearlySpent
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: a, account: bio, resource: cpu}
            exp_annotations:
              summary: "95% of the cpu budget of account bio on a is spent."
              description: "Once it is spent, its jobs wait until use decays or the budget is raised."
              runbook_url: docs/alerts.md#hpcbudgetnearlyspent
          - exp_labels: {severity: warning, cluster: a, account: bio, user: ada, resource: cpu}
            exp_annotations:
              summary: "102% of the cpu budget of user ada of account bio on a is spent."
              description: "Once it is spent, its jobs wait until use decays or the budget is raised."
              runbook_url: docs/alerts.md#hpcbudgetnearlyspent
          - exp_labels: {severity: warning, cluster: a, qos: high, resource: cpu}
            exp_annotations:
              summary: "91% of the cpu budget of QOS high on a is spent."
              description: "Once it is spent, its jobs wait until use decays or the budget is raised."
              runbook_url: docs/alerts.md#hpcbudgetnearlyspent

  - name: 89% is spent, and a budget of 0
    interval: 1m
    input_series:
      - {series: 'hpc_budget_used_seconds{cluster="a", account="bio", resource="cpu"}', values: 890x16}
      - {series: 'hpc_budget_seconds{cluster="a", account="bio", resource="cpu"}', values: 1000x16}
      - {series: 'hpc_budget_used_seconds{cluster="a", account="closed", resource="cpu"}', values: 50x16}
      - {series: 'hpc_budget_seconds{cluster="a", account="closed", resource="cpu"}', values: 0x16}
    alert_rule_test:
      - alertname: HpcBudgetNearlySpent
        eval_time: 16m
        exp_alerts: []

  - name: allocations run out in 10 days, in 40 days, not at all, and have run out
    interval: 1m
    input_series:
      - {series: 'hpc_allocation_used_ratio{cluster="a", account="soon", resource="cpu_hours"}', values: 0.7x61}
      - {series: 'hpc_allocation_runs_out_timestamp_seconds{cluster="a", account="soon", resource="cpu_hours"}', values: 867600x61}
      - {series: 'hpc_allocation_used_ratio{cluster="a", account="later", resource="cpu_hours"}', values: 0.3x61}
      - {series: 'hpc_allocation_runs_out_timestamp_seconds{cluster="a", account="later", resource="cpu_hours"}', values: 3456000x61}
      - {series: 'hpc_allocation_used_ratio{cluster="a", account="lasts", resource="cpu_hours"}', values: 0.99x61}
      - {series: 'hpc_allocation_used_ratio{cluster="a", account="spent", resource="cpu_hours"}', values: 1.02x61}
      - {series: 'hpc_allocation_runs_out_timestamp_seconds{cluster="a", account="spent", resource="cpu_hours"}', values: 0+60x61}
    alert_rule_test:
      - alertname: HpcAllocationRunsOutEarly
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: a, account: soon, resource: cpu_hours}
            exp_annotations:
              summary: "The cpu_hours of soon on a run out in 10d 0h 0m 0s, before their period ends."
              description: "That is at the pace of the last two weeks. Tell the account's leads."
              runbook_url: docs/alerts.md#hpcallocationrunsoutearly
      - alertname: HpcAllocationSpent
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: a, account: spent, resource: cpu_hours}
            exp_annotations:
              summary: "spent on a has used 102% of its cpu_hours."
              description: "The exporter stops no job. Raise the allocation, or limit the account."
              runbook_url: docs/alerts.md#hpcallocationspent
      - {alertname: HpcAllocationRunsOutEarly, eval_time: 30m, exp_alerts: []}
      - {alertname: HpcAllocationSpent, eval_time: 10m, exp_alerts: []}

  - name: an allocation runs out in 40 days, and its use is known
    interval: 1m
    input_series:
      - {series: 'hpc_allocation_elapsed_ratio{cluster="a", account="bio", resource="cpu_hours"}', values: 0.5x365}
      - {series: 'hpc_allocation_used_ratio{cluster="a", account="bio", resource="cpu_hours"}', values: 0.99x365}
      - {series: 'hpc_allocation_runs_out_timestamp_seconds{cluster="a", account="bio", resource="cpu_hours"}', values: 3456000x365}
    alert_rule_test:
      - {alertname: HpcAllocationRunsOutEarly, eval_time: 61m, exp_alerts: []}
      - {alertname: HpcAllocationSpent, eval_time: 16m, exp_alerts: []}
      - {alertname: HpcAllocationUseUnknown, eval_time: 365m, exp_alerts: []}

  - name: the use of two of three allocations stays unknown
    interval: 5m
    input_series:
      - {series: 'hpc_allocation_elapsed_ratio{cluster="a", account="bio", resource="cpu_hours"}', values: 0.5x74}
      - {series: 'hpc_allocation_used_ratio{cluster="a", account="bio", resource="cpu_hours"}', values: 0.5x74}
      - {series: 'hpc_allocation_elapsed_ratio{cluster="a", account="chem", resource="cpu_hours"}', values: 0.5x74}
      - {series: 'hpc_allocation_elapsed_ratio{cluster="a", account="ml", resource="cpu_hours"}', values: 0.5x74}
    alert_rule_test:
      - {alertname: HpcAllocationUseUnknown, eval_time: 5h, exp_alerts: []}
      - alertname: HpcAllocationUseUnknown
        eval_time: 365m
        exp_alerts:
          - exp_labels: {severity: info, cluster: a}
            exp_annotations:
              summary: "The use of 2 allocations on a is unknown."
              description: "The ledger lacks runs of their periods, so no alert warns when they run out."
              runbook_url: docs/alerts.md#hpcallocationuseunknown

  - name: jobs wait for a licence that is used up
    interval: 1m
    input_series:
      - {series: 'hpc_licenses{cluster="a", license="fluent", state="free"}', values: 0x61}
      - {series: 'hpc_licenses{cluster="a", license="fluent", state="reserved"}', values: 0x61}
      - {series: 'hpc_licenses_wanted{cluster="a", license="fluent"}', values: 6x61}
    alert_rule_test:
      - alertname: HpcLicenseExhausted
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: a, license: fluent}
            exp_annotations:
              summary: "No seat of fluent is free on a, and waiting jobs ask for 6."
              description: "Those jobs cannot start until a seat is returned. See who holds the seats."
              runbook_url: docs/alerts.md#hpclicenseexhausted

  - name: a licence that nobody waits for, and one with a free seat
    interval: 1m
    input_series:
      - {series: 'hpc_licenses{cluster="a", license="fluent", state="free"}', values: 0x61}
      - {series: 'hpc_licenses{cluster="a", license="fluent", state="reserved"}', values: 0x61}
      - {series: 'hpc_licenses_wanted{cluster="a", license="fluent"}', values: 0x61}
      - {series: 'hpc_licenses{cluster="a", license="matlab", state="free"}', values: 1x61}
      - {series: 'hpc_licenses{cluster="a", license="matlab", state="reserved"}', values: 0x61}
      - {series: 'hpc_licenses_wanted{cluster="a", license="matlab"}', values: 6x61}
    alert_rule_test:
      - alertname: HpcLicenseExhausted
        eval_time: 61m
        exp_alerts: []

  - name: a reservation lies unused
    interval: 1m
    input_series:
      - {series: 'hpc_reservation_start_timestamp_seconds{cluster="a", reservation="course", kind="use"}', values: 0x121}
      - {series: 'hpc_reservation_cpus{cluster="a", reservation="course", state="idle"}', values: 96x121}
      - {series: 'hpc_reservation_cpus{cluster="a", reservation="course", state="allocated"}', values: 4x121}
    alert_rule_test:
      - alertname: HpcReservationUnused
        eval_time: 121m
        exp_alerts:
          - exp_labels: {severity: info, cluster: a, reservation: course}
            exp_annotations:
              summary: "96% of the CPUs of the reservation course on a are idle."
              description: "No other job can have them. Ask its owner whether it is still needed."
              runbook_url: docs/alerts.md#hpcreservationunused

  - name: a reservation in use, and one for maintenance
    interval: 1m
    input_series:
      - {series: 'hpc_reservation_start_timestamp_seconds{cluster="a", reservation="course", kind="use"}', values: 0x121}
      - {series: 'hpc_reservation_cpus{cluster="a", reservation="course", state="idle"}', values: 80x121}
      - {series: 'hpc_reservation_cpus{cluster="a", reservation="course", state="allocated"}', values: 20x121}
      - {series: 'hpc_reservation_start_timestamp_seconds{cluster="a", reservation="firmware", kind="maintenance"}', values: 0x121}
      - {series: 'hpc_reservation_cpus{cluster="a", reservation="firmware", state="idle"}', values: 100x121}
      - {series: 'hpc_reservation_cpus{cluster="a", reservation="firmware", state="allocated"}', values: 0x121}
    alert_rule_test:
      - alertname: HpcReservationUnused
        eval_time: 121m
        exp_alerts: []

  - name: a user wastes for hours, also under drop_labels
    interval: 1m
    input_series:
      - {series: 'hpc_service_units_wasted{cluster="a", user="ada", queue="cpu"}', values: 1500x121}
      - {series: 'hpc_wasteful_jobs{cluster="a", user="ada", queue="cpu", rule="low_cpu"}', values: 1x121}
      - {series: 'hpc_service_units_wasted{cluster="b", queue="cpu"}', values: 2000x121}
      - {series: 'hpc_wasteful_jobs{cluster="b", queue="cpu", rule="low_cpu"}', values: 3x121}
    alert_rule_test:
      - alertname: HpcSustainedWaste
        eval_time: 121m
        exp_alerts:
          - exp_labels: {severity: info, cluster: a, user: ada}
            exp_annotations:
              summary: "Running jobs of ada on a have wasted 1500 service units."
              description: "They use few of the CPUs that they hold. `hpc-exporter waste` lists them with advice."
              runbook_url: docs/alerts.md#hpcsustainedwaste
          - exp_labels: {severity: info, cluster: b}
            exp_annotations:
              summary: "Running jobs on b have wasted 2000 service units."
              description: "They use few of the CPUs that they hold. `hpc-exporter waste` lists them with advice."
              runbook_url: docs/alerts.md#hpcsustainedwaste

  - name: little waste, and much that breaks no CPU rule
    interval: 1m
    input_series:
      - {series: 'hpc_service_units_wasted{cluster="a", user="ada", queue="cpu"}', values: 900x121}
      - {series: 'hpc_wasteful_jobs{cluster="a", user="ada", queue="cpu", rule="low_cpu"}', values: 1x121}
      - {series: 'hpc_service_units_wasted{cluster="a", user="ada", queue="gpu"}', values: 5000x121}
      - {series: 'hpc_wasteful_jobs{cluster="a", user="ada", queue="gpu", rule="excess_memory"}', values: 1x121}
    alert_rule_test:
      - alertname: HpcSustainedWaste
        eval_time: 121m
        exp_alerts: []

  - name: GPUs are wasted under both rules, also under drop_labels
    interval: 1m
    input_series:
      - {series: 'hpc_running_gpu_wasted_seconds{cluster="a", user="ada", queue="gpu"}', values: 108000x121}
      - {series: 'hpc_wasteful_jobs{cluster="a", user="ada", queue="gpu", rule="low_gpu"}', values: 2x121}
      - {series: 'hpc_wasteful_jobs{cluster="a", user="ada", queue="gpu", rule="idle_gpu"}', values: 2x121}
      - {series: 'hpc_running_gpu_wasted_seconds{cluster="b", queue="gpu"}', values: 1209600x121}
      - {series: 'hpc_wasteful_jobs{cluster="b", queue="gpu", rule="idle_gpu"}', values: 2x121}
    alert_rule_test:
      - alertname: HpcSustainedGpuWaste
        eval_time: 121m
        exp_alerts:
          - exp_labels: {severity: info, cluster: a, user: ada}
            exp_annotations:
              summary: "Running jobs of ada on a have wasted 30 GPU hours."
              description: "They make little use of their GPUs. `hpc-exporter waste` lists them with advice."
              runbook_url: docs/alerts.md#hpcsustainedgpuwaste
          - exp_labels: {severity: info, cluster: b}
            exp_annotations:
              summary: "Running jobs on b have wasted 336 GPU hours."
              description: "They make little use of their GPUs. `hpc-exporter waste` lists them with advice."
              runbook_url: docs/alerts.md#hpcsustainedgpuwaste

  - name: little GPU waste, and much that breaks no GPU rule
    interval: 1m
    input_series:
      - {series: 'hpc_running_gpu_wasted_seconds{cluster="a", user="ada", queue="gpu"}', values: 72000x121}
      - {series: 'hpc_wasteful_jobs{cluster="a", user="ada", queue="gpu", rule="low_gpu"}', values: 2x121}
      - {series: 'hpc_running_gpu_wasted_seconds{cluster="a", user="mei", queue="gpu"}', values: 1800000x121}
      - {series: 'hpc_wasteful_jobs{cluster="a", user="mei", queue="gpu", rule="excess_memory"}', values: 2x121}
    alert_rule_test:
      - alertname: HpcSustainedGpuWaste
        eval_time: 121m
        exp_alerts: []
      - alertname: HpcGpusHeldIdle
        eval_time: 121m
        exp_alerts: []

  - name: GPUs are idle and have no mean, also under drop_labels
    interval: 1m
    input_series:
      - {series: 'hpc_wasteful_jobs{cluster="a", user="ada", queue="gpu", rule="idle_gpu"}', values: 2x121}
      - {series: 'hpc_wasteful_jobs{cluster="b", queue="gpu", rule="idle_gpu"}', values: 2x121}
    alert_rule_test:
      - alertname: HpcGpusHeldIdle
        eval_time: 121m
        exp_alerts:
          - exp_labels: {severity: info, cluster: a, user: ada}
            exp_annotations:
              summary: "2 running jobs of ada on a leave their GPUs idle."
              description: "They may be stuck, or may not find the GPUs. `hpc-exporter waste` names them."
              runbook_url: docs/alerts.md#hpcgpusheldidle
          - exp_labels: {severity: info, cluster: b}
            exp_annotations:
              summary: "2 running jobs on b leave their GPUs idle."
              description: "They may be stuck, or may not find the GPUs. `hpc-exporter waste` names them."
              runbook_url: docs/alerts.md#hpcgpusheldidle

  - name: two users burn too much together
    interval: 1m
    input_series:
      - {series: 'hpc_azure_cost_per_hour{cluster="a", currency="USD", user="ada"}', values: 60x31}
      - {series: 'hpc_azure_cost_per_hour{cluster="a", currency="USD", user="mei"}', values: 50x31}
    alert_rule_test:
      - alertname: HpcAzureBurnRateHigh
        eval_time: 31m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: a, currency: USD}
            exp_annotations:
              summary: "Jobs on a cost 110 USD an hour (list-price estimate)."
              description: "Idle VMs come on top of that. The Azure dashboard shows the VM sizes and the users."
              runbook_url: docs/alerts.md#hpcazureburnratehigh

  - name: clusters are not added up
    interval: 1m
    input_series:
      - {series: 'hpc_azure_cost_per_hour{cluster="a", currency="USD", user="ada"}', values: 60x31}
      - {series: 'hpc_azure_cost_per_hour{cluster="b", currency="EUR", user="mei"}', values: 50x31}
    alert_rule_test:
      - alertname: HpcAzureBurnRateHigh
        eval_time: 31m
        exp_alerts: []

  - name: 85% of the budget is spent
    interval: 1m
    input_series:
      - {series: 'hpc_azure_cost_month_to_date{cluster="a", currency="USD", user="ada"}', values: 9000x16}
      - {series: 'hpc_azure_cost_month_to_date{cluster="a", currency="USD", user="mei"}', values: 8000x16}
    alert_rule_test:
      - alertname: HpcAzureBudgetNearlySpent
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: a, currency: USD}
            exp_annotations:
              summary: "Jobs on a have cost 85% of this month's budget (list-price estimate)."
              description: "The Azure dashboard shows where the month will end at this pace."
              runbook_url: docs/alerts.md#hpcazurebudgetnearlyspent

  - name: 75% is spent, or more than all
    interval: 1m
    input_series:
      - {series: 'hpc_azure_cost_month_to_date{cluster="a", currency="USD", user="ada"}', values: 15000x16}
      - {series: 'hpc_azure_cost_month_to_date{cluster="b", currency="USD", user="ada"}', values: 21000x16}
    alert_rule_test:
      - alertname: HpcAzureBudgetNearlySpent
        eval_time: 16m
        exp_alerts: []

  - name: the budget is spent
    interval: 1m
    input_series:
      - {series: 'hpc_azure_cost_month_to_date{cluster="a", currency="USD", user="ada"}', values: 12000x16}
      - {series: 'hpc_azure_cost_month_to_date{cluster="a", currency="USD", user="mei"}', values: 9000x16}
    alert_rule_test:
      - alertname: HpcAzureBudgetSpent
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: critical, cluster: a, currency: USD}
            exp_annotations:
              summary: "Jobs on a are over this month's budget, at 21000 USD (list-price estimate)."
              description: "The exporter stops no job. Limit the partitions, or raise the budget."
              runbook_url: docs/alerts.md#hpcazurebudgetspent

  - name: the budget is not quite spent
    interval: 1m
    input_series:
      - {series: 'hpc_azure_cost_month_to_date{cluster="a", currency="USD", user="ada"}', values: 19999x16}
    alert_rule_test:
      - alertname: HpcAzureBudgetSpent
        eval_time: 16m
        exp_alerts: []

  - name: accounts near and past their budgets
    interval: 1m
    input_series:
      - {series: 'hpc_azure_budget{cluster="a", currency="USD", account="bio"}', values: 2000x16}
      - {series: 'hpc_azure_cost_month_to_date{cluster="a", currency="USD", account="bio", user="ada"}', values: 900x16}
      - {series: 'hpc_azure_cost_month_to_date{cluster="a", currency="USD", account="bio", user="mei"}', values: 800x16}
      - {series: 'hpc_azure_budget{cluster="a", currency="USD", account="chem"}', values: 100x16}
      - {series: 'hpc_azure_cost_month_to_date{cluster="a", currency="USD", account="chem", user="ada"}', values: 120x16}
    alert_rule_test:
      - alertname: HpcAzureAccountBudgetNearlySpent
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: a, account: bio, currency: USD}
            exp_annotations:
              summary: "Jobs of bio on a have cost 85% of its budget for this month (list-price estimate)."
              description: "The exporter stops no job. The Azure dashboard shows who spent it."
              runbook_url: docs/alerts.md#hpcazureaccountbudgetnearlyspent
          - exp_labels: {severity: warning, cluster: a, account: chem, currency: USD}
            exp_annotations:
              summary: "Jobs of chem on a have cost 120% of its budget for this month (list-price estimate)."
              description: "The exporter stops no job. The Azure dashboard shows who spent it."
              runbook_url: docs/alerts.md#hpcazureaccountbudgetnearlyspent

  - name: 75% is spent, nothing is, and an account without a budget
    interval: 1m
    input_series:
      - {series: 'hpc_azure_budget{cluster="a", currency="USD", account="bio"}', values: 2000x16}
      - {series: 'hpc_azure_cost_month_to_date{cluster="a", currency="USD", account="bio", user="ada"}', values: 1500x16}
      - {series: 'hpc_azure_budget{cluster="a", currency="USD", account="chem"}', values: 100x16}
      - {series: 'hpc_azure_cost_month_to_date{cluster="a", currency="USD", account="physics", user="ada"}', values: 9000x16}
    alert_rule_test:
      - alertname: HpcAzureAccountBudgetNearlySpent
        eval_time: 16m
        exp_alerts: []

  - name: more jobs go unpriced
    interval: 1m
    input_series:
      - {series: 'hpc_azure_unpriced_jobs{cluster="a", reason="no_price"}', values: 1x120 4x124}
    alert_rule_test:
      - alertname: HpcAzureJobsUnpriced
        eval_time: 245m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: a, reason: no_price}
            exp_annotations:
              summary: "The cost of a leaves out 4 jobs: no_price."
              description: "Their cost is missing from every figure, the budget alerts included."
              runbook_url: docs/alerts.md#hpcazurejobsunpriced

  - name: unpriced jobs of the past, and a new VM size that gets its price
    interval: 1m
    input_series:
      - {series: 'hpc_azure_unpriced_jobs{cluster="a", reason="no_price"}', values: 4x245}
      - {series: 'hpc_azure_unpriced_jobs{cluster="b", reason="no_price"}', values: 0x200 4x10 0x33}
    alert_rule_test:
      - alertname: HpcAzureJobsUnpriced
        eval_time: 245m
        exp_alerts: []

  - name: jobs run at a price that is four days old
    interval: 1m
    input_series:
      - {series: 'hpc_azure_price_timestamp_seconds{cluster="a", sku="F2"}', values: -345600+0x61}
      - {series: 'hpc_azure_cost_per_hour{cluster="a", sku="F2", user="ada"}', values: 1x61}
    alert_rule_test:
      - alertname: HpcAzurePricesStale
        eval_time: 61m
        exp_alerts:
          - exp_labels: {severity: warning, cluster: a}
            exp_annotations:
              summary: "Jobs on a are charged at a price last seen 4d 1h 0m 0s ago."
              description: "The cost may be wrong. Check the prices collector, or add the VM size to azure.rates."
              runbook_url: docs/alerts.md#hpcazurepricesstale

  - name: only an unused size has an old price
    interval: 1m
    input_series:
      - {series: 'hpc_azure_price_timestamp_seconds{cluster="a", sku="F2"}', values: -86400+0x61}
      - {series: 'hpc_azure_price_timestamp_seconds{cluster="a", sku="D4"}', values: -345600+0x61}
      - {series: 'hpc_azure_cost_per_hour{cluster="a", sku="F2", user="ada"}', values: 1x61}
    alert_rule_test:
      - alertname: HpcAzurePricesStale
        eval_time: 61m
        exp_alerts: []
