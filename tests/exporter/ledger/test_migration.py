"""A ledger that release f4437cc wrote opens whole."""

import multiprocessing
import os
import shutil
import signal
import sqlite3
from contextlib import closing

import pytest
from msgspec.structs import replace

from hpc_collectors.errors import CollectionError
from hpc_exporter.config.azure import Rate
from hpc_exporter.ledger import notices
from hpc_exporter.ledger.store import Ledger
from tests.fixtures.ledger.format_1 import AZURE, ENDED, HOUR, NOW, RUNNING, UNPRICED, job
from tests.support.history import Site
from tests.support.replay import FIXTURES
from tests.support.scrape import Scrape

OLD_FILE = FIXTURES / "ledger" / "format-1.sqlite"
OLD_SCRAPE = Scrape((FIXTURES / "ledger" / "format-1.prom").read_text())


def upgraded(folder):
    folder.mkdir(exist_ok=True)
    shutil.copyfile(OLD_FILE, folder / "ledger.sqlite")
    site = Site(folder, new_series_delay=0)
    site.jobs, site.active = list(ENDED), list(RUNNING)
    site.restart(azure=AZURE)
    return site


@pytest.fixture
def site(tmp_path):
    return upgraded(tmp_path)


def series(scrape):
    names = {sample.name for sample in OLD_SCRAPE.samples}
    return {(s.name, *sorted(s.labels.items())): s.value for s in scrape.samples if s.name in names}


def content(path):
    with closing(sqlite3.connect(path)) as db:
        return db.execute("PRAGMA user_version").fetchone(), list(db.iterdump())


def test_every_total_is_the_same_and_the_old_file_is_kept(site):
    for _ in range(2):
        assert all(health.up for health in site.once().health.values())
        assert series(site.scrape()) == series(OLD_SCRAPE)
    assert content(site.ledger.path)[0] == (3,)
    assert content(f"{site.ledger.path}.format-1") == content(OLD_FILE)


def test_the_totals_show_while_the_scheduler_is_down(site):
    def history(start, end):
        raise CollectionError("down")

    site.history = history
    site.poll()
    assert series(site.scrape()) == series(OLD_SCRAPE)


def test_only_what_follows_is_counted_and_charged(site):
    site.jobs[-1] = replace(ENDED[-1], provisional=False)
    site.jobs += [job("5", NOW - 2 * HOUR, 3)]
    site.active = [replace(RUNNING[1], elapsed=8 * HOUR)]
    site.restart(azure=replace(AZURE, rates=(*AZURE.rates, Rate(**UNPRICED, per_hour=100))))
    site.poll(after=2 * HOUR)
    site.poll(after=7 * HOUR)  # with a rereading of the last day
    scrape = site.scrape()
    assert (
        scrape.total("hpc_finished_jobs_total") == OLD_SCRAPE.total("hpc_finished_jobs_total") + 2
    )
    # The stub's hour, one more of job 5, two more of job 9, and the run that waited for its price.
    added = 1 + 1 + 2 + 3 * 100
    assert scrape.total("hpc_azure_cost_total") == OLD_SCRAPE.total("hpc_azure_cost_total") + added


def test_nothing_is_mailed_again(site):
    told, new = (notices.Notice("c", running.run, "low_cpu") for running in reversed(RUNNING))
    assert notices.claim(site.ledger, [told, new], NOW + HOUR) == {new}


def test_a_migrated_file_has_the_tables_of_a_new_one(site, tmp_path):
    def tables(ledger):
        with ledger.transaction(write=False) as db:
            names = db.execute("SELECT name FROM sqlite_master").fetchall()
            return {n: db.execute(f"PRAGMA table_info('{n}')").fetchall() for (n,) in names}

    assert tables(site.ledger) == tables(Ledger(tmp_path / "new"))


def _migrate_until_killed(folder, statements):
    connect, left = sqlite3.connect, iter(range(statements))

    def count(_):
        if next(left, None) is None:
            os.kill(os.getpid(), signal.SIGKILL)

    def traced(*args, **keywords):
        db = connect(*args, **keywords)
        db.execute("PRAGMA cache_size = 1")  # so that changed pages reach the file early
        db.set_trace_callback(count)
        return db

    sqlite3.connect = traced
    with Ledger(folder).transaction():
        pass


def test_kill_9_during_the_migration_loses_nothing(tmp_path):
    formats_left = set()
    for statements in range(0, 200, 3):
        site = upgraded(tmp_path / str(statements))
        process = multiprocessing.get_context("fork").Process(
            target=_migrate_until_killed, args=(site.ledger.path.parent, statements)
        )
        process.start()
        process.join()
        formats_left.add(content(site.ledger.path)[0])
        site.poll()
        assert series(site.scrape()) == series(OLD_SCRAPE)
        assert content(f"{site.ledger.path}.format-1") == content(OLD_FILE)
        if process.exitcode == 0:
            break
    assert formats_left == {(1,), (3,)}
