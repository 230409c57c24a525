"""Each rule at its thresholds. test_waste.py has low_cpu and excess_memory."""

import tracemalloc

import pytest

from hpc_collectors.records import Capacity, Node, Request
from hpc_exporter.analysis import waste
from hpc_exporter.analysis.rules.rule import Rule
from hpc_exporter.analysis.waste import Policy, finished_findings
from hpc_exporter.config.waste import Ignore, Waste
from tests.support.jobs import GIB, HOUR, finished, running, snapshot_of

TWO = (("a100", 2),)
WEEK = 168 * HOUR


def found(*jobs, nodes=None):
    snapshot = snapshot_of(*jobs, nodes=nodes)
    assert not snapshot.rule_faults
    return snapshot.findings


def rules(*jobs, nodes=None):
    return [finding.rule for finding in found(*jobs, nodes=nodes)]


def past(runs, **settings):
    faults = {}
    policy = Policy(Waste(**settings), {}, {"normal": 2 * GIB})
    findings = list(finished_findings(runs, policy, faults))
    assert not faults
    return findings


def several(count, **fields):
    return [finished(str(n), **{"name": f"run-{n}"} | fields) for n in range(count)]


def test_two_idle_gpus_held_for_a_week():
    job = running(gpus=TWO, elapsed=WEEK, time_limit=None, gpu_used=0, gpu_idle_for=WEEK)
    (finding,) = found(job)
    assert (finding.rule, finding.request) == ("idle_gpu", Request(gpus=0))
    assert finding.figures == (
        "It has held 2 GPUs for 7d 00:00:00, and no use was ever seen. That is 336 GPU hours."
    )


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, []),
        ({"gpu_idle_for": HOUR - 1}, []),
        ({"gpu_idle_for": HOUR}, ["idle_gpu"]),
        ({"gpu_used": 0}, ["idle_gpu"]),
        ({"gpu_used": 0.1 * HOUR, "gpu_idle_for": HOUR}, ["idle_gpu"]),
        ({"gpu_used": HOUR - 1}, ["low_gpu"]),
        ({"gpu_used": HOUR}, []),  # a quarter
        ({"gpu_used": 1, "time_limit": 12 * HOUR}, []),  # just under 24 GPU hours
        ({"gpu_used": 1, "elapsed": HOUR - 1}, []),
        ({"gpus": (), "shares_gpu": True, "gpu_used": 0, "gpu_idle_for": WEEK}, []),
    ],
)
def test_gpu_rules(fields, expected):
    assert rules(running(**{"gpus": TWO} | fields)) == expected


def test_an_array_keeps_its_gpus_if_any_task_uses_them():
    tasks = [running(f"7_{n}", array_id="7", gpus=TWO, gpu_used=n * HOUR) for n in (0, 0, 4)]
    (finding,) = found(*tasks)
    assert (finding.rule, finding.request) == ("idle_gpu", None)
    assert "2 of its 3 running tasks" in finding.figures and "8.00 GPU hours" in finding.figures


def test_low_gpu_asks_for_the_gpus_that_are_busy():
    (finding,) = found(running(gpus=(("", 8),), gpu_used=3 * HOUR))
    assert "8 GPUs 19% busy" in finding.figures and "13 GPU hours" in finding.figures
    assert finding.request == Request(gpus=2)


def test_low_gpu_adds_up_finished_jobs():
    short = {"gpus": TWO, "gpu_used": 0.4 * HOUR, "time_limit": 2 * HOUR}
    assert not past(several(6, **short))
    (finding,) = past(several(7, **short))
    assert (
        finding.figures
        == "7 jobs kept the GPUs 10% busy, and left 25 GPU hours unused. The latest are 4, 5 and 6."
    )


def test_finished_jobs_that_never_used_their_gpus_are_told_so():
    assert not past(several(7, gpus=TWO, gpu_idle_for=HOUR, time_limit=2 * HOUR))
    (finding,) = past(several(7, gpus=TWO, gpu_idle_for=2 * HOUR, time_limit=2 * HOUR))
    assert (
        finding.figures
        == "7 jobs held GPUs for 28 GPU hours, and no use was ever seen. The latest are 4, 5 and 6."
    )


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({}, ["idle_session"]),
        ({"interactive": False}, []),
        ({"cpu_used": None}, []),
        ({"cpu_used": 0.1 * HOUR}, []),
        ({"elapsed": HOUR - 1}, []),
        ({"cpus": 1}, []),  # 8 units
        ({"cpus": 64}, ["low_cpu"]),
        ({"gpus": TWO}, []),
        ({"gpus": TWO, "gpu_idle_for": 2 * HOUR}, ["idle_gpu"]),
    ],
)
def test_idle_session(fields, expected):
    session = {"interactive": True, "cpus": 4, "cpu_used": 1, "time_limit": 8 * HOUR}
    assert rules(running(**session | fields)) == expected


@pytest.mark.parametrize(
    ("fields", "nodes"),
    [
        ({}, 1),
        ({"cpus": 40}, 2),
        ({"cpus": 70}, None),
        ({"memory": 300 * GIB}, None),  # its memory needs three nodes
        ({"memory": None}, None),
        ({"gpus": (("", 8),)}, 2),
        ({"time_limit": 8 * HOUR}, None),  # 24 node hours
        ({"whole_nodes": True}, None),
        ({"hosts": ("a", "b", "c", "unlisted")}, None),
    ],
)
def test_scattered_nodes(fields, nodes):
    sizes = Capacity(4, 28, 0), Capacity(0, 128 * GIB, 0), (("", Capacity(0, 4, 0)),)
    cluster = [Node(name, "mixed", (), *sizes) for name in "abcd"]
    findings = found(running(**{"hosts": tuple("abcd")} | fields), nodes=cluster)
    expected = [("scattered_nodes", Request(nodes=nodes))] if nodes else []
    assert [(f.rule, f.request) for f in findings] == expected


def on_gpu_node(other_cpus=0, idle_gpus=3, **fields):
    """A job with one GPU, on a node with 32 CPUs, 128 GiB and 4 GPUs."""
    usual = {"cpus": 32, "cpu_used": 2 * HOUR, "memory": 16 * GIB, "memory_used": 8 * GIB}
    job = running(hosts=("g1",), gpus=(("", 1),), **usual | fields)
    cpus = Capacity.of(32, job.cpus + other_cpus, usable=True)
    gpus = (("", Capacity(4 - idle_gpus, idle_gpus, 0)),)
    node = Node("g1", "mixed", (), cpus, Capacity.of(128 * GIB, job.memory, usable=True), gpus)
    return found(job, nodes=[node])


def test_stranded_gpus_gives_figures_and_the_share_of_its_gpus():
    (finding,) = on_gpu_node()
    assert finding.figures == (
        "It holds 32 of the 32 CPUs of g1, but only 1 of its 4 GPUs."
        " That leaves 3 GPUs unusable, for up to 144 GPU hours."
    )
    assert finding.advice == "Ask for 8 CPUs."


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"cpus": 30}, [("stranded_gpus", Request(cpus=8))]),
        ({"cpus": 29}, []),
        ({"cpu_used": 24 * HOUR}, [("stranded_gpus", Request(cpus=12))]),
        ({"cpu_used": 63 * HOUR}, [("stranded_gpus", None)]),
        ({"cpu_used": None}, []),
        ({"cpus": 16, "other_cpus": 16}, []),  # others hold as much
        ({"idle_gpus": 0}, []),
        ({"time_limit": 2.5 * HOUR}, []),
        ({"whole_nodes": True}, []),
        ({"cpus": 8, "memory": 128 * GIB}, [("excess_memory", Request(memory=32 * GIB))]),
        (
            {"cpus": 8, "memory": 128 * GIB, "memory_used": 40 * GIB},
            [("stranded_gpus", Request(memory=50 * GIB))],
        ),
        ({"cpus": 8, "memory": 128 * GIB, "memory_used": 0.8 * 128 * GIB}, []),
    ],
)
def test_stranded_gpus(fields, expected):
    assert [(f.rule, f.request) for f in on_gpu_node(**fields)] == expected


SERIAL = {"cpu_used": 2 * HOUR, "time_limit": 3 * HOUR}


def test_serial_code():
    (finding,) = past(several(4, **SERIAL))
    assert (finding.rule, finding.series, finding.request) == (
        "serial_code",
        ("run-#", "", 4, ["1", "2", "3"]),
        Request(cpus=1),
    )
    assert "4 jobs held up to 16 CPUs" in finding.figures and "120 service" in finding.figures


@pytest.mark.parametrize(
    "runs",
    [
        several(3, **SERIAL),
        [*several(9, **SERIAL), finished(name="run-9", cpu_used=8 * HOUR, time_limit=3 * HOUR)],
        several(9, memory_used=20 * GIB, **SERIAL),
        several(9, gpus=TWO, **SERIAL),
        several(99, cpus=2, usable_cpus=1, **SERIAL),
        several(9, cpu_used=0, time_limit=3 * HOUR),
        several(9, provisional=True, **SERIAL),
    ],
)
def test_what_is_not_serial_code(runs):
    assert "serial_code" not in [finding.rule for finding in past(runs)]


def test_excess_time():
    (finding,) = past(several(3, name="ocean"))
    assert (finding.rule, finding.series) == ("excess_time", ("ocean", "", 3, ["0", "1", "2"]))
    assert finding.advice == "Ask for a time limit of 02:30:00."
    assert "2,184 service units" in finding.figures  # 3 jobs × 16 CPUs × 45.5 h
    assert not past(several(2))
    assert not past(several(3, cpus=7))
    assert not past(several(3, state="cancelled"))
    assert not past([*several(3), finished(name="run-3", state="timeout", elapsed=48 * HOUR)])
    assert not past(several(3), ignore=Ignore(users={"ann"}))


def test_repeated_failures():
    killed = several(5, state="out_of_memory", **SERIAL)
    (finding,) = past([*killed, *several(4, **SERIAL)])
    assert finding.figures == (
        "5 jobs failed, which is 56% of those that ran to an end: 5 ran out of memory."
        " They cost 160 service units. The latest are 2, 3 and 4."
    )
    assert (finding.rule, finding.request) == ("repeated_failures", Request(memory=64 * GIB))
    fine = {"time_limit": 3 * HOUR}
    failed = several(5, state="failed", **fine)
    assert not past(failed[:4])
    assert not past([*failed, *several(5, **fine)])
    assert not past([*failed, finished(name="run-5", submitted=1001, **fine)])
    assert not past(several(5, state="failed", elapsed=5))
    assert not past(several(5, state="node_fail"))


def test_a_tally_that_raises_stops_no_other(monkeypatch):
    class Fragile:
        def add(self, job):
            raise KeyError(job.id)

    broken = Rule("fragile", (), finished=lambda *_: Fragile())
    monkeypatch.setattr(waste, "RULES", (broken, *waste.RULES))
    faults = {}
    findings = list(finished_findings(several(3), Policy(Waste(), {}, {}), faults))
    assert ([f.rule for f in findings], list(faults)) == (["excess_time"], ["fragile"])


def test_memory_does_not_grow_with_the_runs_even_if_all_names_differ():
    letters = str.maketrans("0123456789", "abcdefghij")

    def peak(count):
        tracemalloc.start()
        try:
            findings = past(finished(name=str(n).translate(letters)) for n in range(count))
            assert [finding.series[:3] for finding in findings] == [(None, "", count - 50)]
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(200) * 1.5 > peak(4000)
