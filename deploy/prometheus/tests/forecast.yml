# promtool test rules deploy/prometheus/tests/forecast.yml
# These cases take days, and so longer steps. promtool's clock starts on 1 January.
rule_files: [../hpc-alerts.yml]
evaluation_interval: 1h
tests:
  - name: by 11 January half of the budget is spent
    interval: 1h
    input_series:
      - {series: 'hpc_azure_budget{cluster="a", currency="USD", account="bio"}', values: 2000x240}
      - {series: 'hpc_azure_cost_month_to_date{cluster="a", currency="USD", account="bio", user="ada"}', values: 600x240}
      - {series: 'hpc_azure_cost_month_to_date{cluster="a", currency="USD", account="bio", user="mei"}', values: 400x240}
    alert_rule_test:
      - alertname: HpcAzureAccountOverspending
        eval_time: 10d
        exp_alerts:
          - exp_labels: {severity: info, cluster: a, account: bio, currency: USD}
            exp_annotations:
              summary: "At this pace, jobs of bio on a will cost 155% of its budget for this month (list-price estimate)."
              description: "Ask the account's owner whether the work will go on at this pace."
              runbook_url: docs/alerts.md#hpcazureaccountoverspending

  - name: by then 30% is spent, or more than all
    interval: 1h
    input_series:
      - {series: 'hpc_azure_budget{cluster="a", currency="USD", account="bio"}', values: 2000x240}
      - {series: 'hpc_azure_cost_month_to_date{cluster="a", currency="USD", account="bio", user="ada"}', values: 600x240}
      - {series: 'hpc_azure_budget{cluster="a", currency="USD", account="chem"}', values: 100x240}
      - {series: 'hpc_azure_cost_month_to_date{cluster="a", currency="USD", account="chem", user="ada"}', values: 120x240}
    alert_rule_test:
      - alertname: HpcAzureAccountOverspending
        eval_time: 10d
        exp_alerts: []

  - name: half is spent in the first days
    interval: 1h
    input_series:
      - {series: 'hpc_azure_budget{cluster="a", currency="USD", account="bio"}', values: 2000x240}
      - {series: 'hpc_azure_cost_month_to_date{cluster="a", currency="USD", account="bio", user="ada"}', values: 1000x240}
    alert_rule_test:
      - alertname: HpcAzureAccountOverspending
        eval_time: 4d
        exp_alerts: []
