import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpc_collectors.records import Capacity, Listing, Node
from hpc_collectors.registry import SCHEDULERS
from hpc_collectors.scheduler import Scheduler
from hpc_collectors.units import parse_size
from hpc_exporter.analysis import waste
from hpc_exporter.analysis.waste import Policy, Verdict, findings
from hpc_exporter.config.schema import ClusterConfig, Config
from hpc_exporter.config.waste import Ignore, Queue, Waste
from hpc_exporter.view.snapshot import Snapshot
from tests.support.jobs import GIB, HOUR, running, snapshot_of

MIB = 1 << 20


def judge(job, share=2 * GIB, **thresholds):
    return list(findings([job], Policy(Waste(**thresholds), {}, {"normal": share})))


def rules(job, **settings):
    return [finding.rule for finding in judge(job, **settings)]


@pytest.mark.parametrize(
    ("fields", "thresholds", "flagged"),
    [
        ({"cpu_used": 16 * HOUR - 1}, {}, True),
        ({"cpu_used": 16 * HOUR}, {}, False),  # exactly half
        ({"cpu_used": 16 * HOUR}, {"cpu_below": 0.6}, True),
        ({"time_limit": 12.5 * HOUR}, {}, False),  # exactly 200 units
        ({"time_limit": 13 * HOUR}, {}, True),
        ({"time_limit": None}, {}, False),
        ({"time_limit": None, "elapsed": 13 * HOUR}, {}, True),
        ({"gpus": (("a100", 1),)}, {}, False),
        ({"shares_gpu": True}, {}, False),
        ({"gpus": (("a100", 1),)}, {"exempt_gpu_jobs": False}, True),
        ({"elapsed": 599}, {}, False),
        ({"elapsed": 600}, {}, True),
        ({"sampled_at": 30}, {}, False),
        ({"cpu_used": None}, {}, False),
        ({}, {"ignore": Ignore(users={"ann"})}, False),
        ({}, {"ignore": Ignore(accounts={"x11"})}, False),
        ({}, {"ignore": Ignore(queues={"normal"})}, False),
    ],
)
def test_low_cpu(fields, thresholds, flagged):
    assert rules(running(**{"cpu_used": 0} | fields), **thresholds) == ["low_cpu"] * flagged


def test_low_cpu_gives_figures_and_advice():
    (finding,) = judge(running(cpu_used=7 * HOUR))
    assert finding.figures == (
        "It keeps 3.5 of its 16 CPUs busy (22%). It has wasted 25 service units,"
        " and will waste 600 if it runs to its limit."
    )
    assert finding.advice.startswith("Ask for 4 CPUs")
    (single,) = judge(running(cpus=1, memory=GIB, cpu_used=0, time_limit=300 * HOUR))
    assert "ask for less time" in single.advice


@pytest.mark.parametrize(
    ("used", "requested", "advice"),
    [
        (1, 33, "32 GiB"),
        (31, 33, None),  # it uses over 80%
        (31, 64, "38 GiB"),  # the share would leave no headroom
        (1, 32, None),
        (32, 64, None),
        (40, 400, None),
        (40, 401, "50 GiB"),
    ],
)
def test_excess_memory_with_a_share_of_32_gib(used, requested, advice):
    found = judge(running(memory_used=used * GIB, memory=requested * GIB))
    expected = [("excess_memory", f"Ask for no more than {advice}.")] if advice else []
    assert [(finding.rule, finding.advice) for finding in found] == expected


def test_memory_is_not_judged_without_a_share_or_a_measurement():
    assert not rules(running(memory=400 * GIB))
    assert not rules(running(memory=400 * GIB, memory_used=GIB, queue="other"))


def test_a_whole_node_is_never_more_than_its_share():
    for cpus in range(1, 200):
        job = running(cpus=cpus, memory=250_000 * MIB, memory_used=MIB)
        assert not rules(job, share=250_000 * MIB / cpus)


@pytest.mark.parametrize("used", [910, 100])
def test_a_few_mib_over_the_share_are_no_finding(used):
    assert not rules(running(cpus=1, memory=1024 * MIB, memory_used=used * MIB), share=1000 * MIB)


def node(name, cpus, gibibytes, state="mixed", specialised=0):
    return Node(
        name, state, ("normal",), Capacity(0, cpus, specialised), Capacity(0, gibibytes * GIB, 0)
    )


@pytest.mark.parametrize(
    ("fields", "advice"),
    [
        ({"hosts": ("big",), "cpus": 4, "memory": 32 * GIB}, None),  # the queue's mean gives 17
        ({"hosts": ("big",), "cpus": 4, "memory": 40 * GIB}, "32 GiB"),
        ({"hosts": ("small",), "cpus": 4, "memory": 12 * GIB}, "8 GiB"),
        ({"hosts": ("spec",), "cpus": 3, "memory": 14 * GIB}, "8 GiB"),  # 3 of 6 usable cores
        ({"hosts": ("spec",), "cpus": 6, "memory": 16 * GIB}, None),
        ({"hosts": ("small",), "cpus": 1, "memory": 16 * GIB, "whole_nodes": True}, None),
    ],
)
def test_the_share_is_that_of_the_jobs_own_nodes(fields, advice):
    nodes = [node("big", 8, 64), node("small", 8, 16), node("spec", 6, 16, specialised=2)]
    found = snapshot_of(running(memory_used=GIB, **fields), nodes=nodes).findings
    assert [f.advice for f in found] == [f"Ask for no more than {advice}."] * bool(advice)


def test_a_whole_node_keeps_nothing_idle_whatever_the_configured_share():
    job = running(hosts=("big",), cpus=8, memory=64 * GIB, memory_used=GIB)
    queues = {"normal": Queue(memory_per_cpu=GIB)}
    assert not snapshot_of(job, nodes=[node("big", 8, 64)], queues=queues).findings
    assert snapshot_of(job, nodes=[node("big", 9, 64)], queues=queues).findings


def test_hyper_threads_are_not_held_against_a_job():
    assert not rules(running(cpus=32, usable_cpus=16, cpu_used=31 * HOUR))
    (finding,) = judge(running(cpus=32, usable_cpus=16, cpu_used=7 * HOUR))
    assert "3.5 of its 16 CPUs" in finding.figures and finding.request.cpus == 4


def tasks(count, **fields):
    return [running(f"7_{n}", array_id="7", **fields) for n in range(count)]


def test_an_array_is_judged_and_reported_as_one():
    sleeping = {"cpus": 4, "cpu_used": 0, "time_limit": 4 * HOUR}
    assert not snapshot_of(*tasks(12, **sleeping)).findings  # 192 units
    (finding,) = snapshot_of(*tasks(13, **sleeping)).findings
    assert (finding.job_id, finding.rule, len(finding.tasks)) == ("7", "low_cpu", 13)
    assert "will waste 208" in finding.figures
    busy = tasks(3, cpu_used=32 * HOUR)
    assert not snapshot_of(*busy, running("7_9", array_id="7", cpu_used=0)).findings


def test_a_plain_function_is_a_rule(monkeypatch):
    def long_name(job, policy):
        return Verdict("It is long.", "Shorten it.") if len(job.name) > 3 else None

    monkeypatch.setattr(waste, "RULES", (*waste.RULES, long_name))
    found = snapshot_of(running(name="ocean"), running("2"), *tasks(2, name="array")).findings
    assert [(f.job_id, f.rule, f.advice) for f in found] == [
        ("1", "long_name", "Shorten it."),
        ("7", "long_name", "Shorten it."),
    ]


def test_a_rule_that_raises_stops_no_other_rule_or_job(monkeypatch):
    def fragile(job, policy):
        return Verdict(f"{1 / job.nodes}", "")

    monkeypatch.setattr(waste, "RULES", (fragile, *waste.RULES))
    snapshot = snapshot_of(running("1", nodes=0, cpu_used=0), running("2", nodes=1))
    assert [(f.job_id, f.rule) for f in snapshot.findings] == [("1", "low_cpu"), ("2", "fragile")]
    assert {rule: type(e) for rule, e in snapshot.rule_faults.items()} == {
        "fragile": ZeroDivisionError
    }


def test_a_measured_job_without_an_elapsed_time_is_left_alone():
    snapshot = snapshot_of(running(elapsed=None, sampled_at=HOUR, cpu_used=0))
    assert not snapshot.findings and not snapshot.rule_faults


def test_advice_ends_with_the_schedulers_own_options(monkeypatch):
    class Ours(Scheduler):
        fewer_cpus_warning = ""

        @staticmethod
        def request_options(job, request):
            return f"-c {request.cpus}" if job.nodes == 1 else None

    monkeypatch.setitem(SCHEDULERS, "ours", Ours)
    jobs = running("1", nodes=1, cpu_used=7 * HOUR), running("2", nodes=2, cpu_used=7 * HOUR)
    words = "Ask for 4 CPUs, or check that the program runs in parallel."
    advice = [finding.advice for finding in snapshot_of(*jobs, scheduler="ours").findings]
    assert advice == [f"{words} Submit with: -c 4", words]


@given(st.integers(1, 512), st.integers(100 * MIB, 16 * GIB), st.integers(MIB, 4000 * GIB))
def test_following_the_memory_advice_ends_the_finding(cpus, share, used):
    (finding,) = judge(running(cpus=cpus, memory_used=used, memory=1 << 50), share)
    advised = parse_size(re.search(r"\d+ .iB", finding.advice)[0])
    assert not rules(running(cpus=cpus, memory_used=used, memory=advised), share=share)


def test_share_comes_from_the_config_else_from_the_nodes():
    nodes = [
        Node("a", "mixed", ("x", "y"), Capacity(2, 6, 0), Capacity(GIB, 15 * GIB, 0)),
        Node("b", "down", ("x", "z"), Capacity(0, 0, 8), Capacity(0, 0, 48 * GIB)),
        Node("parent", "idle", ("x",), Capacity(0, 0, 0), Capacity(0, GIB, 0)),
    ]
    queues = {"z": Queue(memory_per_cpu=GIB), "y": Queue(rate=3)}
    cluster = ClusterConfig("c", "slurm", queues=queues)
    policy = Snapshot(Config(), cluster, 0, {"nodes": Listing(nodes)}).waste_policy
    assert policy.memory_per_cpu == {"x": 4 * GIB, "y": 2 * GIB, "z": GIB}
