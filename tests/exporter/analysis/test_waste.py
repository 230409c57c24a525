import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpc_collectors.records import Capacity, Listing, Node
from hpc_collectors.units import parse_size
from hpc_exporter.analysis.waste import Policy, findings
from hpc_exporter.collection.snapshot import Snapshot
from hpc_exporter.config.schema import ClusterConfig, Config
from hpc_exporter.config.waste import Ignore, Queue, Waste
from tests.support.jobs import GIB, HOUR, running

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
        (31, 33, "32 GiB"),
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
