# hpc-exporter's config; docs/configuration.md explains every key.
# As it stands, each scheduler whose tools are on the service's PATH becomes one cluster.
# To use a setting, remove its `#`. Then: systemctl reload hpc-exporter

# The metrics name people, so only this machine may read them. ":10342" opens every interface;
# docs/web.md shows how to add TLS and passwords. A change here needs a restart.
listen: "127.0.0.1:10342"

# The service needs no setting for its ledger's folder, and may write to no other.
#state_dir: /var/lib/hpc-exporter

# Sum over these labels and leave them out, for privacy or a very large site.
#drop_labels: [user, account]
# How many of the largest running jobs get series of their own.
#max_job_series: 200
# In a cluster with more nodes than this, only those in trouble get series of their own.
#max_node_series: 5000
# How long finished jobs are kept for the reports, and how large their file may grow.
#keep_runs: 400d
#max_ledger_size: 8GiB
# A new counter shows 0 for this long, so that increase() sees its first job.
#new_series_delay: 2m
# Where days begin in reports; `cost` stays in UTC.
#report_timezone: Europe/Paris

# Who may ask the API and the pages; without it, nobody. See docs/access.md.
#access:
#  public: false                  # true: anyone who reaches the port sees all
#  munge: true                    # a command proves its user with a MUNGE credential
#  proxies: [ondemand]            # logins of --web.config.file that may name a user
#  admins: [root]                 # see all

#clusters:
#  - name: alpha                  # the `cluster` label
#    scheduler: slurm             # slurm, pbs, oar or gridengine
#    interval: 60s
#    timeout: 30s                 # for each command
#    stale_after: 3m              # a failing collector's last data is withdrawn after this
#    backfill: 1d                 # how far a first start looks back for finished jobs
#    collectors:                  # false, or a timer of its own
#      history: {interval: 5m, timeout: 2m}
#      fairshare: false
#    commands:                    # sstat needs deploy/sudoers to measure running jobs
#      sstat: [sudo, -n, /usr/bin/sstat]
#    usage_budget: 200            # running jobs measured per cycle, those that cost most first
#    gpu_vendor: nvidia           # or amd: how to read Slurm's own GPU figures
#    gpu_metrics:                 # a Prometheus that scrapes the GPU nodes; see docs/gpus.md
#      url: https://prometheus.example.org
#      exporter: dcgm             # dcgm, amd or jobstats; or your own `query` and `job_label`
#      labels: {cluster: alpha}   # that its series must have
#      ca_file: /etc/hpc-exporter/prometheus-ca.crt
#      token_file: /etc/hpc-exporter/prometheus-token   # or `username` and `password_file`
#    planned_reasons: ["^maint"]  # outages with such a reason are no faults
#    price_per_service_unit: {amount: 0.012, currency: EUR}   # for `usage`
#    queues:                      # to estimate the energy that is not measured; see docs/energy.md
#      gpu: {watts_per_cpu: 8, watts_per_gpu: 400}
#    energy: {pue: 1.3, grams_co2_per_kwh: 50}
#    accounts:                    # see docs/balance.md
#      physics:
#        leads: [bob]
#        allocations:             # of service_units, cpu_hours or gpu_hours
#          - {service_units: 500000, from: 2026-10-01, until: 2027-09-30}
#      astro: {parent: physics}   # where the scheduler has no tree of its own
#    azure:                       # on CycleCloud only: prices the jobs
#      currency: USD
#      discount: 0.1              # off the list price
#      rates:                     # these win over list prices
#        - {region: westeurope, sku: Standard_F2s_v2, spot: false, per_hour: 0.08}
#      partitions:                # the VM size of jobs that do not name theirs
#        htc: {region: westeurope, sku: Standard_F2s_v2, cpus: 2}
#      share: cpus                # or `largest`: of a job's shares of a VM's CPUs, memory and GPUs
#      only_partitions: [htc]     # if the others are not Azure's
#      budgets: {physics: 5000}   # a month, by account
#      cyclecloud_config: /opt/azurehpc/slurm/autoscale.json
#
#  - name: beta
#    scheduler: pbs
#    ssh: login.example.org       # runs the tools there
#    commands:
#      qstat: /opt/pbs/bin/qstat
#      qselect: /opt/pbs/bin/qselect
#      pbsnodes: /opt/pbs/bin/pbsnodes
#    queues:                      # for service units; deploy/examples/ has whole tables
#      normal: {rate: 2, memory_per_cpu: 4GiB}
#      gpu: {gpu_rate: 20}
#    gpu_mean_attribute: gpupercent   # under resources_used, if a hook records mean GPU use
#    licenses: [matlab]           # the server's resources that count licences
#    accounting_dir: /var/spool/pbs/server_priv/accounting   # in place of qstat -x
#    timezone: Europe/Paris       # only for a qstat that ignores TZ
#
#  - name: gamma
#    scheduler: oar
#    gpu_property: gpu            # the resource property that holds a GPU's id
#
#  - name: delta
#    scheduler: gridengine
#    gpu_resource: gpu            # these two are names from `qconf -sc`
#    memory_resource: h_vmem
#    sge_root: /opt/sge           # these three as in settings.sh
#    sge_cell: default
#    qmaster_port: 6444
#    accounting_file: /opt/sge/default/common/accounting

# When a running job counts as wasteful.
#waste:
#  grace: 10m                     # younger jobs are never judged
#  cpu_below: 0.5
#  min_wasted_service_units: 200  # if the job runs to its limit
#  memory_below: 0.1
#  exempt_gpu_jobs: true
#  ignore: {users: [], accounts: [], queues: []}
#  rules: {idle_gpu: true}        # for each rule false, or its thresholds: see docs/waste.md

# Mail to the owners of wasteful jobs. Without `send_every`, only `waste --send` sends any.
#mail:
#  from: hpc@example.org
#  to: "{user}@example.org"
#  reply_to: help@example.org
#  subject: Your jobs hold resources that they do not use
#  help: Ask help@example.org how to size a job.
#  smtp: "localhost:25"
#  send_every: 1h
#  allocations: true              # tell accounts' leads how much is used; see docs/balance.md
#  rules: [low_cpu, excess_memory]
#  remind_after: 7d
#  finished_every: 7d             # the least time between a user's mails about finished jobs
#  digest_to: hpc-admins@example.org
#  digest_every: 7d
#  # A folder of your own Jinja2 texts: `templates: /etc/hpc-exporter/mail`; see docs/mail.md.

# Push the metrics to carbon as well.
#graphite:
#  address: "localhost:2003"
#  prefix: hpc
#  interval: 60s
