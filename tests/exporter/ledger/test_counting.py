"""Each run counts exactly once."""

import multiprocessing
import random
from concurrent.futures import ProcessPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpc_exporter.ledger import finished
from tests.support.history import DAY, HOUR, NOW, Site, azure_at, run


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def test_what_a_run_adds(site):
    site.jobs = [
        run(1, NOW - 10, cpu_used=150.0, memory=1000, memory_used=250, gpus=(("a100", 2),)),
        run(2, NOW - 10, state="failed", eligible=NOW - 65),
        run(3, NOW - 10, state="cancelled", count=96, started=None, elapsed=0),
    ]
    site.poll()
    owner = ("ada", "bio", "cpu")
    by_state = {key[-1]: value for key, value in site.totals().items()}
    assert by_state == {"completed": 1, "failed": 1, "cancelled": 96}
    assert site.totals(finished.CPU_ALLOCATED) == {owner: 400}
    assert site.totals(finished.GPU_ALLOCATED) == {(*owner, "a100"): 100}
    assert site.totals(finished.CPU_USED) == {owner: 150}
    assert site.totals(finished.CPU_MEASURED) == {owner: 200}  # job 2 is on neither side
    assert site.totals(finished.MEMORY_USED) == {owner: 12_500}
    assert site.totals(finished.MEMORY_MEASURED) == {owner: 50_000}
    waits = {bound: value for (_, bound), value in site.totals(finished.WAIT).items()}
    assert [waits[b] for b in ("10.0", "60.0", "300.0", "+Inf", "sum")] == [1, 1, 2, 2, 105]


def test_a_first_start_looks_back_as_far_as_backfill(site):
    site.jobs = [run(1, NOW - DAY - 1), run(2, NOW - DAY + 1)]
    assert site.count() == site.count(after=7 * HOUR) == 1


def test_overlapping_polls_restarts_requeues_and_reused_ids(site):
    site.jobs = [run(1, NOW - 10, state="requeued")]
    assert site.count() == site.count(after=60) == 1
    site.jobs += [run(1, NOW + 70), run(1, NOW + 80, user="grace")]
    site.restart()
    assert site.count(after=60) == site.count(after=60) == 3


def test_a_provisional_record_waits_for_its_rest_but_not_for_ever(site):
    stub = {"queue": "", "provisional": True}
    site.jobs = [run(1, NOW - 9 * HOUR, **stub), run(2, NOW - 20 * HOUR, **stub)]
    assert site.count() == 0
    site.jobs[0] = run(1, NOW - 9 * HOUR, count=18)
    site.restart()
    assert site.count(after=60) == 18
    assert site.count(after=600) == site.count(after=60) == 19
    assert {key[2]: n for key, n in site.totals().items()} == {"cpu": 18, "": 1}
    assert len(site.windows) == 1


@pytest.mark.parametrize("step", [HOUR, -HOUR])
def test_a_provisional_record_is_not_aged_by_a_step_of_the_clock_after_its_reading(site, step):
    site.jobs = [run(1, NOW - 10, queue="", provisional=True)]
    site.poll()
    with site.clock():
        site.cluster.collect("history")
        site.jobs, site.clock_error = [run(1, NOW - 10)], step
        site.cluster.collect("runs")
    site.clock_error = 0
    site.poll(after=60)
    assert site.totals() == {("ada", "bio", "cpu", "completed"): 1}


def test_a_steady_poll_is_one_short_question(site):
    site.poll()
    site.poll(after=60)
    assert site.windows == [(NOW - 900, NOW + 60)]


def test_days_of_downtime_are_caught_up_in_bounded_windows(site):
    site.poll()
    site.jobs = [run(n, NOW + n * HOUR) for n in range(1, 100)]
    site.restart()
    assert site.count(after=100 * HOUR) == 99
    assert max(end - start for start, end in site.windows) <= DAY


def test_records_held_back_by_a_backlog_are_read_once_it_clears(site):
    site.poll()
    site.has_backlog = True
    for _ in range(3):
        assert site.count(after=HOUR) == 0
    site.jobs = [run(1, NOW + 30)]
    site.has_backlog = False
    assert site.count(after=60) == 1


def test_a_record_that_is_late_for_no_known_reason_is_found_by_the_sweep(site):
    site.poll()
    site.jobs = [run(1, NOW - 20 * HOUR)]
    assert site.count(after=60) == 0
    assert site.count(after=6 * HOUR) == 1


@pytest.mark.parametrize("step", [-HOUR, HOUR, -3 * DAY])
def test_a_stepped_clock_loses_and_repeats_nothing(site, step):
    site.jobs = [run(1, NOW - 5)]
    assert site.count() == site.count(after=step) == 1
    site.jobs.append(run(2, site.now + 30))
    assert site.count(after=60) == site.count(after=HOUR) == 2


def test_a_bad_record_alone_in_its_window_blocks_no_later_one(site):
    site.jobs = [run(1, NOW - 10)]
    answer = site.history

    def history(start, end):
        listing = answer(start, end)
        if start <= NOW - 23 * HOUR <= end:
            listing.skip("bad_value", "job 2")
        return listing.checked()

    site.history = history
    assert site.poll().health["runs"].skipped["unreadable"] == 1
    assert site.count() == 1


def test_the_file_stays_bounded(tmp_path):
    site = Site(tmp_path, keep_runs=3 * DAY)
    for day in range(40):
        site.jobs = [run(f"{day}.{n}", site.now + n + 1, user=f"u{day}") for n in range(10)]
        site.poll(after=DAY)
    assert 20 <= site.rows("runs") <= 40
    assert {key[0] for key in site.totals()} == {f"u{day}" for day in range(3, 40)}


def test_past_its_size_the_file_loses_its_oldest_runs_and_counts_none_again(tmp_path):
    site, chance = Site(tmp_path, max_ledger_size=400_000), random.Random(1)
    sizes = []
    for day in range(20):
        names = enumerate(chance.randbytes(250).hex() for _ in range(100))  # these do not shrink
        site.jobs += [run(f"{day}.{n}", site.now + n + 1, name=name) for n, name in names]
        assert site.count(after=DAY) == len(site.jobs)
        sizes.append(site.ledger.path.stat().st_size)
    assert 200 <= site.rows("runs") < 800
    assert sizes[-1] == sizes[-5]  # it grows only during the week's notice


def test_runs_that_are_read_again_for_a_new_consumer_are_not_counted_again(tmp_path):
    site = Site(tmp_path, keep_runs=DAY)
    for day in range(14):
        site.jobs.append(run(day, site.now + 1))
        site.poll(after=DAY)
    assert site.rows("runs") < 6
    site.restart(azure=azure_at(3600))
    assert site.count() == 14
    assert site.scrape().total("hpc_azure_cost_total") == 14 * 50


def test_a_run_that_cannot_be_stored_or_counted_is_skipped(site):
    site.jobs = [
        run(1, NOW - 9, memory=1 << 70),
        run(2, NOW - 9, cpus="4", cpu_used=1),
        run(3, NOW - 9),
    ]
    health = site.poll().health
    assert (health["runs"].skipped["bad_value"], health["ledger"].skipped["bad_value"]) == (1, 1)
    assert site.count() == 1


def test_under_drop_labels_a_sum_does_not_fall_when_one_user_goes_idle(tmp_path):
    site = Site(tmp_path, drop_labels=frozenset(["user"]))
    site.jobs = [run(1, NOW, user="gone"), run(2, NOW + 30 * DAY)]
    counts = [site.count(after=DAY * bool(day)) for day in range(68)]
    assert counts == [1] * 30 + [2] * 37 + [0]


def test_what_a_process_with_a_slower_clock_stores_is_served_at_once(tmp_path):
    ahead, behind = Site(tmp_path), Site(tmp_path)
    ahead.jobs = [run(1, NOW)]
    behind.jobs = [*ahead.jobs, run(2, NOW)]
    assert ahead.count(after=600) == 1
    assert behind.count() == 2
    assert ahead.count() == 2


def _poll_often(folder):
    site = Site(folder)
    site.jobs = [run(n, NOW + n) for n in range(600)]
    return [site.count(after=30) for _ in range(20)]


def test_two_processes_on_one_folder(tmp_path):
    context = multiprocessing.get_context("fork")
    with ProcessPoolExecutor(2, context) as pool:
        for counts in pool.map(_poll_often, [tmp_path] * 2):
            assert counts == sorted(counts)
            assert counts[-1] == 600


@pytest.mark.slow
@given(st.lists(st.tuples(st.sampled_from([1, 60, 2000, DAY, 9 * DAY]), st.booleans()), max_size=8))
def test_any_gaps_and_restarts_count_every_run_once(tmp_path_factory, steps):
    site = Site(tmp_path_factory.mktemp("ledger"))
    site.poll()
    for gap, restart in steps:
        site.jobs += [run(len(site.jobs) + n, site.now + gap * n // 2) for n in range(3)]
        if restart:
            site.restart()
        assert site.count(after=gap) == len(site.jobs)
