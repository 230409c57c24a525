"""`usage` says the same from the digests of busy hours as from the records."""

import random
import re
from unittest.mock import Mock, patch

import pytest
from msgspec.structs import replace

from hpc_collectors.records import Ending, Listing, Selection
from hpc_collectors.spans import Span
from hpc_exporter.config.accounts import Account
from hpc_exporter.config.schema import UnitPrice
from hpc_exporter.config.waste import Queue
from hpc_exporter.ledger import progress, runs
from hpc_exporter.ledger.store import LedgerError
from hpc_exporter.reports.usage.digested import Summer
from hpc_exporter.view.asker import Asker
from hpc_exporter.view.restricted import view_for
from tests.exporter.reports.test_usage import Command
from tests.support.history import DAY, HOUR, NOW, Site, run
from tests.support.old_ledger import write_format_2

FIRST = NOW - DAY - 10 * HOUR  # 22:00
DAYS = ("-s", "2027-01-13", "-e", "2027-01-14")
USUAL = [run(n, FIRST + n * 60) for n in range(240)]  # 200 CPU seconds each, in four hours
CHOICES = {
    "user": ["ada", "bob"],
    "account": ["bio", "geo"],
    "queue": ["cpu", "gpu", "big"],
    "qos": ["", "high"],
    "state": ["completed", "failed"],
    "cpus": [2, 2, 2, 2, 8, None],
    "usable_cpus": [None, None, 1],
    "memory": [1 << 32, 1 << 32, None],
    "billing": [None, None, 2.5],
    "gpus": [(), (), (), (("a100", 1), ("", 2))],
    "shares_gpu": [False] * 5 + [True],
    "hosts": [(), ("n1",), ("n1", "n2"), ("n 3",)],
    "elapsed": [None, 0, 10, 30, 40, 50, 50, 50, 70],
    "sampled_at": [None] * 9 + [20],
    "cpu_used": [None, 0, 7.5, 20, 80],
    "memory_used": [None, 1 << 20, 1 << 30],
    "gpu_used": [None, None, 12.5],
    "gpu_idle_for": [None, 50],
    "whole_nodes": [False, True],
    "ending": [None, Ending(energy=9000), Ending(energy=500, state_word="RESIZING")],
}


def varied():
    """Each shape comes several times, so that runs are added up."""
    chance = random.Random(1)
    kinds = [{name: chance.choice(some) for name, some in CHOICES.items()} for _ in range(70)]
    for number in range(330):
        job = run(number, FIRST + number * 45, **chance.choice(kinds))
        job.submitted = chance.choice([None, *range(job.ended - 900, job.ended - 890)])
        job.started = chance.choice([None, job.ended - 2 * HOUR, *[job.started] * 8])
        job.elapsed = job.elapsed and job.elapsed + number % 3
        yield job


def store(site, jobs):
    site.jobs += jobs
    with site.ledger.transaction() as db:
        runs.add(db, "c", [*jobs, run(999, NOW - 1)], Listing())
        read = progress.Progress(kept_from=0, read_to=NOW, clear_at=NOW, swept_at=NOW)
        progress.save(db, "c", read)


def hours_digested(site):
    rows = site.sql("SELECT hour FROM digests WHERE runs IS NOT NULL ORDER BY hour")
    return [(hour - FIRST) // HOUR for (hour,) in rows]


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture
def usage(site, capsys):
    return Command(site, capsys)


def cpu_seconds(usage):
    return round(usage.json(*DAYS)["total"]["cpu_hours"] * 3600)


def test_every_form_is_the_same_as_from_the_records(site, usage, tmp_path):
    queues = {"gpu": Queue(gpu_rate=3, watts_per_gpu=300), "big": Queue(1 << 30, watts_per_cpu=5)}
    site.restart(queues=queues, price_per_service_unit=UnitPrice(0.5, "EUR"))
    store(site, list(varied()))
    page = tmp_path / "page.html"

    def answers():
        for options in (
            ["--by=day,user,queue,qos,state,size"],
            ["--by=node,gpu_type", "--account=geo", "--queue=gpu,big"],
            ["--by=month", "--timezone=America/St_Johns"],
            ["--by=day", "--timezone=Atlantic/Azores", "--html", page],
        ):
            yield usage.text("--csv", *DAYS, *options), usage.errors
        yield re.sub("Made on .*", "", page.read_text())

    with patch.object(Summer, "add", autospec=True, side_effect=Summer.add) as add:
        digested = list(answers())
    assert add.call_count == 4 * 4
    site.sql("DELETE FROM digests")
    assert digested == list(answers())


def test_a_late_run_a_bill_and_old_age_each_end_a_digest(site, usage):
    store(site, USUAL)
    with site.ledger.transaction() as db:
        before = runs.last_seq(db)
        runs.add(db, "c", [run(500, FIRST + HOUR + 1)], Listing())
    assert (hours_digested(site), cpu_seconds(usage)) == ([0, 2, 3], 241 * 200)
    store(site, [])
    assert (hours_digested(site), cpu_seconds(usage)) == ([0, 1, 2, 3], 241 * 200)
    with patch.object(runs, "last_seq", lambda db: before):  # a report that began before it came
        assert cpu_seconds(usage) == 240 * 200
    with site.ledger.transaction() as db:
        runs.save_bills(db, "c", {USUAL[-1].run: b"bill"})
        runs.drop_before(db, "c", FIRST + 600)
    assert (hours_digested(site), cpu_seconds(usage)) == ([1, 2], 231 * 200)


def test_a_converted_run_is_digested_and_then_its_ending(site, usage, tmp_path):
    jobs = [replace(job, whole_nodes=True) for job in USUAL]
    write_format_2(tmp_path, jobs, 0, NOW)
    site.ledger.prepare()
    assert hours_digested(site) == [0, 1, 2, 3]
    store(site, [replace(job, ending=Ending(energy=3_600_000)) for job in jobs[:70]])
    assert usage.json(*DAYS)["total"]["energy_kwh"] == 70


@pytest.mark.parametrize("change", ["runs = substr(runs, 2)", "runs = 7", "hour = hour - 86400"])
def test_a_damaged_digest_is_passed_over(site, usage, change):
    store(site, USUAL)
    site.sql(f"UPDATE digests SET {change} WHERE hour = ?", FIRST + 3 * HOUR)
    assert cpu_seconds(usage) == 240 * 200


def test_a_finished_run_that_is_still_listed_counts_once(site, usage):
    store(site, USUAL)
    site.active = [replace(USUAL[70], ended=None, state="completing")]
    assert cpu_seconds(usage) == 240 * 200


def test_the_scheduler_goes_on_where_the_ledger_broke_off(site, usage):
    store(site, USUAL)

    def add_two(summer, digest, add=Summer.add):
        if digest.hour == FIRST + 2 * HOUR:
            raise LedgerError("gone")
        add(summer, digest)

    with patch.object(Summer, "add", add_two):
        assert cpu_seconds(usage) == 240 * 200
    assert "the ledger is not used: gone" in usage.errors


def test_a_lead_gets_each_run_once_and_no_digest(site):
    site.restart(accounts={"bio": Account(leads=("ada",))})
    store(site, USUAL)
    view = view_for(Asker("ada"), site.cluster.board.snapshot(), site.ledger)
    summer = Mock(since=lambda digest: 0)
    with site.clock():
        found = view.runs(Span(FIRST, NOW - HOUR), Selection(), hint=runs.Hint(summer=summer))
        assert list(found) == USUAL
