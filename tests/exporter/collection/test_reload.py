"""What the stored figures show across reloads and outages. A run costs 50 USD."""

import sqlite3
from contextlib import closing

import pytest
from msgspec.structs import replace

from hpc_collectors.errors import CollectionError
from hpc_exporter.cost.counter import CostCounter
from hpc_exporter.ledger.finished import Tally
from tests.support.history import DAY, HOUR, NOW, Site, azure_at, run

AZURE = azure_at(3600)
RUNNING = replace(run("r", NOW), state="running", ended=None, started=NOW - 100, elapsed=100)


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    site.jobs = [run(1, NOW - 10), run(2, NOW - 10 * DAY), run("last month", NOW - 20 * DAY)]
    return site


def shown(site, after=60):
    """Finished jobs, the cost counter and the month so far."""
    site.poll(after)
    scrape = site.scrape()
    names = ("finished_jobs_total", "azure_cost_total", "azure_cost_month_to_date")
    return tuple(scrape.total(f"hpc_{name}") for name in names)


def refuse_before(site, moment):
    def history(start, end):
        if start < moment:
            raise CollectionError("slurmdbd is down")
        return Site.history(site, start, end)

    site.history = history


def test_counters_that_are_turned_off_and_on_never_show_0(site):
    site.reload(azure=AZURE)
    assert shown(site) == (1, 100, 100)
    site.reload(azure=None, collectors={"history": False})
    assert shown(site) == (None, None, None)
    site.reload(azure=AZURE, collectors={})
    site.scrape()
    assert shown(site) == (1, 100, 100)


def test_the_months_backfill_never_shows_as_fresh_spending(site):
    assert shown(site) == (1, None, None)
    refuse_before(site, NOW - 2 * DAY)
    site.reload(azure=AZURE)
    assert shown(site) == (1, None, None)
    del site.history
    assert shown(site) == (1, 100, 100)


def test_a_first_start_without_history_shows_no_month_so_far(site):
    site.active = [RUNNING]
    site.restart(azure=AZURE)
    refuse_before(site, NOW + DAY)
    assert shown(site) == (None, None, None)
    assert site.scrape().total("hpc_azure_cost_per_hour") == 3600
    del site.history
    assert shown(site) == (1, 200, 200)


def test_a_long_outage_withdraws_the_month_so_far_but_no_counter(site):
    site.restart(azure=AZURE)
    shown(site)
    refuse_before(site, NOW + DAY)
    assert shown(site, after=1800) == (1, 100, 100)
    assert shown(site, after=HOUR) == (1, 100, None)


def test_a_new_series_delay_takes_effect_at_a_reload(site):
    shown(site)
    site.config = replace(site.config, new_series_delay=0)
    site.reload()
    site.scrape()
    site.jobs.append(run(3, NOW + 70, user="new"))
    assert shown(site)[0] == 2


def test_a_new_currency_takes_the_month_along_and_not_the_old_price(site):
    site.restart(azure=AZURE)
    shown(site)
    site.reload(azure=azure_at(1800, currency="EUR"))
    assert site.scrape().by("hpc_azure_price_per_hour", "currency") == {"EUR": 1800}
    shown(site)
    assert site.scrape().by("hpc_azure_cost_month_to_date", "currency") == {"EUR": 50, "USD": 0}


def test_a_reload_keeps_the_data_of_the_collectors_that_it_does_not_concern(site):
    site.active = [RUNNING]
    shown(site)
    site.reload(azure=AZURE)
    assert site.scrape().total("hpc_jobs") == 1
    site.reload(ssh="elsewhere")
    assert site.scrape().total("hpc_jobs") is None


@pytest.mark.parametrize(
    ("broken", "collector", "expected"),
    [((CostCounter, "charge_running"), "cost", (2, 100)), ((Tally, "amounts"), "ledger", (1, 150))],
)
def test_a_fault_in_one_consumer_holds_up_no_other(site, monkeypatch, broken, collector, expected):
    site.restart(azure=AZURE)
    shown(site)
    site.jobs.append(run(3, NOW + 70))
    with monkeypatch.context() as patch:
        patch.setattr(*broken, lambda *_: 1 / 0)
        assert shown(site)[:2] == expected
        assert site.scrape().total("hpc_collector_up", collector=collector) == 0
    assert shown(site)[:2] == (2, 150)


def test_charges_are_pruned_without_history(site):
    site.active = [RUNNING]
    site.restart(azure=AZURE, collectors={"history": False})
    assert shown(site) == (None, 100, 100)
    site.active = []
    for _ in range(38):
        site.poll(after=DAY)
    with closing(sqlite3.connect(site.ledger.path)) as db:
        assert db.execute("SELECT * FROM charges").fetchall() == []


def test_the_leaderboard_is_withdrawn_without_the_queue(site):
    site.restart(collectors={"queue": False})
    assert site.poll().history.records
    assert site.scrape().total("hpc_leaderboard_jobs") is None
