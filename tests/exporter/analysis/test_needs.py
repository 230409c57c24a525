"""Advice stays above what any run needed, and within what the queue allows."""

import pytest

from hpc_collectors.policies import Limit, QueueState
from hpc_collectors.records import Capacity, Ending, Node, Request
from hpc_exporter.analysis.ceilings import Ceilings
from hpc_exporter.analysis.rules.rule import Policy
from hpc_exporter.analysis.waste import Flagged, finished_findings
from hpc_exporter.config.waste import Waste
from tests.support.jobs import GIB, HOUR, finished, running, suggest

POLICY = Policy(Waste(), {}, {"normal": 2 * GIB})
BUSY = {"cpu_used": 32 * HOUR, "memory_used": 30 * GIB, "time_limit": 3 * HOUR}
# Nine minutes with a fifth of 8 CPUs, and 3% of 16 GiB.
SHORT = {"cpus": 8, "elapsed": 540, "cpu_used": 864, "time_limit": HOUR}
SHORT |= {"memory": 16 * GIB, "memory_used": 492 << 20}


def allowing(node_memory=None, **limits):
    node = Node("n", "idle", ("normal",), Capacity(0, 24, 0), Capacity(0, node_memory or 0, 0))
    return Ceilings(lambda: [QueueState(name="normal", state="up", **limits)], lambda: [node])


def past(runs):
    return {finding.rule: finding for finding in finished_findings(runs, POLICY)}


def about_running(job, *others):
    return {f.rule: f for f in Flagged([job], POLICY, {}).findings([job, *others])}


def test_fewer_nodes_do_not_carry_the_memory_of_all():
    job = finished(nodes=4, cpus=4, memory=400 * GIB, memory_used=60 * GIB, cpu_used=2 * HOUR)
    assert suggest([job]).request._replace(time_limit=None) == Request(1, 75 * GIB, nodes=1)


@pytest.mark.parametrize("fields", [{"memory_used": 90 * GIB}, {"gpus": (("", 4),)}, {}])
def test_nodes_stay_unless_one_is_known_to_hold_it_all(fields):
    job = finished(nodes=4, memory=400 * GIB, cpu_used=2 * HOUR, **fields)
    assert suggest([job]).request._replace(time_limit=None) == Request(cpus=4)


def test_cpus_are_advised_in_whole_tasks():
    assert suggest([finished(tasks=4, cpu_used=8 * HOUR)]).request.cpus == 8  # 4 busy, plus 1


def test_a_kill_by_polling_is_a_lack_of_memory_but_a_plain_failure_is_not():
    over = BUSY | {"state": "failed", "memory_used": 33 * GIB}
    assert suggest([finished(**over, ending=Ending(signal=9))]).request.memory == 64 * GIB
    assert suggest([finished(**over, ending=Ending(exit_code=1, signal=0))]) is None


def test_the_runs_of_a_requeued_job_add_up():
    runs = [finished(state="requeued", elapsed=3 * HOUR, started=n) for n in (1, 2)]
    assert suggest([finished(), *runs]).request.time_limit == 10 * HOUR  # 8 h, and a quarter


@pytest.mark.parametrize(
    ("state", "ceilings", "expected"),
    [
        ("timeout", allowing(max_time=4 * HOUR), Request(time_limit=4 * HOUR)),
        ("timeout", allowing(max_time=3 * HOUR), Request()),
        ("out_of_memory", allowing(node_memory=48 * GIB), Request(memory=48 * GIB)),
        ("out_of_memory", allowing(max_memory_per_node=32 * GIB), Request()),
        ("out_of_memory", allowing(max_memory_per_cpu=3 * GIB), Request(memory=48 * GIB)),
        ("out_of_memory", allowing(max_memory_per_cpu=2 * GIB), Request(32, 64 * GIB)),
        ("out_of_memory", allowing(99 * GIB, max_memory_per_cpu=2 * GIB), Request(24, 48 * GIB)),
    ],
)
def test_more_is_advised_only_as_far_as_the_queue_allows(state, ceilings, expected):
    runs = [finished(str(n), state=state, **BUSY) for n in range(5)]
    suggestion = suggest(runs, ceilings)
    assert suggestion.request == expected and "no more than" in " ".join(suggestion.in_words)
    (finding,) = finished_findings(runs, POLICY._replace(ceilings=ceilings))
    assert (finding.request or Request()) == expected and "no more than" in finding.advice


def test_a_limit_that_the_job_was_let_past_does_not_bind_it():
    suggestion = suggest([finished(state="timeout", **BUSY)], allowing(max_time=HOUR))
    assert (suggestion.request, suggestion.limits) == (Request(time_limit=6 * HOUR), ())


def test_a_running_job_is_not_told_to_ask_for_less_than_another_run_needed():
    job = running(name="fit-3", cpu_used=32 * HOUR, memory=200 * GIB, memory_used=GIB)
    other = {"name": "fit-1", "state": "failed", "memory": 200 * GIB}
    for run, memory in (
        (finished(**other, memory_used=GIB), 32 * GIB),
        (finished(**other | {"name": "plot"}, memory_used=80 * GIB), 32 * GIB),
        (finished(**other, memory_used=80 * GIB), 100 * GIB),
        (finished(**other | {"state": "out_of_memory", "memory": 50 * GIB}), 100 * GIB),
    ):
        assert about_running(job, run)["excess_memory"].request == Request(memory=memory)
    finding = about_running(job, finished(**other, memory_used=190 * GIB))["excess_memory"]
    assert finding.request is None and "have needed 190 GiB" in finding.advice


def test_two_findings_about_one_job_ask_for_the_same():
    found = about_running(running(cpu_used=2 * HOUR, memory=64 * GIB, memory_used=GIB))
    assert found["low_cpu"].request == found["excess_memory"].request == Request(1, 2 * GIB)


def test_many_short_jobs_are_found_and_a_mended_one_ends_that():
    runs = [finished(str(n), name=f"blast-{n}", ended=n, **SHORT) for n in range(1, 59)]
    found = past(runs)
    assert {rule: f.series.jobs for rule, f in found.items()} == dict.fromkeys(
        ("past_low_cpu", "past_excess_memory"), 58
    )
    assert "wasted 56 service units" in found["past_low_cpu"].figures  # 58 × 8 × 0.15 h × 0.8
    assert "kept 135 GiB hours" in found["past_excess_memory"].figures  # 58 × 15.5 × 0.15 h
    assert "The latest are 56, 57 and 58." in found["past_excess_memory"].figures
    assert found["past_low_cpu"].request == Request(cpus=2, memory=640 << 20)
    assert not past(runs[:20])
    mended = SHORT | {"cpus": 2, "memory": 640 << 20, "submitted": 5000}
    assert not past([*runs, finished(name="blast-59", **mended)])


def test_memory_that_goes_with_busy_cpus_is_no_waste():
    assert not past([finished(str(n), **SHORT | {"cpu_used": 4000}) for n in range(100)])


def test_a_requeued_job_counts_once():
    runs = [
        finished(str(n), state=state, **SHORT)
        for n in range(58)
        for state in ("requeued", "completed")
    ]
    assert past(runs)["past_low_cpu"].series.jobs == 58


def test_the_first_limit_that_is_set_binds_in_slurms_order():
    def cap(hours, **holder):
        return Limit(name="MaxWallPJ", value=hours * HOUR, used=0, bounds="max_time", **holder)

    limits = [cap(7, qos="of-queue"), cap(9, qos="own"), cap(5, user="ann", account="x11")]
    limits += [cap(4, user="ben", account="x11")]
    queue = QueueState(name="normal", state="up", qos="of-queue")
    job = finished(qos="own", **BUSY)
    found = [Ceilings(lambda: [queue], tuple, limits[n:].copy).time(job) for n in range(4)]
    assert found == [7 * HOUR, 9 * HOUR, 5 * HOUR, None]
