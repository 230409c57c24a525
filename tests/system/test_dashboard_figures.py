"""Panels that do arithmetic, on Prometheus's engine and on VictoriaMetrics.

The expected figures are worked out apart from the queries.
"""

import re
import subprocess
import time
from functools import partial
from uuid import uuid4

import pytest
import yaml

from tests.grafana.boards import fill, target_of
from tests.support.program import eventually

EVERYTHING = dict.fromkeys(("cluster", "queue", "account", "user"), ".*") | {"currency": "USD"}


@pytest.fixture(params=["promtool", "victoria-metrics"])
def check(request, tmp_path):
    """`series` has a value a minute. A case is a query and its values by labels after 2 hours."""
    if request.param == "promtool":
        engine = partial(_check_with_promtool, tmp_path)
    else:
        engine = partial(_check_in_store, request.getfixturevalue("victoria_metrics"))

    def check(series, *cases, **chosen):
        engine(series, {fill(t["expr"], EVERYTHING | chosen): values for t, values in cases})

    return check


def _check_with_promtool(folder, series, cases):
    queries = [
        {
            "expr": f"round({query}, 0.001)",
            "eval_time": "2h",
            "exp_samples": [{"labels": labels, "value": value} for labels, value in values.items()],
        }
        for query, values in cases.items()
    ]
    inputs = [{"series": name, "values": values} for name, values in series.items()]
    test = {"interval": "1m", "input_series": inputs, "promql_expr_test": queries}
    (folder / "test.yml").write_text(yaml.safe_dump({"rule_files": [], "tests": [test]}))
    argv = ["promtool", "test", "rules", folder / "test.yml"]
    done = subprocess.run(argv, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def _check_in_store(store, series, cases):
    end, apart = int(time.time()) - 3600, f"check={uuid4()}"
    lines = [
        f"{name} {value} {1000 * (end - 7200 + 60 * minute)}"
        for name, values in series.items()
        for minute, value in enumerate(_expand(values))
        if value is not None
    ]
    store.add(lines, extra_label=apart)

    def answer(query):
        result = store.api("query", query=query, time=end, extra_label=apart)["result"]
        return {_selector(found["metric"]): float(found["value"][1]) for found in result}

    def has_every_sample():
        store.flush()
        assert answer('sum(count_over_time({__name__=~"hpc_.*"}[3h]))') == {"{}": len(lines)}

    eventually(has_every_sample)
    for query, values in cases.items():
        assert answer(query) == pytest.approx(values), query


def _expand(values):
    """promtool's notation: `1+2x3` is 1 3 5 7, and `_x2` is two gaps."""
    for word in values.replace("stale", "_x1").split():
        first, step, count = re.fullmatch(r"([\d._]+)(\+\d+)?x(\d+)", word).groups("0")
        if first == "_":
            yield from [None] * int(count)
        else:
            yield from (float(first) + place * int(step) for place in range(int(count) + 1))


def _selector(labels):
    return "{" + ", ".join(f'{name}="{value}"' for name, value in labels.items()) + "}"


def test_powered_down_nodes_do_not_dilute_the_headlines(check):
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
        series,
        (target_of("hpc-overview", "CPUs allocated"), {"{}": 0.5}),
        (target_of("hpc-overview", "GPUs allocated"), {"{}": 0.25}),
    )


def test_hours_include_running_jobs_and_are_clipped_to_the_range(check):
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
        series,
        (target_of("hpc-users", "CPU hours by account"), hours),
        (target_of("hpc-users", "GPU hours by account"), hours),
    )


def test_the_three_parts_of_the_cost(check):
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
    check(series, (used, {"{}": 75}), (unused, {"{}": 45}), (idle, {"{}": 180}))
    check(series, (used, {"{}": 60}), (unused, {}), user="mei")


def test_a_user_sees_the_limits_of_the_account_too(check):
    series = {
        'hpc_limit_used_ratio{cluster="a", account="bio"}': "1.2x120",
        'hpc_limit_used_ratio{cluster="a", account="bio", user="ada"}': "1x120",
        'hpc_limit_used_ratio{cluster="a", account="bio", user="mei"}': "1x120",
        'hpc_limit_used_ratio{cluster="a", account="chem"}': "1x120",
        'hpc_limit_used_ratio{cluster="a", qos="high"}': "0.99x120",
    }
    reached = target_of("hpc-limits", "Limits reached")
    check(series, (reached, {"{}": 4}))
    check(series, (reached, {"{}": 2}), account="bio", user="ada")


def test_a_budget_is_compared_with_all_that_its_account_spent(check):
    spent = 'hpc_azure_cost_month_to_date{cluster="a", currency="USD", account="%s", user="%s"}'
    series = {
        'hpc_azure_budget{cluster="a", currency="USD", account="bio"}': "2000x120",
        spent % ("bio", "ada"): "900x120",
        spent % ("bio", "mei"): "600x120",
        spent % ("chem", "ada"): "50x120",
    }
    share = target_of("hpc-azure-cost", "Budgets of accounts this month, $currency", "Spent")
    check(series, (share, {'{account="bio", cluster="a"}': 0.75}))
    check(series, (share, {'{account="bio", cluster="a"}': 0.75}), user="ada")
