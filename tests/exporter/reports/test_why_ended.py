"""`why` on jobs that have ended: records that no lab can cause, clues, and what it asks."""

import time
from pathlib import Path

import pytest

from hpc_collectors.errors import TimedOut
from hpc_collectors.records import Ending, HiddenJobs, Listing, Outage, Selection
from hpc_exporter.analysis.endings import reason_of
from hpc_exporter.analysis.post_mortem.cause import Site, cause_of
from hpc_exporter.analysis.post_mortem.tasks import command_to_run_again
from hpc_exporter.collection.collected import Collected
from hpc_exporter.config.schema import ClusterConfig, Config
from hpc_exporter.ledger import finished as counters
from hpc_exporter.ledger.store import Ledger
from hpc_exporter.reports import why
from hpc_exporter.reports.ended import endings
from hpc_exporter.reports.query import OneJobQuery
from hpc_exporter.view.view import View
from tests.support.history import NOW
from tests.support.history import Site as LedgerSite
from tests.support.jobs import GIB, HOUR, finished, just_ended, scheduler_with, suggest

EXIT_1 = Ending(exit_code=1, signal=0)
STEP_KILLED = {"step": "0", "step_state_word": "OUT_OF_MEMORY", "step_signal": 125}


@pytest.mark.parametrize(
    ("state", "ending", "reason", "words"),
    [
        # Slurm with cgroups
        ("out_of_memory", Ending(exit_code=0, signal=125), "out_of_memory", "It ran out of memory"),
        ("failed", Ending(exit_code=1, **STEP_KILLED), "out_of_memory", "step 0 ran out of memory"),
        ("completed", Ending(exit_code=0, **STEP_KILLED), "out_of_memory", "step 0 ran out"),
        ("cancelled", Ending(cancelled_by="7", **STEP_KILLED), "cancelled", "step 0 ran out"),
        ("boot_fail", Ending(), "launch_failed", "could not be launched"),
        ("timeout", Ending(state_word="TIMEOUT"), "time_limit", "a reservation or a budget"),
        # PBS
        ("failed", Ending(failure_code=-2), "launch_failed", "no home directory"),
        ("failed", Ending(failure_code=-17), "cancelled", "hooks"),
        ("failed", Ending(failure_code=-25), "cancelled", "more CPUs than it asked for"),
        ("requeued", Ending(failure_code=-3), "launch_failed", "-3"),
        ("node_fail", Ending(failure_code=-20, failed_node="n9"), "node_failure", "n9 failed"),
        ("timeout", Ending(failure_code=-28), "time_limit", "CPU time"),
        # Grid Engine and OAR
        ("failed", Ending(failure_code=8), "launch_failed", "prolog failed"),
        ("failed", Ending(failure_code=15), "requeued", "it ran, but"),
        ("failed", Ending(failure_code=30, exit_code=100), "exit_code", "code 100"),
        ("node_fail", Ending(cause="PROLOGUE_ERROR"), "launch_failed", "prolog failed"),
        # As release 0.2.0 stored them
        ("failed", None, "unknown", "no cause is recorded"),
        ("cancelled", None, "cancelled", "does not say by whom"),
    ],
)
def test_records_that_no_lab_gives(state, ending, reason, words):
    job = finished(state=state, ending=ending)
    cause = cause_of(job, Site())
    assert (reason_of(job), cause.signal) == (reason, None)
    assert words in " ".join((cause.sentence, *cause.details))


def test_only_a_release_that_cuts_exit_codes_gives_two_readings():
    job = finished(state="failed", ending=Ending(exit_code=9, signal=0))
    assert "or with 137" in cause_of(job, Site(cuts_exit_codes=True)).sentence
    assert cause_of(job, Site()).sentence == "It exited with code 9."


def test_advice_goes_by_the_reason():
    hidden = finished(memory_used=GIB, ending=Ending(exit_code=0, **STEP_KILLED))
    assert suggest([hidden]).request[:3] == (None, 64 * GIB, None)
    assert suggest([finished(state="timeout", ending=Ending(failure_code=37))]) is None  # h_cpu


def test_the_counters_go_by_the_reason():
    tally = counters.Tally(ClusterConfig("c", "plain"))
    for job in (
        finished(),
        finished(ending=Ending(exit_code=0, **STEP_KILLED), gpus=(("a100", 2),)),
        finished(state="unknown", ending=Ending(state_word="RESIZING")),
        finished(state="cancelled", started=None, count=5),
    ):
        tally.count(job)
    sums, memory = tally.amounts(), ("normal", "out_of_memory")
    ends = {("normal", "completed"): 1, memory: 1, ("normal", "cancelled"): 5}
    assert sums[counters.ENDINGS] == ends
    assert sums[counters.CPU_LOST] == {memory: 16 * 2 * HOUR}
    assert sums[counters.GPU_LOST] == {memory: 2 * 2 * HOUR}


def test_tasks_for_pbs_which_takes_no_range_of_one():
    tasks = [finished(f"7[{number}].srv", array_id="7[].srv") for number in (0, 2, 4, 9)]
    loop = "for each in 0-4:2 9-10:2; do qsub -J $each SCRIPT; done"
    assert command_to_run_again("pbs", tasks) == loop


def died(job_id="1", host="n1", **fields):
    return just_ended(job_id, **{"state": "failed", "ending": EXIT_1, "hosts": (host,)} | fields)


def completed(job_id, host, **fields):
    return just_ended(job_id, hosts=(host,), **fields)


def ask(*jobs, job_id="1", **methods):
    """The answer, its first ending, and the spans for which everybody's history was asked."""
    everybody = []

    def history_of(self, start, end, selection):
        everybody.extend([end - start] * (selection == Selection()))
        return self.history(start, end)

    kind = type("Asked", (scheduler_with(jobs),), {"history_of": history_of, **methods})
    collected = Collected(Config(), ClusterConfig("c", "plain"), time.time(), {})
    view = View(collected, Ledger(Path("/nowhere")), kind(None))
    answer = why.REPORT.document(view, OneJobQuery(job_id=job_id))
    return answer, answer.ended[0], everybody


def out(after, state="drained", reason="bad disk"):
    def outages(self, start, end):
        since = self.job("1")[0].ended + after
        return Listing([Outage(node="n1", start=since, end=None, state=state, reason=reason)])

    return {"outages": outages}


OTHERS = [died("71", user="bob"), died("72", user="cai")]
ELSEWHERE = {"name": "sim", "ago": 30 * HOUR}


@pytest.mark.parametrize(
    ("others", "methods", "fault", "words"),
    [
        ([], {}, "job", "No other user's job died on n1"),
        ([died(f"7{n}", user="bob") for n in range(9)], {}, "job", "9 jobs of 1 other user died"),
        (OTHERS, {}, "unknown", "2 jobs of 2 other users died on n1"),
        ([*OTHERS, completed("5", "n2", **ELSEWHERE)], {}, "cluster", "It asked for the same."),
        ([completed("5", "n2", cpus=4, **ELSEWHERE)], {}, "job", "Unlike this one, it had 4 CPUs."),
        ([died("5", "n2", **ELSEWHERE)], {}, "job", "ended in the same way on n2"),
        ([died(user, "n2", user=user) for user in "xyz"], {}, "unknown", "died on other nodes"),
        ([], out(100), "unknown", "n1 was drained 00:01:40 after"),
        ([], out(100, "maintenance"), "job", "n1 was taken out"),
        ([], out(900), "job", "No record that you can read"),
        (OTHERS, out(9, reason="Kill task failed (JobId=71)"), "cluster", "(JobId=*)"),
        (
            [],
            {"hidden_jobs": lambda *_: HiddenJobs("private", "ann")},
            "unknown",
            "hidden from you",
        ),
    ],
)
def test_whose_fault_an_exit_code_of_1_is(others, methods, fault, words):
    _, ended, everybody = ask(died(name="sim"), *others, **methods)
    text = " ".join(ended.details)
    assert (ended.fault, everybody) == (fault, [HOUR])
    assert words in text
    assert not any(name in text for name in ("bob", "cai", "job 7"))


@pytest.mark.parametrize(
    ("after", "words"), [(-2, "n1 went down as it ended: bad disk"), (-60, "No record")]
)
def test_oar_dates_a_failed_launch_after_the_outage_that_it_caused(after, words):
    job = died(state="node_fail", ending=Ending())
    job.started, job.elapsed = job.ended, 0
    _, ended, _ = ask(job, **out(after, "down"))
    assert words in " ".join(ended.details)


@pytest.mark.parametrize(
    ("hosts", "fault", "words"),
    [("aaa", "unknown", "all on a; 3 completed, but none there"), ("abc", "job", "on 3 nodes")],
)
def test_an_array_that_fails_on_one_node_or_on_all(hosts, fault, words):
    failed = [died(f"1_{n}", host, array_id="1") for n, host in enumerate(hosts)]
    good = [completed(f"1_{n}", "b", array_id="1") for n in range(3, 6)]
    for job_id, task_ids in (("1", "0-2"), ("1_1", "1")):
        answer, ended, _ = ask(*failed, *good, job_id=job_id)
        assert (ended.fault, answer.failed_task_ids) == (fault, task_ids)
        assert words in " ".join(ended.details)


def test_what_the_ledger_has_is_not_asked_of_the_scheduler(tmp_path):
    site, times = LedgerSite(tmp_path), {"started": NOW - 3 * HOUR, "ended": NOW - 2 * HOUR}
    site.jobs = [died(str(n), user=user, **times) for n, user in enumerate(("ann", "bob", "cai"))]
    site.once()
    site.windows.clear()
    with site.clock():
        view = View(site.cluster.board.snapshot(), site.ledger, site.cluster.scheduler())
        (ended,) = endings(view, site.jobs[:1])
    assert any("2 jobs of 2 other users died on n1" in detail for detail in ended.details)
    assert all(start > NOW - HOUR for start, _ in site.windows)  # only for late records


def test_a_limit_needs_no_question_about_others():
    _, ended, everybody = ask(died(state="timeout", time_limit=2 * HOUR))
    assert (ended.remedies[0], everybody) == ("Ask for a time limit of 04:00:00.", [])


def test_history_that_cannot_be_read_leaves_the_cause_and_fails_nothing():
    def fail(*_, **__):
        raise TimedOut("sacct: no answer")

    answer, ended, _ = ask(died(name="sim"), history_of=fail)
    assert (ended.cause, ended.fault) == ("It exited with code 1.", "unknown")
    assert answer.missing and not any(missing.is_failure for missing in answer.missing)
