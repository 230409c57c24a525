"""A wrong clock or a slip in the config loses and repeats nothing, and yet old data expires."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from hpc_exporter.config.schema import Config
from tests.support.history import DAY, HOUR, NOW, Site, run


def used_site(folder, **config):
    """It has counted a run for every six hours of the last ten days."""
    site = Site(folder, **config)
    site.jobs = [run(n, NOW - 600 - n * 6 * HOUR) for n in range(39)]
    site.restart(backfill=10 * DAY)
    assert site.count() == 39
    return site


def go_on(site, days, step=DAY):
    for _ in range(days * DAY // step):
        site.jobs.append(run(f"new{len(site.jobs)}", site.now + step // 2))
        site.once(after=step)


def reconfigure(site, **keys):
    site.config = Config(state_dir=site.config.state_dir, **keys)
    site.restart()


ERRORS = st.sampled_from([0, 0, -3 * HOUR, -9 * DAY, -40 * DAY, 20 * HOUR, 3 * DAY, 45 * DAY])


@settings(max_examples=8)
@given(st.lists(st.tuples(ERRORS, st.sampled_from([60, 2 * HOUR, DAY]), st.booleans()), max_size=5))
@example([(45 * DAY, 60, False), (0, 2 * DAY, True)])
@example([(3 * DAY, 60, True), (0, 7 * DAY, True)])  # so the clock is never seen to step back
def test_any_wrong_readings_count_each_run_once_and_delete_none(tmp_path_factory, steps):
    site = used_site(tmp_path_factory.mktemp("ledger"), keep_runs=30 * DAY)
    for site.clock_error, gap, restarts in [*steps, (0, 60, False)]:
        site.jobs.append(run(f"new{len(site.jobs)}", site.now + gap // 2))
        (site.once if restarts else site.poll)(after=gap)
    assert sum(site.totals().values()) == site.rows("runs") == len(site.jobs)
    assert site.report(NOW - 10 * DAY, asks=False) == (sorted(job.id for job in site.jobs), [])


def test_a_slow_clock_brings_back_neither_dropped_runs_nor_older_ones(tmp_path):
    site = used_site(tmp_path, keep_runs=3 * DAY)
    go_on(site, 9)
    assert site.rows("runs") == 4
    site.jobs.append(run("before backfill", NOW - 12 * DAY))
    for site.clock_error in (-9 * DAY, -9 * DAY, -25 * DAY, 0):
        assert site.count(after=60) == 48


def test_a_report_does_not_take_what_a_fast_clock_read_for_read(tmp_path):
    site = used_site(tmp_path)
    site.poll(after=2 * HOUR)
    site.clock_error = 45 * DAY
    site.poll(after=60)
    site.clock_error, site.now = 0, site.now + 5 * DAY
    site.jobs.append(run("since", NOW + DAY))
    assert site.report(NOW) == (["since"], [])


def test_a_first_start_under_a_fast_clock_still_gets_its_backfill(tmp_path):
    site = Site(tmp_path)
    site.jobs, site.clock_error = [run(1, NOW - HOUR)], 45 * DAY
    assert site.count() == 0
    site.clock_error = 0
    assert site.count(after=60) == 1


def test_days_under_a_fast_clock_expire_nothing(tmp_path, caplog):
    site = used_site(tmp_path, keep_runs=30 * DAY)
    site.clock_error = 45 * DAY
    go_on(site, 6)
    assert caplog.text.count("nothing in the ledger expires") == 1
    site.clock_error = 0
    go_on(site, 10)
    assert site.count() == site.rows("runs") == 55


@pytest.mark.parametrize(("step", "days"), [(DAY, 9), (7 * DAY, 63)])
def test_after_a_long_stop_old_data_expires_also_under_cron(tmp_path, caplog, step, days):
    site = used_site(tmp_path, keep_runs=30 * DAY)
    site.jobs = []
    site.once(after=60 * DAY)
    assert site.rows("runs") == 39
    for _ in range(days * DAY // step + 1):
        site.once(after=step)
    assert (site.rows("runs"), site.totals()) == (0, {})
    assert "dropping the runs that ended before" in caplog.text


def test_a_lowered_limit_is_announced_a_week_before_it_drops_a_run(tmp_path, caplog):
    site = used_site(tmp_path, keep_runs=9 * DAY)
    go_on(site, 9)
    held = site.rows("runs")
    assert held < 48
    reconfigure(site, keep_runs=2 * DAY)
    caplog.clear()
    go_on(site, 8)
    assert "the oldest runs will be deleted from 2027-02-01 08:00:00 UTC on" in caplog.text
    assert site.rows("runs") == held + 8
    go_on(site, 1)
    assert site.rows("runs") == 3
