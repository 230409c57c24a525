"""Reading history makes progress, whatever the scheduler refuses."""

import random
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hpc_collectors.errors import CollectionError, TimedOut
from hpc_collectors.records import Listing
from tests.support.history import DAY, HOUR, NOW, Site, run


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    site.jobs = [run(n, NOW - n * HOUR - 30) for n in range(24)]
    return site


def refuse(site, is_refused, error=CollectionError):
    """Returns the list of refused windows, which grows."""
    refused = []

    def history(start, end):
        if is_refused(start, end):
            refused.append((start, end))
            raise error("refused")
        return Site.history(site, start, end)

    site.history = history
    return refused


def counted(site):
    return site.scrape().total("hpc_finished_jobs_total")


@pytest.mark.parametrize("error", [TimedOut, CollectionError])
@pytest.mark.parametrize("widest", [8 * HOUR - 1, 900, 100])
def test_once_narrows_its_window_and_reads_until_it_has_caught_up(site, error, widest):
    refuse(site, lambda start, end: end - start > widest, error)
    site.jobs = site.jobs[: 24 if widest > 100 else 2]
    site.restart(backfill=len(site.jobs) * HOUR)
    assert all(health.up for health in site.once().health.values())
    assert counted(site) == len(site.jobs)
    assert site.scrape().total("hpc_history_unread_seconds") == 0
    site.jobs.append(run(99, NOW + HOUR))
    site.once(after=(7 if widest > 100 else 2) * HOUR)
    assert counted(site) == len(site.jobs)


def test_once_remembers_how_wide_a_window_may_be(site):
    refused = refuse(site, lambda start, end: end - start > 600)

    def widest_refused_in_the_past():
        return max(end - start for start, end in refused if end <= site.now - 900)

    site.restart(backfill=5 * HOUR)
    site.once()
    assert widest_refused_in_the_past() == 7200
    refused.clear()
    site.once(after=3 * HOUR)
    assert widest_refused_in_the_past() <= 1200


def test_a_limit_is_tried_ever_more_rarely_and_the_window_grows_back_without_it(site):
    refused = refuse(site, lambda start, end: end - start > 900, TimedOut)
    for _ in range(60):
        assert site.count(after=60) == 24
    refused.clear()
    for _ in range(20):
        site.poll(after=60)
    assert len(refused) <= 1
    refuse(site, lambda *_: False)
    for _ in range(150):
        site.poll(after=60)
    assert len(site.windows) == 1


def test_new_jobs_are_counted_while_old_history_cannot_be_read(site):
    refuse(site, lambda start, _: start < NOW - 3 * HOUR)
    health = site.poll().health
    assert (health["history"].up, health["runs"].up, health["ledger"].up) == (True, False, True)
    assert counted(site) == 3
    assert site.scrape().total("hpc_history_unread_seconds") == pytest.approx(21 * HOUR, abs=60)
    site.jobs.append(run(99, NOW + 30))
    site.poll(after=60)
    assert counted(site) == 4
    refuse(site, lambda *_: False)
    assert site.count(after=60) == 25


def test_a_minute_that_always_fails_bars_the_way_to_no_other(site):
    refuse(site, lambda start, end: start <= NOW - 5 * HOUR - 1000 < end)
    site.once()
    assert counted(site) == 24
    assert 0 < site.scrape().total("hpc_history_unread_seconds") <= 60


def test_a_slow_rereading_keeps_no_new_job_waiting(site, monkeypatch):
    site.poll()
    clock = [time.monotonic()]
    monkeypatch.setattr(time, "monotonic", lambda: clock[0])

    def is_refused(start, end):
        clock[0] += 20
        return end - start > HOUR

    refuse(site, is_refused)
    site.now += 6 * HOUR
    site.jobs.append(run("late", NOW - 20 * HOUR))
    for number in range(30):
        site.jobs.append(run(f"new{number}", site.now + 30, user="new"))
        snapshot = site.poll(after=60)
        assert sum(n for key, n in site.totals().items() if key[0] == "new") == number + 1
        assert sum(job.user == "new" for job in snapshot.history.records) == number + 1
    assert site.count() == len(site.jobs)


def test_an_outage_costs_two_small_questions_a_cycle(site):
    site.poll()
    refused = refuse(site, lambda *_: True)
    site.poll(after=60)
    site.poll(after=60)
    refused.clear()
    health = site.poll(after=60).health
    assert [name for name in health if not health[name].up] == ["history"]
    assert [end - start for start, end in refused] == [60, 60]
    assert site.scrape().total("hpc_history_unread_seconds") == 180


def test_output_of_which_nothing_can_be_read_is_not_taken_for_read(site):
    def garbled(start, end):
        listing = Listing()
        listing.skip("malformed", "no row")
        return listing.checked()

    site.history = garbled
    assert not site.poll().health["history"].up
    del site.history
    assert site.count(after=60) == 24


STEPS = st.tuples(
    st.sampled_from([1, 60, 2000, 7 * HOUR, 2 * DAY]),  # the time that passes
    st.sampled_from([1800, 8 * HOUR, DAY]),  # the widest window
    st.sampled_from([0, 0.1, 0.5, 1]),  # the share of calls that fail
    st.sampled_from([0, 20]),  # the seconds that a call takes
    st.sampled_from(["poll", "restart", "once"]),
)


@pytest.mark.slow
@settings(max_examples=20)
@given(st.lists(STEPS, max_size=5), st.integers())
def test_any_limits_failures_and_restarts_end_with_the_schedulers_totals(
    tmp_path_factory, steps, seed
):
    site, chance, clock = Site(tmp_path_factory.mktemp("ledger")), random.Random(seed), [0]
    site.poll()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(time, "monotonic", lambda: clock[0])
        for gap, widest, failing, slowness, how in steps:

            def is_refused(start, end, widest=widest, failing=failing, slowness=slowness):
                clock[0] += slowness
                return end - start > widest or chance.random() < failing

            refuse(site, is_refused, chance.choice([TimedOut, CollectionError]))
            for _ in range(4):
                site.jobs.append(run(len(site.jobs), site.now + chance.randrange(gap)))
            if how == "restart":
                site.restart()
            (site.once if how == "once" else site.poll)(after=gap)
            assert sum(site.totals().values()) <= len(site.jobs)
        refuse(site, lambda start, end: end - start > 8 * HOUR)
        assert site.count(after=60) == len(site.jobs)
        assert site.cluster.board.snapshot().runs.records == []
