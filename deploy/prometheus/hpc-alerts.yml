# Alerts for hpc-exporter. docs/alerts.md is their runbook.
groups:
  # One group, so that the settings are evaluated before the alerts that read them.
  - name: hpc-exporter
    rules:
      # ---- Settings: change these to suit your site. ----

      # Where your staff can read docs/alerts.md. Every runbook_url begins with it.
      - {record: "hpc:runbook", expr: 1, labels: {page: docs/alerts.md}}

      - {record: "hpc:threshold:stale_seconds", expr: 15 * 60}
      - {record: "hpc:threshold:slow_collector_stale_seconds", expr: 3600}
      - {record: "hpc:threshold:skipped_records", expr: 0}
      - {record: "hpc:threshold:history_unread_seconds", expr: 0}
      - {record: "hpc:threshold:nodes_down_ratio", expr: 0.02}
      - {record: "hpc:threshold:nodes_drained_ratio", expr: 0.05}
      - {record: "hpc:threshold:node_out_seconds", expr: 86400}
      - {record: "hpc:threshold:node_recent_outages", expr: 2}
      - {record: "hpc:threshold:idle_cpus_ratio", expr: 0.25}
      - {record: "hpc:threshold:maintenance_lead_seconds", expr: 86400}
      - {record: "hpc:threshold:oldest_pending_seconds", expr: 2 * 86400}
      - {record: "hpc:threshold:failed_jobs", expr: 20}
      - {record: "hpc:threshold:failed_jobs_ratio", expr: 0.3}
      - {record: "hpc:threshold:dbd_queue_messages", expr: 1000}
      - {record: "hpc:threshold:user_calls_per_second", expr: 10}
      - {record: "hpc:threshold:closed_queue_jobs", expr: 0}
      - {record: "hpc:threshold:budget_used_ratio", expr: 0.9}
      - {record: "hpc:threshold:allocation_lead_seconds", expr: 2592000}
      - {record: "hpc:threshold:licenses_wanted", expr: 0}
      - {record: "hpc:threshold:reservation_idle_ratio", expr: 0.9}
      - {record: "hpc:threshold:wasted_service_units", expr: 1000}
      - {record: "hpc:threshold:wasted_gpu_hours", expr: 24}
      - {record: "hpc:threshold:idle_gpu_jobs", expr: 0}
      # Amounts are for each cluster, in that cluster's currency.
      - {record: "hpc:threshold:azure_cost_per_hour", expr: 100}
      - {record: "hpc:threshold:azure_monthly_budget", expr: 20000}
      - {record: "hpc:threshold:azure_budget_warning_ratio", expr: 0.8}
      - {record: "hpc:threshold:azure_forecast_after_days", expr: 5}
      - {record: "hpc:threshold:azure_unpriced_jobs", expr: 0}
      - {record: "hpc:threshold:azure_price_age_seconds", expr: 3 * 86400}

      # ---- Series that the alerts below read ----

      # Slurm gives nodes under maintenance a state of their own. PBS shows them as down or
      # drained, and so a maintenance is taken to explain as many such nodes as it holds.
      - record: hpc:nodes_out_for_maintenance
        expr: |
          sum by (cluster) (hpc_nodes{state=~"down|drained|draining"})
          <= sum by (cluster) (
            hpc_reservation_nodes{kind="maintenance"}
            and hpc_reservation_start_timestamp_seconds <= time()
            unless hpc_reservation_end_timestamp_seconds <= time()
          )
          unless on (cluster) hpc_cluster_info{scheduler="slurm"}

      # Where the scheduler gives no time, this is when the rule first saw the node out.
      # It looks back an hour for its own last value, to outlast a restart.
      - record: hpc:node_out_since_timestamp_seconds
        expr: |
          (
            max by (cluster, node) (hpc_node_unavailable_since_timestamp_seconds)
            or max by (cluster, node) (last_over_time(hpc:node_out_since_timestamp_seconds[1h]))
            or group by (cluster, node) (hpc_node_unavailable) * time()
          )
          and on (cluster, node) hpc_node_unavailable

      # The share of idle CPUs on nodes that are on. Slurm counts a powered-down node's CPUs as
      # idle, and PBS and OAR as unavailable. OAR ties no node to a queue, so there the whole
      # cluster's CPUs count for each queue in which jobs wait.
      - record: hpc:queue_idle_cpus_ratio
        expr: |
          (
            sum by (cluster, queue) (
              hpc_queue_cpus{state="idle"}
              or -hpc_queue_powered_down_cpus unless on (cluster) hpc_cluster_info{scheduler="pbs"}
            )
            / (sum by (cluster, queue) (hpc_queue_cpus or -hpc_queue_powered_down_cpus) > 0)
          ) or (
            group by (cluster, queue) (hpc_queue_pending_jobs unless on (cluster) hpc_queue_cpus)
            * on (cluster) group_left sum by (cluster) (hpc_nodes_cpus{state="idle"})
            / on (cluster) group_left ()
              (sum by (cluster) (hpc_nodes_cpus or -hpc_nodes_powered_down_cpus) > 0)
          )

      # ---- The exporter ----

      - alert: HpcExporterDown
        expr: up{job="hpc-exporter"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: Prometheus cannot scrape hpc-exporter at {{ $labels.instance }}.
          description: >-
            Every other alert for this exporter's clusters is silent meanwhile. Run `systemctl
            status hpc-exporter` on its host.
          runbook_url: '{{ query "hpc:runbook" | first | label "page" }}#hpcexporterdown'

      - alert: HpcExporterMissing
        expr: absent(up{job="hpc-exporter"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Prometheus has no target in a job named hpc-exporter.
          description: >-
            HpcExporterDown cannot fire. Add the scrape job, or put your job's name in both alerts.
          runbook_url: '{{ query "hpc:runbook" | first | label "page" }}#hpcexportermissing'

      - alert: HpcConfigRejected
        expr: hpc_exporter_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: hpc-exporter at {{ $labels.instance }} refused its changed config.
          description: >-
            It goes on with the old config, and would not start with this one. `hpc-exporter check`
            names the mistake.
          runbook_url: '{{ query "hpc:runbook" | first | label "page" }}#hpcconfigrejected'

      - alert: HpcSchedulerUnreachable
        expr: hpc_collector_up{collector="queue"} == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: The exporter cannot list the jobs of {{ $labels.cluster }}.
          description: >-
            The scheduler may be down, and its job metrics will be withdrawn. The exporter's page
            shows the error.
          runbook_url: '{{ query "hpc:runbook" | first | label "page" }}#hpcschedulerunreachable'

      - alert: HpcCollectorFailing
        # An unreachable scheduler fails most collectors, and has an alert of its own.
        expr: |
          hpc_collector_up == 0
          unless on (cluster) hpc_collector_up{collector="queue"} == 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The {{ $labels.collector }} collector of {{ $labels.cluster }} keeps failing.
          description: Its metrics are old or missing. `hpc-exporter check` says how to fix it.
          runbook_url: '{{ query "hpc:runbook" | first | label "page" }}#hpccollectorfailing'

      - alert: HpcCollectorStale
        # A collector that fails has the alerts above.
        expr: |
          (
            time() - hpc_collector_last_success_timestamp_seconds{collector!~"usage|gpu_metrics|fairshare|info|reservations|limits|account_shares|account_tree|budgets|allocations"}
              > scalar(hpc:threshold:stale_seconds)
            or
            time() - hpc_collector_last_success_timestamp_seconds{collector=~"usage|gpu_metrics|fairshare|info|reservations|limits|account_shares|account_tree|budgets|allocations"}
              > scalar(hpc:threshold:slow_collector_stale_seconds)
          )
          and hpc_collector_up == 1
          unless on (cluster) hpc_collector_up{collector="queue"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: >-
            The {{ $labels.collector }} collector of {{ $labels.cluster }} has not finished
            for {{ $value | humanizeDuration }}.
          description: >-
            It neither fails nor finishes. Check its interval, the hosts' clocks and the state
            folder.
          runbook_url: '{{ query "hpc:runbook" | first | label "page" }}#hpccollectorstale'

      - alert: HpcRecordsSkipped
        expr: |
          sum by (cluster, collector) (hpc_collector_skipped_records)
            > scalar(hpc:threshold:skipped_records)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: >-
            The {{ $labels.collector }} collector of {{ $labels.cluster }} cannot read
            {{ $value }} of its records.
          description: >-
            Those jobs or nodes are missing from every figure. The exporter's log names the first.
          runbook_url: '{{ query "hpc:runbook" | first | label "page" }}#hpcrecordsskipped'

      - alert: HpcHistoryBehind
        # Catching up after a first start or an outage is in order.
        expr: |
          hpc_history_unread_seconds > scalar(hpc:threshold:history_unread_seconds)
            >= hpc_history_unread_seconds offset 15m
          unless on (cluster) hpc_collector_up{collector="queue"} == 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: >-
            The exporter is not catching up with {{ $value | humanizeDuration }} of the history of
            {{ $labels.cluster }}.
          description: >-
            Jobs that ended in that time are missing from the counters and the cost. The exporter's
            log shows the error.
          runbook_url: '{{ query "hpc:runbook" | first | label "page" }}#hpchistorybehind'

      # ---- The cluster ----

      - alert: HpcNodesDown
        # A cloud cluster can define far more nodes than it ever runs.
        expr: |
          sum by (cluster) (hpc_nodes{state="down"})
            / sum by (cluster) (hpc_nodes{state!="powered_down"})
            > scalar(hpc:threshold:nodes_down_ratio)
          unless on (cluster) hpc:nodes_out_for_maintenance
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value | humanizePercentage }} of the nodes of {{ $labels.cluster }} are down.'
          description: >-
            Many at once point to a switch, a rack or a file system. `hpc-exporter nodes` gives the
            reasons.
          runbook_url: '{{ query "hpc:runbook" | first | label "page" }}#hpcnodesdown'

      - alert: HpcNodesDrained
        expr: |
          sum by (cluster) (hpc_nodes{state=~"drained|draining"})
            / sum by (cluster) (hpc_nodes{state!="powered_down"})
            > scalar(hpc:threshold:nodes_drained_ratio)
          unless on (cluster) hpc:nodes_out_for_maintenance
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of the nodes of {{ $labels.cluster }} are drained
            or draining.
          description: They start no new jobs. `hpc-exporter nodes` says why, and since when.
          runbook_url: '{{ query "hpc:runbook" | first | label "page" }}#hpcnodesdrained'

      - alert: HpcNodeOutTooLong
        expr: |
          (time() - hpc:node_out_since_timestamp_seconds > scalar(hpc:threshold:node_out_seconds))
            * on (cluster, node) group_right
            group by (cluster, node, state) (hpc_node_unavailable{state=~"down|drained"})
          unless on (cluster) hpc:nodes_out_for_maintenance
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.node }} of {{ $labels.cluster }} is {{ $labels.state }}, and has been out for
            {{ $value | humanizeDuration }}.
          description: It may have been forgotten. `hpc-exporter nodes` says why it is out.
          runbook_url: '{{ query "hpc:runbook" | first | label "page" }}#hpcnodeouttoolong'

      - alert: HpcNodeFailsRepeatedly
        # Outages that most nodes had, as from a power cut, say nothing about one of them.
        expr: |
          hpc_node_recent_outages > on (cluster) group_left () (
            scalar(hpc:threshold:node_recent_outages) + (
              quantile by (cluster) (0.5, hpc_node_recent_outages)
                and count by (cluster) (hpc_node_recent_outages) > sum by (cluster) (hpc_nodes) / 2
              or 0 * count by (cluster) (hpc_node_recent_outages)
            )
          )
        for: 15m
        labels: {severity: info}
        annotations:
          summary: '{{ $labels.node }} of {{ $labels.cluster }} has failed {{ $value }} times in 28 days.'
          description: >-
            It is likely to fail again. `hpc-exporter reliability` gives the last reason, and the
            jobs that it killed.
          runbook_url: '{{ query "hpc:runbook" | first | label "page" }}#hpcnodefailsrepeatedly'

      - alert: HpcNodeKillsJobs
        # One that takes no more jobs can kill no more.
        expr: hpc_node_suspect unless on (cluster, node) hpc_node_unavailable
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: '{{ $labels.node }} of {{ $labels.cluster }} seems to kill jobs.'
          description: >-
            Jobs fail there that work on other nodes, and it still takes new ones.
            `hpc-exporter nodes` gives the evidence, and the command that drains it.
          runbook_url: '{{ query "hpc:runbook" | first | label "page" }}#hpcnodekillsjobs'

      - alert: HpcJobsWaitWhileIdle
        # Once all of a queue's GPUs are taken, its idle CPUs are of no use.
        # Nodes run empty before a maintenance, and not every job that waits for it says so.
        expr: |
          sum by (cluster, queue) (hpc_queue_pending_jobs{reason=~"Resources|Priority"}) > 0
          and hpc:queue_idle_cpus_ratio > scalar(hpc:threshold:idle_cpus_ratio)
          unless sum by (cluster, queue) (hpc_queue_gpus{state="idle"}) == 0
          unless on (cluster, queue) hpc_queue_pending_jobs{reason="ReservedForMaintenance"} > 0
          unless on (cluster) hpc_reservation_start_timestamp_seconds{kind="maintenance"} - time()
            > 0 < scalar(hpc:threshold:maintenance_lead_seconds)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value }} jobs wait in {{ $labels.queue }} on {{ $labels.cluster }} while CPUs
            sit idle.
          description: >-
            A large job may be collecting nodes, or the idle CPUs may have no memory left. Ask
            `hpc-exporter why JOBID`.
          runbook_url: '{{ query "hpc:runbook" | first | label "page" }}#hpcjobswaitwhileidle'

      - alert: HpcJobPendingTooLong
        expr: hpc_queue_oldest_pending_seconds > scalar(hpc:threshold:oldest_pending_seconds)
        for: 15m
        labels: {severity: info}
        annotations:
          summary: >-
            A job has waited {{ $value | humanizeDuration }} in {{ $labels.queue }}
            on {{ $labels.cluster }}.
          description: >-
            It may never start as it was submitted. `hpc-exporter why JOBID` says what holds it
            back.
          runbook_url: '{{ query "hpc:runbook" | first | label "page" }}#hpcjobpendingtoolong'

      - alert: HpcJobFailureSpike
        expr: |
          (
            sum by (cluster) (increase(hpc_finished_jobs_total{state=~"failed|out_of_memory|node_fail|boot_fail"}[30m]))
              > scalar(hpc:threshold:failed_jobs)
          )
            / sum by (cluster) (increase(hpc_finished_jobs_total[30m]))
            > scalar(hpc:threshold:failed_jobs_ratio)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of the jobs that ended on {{ $labels.cluster }}
            in 30 minutes failed.
          description: >-
            One user's jobs suggest a broken array, and many users' a bad node or file system.
          runbook_url: '{{ query "hpc:runbook" | first | label "page" }}#hpcjobfailurespike'

      - alert: HpcSlurmdbdBacklog
        expr: hpc_slurm_dbd_queue_messages > scalar(hpc:threshold:dbd_queue_messages)
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: '{{ $value }} accounting messages of {{ $labels.cluster }} wait for slurmdbd.'
          description: >-
            slurmctld discards messages beyond MaxDBDMsgs. Check slurmdbd and its database.
          runbook_url: '{{ query "hpc:runbook" | first | label "page" }}#hpcslurmdbdbacklog'

      - alert: HpcUserFloodsController
        # Slurm's own daemons call as root or slurm, and are part of the sum under drop_labels.
        expr: |
          sum by (cluster, user) (rate(hpc_slurm_rpc_user_calls_total{user!~"root|slurm|"}[10m]))
            > scalar(hpc:threshold:user_calls_per_second)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.user }} makes {{ $value | printf "%.0f" }} calls a second to the controller
            of {{ $labels.cluster }}.
          description: That slows Slurm for everybody. Look for squeue or sbatch in a loop.
          runbook_url: '{{ query "hpc:runbook" | first | label "page" }}#hpcuserfloodscontroller'

      # ---- Queues, budgets, licences and reservations ----

      - alert: HpcQueueClosed
        expr: |
          sum by (cluster, queue) (hpc_queue_candidate_jobs) > scalar(hpc:threshold:closed_queue_jobs)
          and on (cluster, queue) hpc_queue_state{state=~"down|inactive"}
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value }} jobs wait in {{ $labels.queue }} on {{ $labels.cluster }}, which is closed.
          description: The queue starts no jobs. Open it, or move them to another.
          runbook_url: '{{ query "hpc:runbook" | first | label "page" }}#hpcqueueclosed'

      - alert: HpcBudgetNearlySpent
        # A budget of 0 is a ban, not one that runs out.
        expr: |
          max by (cluster, account, user, qos, queue, resource) (
            hpc_budget_used_seconds / (hpc_budget_seconds > 0)
          ) > scalar(hpc:threshold:budget_used_ratio)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of the {{ $labels.resource }}
            budget{{ with $labels.user }} of user {{ . }}{{ end }}{{ with $labels.account }} of
            account {{ . }}{{ end }}{{ with $labels.qos }} of QOS {{ . }}{{ end }} on
            {{ $labels.cluster }} is spent.
          description: Once it is spent, its jobs wait until use decays or the budget is raised.
          runbook_url: '{{ query "hpc:runbook" | first | label "page" }}#hpcbudgetnearlyspent'

      - alert: HpcAllocationRunsOutEarly
        # There is such a moment only if it comes before the period's end.
        expr: |
          max by (cluster, account, resource) (hpc_allocation_runs_out_timestamp_seconds) - time()
            < scalar(hpc:threshold:allocation_lead_seconds)
          and on (cluster, account, resource) hpc_allocation_used_ratio < 1
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: >-
            The {{ $labels.resource }} of {{ $labels.account }} on {{ $labels.cluster }} run out in
            {{ $value | humanizeDuration }}, before their period ends.
          description: That is at the pace of the last two weeks. Tell the account's leads.
          runbook_url: '{{ query "hpc:runbook" | first | label "page" }}#hpcallocationrunsoutearly'

      - alert: HpcAllocationSpent
        expr: max by (cluster, account, resource) (hpc_allocation_used_ratio) >= 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            {{ $labels.account }} on {{ $labels.cluster }} has used
            {{ $value | humanizePercentage }} of its {{ $labels.resource }}.
          description: The exporter stops no job. Raise the allocation, or limit the account.
          runbook_url: '{{ query "hpc:runbook" | first | label "page" }}#hpcallocationspent'

      - alert: HpcAllocationUseUnknown
        expr: count by (cluster) (hpc_allocation_elapsed_ratio unless hpc_allocation_used_ratio)
        for: 6h
        labels: {severity: info}
        annotations:
          summary: The use of {{ $value }} allocations on {{ $labels.cluster }} is unknown.
          description: The ledger lacks runs of their periods, so no alert warns when they run out.
          runbook_url: '{{ query "hpc:runbook" | first | label "page" }}#hpcallocationuseunknown'

      - alert: HpcLicenseExhausted
        expr: |
          sum by (cluster, license) (hpc_licenses_wanted) > scalar(hpc:threshold:licenses_wanted)
          and on (cluster, license) hpc_licenses{state="free"} == 0
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: >-
            No seat of {{ $labels.license }} is free on {{ $labels.cluster }}, and waiting jobs ask
            for {{ $value }}.
          description: Those jobs cannot start until a seat is returned. See who holds the seats.
          runbook_url: '{{ query "hpc:runbook" | first | label "page" }}#hpclicenseexhausted'

      - alert: HpcReservationUnused
        expr: |
          sum by (cluster, reservation) (hpc_reservation_cpus{state="idle"})
            / sum by (cluster, reservation) (hpc_reservation_cpus)
            > scalar(hpc:threshold:reservation_idle_ratio)
          and on (cluster, reservation) hpc_reservation_start_timestamp_seconds{kind="use"}
        for: 2h
        labels: {severity: info}
        annotations:
          summary: >-
            {{ $value | humanizePercentage }} of the CPUs of the reservation
            {{ $labels.reservation }} on {{ $labels.cluster }} are idle.
          description: No other job can have them. Ask its owner whether it is still needed.
          runbook_url: '{{ query "hpc:runbook" | first | label "page" }}#hpcreservationunused'

      # ---- Waste ----

      - alert: HpcSustainedWaste
        # Going by the exporter's findings honours its grace period, exemptions and ignore lists.
        expr: |
          sum by (cluster, user) (
            hpc_service_units_wasted and ignoring (rule) hpc_wasteful_jobs{rule="low_cpu"} > 0
          ) > scalar(hpc:threshold:wasted_service_units)
        for: 2h
        labels: {severity: info}
        annotations:
          summary: >-
            Running jobs{{ with $labels.user }} of {{ . }}{{ end }} on {{ $labels.cluster }} have
            wasted {{ $value | printf "%.0f" }} service units.
          description: >-
            They use few of the CPUs that they hold. `hpc-exporter waste` lists them with advice.
          runbook_url: '{{ query "hpc:runbook" | first | label "page" }}#hpcsustainedwaste'

      - alert: HpcSustainedGpuWaste
        expr: |
          sum by (cluster, user) (
            hpc_running_gpu_wasted_seconds
            and ignoring (rule) hpc_wasteful_jobs{rule=~"idle_gpu|low_gpu"} > 0
          ) / 3600 > scalar(hpc:threshold:wasted_gpu_hours)
        for: 2h
        labels: {severity: info}
        annotations:
          summary: >-
            Running jobs{{ with $labels.user }} of {{ . }}{{ end }} on {{ $labels.cluster }} have
            wasted {{ $value | printf "%.0f" }} GPU hours.
          description: >-
            They make little use of their GPUs. `hpc-exporter waste` lists them with advice.
          runbook_url: '{{ query "hpc:runbook" | first | label "page" }}#hpcsustainedgpuwaste'

      - alert: HpcGpusHeldIdle
        # GPUs can be known to be idle now where their mean use is not known.
        expr: |
          sum by (cluster, user) (hpc_wasteful_jobs{rule="idle_gpu"})
            > scalar(hpc:threshold:idle_gpu_jobs)
        for: 2h
        labels: {severity: info}
        annotations:
          summary: >-
            {{ $value }} running jobs{{ with $labels.user }} of {{ . }}{{ end }} on
            {{ $labels.cluster }} leave their GPUs idle.
          description: They may be stuck, or may not find the GPUs. `hpc-exporter waste` names them.
          runbook_url: '{{ query "hpc:runbook" | first | label "page" }}#hpcgpusheldidle'

      # ---- Azure ----

      - alert: HpcAzureBurnRateHigh
        expr: |
          sum by (cluster, currency) (hpc_azure_cost_per_hour)
            > scalar(hpc:threshold:azure_cost_per_hour)
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: >-
            Jobs on {{ $labels.cluster }} cost {{ $value | printf "%.0f" }} {{ $labels.currency }}
            an hour (list-price estimate).
          description: >-
            Idle VMs come on top of that. The Azure dashboard shows the VM sizes and the users.
          runbook_url: '{{ query "hpc:runbook" | first | label "page" }}#hpcazureburnratehigh'

      - alert: HpcAzureBudgetNearlySpent
        expr: |
          sum by (cluster, currency) (hpc_azure_cost_month_to_date)
            / scalar(hpc:threshold:azure_monthly_budget)
            > scalar(hpc:threshold:azure_budget_warning_ratio) <= 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            Jobs on {{ $labels.cluster }} have cost {{ $value | humanizePercentage }} of this
            month's budget (list-price estimate).
          description: The Azure dashboard shows where the month will end at this pace.
          runbook_url: '{{ query "hpc:runbook" | first | label "page" }}#hpcazurebudgetnearlyspent'

      - alert: HpcAzureBudgetSpent
        expr: |
          sum by (cluster, currency) (hpc_azure_cost_month_to_date)
            > scalar(hpc:threshold:azure_monthly_budget)
        for: 15m
        labels: {severity: critical}
        annotations:
          summary: >-
            Jobs on {{ $labels.cluster }} are over this month's budget, at
            {{ $value | printf "%.0f" }} {{ $labels.currency }} (list-price estimate).
          description: The exporter stops no job. Limit the partitions, or raise the budget.
          runbook_url: '{{ query "hpc:runbook" | first | label "page" }}#hpcazurebudgetspent'

      - alert: HpcAzureAccountBudgetNearlySpent
        expr: |
          sum by (cluster, account, currency) (hpc_azure_cost_month_to_date)
            / max by (cluster, account, currency) (hpc_azure_budget)
            > scalar(hpc:threshold:azure_budget_warning_ratio)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: >-
            Jobs of {{ $labels.account }} on {{ $labels.cluster }} have cost
            {{ $value | humanizePercentage }} of its budget for this month (list-price estimate).
          description: The exporter stops no job. The Azure dashboard shows who spent it.
          runbook_url: '{{ query "hpc:runbook" | first | label "page" }}#hpcazureaccountbudgetnearlyspent'

      - alert: HpcAzureAccountOverspending
        # The first days say little about a month. A budget that is passed has the alert above.
        expr: |
          (
            sum by (cluster, account, currency) (hpc_azure_cost_month_to_date)
              / max by (cluster, account, currency) (hpc_azure_budget) <= 1
          )
            * scalar(days_in_month())
            / scalar(
              day_of_month() - 1 + time() % 86400 / 86400
                > scalar(hpc:threshold:azure_forecast_after_days)
            )
            > 1
        for: 1h
        labels: {severity: info}
        annotations:
          summary: >-
            At this pace, jobs of {{ $labels.account }} on {{ $labels.cluster }} will cost
            {{ $value | humanizePercentage }} of its budget for this month (list-price estimate).
          description: Ask the account's owner whether the work will go on at this pace.
          runbook_url: '{{ query "hpc:runbook" | first | label "page" }}#hpcazureaccountoverspending'

      - alert: HpcAzureJobsUnpriced
        # Ended jobs stay in this count until the month ends, so it must also have grown.
        expr: |
          sum by (cluster, reason) (hpc_azure_unpriced_jobs)
            > scalar(hpc:threshold:azure_unpriced_jobs)
          unless sum by (cluster, reason) (hpc_azure_unpriced_jobs)
            <= sum by (cluster, reason) (hpc_azure_unpriced_jobs offset 3h)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: >-
            The cost of {{ $labels.cluster }} leaves out {{ $value }} jobs: {{ $labels.reason }}.
          description: Their cost is missing from every figure, the budget alerts included.
          runbook_url: '{{ query "hpc:runbook" | first | label "page" }}#hpcazurejobsunpriced'

      - alert: HpcAzurePricesStale
        # Only for the VM sizes that jobs are running on.
        expr: |
          max by (cluster) (
            time() - hpc_azure_price_timestamp_seconds
            and on (cluster, region, sku, spot) hpc_azure_cost_per_hour > 0
          ) > scalar(hpc:threshold:azure_price_age_seconds)
        for: 1h
        labels: {severity: warning}
        annotations:
          summary: >-
            Jobs on {{ $labels.cluster }} are charged at a price last seen
            {{ $value | humanizeDuration }} ago.
          description: >-
            The cost may be wrong. Check the prices collector, or add the VM size to azure.rates.
          runbook_url: '{{ query "hpc:runbook" | first | label "page" }}#hpcazurepricesstale'
