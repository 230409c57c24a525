from unittest.mock import patch

import pytest
from msgspec.structs import replace
from pytest import approx

from hpc_collectors.errors import CollectionError
from hpc_collectors.policies import AccountParent
from hpc_collectors.records import Listing
from hpc_exporter.analysis.spending import Spending
from hpc_exporter.ledger.store import Ledger
from tests.support.allocations import Allocated, allocation, daily, running
from tests.support.history import DAY, HOUR, NOW, Listed, run

USED = "hpc_allocation_used_ratio"


@pytest.fixture
def site(tmp_path):
    site = Allocated(tmp_path)
    site.jobs += daily(20)
    return site


def hours(site, after=0):
    site.poll(after)
    ratio = site.scrape().total(USED, account="life", resource="cpu_hours")
    return ratio and approx(ratio * 5000)


def test_the_metrics_equal_the_command_as_days_pass(site):
    site.active += [running(900)]
    assert hours(site) == 3444
    assert sum(site.totals().values()) == 2  # the counters keep to `backfill`
    site.active.clear()
    for day in range(1, 4):
        site.jobs += [run(1000 + day, NOW + day * DAY, cpus=5000 * day)]
        site.poll(DAY)
        scrape, (row,) = site.scrape(), site.rows()
        assert scrape.total(USED) == approx(row.used / 5000)
        assert scrape.total("hpc_allocation_elapsed_ratio") == approx((344 + 24 * day) / 744, 1e-5)
        assert scrape.total("hpc_allocation_runs_out_timestamp_seconds") == row.runs_out_at > NOW


def test_a_cycle_adds_only_new_runs_however_late_they_come(site):
    assert hours(site) == 3440
    site.jobs += [run(900, NOW - 60, cpus=72)]
    with patch.object(Spending, "add", autospec=True, side_effect=Spending.add) as add:
        assert hours(site, 60) == 3441
    assert [call.args[1].id for call in add.call_args_list] == ["900"]


@pytest.mark.parametrize("leaves_the_queue_first", [True, False])
def test_a_job_that_ends_counts_once_all_the_time(site, leaves_the_queue_first):
    site.active += [job := running(900)]
    steps = [site.active.clear, lambda: site.jobs.append(replace(job, state="failed", ended=NOW))]
    assert hours(site) == 3444
    for step in steps if leaves_the_queue_first else steps[::-1]:
        step()
        assert hours(site, 60) == 3444
    assert hours(site, HOUR) == 3444


def test_the_next_period_begins_at_nothing(site):
    site.grant(
        allocation(last="2027-01-15", cpu_hours=5000), allocation("2027-01-16", cpu_hours=5000)
    )
    assert hours(site) == 3440
    assert hours(site, DAY) == 0
    assert hours(site, 20 * DAY) is None


def test_use_is_absent_while_the_ledger_lacks_a_part_of_the_period(site):
    site.kept = 5 * DAY
    assert hours(site) is None
    assert site.scrape().select("hpc_allocation_elapsed_ratio")
    assert not site.scrape().select("hpc_allocation_runs_out_timestamp_seconds")


def test_it_follows_the_schedulers_tree(site, monkeypatch):
    def tree(_):
        if parent is None:
            raise CollectionError("slurmdbd is down")
        return Listing([AccountParent(account="ml", parent=parent)])

    monkeypatch.setattr(Listed, "collectors", (*Listed.collectors, "account_tree"))
    monkeypatch.setattr(Listed, "account_tree", tree)
    site.restart()
    site.jobs += [run(900, NOW - 3 * DAY, account="ml", cpus=72)]
    for parent, expected in ((None, None), ("root", 3440), ("bio", 3441)):  # noqa: B007
        assert hours(site, 60) == expected


def test_a_replaced_ledger_is_read_anew(site, tmp_path):
    assert hours(site) == 3440
    site.ledger.path.rename(tmp_path / "old")
    site.jobs += [run(900 + n, NOW - 3 * DAY, cpus=72) for n in range(3)]
    Ledger(tmp_path).prepare()
    site.poll(60)
    assert hours(site, 60) == 3443
