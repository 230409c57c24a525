"""Panels that do arithmetic, under promtool, against figures worked out by hand."""

import subprocess

import yaml

from tests.grafana.boards import fill, target_of

EVERYTHING = dict.fromkeys(("cluster", "queue", "account", "user"), ".*") | {"currency": "USD"}


def check(folder, series, *cases, **chosen):
    """`series` has a value a minute. A case is a query and its values by labels after 2 hours."""
    queries = [
        {
            "expr": f"round({fill(target['expr'], EVERYTHING | chosen)}, 0.001)",
            "eval_time": "2h",
            "exp_samples": [{"labels": labels, "value": value} for labels, value in values.items()],
        }
        for target, values in cases
    ]
    inputs = [{"series": name, "values": values} for name, values in series.items()]
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": queries}
    (folder / "test.yml").write_text(yaml.safe_dump({"rule_files": [], "tests": [test]}))
    argv = ["promtool", "test", "rules", folder / "test.yml"]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_powered_down_nodes_do_not_dilute_the_headlines(tmp_path):
    series = {
        # 16 of 32 CPUs that are on. Slurm calls the other 96 idle, and PBS unavailable.
        'hpc_nodes_cpus{cluster="slurm", state="allocated"}': "14x120",
        'hpc_nodes_cpus{cluster="slurm", state="idle"}': "74x120",
        'hpc_nodes_powered_down_cpus{cluster="slurm"}': "64x120",
        'hpc_nodes_cpus{cluster="pbs", state="allocated"}': "2x120",
        'hpc_nodes_cpus{cluster="pbs", state="unavailable"}': "38x120",
        'hpc_nodes_powered_down_cpus{cluster="pbs"}': "32x120",
        # 1 of the 4 GPUs that are on.
        'hpc_nodes_gpus{cluster="slurm", state="allocated"}': "1x120",
        'hpc_nodes_gpus{cluster="slurm", state="idle"}': "11x120",
        'hpc_node_gpus{cluster="slurm", node="on", state="idle"}': "3x120",
        'hpc_node_state{cluster="slurm", node="on", state="mixed"}': "1x120",
        'hpc_node_gpus{cluster="slurm", node="off", state="idle"}': "8x120",
        'hpc_node_state{cluster="slurm", node="off", state="powered_down"}': "1x120",
    }
    check(
        tmp_path,
        series,
        (target_of("hpc-overview", "CPUs allocated"), {"{}": 0.5}),
        (target_of("hpc-overview", "GPUs allocated"), {"{}": 0.25}),
    )


def test_hours_include_running_jobs_and_are_clipped_to_the_range(tmp_path):
    series = {'hpc_queue_jobs{cluster="a"}': "1x120"}
    for resource in ("cpu", "gpu"):
        running = f'hpc_running_{resource}_allocated_seconds{{cluster="a", account="%s"}}'
        finished = f'hpc_{resource}_allocated_seconds_total{{cluster="a", account="%s"}}'
        series |= {
            # 60 of them from minute 0 to 90, of which the last hour has half an hour.
            running % "ended": "0+3600x89 stale",
            finished % "ended": "0x89 324000x30",
            running % "throughout": "0+240x120",  # 4 of them
            running % "new": "_x105 0+60x15",  # 1 for a quarter of an hour
        }
    hours = {'{account="ended"}': 30, '{account="throughout"}': 4, '{account="new"}': 0.25}
    check(
        tmp_path,
        series,
        (target_of("hpc-users", "CPU hours by account"), hours),
        (target_of("hpc-users", "GPU hours by account"), hours),
    )


def test_the_three_parts_of_the_cost(tmp_path):
    series = {
        'hpc_azure_cost_total{cluster="a", currency="USD", user="ada"}': "0+1x120",
        'hpc_azure_cost_total{cluster="a", currency="USD", user="mei"}': "0+1x120",
        'hpc_azure_cost_total{cluster="b", currency="EUR", user="mei"}': "0+9x120",
        'hpc_azure_wasted_cost_total{cluster="a", currency="USD", user="ada"}': "0x90 45x29",
        'hpc_azure_idle_cost_total{cluster="a", currency="USD"}': "0+3x120",
    }
    used, unused, idle = (
        target_of("hpc-azure-cost", f"{part}, $currency")
        for part in ("Used", "Allocated but unused", "Idle")
    )
    check(tmp_path, series, (used, {"{}": 75}), (unused, {"{}": 45}), (idle, {"{}": 180}))
    check(tmp_path, series, (used, {"{}": 60}), (unused, {}), user="mei")


def test_a_user_sees_the_limits_of_the_account_too(tmp_path):
    series = {
        'hpc_limit_used_ratio{cluster="a", account="bio"}': "1.2x120",
        'hpc_limit_used_ratio{cluster="a", account="bio", user="ada"}': "1x120",
        'hpc_limit_used_ratio{cluster="a", account="bio", user="mei"}': "1x120",
        'hpc_limit_used_ratio{cluster="a", account="chem"}': "1x120",
        'hpc_limit_used_ratio{cluster="a", qos="high"}': "0.99x120",
    }
    reached = target_of("hpc-limits", "Limits reached")
    check(tmp_path, series, (reached, {"{}": 4}))
    check(tmp_path, series, (reached, {"{}": 2}), account="bio", user="ada")
