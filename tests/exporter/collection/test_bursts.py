"""A burst of cancelled jobs counts once, takes little room, and is soon no longer asked for."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from hpc_collectors import packed_runs
from hpc_collectors.errors import CollectionError
from hpc_collectors.packed import PackedJobs, Page
from hpc_exporter.analysis.leaderboard import leaderboard
from hpc_exporter.collection import overlap
from hpc_exporter.ledger import runs
from hpc_exporter.ledger.store import LedgerError
from tests.support.history import HOUR, NOW, Site, run

AT = NOW + 610  # when they are cancelled


@pytest.fixture(scope="module", autouse=True)
def small_bursts():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(packed_runs, "RUNS_PER_PACK", 7)
        patch.setattr(overlap, "_BURST_RUNS", 10)
        yield


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    site.poll(after=600)
    return site


def cancelled(numbers, at=AT, **fields):
    waited = {"state": "cancelled", "started": None, "elapsed": 0, "submitted": NOW}
    return [run(n, at + n % 3, name=f"job-{n}", **waited | fields) for n in numbers]


def records_read(site):
    """By the last poll."""
    return sum(start <= job.ended <= end for start, end in site.windows for job in site.jobs)


def leaders(site):
    return site.scrape().by("hpc_leaderboard_jobs", "user", "state")


def full_disk(*_):
    raise LedgerError("database or disk is full")


@pytest.mark.parametrize("fields", [{}, {"started": NOW, "elapsed": 610}])
def test_a_burst_is_read_until_it_has_stopped_growing(site, fields):
    site.jobs = cancelled(range(50), **fields)
    read = []
    for _ in range(4):
        assert site.count(after=60) == 50
        read.append(records_read(site))
    assert read == [50, 50, 0, 0]
    assert site.windows == [(AT + 3, site.now)]
    assert leaders(site) == {("ada", "cancelled"): 50}
    site.poll(after=840)
    site.poll(after=60)
    assert site.windows == [(site.now - 960, site.now)]


def test_a_few_jobs_leave_the_overlap_whole(site):
    site.jobs = cancelled(range(9))
    for _ in range(4):
        site.poll(after=60)
    assert site.windows == [(site.now - 960, site.now)]


def test_the_hours_runs_are_few_records_and_the_ledger_has_each(site):
    site.jobs = cancelled(range(50)) + cancelled(range(50, 70), user="bob")
    assert len(site.poll(after=60).history.records) == 2 + 7
    assert leaders(site) == {("ada", "cancelled"): 50, ("bob", "cancelled"): 20}
    with site.ledger.transaction(write=False) as db:
        assert [runs.find(db, "c", job.run) for job in site.jobs] == site.jobs
    assert site.poll(after=HOUR + 900).history.records == []


@pytest.mark.parametrize("is_packed", [False, True])
def test_a_stale_queue_listing_revives_none_of_them(site, is_packed):
    site.jobs = cancelled(range(50))
    ended, kept = site.poll(after=60).history.records, {}
    for first in (0, 0, 20, 50, 50):
        active = [replace(job, state="pending", ended=None) for job in cancelled(range(first, 53))]
        if is_packed:
            active = PackedJobs([], {Page(active): b"\1" * len(active)}, kept)
        assert leaderboard(active, ended, NOW) == {("ada", "cancelled"): 50, ("ada", "pending"): 3}


def test_records_that_trickle_in_or_wait_in_a_backlog_count_as_they_come(site):
    for count in (20, 40, 41):
        site.jobs = cancelled(range(count))[::-1]
        site.has_backlog = count == 41
        assert site.count(after=60) == count
    for _ in range(4):
        site.poll(after=60)
    site.jobs, site.has_backlog = cancelled(range(60)), False
    assert site.count(after=60) == 60
    assert leaders(site) == {("ada", "cancelled"): 60}
    for _ in range(2):
        site.poll(after=60)
    assert records_read(site) == 0


def test_a_stub_keeps_a_burst_open_for_some_minutes_and_is_then_asked_for_alone(site):
    site.jobs = cancelled(range(50)) + cancelled([99], AT - 5, queue="", provisional=True)
    for _ in range(4):
        assert site.count(after=60) == 50
        assert records_read(site) == 51
    for _ in range(3):
        site.poll(after=60)
    assert records_read(site) == 1
    site.jobs[-1:] = cancelled([99], AT - 5, count=8)
    assert site.count(after=60) == 58


def test_a_burst_is_read_until_the_ledger_has_it(site, monkeypatch):
    site.jobs = cancelled(range(20))
    site.poll(after=60)
    site.jobs = cancelled(range(50))
    with monkeypatch.context() as patch:
        patch.setattr(runs, "add", full_disk)
        for _ in range(5):
            site.poll(after=60)
        assert leaders(site) == {("ada", "cancelled"): 50}
    assert site.count(after=60) == 50
    site.poll(after=60)
    assert records_read(site) == 0


def test_a_record_that_comes_after_the_burst_was_whole_is_found_by_the_sweep(site):
    site.jobs = cancelled(range(50))
    for _ in range(3):
        site.poll(after=60)
    site.jobs += cancelled([50])
    assert site.count(after=60) == 50
    assert site.count(after=6 * HOUR) == 51


def test_a_death_between_two_packs_loses_and_repeats_nothing(site, monkeypatch):
    site.jobs, add, calls = cancelled(range(50)), runs.add, iter(range(3))
    with monkeypatch.context() as patch:
        patch.setattr(runs, "add", lambda *a: (add if next(calls, 9) < 3 else full_disk)(*a))
        site.poll(after=60)
    assert site.rows("runs") == 21
    site.restart()
    assert site.count(after=3 * HOUR) == 50


STEPS = st.tuples(
    st.sampled_from([5, 60, 300]),  # the time that passes
    st.sampled_from([0, 0, 1, 25]),  # the jobs that are cancelled in it
    st.sampled_from(["", "", "backlog", "full disk", "outage", "restart"]),
)


@settings(max_examples=15)
@given(st.lists(STEPS, max_size=8))
def test_any_bursts_and_faults_end_with_each_job_counted_once(tmp_path_factory, steps):
    def down(*_):
        raise CollectionError("down")

    site, jobs = Site(tmp_path_factory.mktemp("ledger")), []
    site.poll()
    for gap, count, fault in steps:
        jobs += cancelled(range(len(jobs), len(jobs) + count), site.now + 1)
        site.has_backlog = fault == "backlog"
        site.jobs = jobs[: (len(site.jobs) + len(jobs)) // 2] if site.has_backlog else jobs[:]
        if fault == "restart":
            site.restart()
        with pytest.MonkeyPatch.context() as patch:
            if fault == "full disk":
                patch.setattr(runs, "add", full_disk)
            elif fault == "outage":
                patch.setattr(site, "history", down)
            site.poll(after=gap)
    site.jobs, site.has_backlog = jobs, False
    assert site.count(after=60) == len(jobs)
