"""The files in deploy/prometheus, under promtool and in a real Prometheus."""

import re
import subprocess
from collections import Counter
from pathlib import Path

import pytest
import yaml

from hpc_exporter.collection.collected import COLLECTORS
from hpc_exporter.metrics.catalog import FAMILIES
from tests.support.program import eventually

CHECKOUT = Path(__file__).parents[2]
FOLDER = CHECKOUT / "deploy" / "prometheus"


def rules(name):
    groups = yaml.safe_load((FOLDER / name).read_text())["groups"]
    return [rule for group in groups for rule in group["rules"]]


ALERTS = {rule["alert"]: rule for rule in rules("hpc-alerts.yml") if "alert" in rule}
SETTINGS = {rule["record"]: rule for rule in rules("hpc-alerts.yml") if "record" in rule}
VPENSO = {r["record"] for r in rules("hpc-vpenso.yml") if r["record"].startswith("slurm_")}
_SUBJECTS = ("user", "account", "partition", "node")


@pytest.mark.parametrize(
    "command",
    [
        "check config --lint-fatal prometheus.yml",
        "check rules --lint-fatal hpc-alerts.yml hpc-vpenso.yml",
        "test rules tests/alerts.yml",
        "test rules tests/forecast.yml",
        "test rules tests/vpenso.yml",
    ],
)
def test_promtool_accepts(command):
    argv = ["promtool", *command.split()]
    done = subprocess.run(argv, cwd=FOLDER, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def test_every_alert_has_a_firing_case_and_a_quiet_one_that_waits_as_long():
    files = (FOLDER / "tests" / name for name in ("alerts.yml", "forecast.yml"))
    tests = [test for file in files for test in yaml.safe_load(file.read_text())["tests"]]
    cases = [case for test in tests for case in test["alert_rule_test"]]
    firing = {(c["alertname"], c["eval_time"]) for c in cases if c["exp_alerts"]}
    quiet = {(c["alertname"], c["eval_time"]) for c in cases if not c["exp_alerts"]}
    assert {name for name, _ in firing & quiet} == set(ALERTS)


def test_every_alert_has_a_summary_and_a_description_of_its_own():
    for text in ("summary", "description"):
        assert len({alert["annotations"][text] for alert in ALERTS.values()}) == len(ALERTS)


def test_the_runbook_has_every_alert_and_setting_as_shipped():
    runbook = (CHECKOUT / "docs" / "alerts.md").read_text()
    assert SETTINGS["hpc:runbook"]["labels"]["page"] == "docs/alerts.md"
    assert re.findall(r"^### (\w+)$", runbook, re.M) == list(ALERTS)
    for name, alert in ALERTS.items():
        assert alert["annotations"]["runbook_url"].endswith(f"#{name.lower()}")
        (row,) = re.findall(rf"^\| \[{name}\]\(#{name.lower()}\) .*", runbook, re.M)
        assert f"| {alert['labels']['severity']} | {alert['for']} |" in row
        for threshold in re.findall(r"hpc:threshold:(\w+)", alert["expr"]):
            assert f"`{threshold}` ({SETTINGS[f'hpc:threshold:{threshold}']['expr']})" in row


@pytest.mark.parametrize("name", ["hpc-alerts.yml", "hpc-vpenso.yml"])
def test_rules_read_only_metrics_and_labels_that_exist(name):
    # promtool's cases bring their own series, so they would pass with a name that is gone.
    known = {family.name: {"cluster", *family.labels} for family in FAMILIES}
    for rule in rules(name):
        for metric, matchers in re.findall(r"\b(hpc_\w+)(\{[^}]*\})?", str(rule["expr"])):
            assert set(re.findall(r"(\w+)[=!]", matchers)) <= known[metric], rule


def test_every_slow_collector_gets_the_longer_time_to_go_stale():
    slow = {name for name, collector in COLLECTORS.items() if collector.every >= 5}
    lists = re.findall(r'collector[=!]~"(.*?)"', ALERTS["HpcCollectorStale"]["expr"])
    assert [set(names.split("|")) for names in lists] == [slow, slow]


def test_docs_count_the_vpenso_names():
    assert f"{len(VPENSO)} of its 62" in (CHECKOUT / "docs" / "prometheus.md").read_text()


def test_vpenso_names_agree_with_slurm(program_as, prometheus, slurm_lab):
    program = program_as("nobody", slurm_lab.env)
    program.configure({"name": "lab", "scheduler": "slurm", "interval": "1s"})
    server = prometheus(program.serve().address, rule_files=[str(FOLDER / "hpc-vpenso.yml")])

    def recorded():
        found = server.query('{__name__=~"slurm_.*"}')
        return {
            (m["__name__"], next((m[label] for label in _SUBJECTS if label in m), None)): value
            for m, value in found
        }

    def agrees(ask):
        expected = {(f"slurm_{name}", of): value for (name, of), value in ask(slurm_lab).items()}
        names = {name for name, _ in expected}
        assert {key: value for key, value in recorded().items() if key[0] in names} == expected
        return names

    compared = set()
    for ask in (_capacity, _each_node, _jobs, _gpus):
        compared |= eventually(lambda ask=ask: agrees(ask), pause=0.5)

    # sdiag's figures change between any two calls, so each must meet Slurm's at some moment.
    seen, unmatched = set(), set(_SDIAG)

    def statistics_agree():
        report = slurm_lab.run("sdiag")
        for name, pattern in _SDIAG.items():
            seen.update((name, int(value)) for value in re.findall(pattern, report, re.S)[:1])
        now = recorded()
        unmatched.difference_update(
            n for n, v in seen if now.get((f"slurm_scheduler_{n}", None)) == v
        )
        assert not unmatched

    eventually(statistics_agree, seconds=40, pause=0.2)
    compared |= {f"slurm_scheduler_{name}" for name in _SDIAG}

    # These need minutes of history, and have promtool cases instead.
    ended = ("cancelled", "completed", "failed", "timeout", "preempted", "node_fail")
    over_time = {"slurm_scheduler_cycle_per_minute", *(f"slurm_queue_{state}" for state in ended)}
    # This one depends on the site's algorithm, and has promtool cases too.
    assert VPENSO - compared <= {*over_time, "slurm_account_fairshare"}


def _capacity(lab):
    """With the commands that vpenso's exporter runs, and -a for the hidden partition."""
    cpus = map(int, lab.run("sinfo", "-ah", "-o%C").split("/"))
    kinds = ("alloc", "idle", "other", "total")
    answers = {(f"cpus_{kind}", None): count for kind, count in zip(kinds, cpus, strict=True)}
    states = dict(lab.rows("sinfo", "-ahN", "-o%N|%T")).values()
    for bucket in ("alloc", "comp", "down", "drain", "err", "idle", "maint", "mix", "resv"):
        answers[f"nodes_{bucket}", None] = sum(state[:3] == bucket[:3] for state in states)
    for partition, cpus in lab.rows("sinfo", "-ah", "-o%R|%C"):
        for kind, count in zip(("allocated", *kinds[1:]), map(int, cpus.split("/")), strict=True):
            if count:
                answers[f"partition_cpus_{kind}", partition] = count
    return answers


def _each_node(lab):
    answers = {}
    fields = "NodeList:|,AllocMem:|,Memory:|,CPUsState:"
    for node, allocated, memory, cpus in lab.rows("sinfo", "-ahN", "-O", fields):
        names = ("mem_alloc", "mem_total", "cpu_alloc", "cpu_idle", "cpu_other", "cpu_total")
        for name, value in zip(names, (allocated, memory, *cpus.split("/")), strict=True):
            answers[f"node_{name}", node] = int(value)
    return answers


def _jobs(lab):
    states = ("pending", "pending_dependency", "running", "suspended", "completing")
    answers = Counter({(f"queue_{state}", None): 0 for state in states})
    for user, account, partitions, state, reason, cpus in lab.rows(
        "squeue", "-ahr", "-o%u|%a|%P|%T|%r|%C"
    ):
        state = state.lower()
        answers[f"queue_{state}", None] += 1
        if state == "pending":
            answers["queue_pending_dependency", None] += reason == "Dependency"
            answers["partition_jobs_pending", partitions.split(",")[0]] += 1
        for label, name in (("user", user), ("account", account)):
            if state != "completing":
                answers[f"{label}_jobs_{state}", name] += 1
            if state == "running":
                answers[f"{label}_cpus_running", name] += int(cpus)
    return answers


def _gpus(lab):
    nodes = lab.run("scontrol", "-ao", "show", "nodes")
    total, held = (
        sum(map(int, re.findall(rf"{field}=\S*gres/gpu=(\d+)", nodes)))
        for field in ("CfgTRES", "AllocTRES")
    )
    held += len(re.findall(r"AllocTRES=\S*gres/shard=", nodes))  # the lab's shards are of one GPU
    answers = {"total": total, "alloc": held, "idle": total - held, "utilization": held / total}
    return {(f"gpus_{name}", None): value for name, value in answers.items()}


_SDIAG = {
    "threads": r"Server thread count: *(\d+)",
    "queue_size": r"\nAgent queue size: *(\d+)",
    "dbd_queue_size": r"DBD Agent queue size: *(\d+)",
    "last_cycle": r"Last cycle: *(\d+)",
    "mean_cycle": r"Mean cycle: *(\d+)",
    "backfill_last_cycle": r"Backfilling.*Last cycle: *(\d+)",
    "backfill_mean_cycle": r"Backfilling.*Mean cycle: *(\d+)",
    "backfill_depth_mean": r"Depth Mean: *(\d+)",
    "backfilled_jobs_since_start_total": r"last slurm start\): *(\d+)",
    "backfilled_jobs_since_cycle_total": r"stats cycle start\): *(\d+)",
    "backfilled_heterogeneous_total": r"heterogeneous job components: *(\d+)",
}
