# promtool test rules deploy/prometheus/tests/vpenso.yml
# What a real cluster cannot show at will; tests/system/test_rules.py compares with Slurm itself.
rule_files: [../hpc-vpenso.yml]
tests:
  - name: only Slurm clusters get the names, and rare node states find their bucket
    interval: 1m
    input_series:
      - {series: 'hpc_cluster_info{cluster="a", scheduler="slurm"}', values: 1x1}
      - {series: 'hpc_cluster_info{cluster="b", scheduler="pbs"}', values: 1x1}
      - {series: 'hpc_nodes{cluster="a", state="idle"}', values: 1x1}
      - {series: 'hpc_nodes{cluster="a", state="powered_down"}', values: 2x1}
      - {series: 'hpc_nodes{cluster="a", state="drained"}', values: 4x1}
      - {series: 'hpc_nodes{cluster="a", state="draining"}', values: 8x1}
      - {series: 'hpc_nodes{cluster="a", state="maintenance"}', values: 16x1}
      - {series: 'hpc_nodes{cluster="a", state="reserved"}', values: 32x1}
      - {series: 'hpc_nodes{cluster="b", state="idle"}', values: 64x1}
    promql_expr_test:
      - expr: '{__name__=~"slurm_.*"} > 0'
        eval_time: 1m
        exp_samples:
          - {labels: 'slurm_nodes_idle{cluster="a"}', value: 3}
          - {labels: 'slurm_nodes_drain{cluster="a"}', value: 12}
          - {labels: 'slurm_nodes_maint{cluster="a"}', value: 16}
          - {labels: 'slurm_nodes_resv{cluster="a"}', value: 32}

  - name: ended jobs show for five minutes, and not at all while they cannot be read
    interval: 1m
    input_series:
      - {series: 'hpc_cluster_info{cluster="a", scheduler="slurm"}', values: 1x20}
      - {series: 'hpc_collector_up{cluster="a", collector="history"}', values: 1x17 0x2}
      - {series: 'hpc_finished_jobs_total{cluster="a", state="failed"}', values: 100x7 101x12}
      - {series: 'hpc_finished_jobs_total{cluster="a", state="timeout"}', values: 100+2x20}
    promql_expr_test:
      - expr: '{__name__=~"slurm_queue_.*"}'
        eval_time: 10m
        exp_samples:
          - {labels: 'slurm_queue_failed{cluster="a"}', value: 1}
          - {labels: 'slurm_queue_timeout{cluster="a"}', value: 10}
          - {labels: 'slurm_queue_cancelled{cluster="a"}', value: 0}
          - {labels: 'slurm_queue_completed{cluster="a"}', value: 0}
          - {labels: 'slurm_queue_preempted{cluster="a"}', value: 0}
          - {labels: 'slurm_queue_node_fail{cluster="a"}', value: 0}
      - expr: slurm_queue_failed
        eval_time: 15m
        exp_samples: [{labels: 'slurm_queue_failed{cluster="a"}', value: 0}]
      - expr: '{__name__=~"slurm_queue_.*"}'
        eval_time: 20m
        exp_samples: []

  - name: cycles per minute are whole, over whole minutes, as sdiag prints them
    interval: 1m
    input_series:
      - {series: 'hpc_cluster_info{cluster="a", scheduler="slurm"}', values: 1x1}
      - {series: 'hpc_slurm_schedule_cycles{cluster="a"}', values: 9 1995}
      - {series: 'hpc_slurm_statistics_reset_timestamp_seconds{cluster="a"}', values: 1000x1}
      - series: 'hpc_collector_last_success_timestamp_seconds{cluster="a", collector="controller"}'
        values: 1030 4992
    promql_expr_test:
      - expr: slurm_scheduler_cycle_per_minute
        eval_time: 0m
        exp_samples: []
      - expr: slurm_scheduler_cycle_per_minute
        eval_time: 1m
        exp_samples: [{labels: 'slurm_scheduler_cycle_per_minute{cluster="a"}', value: 30}]

  - name: a node's status is spelt as sinfo spells it, and its memory is in MiB
    interval: 1m
    input_series:
      - {series: 'hpc_cluster_info{cluster="a", scheduler="slurm"}', values: 1x1}
      - {series: 'hpc_node_state{cluster="a", node="n1", state="powered_down"}', values: 1x1}
      - {series: 'hpc_node_state{cluster="a", node="n2", state="maintenance"}', values: 1x1}
      - {series: 'hpc_node_state{cluster="pbs", node="n1", state="idle"}', values: 1x1}
      - {series: 'hpc_node_memory_bytes{cluster="a", node="n1", state="idle"}', values: 2097152x1}
      - {series: 'hpc_node_memory_bytes{cluster="a", node="n2", state="allocated"}', values: 1048576x1}
      - {series: 'hpc_node_memory_bytes{cluster="a", node="n2", state="unavailable"}', values: 3145728x1}
      - {series: 'hpc_node_memory_bytes{cluster="pbs", node="n1", state="idle"}', values: 1x1}
    promql_expr_test:
      - expr: '{__name__=~"slurm_node_.*"}'
        eval_time: 1m
        exp_samples:
          - {labels: 'slurm_node_mem_total{cluster="a", node="n1", status="idle~"}', value: 2}
          - {labels: 'slurm_node_mem_total{cluster="a", node="n2", status="maint"}', value: 4}
          - {labels: 'slurm_node_mem_alloc{cluster="a", node="n2", status="maint"}', value: 1}

  - name: an account has its fair-share factor, and 0 under Fair Tree
    interval: 1m
    input_series:
      - {series: 'hpc_cluster_info{cluster="classic", scheduler="slurm"}', values: 1x1}
      - {series: 'hpc_cluster_info{cluster="tree", scheduler="slurm"}', values: 1x1}
      - {series: 'hpc_account_shares_ratio{cluster="classic", account="bio"}', values: 0.5x1}
      - {series: 'hpc_account_fairshare_ratio{cluster="classic", account="bio"}', values: 0.25x1}
      - {series: 'hpc_account_shares_ratio{cluster="tree", account="bio"}', values: 0.5x1}
    promql_expr_test:
      - expr: slurm_account_fairshare
        eval_time: 1m
        exp_samples:
          - {labels: 'slurm_account_fairshare{cluster="classic", account="bio"}', value: 0.25}
          - {labels: 'slurm_account_fairshare{cluster="tree", account="bio"}', value: 0}
