# Optional: the slurm_* names of vpenso/prometheus-slurm-exporter, for dashboards that use them.
# docs/prometheus.md lists where they differ, and the names that are not here.
groups:
  - name: hpc-exporter-vpenso
    rules:
      # The clusters that get these names. Add cluster="NAME" to keep to one.
      - record: hpc:slurm_cluster
        expr: group by (cluster) (hpc_cluster_info{scheduler="slurm"})

      # CPUs
      - record: slurm_cpus_alloc
        expr: sum by (cluster) (hpc_nodes_cpus{state="allocated"}) and on (cluster) hpc:slurm_cluster
      - record: slurm_cpus_idle
        expr: sum by (cluster) (hpc_nodes_cpus{state="idle"}) and on (cluster) hpc:slurm_cluster
      - record: slurm_cpus_other
        expr: sum by (cluster) (hpc_nodes_cpus{state="unavailable"}) and on (cluster) hpc:slurm_cluster
      - record: slurm_cpus_total
        expr: sum by (cluster) (hpc_nodes_cpus) and on (cluster) hpc:slurm_cluster

      # Nodes
      - record: slurm_nodes_alloc
        expr: sum by (cluster) (hpc_nodes{state="allocated"}) and on (cluster) hpc:slurm_cluster
      - record: slurm_nodes_down
        expr: sum by (cluster) (hpc_nodes{state="down"}) and on (cluster) hpc:slurm_cluster
      - record: slurm_nodes_drain
        expr: sum by (cluster) (hpc_nodes{state=~"drained|draining"}) and on (cluster) hpc:slurm_cluster
      - record: slurm_nodes_idle
        expr: sum by (cluster) (hpc_nodes{state=~"idle|powered_down"}) and on (cluster) hpc:slurm_cluster
      - record: slurm_nodes_maint
        expr: sum by (cluster) (hpc_nodes{state="maintenance"}) and on (cluster) hpc:slurm_cluster
      - record: slurm_nodes_mix
        expr: sum by (cluster) (hpc_nodes{state="mixed"}) and on (cluster) hpc:slurm_cluster
      - record: slurm_nodes_resv
        expr: sum by (cluster) (hpc_nodes{state="reserved"}) and on (cluster) hpc:slurm_cluster

      # Completing nodes are counted above, by their CPUs. Dashboards add this name to their
      # total of nodes, which would be empty without it.
      - record: slurm_nodes_comp
        expr: 0 * slurm_nodes_idle

      # Slurm no longer has this state.
      - record: slurm_nodes_err
        expr: 0 * slurm_nodes_idle

      # Per node; memory is in MiB. Past max_node_series, only nodes in trouble have these.
      - record: hpc:slurm_node_status
        expr: |
          group by (cluster, node, status) (
            label_replace(label_replace(label_replace(hpc_node_state,
              "status", "$1", "state", "(.*)"),
              "status", "maint", "state", "maintenance"),
              "status", "idle~", "state", "powered_down")
          ) and on (cluster) hpc:slurm_cluster
      - record: slurm_node_cpu_alloc
        expr: |
          sum by (cluster, node) (hpc_node_cpus{state="allocated"})
          * on (cluster, node) group_right hpc:slurm_node_status
      - record: slurm_node_cpu_idle
        expr: |
          sum by (cluster, node) (hpc_node_cpus{state="idle"})
          * on (cluster, node) group_right hpc:slurm_node_status
      - record: slurm_node_cpu_other
        expr: |
          sum by (cluster, node) (hpc_node_cpus{state="unavailable"})
          * on (cluster, node) group_right hpc:slurm_node_status
      - record: slurm_node_cpu_total
        expr: |
          sum by (cluster, node) (hpc_node_cpus)
          * on (cluster, node) group_right hpc:slurm_node_status
      - record: slurm_node_mem_alloc
        expr: |
          sum by (cluster, node) (hpc_node_memory_bytes{state="allocated"}) / 2^20
          * on (cluster, node) group_right hpc:slurm_node_status
      - record: slurm_node_mem_total
        expr: |
          sum by (cluster, node) (hpc_node_memory_bytes) / 2^20
          * on (cluster, node) group_right hpc:slurm_node_status

      # Active jobs
      - record: slurm_queue_pending
        expr: sum by (cluster) (hpc_queue_jobs{state="pending"}) and on (cluster) hpc:slurm_cluster
      - record: slurm_queue_running
        expr: sum by (cluster) (hpc_queue_jobs{state="running"}) and on (cluster) hpc:slurm_cluster
      - record: slurm_queue_suspended
        expr: sum by (cluster) (hpc_queue_jobs{state="suspended"}) and on (cluster) hpc:slurm_cluster
      - record: slurm_queue_completing
        expr: sum by (cluster) (hpc_queue_jobs{state="completing"}) and on (cluster) hpc:slurm_cluster
      - record: slurm_queue_pending_dependency
        expr: |
          (sum by (cluster) (hpc_queue_pending_jobs{reason="Dependency"}) or 0 * slurm_queue_pending)
          and on (cluster) hpc:slurm_cluster

      # Ended jobs. squeue shows them for MinJobAge, which is 5 minutes by default.
      - record: hpc:finished_jobs:zero
        expr: 0 * hpc:slurm_cluster and on (cluster) hpc_collector_up{collector="history"} == 1
      - record: hpc:finished_jobs:increase5m
        expr: |
          round(sum by (cluster, state) (increase(hpc_finished_jobs_total[5m])))
          and on (cluster) hpc:finished_jobs:zero
      - record: slurm_queue_cancelled
        expr: sum by (cluster) (hpc:finished_jobs:increase5m{state="cancelled"}) or hpc:finished_jobs:zero
      - record: slurm_queue_completed
        expr: sum by (cluster) (hpc:finished_jobs:increase5m{state="completed"}) or hpc:finished_jobs:zero
      - record: slurm_queue_failed
        expr: sum by (cluster) (hpc:finished_jobs:increase5m{state="failed"}) or hpc:finished_jobs:zero
      - record: slurm_queue_timeout
        expr: sum by (cluster) (hpc:finished_jobs:increase5m{state="timeout"}) or hpc:finished_jobs:zero
      - record: slurm_queue_preempted
        expr: sum by (cluster) (hpc:finished_jobs:increase5m{state="preempted"}) or hpc:finished_jobs:zero
      - record: slurm_queue_node_fail
        expr: sum by (cluster) (hpc:finished_jobs:increase5m{state="node_fail"}) or hpc:finished_jobs:zero

      # Per user
      - record: slurm_user_jobs_pending
        expr: sum by (cluster, user) (hpc_jobs{state="pending", user!=""}) > 0 and on (cluster) hpc:slurm_cluster
      - record: slurm_user_jobs_running
        expr: sum by (cluster, user) (hpc_jobs{state="running", user!=""}) > 0 and on (cluster) hpc:slurm_cluster
      - record: slurm_user_jobs_suspended
        expr: |
          sum by (cluster, user) (hpc_jobs{state="suspended", user!=""}) > 0
          and on (cluster) hpc:slurm_cluster
      - record: slurm_user_cpus_running
        expr: |
          sum by (cluster, user) (hpc_jobs_cpus{state="running", user!=""}) > 0
          and on (cluster) hpc:slurm_cluster

      # Per account
      - record: slurm_account_jobs_pending
        expr: |
          sum by (cluster, account) (hpc_jobs{state="pending", account!=""}) > 0
          and on (cluster) hpc:slurm_cluster
      - record: slurm_account_jobs_running
        expr: |
          sum by (cluster, account) (hpc_jobs{state="running", account!=""}) > 0
          and on (cluster) hpc:slurm_cluster
      - record: slurm_account_jobs_suspended
        expr: |
          sum by (cluster, account) (hpc_jobs{state="suspended", account!=""}) > 0
          and on (cluster) hpc:slurm_cluster
      - record: slurm_account_cpus_running
        expr: |
          sum by (cluster, account) (hpc_jobs_cpus{state="running", account!=""}) > 0
          and on (cluster) hpc:slurm_cluster

      # Under Fair Tree an account has no factor, and vpenso's exporter gives 0.
      - record: slurm_account_fairshare
        expr: |
          (
            sum by (cluster, account) (hpc_account_fairshare_ratio)
            or 0 * sum by (cluster, account) (hpc_account_shares_ratio)
          ) and on (cluster) hpc:slurm_cluster

      # Per partition
      - record: slurm_partition_cpus_allocated
        expr: |
          sum by (cluster, partition) (
            label_replace(hpc_queue_cpus{state="allocated"}, "partition", "$1", "queue", "(.*)")
          ) > 0 and on (cluster) hpc:slurm_cluster
      - record: slurm_partition_cpus_idle
        expr: |
          sum by (cluster, partition) (
            label_replace(hpc_queue_cpus{state="idle"}, "partition", "$1", "queue", "(.*)")
          ) > 0 and on (cluster) hpc:slurm_cluster
      - record: slurm_partition_cpus_other
        expr: |
          sum by (cluster, partition) (
            label_replace(hpc_queue_cpus{state="unavailable"}, "partition", "$1", "queue", "(.*)")
          ) > 0 and on (cluster) hpc:slurm_cluster
      - record: slurm_partition_cpus_total
        expr: |
          sum by (cluster, partition) (
            label_replace(hpc_queue_cpus, "partition", "$1", "queue", "(.*)")
          ) > 0 and on (cluster) hpc:slurm_cluster
      - record: slurm_partition_jobs_pending
        expr: |
          sum by (cluster, partition) (
            label_replace(hpc_queue_jobs{state="pending"}, "partition", "$1", "queue", "(.*)")
          ) > 0 and on (cluster) hpc:slurm_cluster

      # The scheduler; cycles are in microseconds.
      - record: slurm_scheduler_threads
        expr: sum by (cluster) (hpc_slurm_server_threads) and on (cluster) hpc:slurm_cluster
      - record: slurm_scheduler_queue_size
        expr: sum by (cluster) (hpc_slurm_agent_queue_messages) and on (cluster) hpc:slurm_cluster
      - record: slurm_scheduler_dbd_queue_size
        expr: sum by (cluster) (hpc_slurm_dbd_queue_messages) and on (cluster) hpc:slurm_cluster
      - record: slurm_scheduler_last_cycle
        expr: |
          round(1e6 * sum by (cluster) (hpc_slurm_schedule_last_cycle_seconds))
          and on (cluster) hpc:slurm_cluster
      - record: slurm_scheduler_mean_cycle
        expr: |
          round(1e6 * sum by (cluster) (hpc_slurm_schedule_mean_cycle_seconds))
          and on (cluster) hpc:slurm_cluster
      - record: slurm_scheduler_backfill_last_cycle
        expr: |
          round(1e6 * sum by (cluster) (hpc_slurm_backfill_last_cycle_seconds))
          and on (cluster) hpc:slurm_cluster
      - record: slurm_scheduler_backfill_mean_cycle
        expr: |
          round(1e6 * sum by (cluster) (hpc_slurm_backfill_mean_cycle_seconds))
          and on (cluster) hpc:slurm_cluster
      - record: slurm_scheduler_backfill_depth_mean
        expr: sum by (cluster) (hpc_slurm_backfill_mean_depth_jobs) and on (cluster) hpc:slurm_cluster
      - record: slurm_scheduler_backfilled_jobs_since_start_total
        expr: sum by (cluster) (hpc_slurm_backfilled_since_start_jobs) and on (cluster) hpc:slurm_cluster
      - record: slurm_scheduler_backfilled_jobs_since_cycle_total
        expr: sum by (cluster) (hpc_slurm_backfilled_jobs) and on (cluster) hpc:slurm_cluster
      - record: slurm_scheduler_backfilled_heterogeneous_total
        expr: sum by (cluster) (hpc_slurm_backfilled_heterogeneous_components) and on (cluster) hpc:slurm_cluster
      - record: slurm_scheduler_cycle_per_minute
        expr: |
          floor(
            sum by (cluster) (hpc_slurm_schedule_cycles) / (floor((
              sum by (cluster) (hpc_collector_last_success_timestamp_seconds{collector="controller"})
              - sum by (cluster) (hpc_slurm_statistics_reset_timestamp_seconds)
            ) / 60) > 0)
          ) and on (cluster) hpc:slurm_cluster

      # GPUs; those of down nodes count as idle.
      - record: slurm_gpus_alloc
        expr: sum by (cluster) (hpc_nodes_gpus{state="allocated"}) and on (cluster) hpc:slurm_cluster
      - record: slurm_gpus_total
        expr: sum by (cluster) (hpc_nodes_gpus) and on (cluster) hpc:slurm_cluster
      - record: slurm_gpus_idle
        expr: slurm_gpus_total - slurm_gpus_alloc
      - record: slurm_gpus_utilization
        expr: slurm_gpus_alloc / slurm_gpus_total
