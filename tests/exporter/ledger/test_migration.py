"""The ledgers of earlier releases open whole."""

import itertools
import multiprocessing
import os
import shutil
import signal
import socket
import sqlite3
import sys
from contextlib import closing
from unittest.mock import patch

import pytest
from msgspec.structs import replace

from hpc_collectors.errors import CollectionError
from hpc_collectors.records import Listing, Selection
from hpc_collectors.spans import Span
from hpc_exporter.collection.run_reader import RunReader
from hpc_exporter.config.azure import Rate
from hpc_exporter.ledger import notices, runs
from hpc_exporter.ledger.database import bytes_used
from hpc_exporter.ledger.store import Ledger
from tests.fixtures.ledger.format_1 import AZURE, ENDED, HOUR, NOW, RUNNING, UNPRICED, job
from tests.support.history import Site
from tests.support.old_ledger import FORMAT_2, write_format_2
from tests.support.replay import FIXTURES
from tests.support.scrape import Scrape
from tests.support.site_runs import site_run

OLD_FILE = FIXTURES / "ledger" / "format-1.sqlite"
FILE_STEPS = ("os.link", "os.rename", "os.remove")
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


def _migrate_until_killed(folder, steps):
    """A step is a statement, or the linking, renaming or removing of a file."""
    connect, taken = sqlite3.connect, []

    def count(step):
        if len(taken) == steps:
            os.kill(os.getpid(), signal.SIGKILL)
        taken.append("file" if step in FILE_STEPS else "statement")

    def traced(*args, **keywords):
        db = connect(*args, **keywords)
        db.set_trace_callback(count)
        return db

    sqlite3.connect = traced
    sys.addaudithook(lambda event, _: event in FILE_STEPS and count(event))
    with Ledger(folder).transaction():
        (folder / "steps").write_text(" ".join(taken))


def migrated_in_part(folder, old_file, steps):
    folder.mkdir()
    shutil.copyfile(old_file, folder / "ledger.sqlite")
    context = multiprocessing.get_context("fork")
    (process := context.Process(target=_migrate_until_killed, args=(folder, steps))).start()
    process.join()
    return Ledger(folder)


@pytest.mark.parametrize(("version", "old_file"), [(1, OLD_FILE), (2, FORMAT_2)])
def test_kill_9_during_the_migration_loses_nothing(tmp_path, version, old_file):
    with patch("time.time", lambda: NOW), patch("time.sleep"):
        whole = content(migrated_in_part(tmp_path / "whole", old_file, 10_000).path)
        taken, formats_left = (tmp_path / "whole" / "steps").read_text().split(), set()
        on_files = {place for place, step in enumerate(taken) if step == "file"}
        for steps in {*on_files, *range(len(taken) - 1, 0, -len(taken) // 5)}:
            ledger = migrated_in_part(tmp_path / str(steps), old_file, steps)
            formats_left.add(content(ledger.path)[0])
            ledger.prepare()
            assert content(ledger.path) == whole
            kept = ledger.path.with_name(f"ledger.sqlite.format-{version}")
            assert set(ledger.path.parent.iterdir()) == {ledger.path, kept}
            assert kept.read_bytes() == old_file.read_bytes()
    assert formats_left == {(version,), (3,)}


def test_a_reader_converts_nothing_and_format_1_still_records_mail(site):
    reader = site.ledger = Ledger(site.ledger.path.parent, converts=False)
    told, new = (notices.Notice("c", running.run, "low_cpu") for running in reversed(RUNNING))
    with site.clock():
        ended = RunReader(
            "c", site.cluster.scheduler(), reader, Span(NOW - 48 * HOUR, NOW), Selection()
        )
        assert {job.run for job in ended} >= {job.run for job in ENDED[1:]}
    assert "format 1, which holds no runs" in ended.ledger_problem
    assert reader.path.read_bytes() == OLD_FILE.read_bytes()
    assert notices.claim(reader, [told, new], NOW) == {new}
    notices.confirm(reader, [new], NOW)
    assert notices.ever_sent(reader, [told, new]) == {told, new}
    assert content(reader.path)[0] == (1,)


def test_growing_through_the_migration_drops_no_run(tmp_path):
    jobs = [site_run(n, NOW - 300 * HOUR + n * 900) for n in range(1000)]
    size = write_format_2(tmp_path, jobs, 0, NOW).stat().st_size
    with Ledger(tmp_path).transaction() as db:
        runs.add(db, "c", jobs, Listing())  # their endings
        assert runs.bytes_counted(db) <= size < bytes_used(db)
        runs.drop_before(db, "c", NOW)
        assert runs.bytes_counted(db) == bytes_used(db)


def test_a_long_migration_logs_its_progress_and_keeps_systemd_waiting(
    tmp_path, monkeypatch, caplog
):
    write_format_2(tmp_path, [site_run(n, NOW) for n in range(4)], 0, NOW)
    monkeypatch.setenv("NOTIFY_SOCKET", f"@hpc-exporter-test-{os.getpid()}")
    monkeypatch.setattr("time.monotonic", itertools.count(step=11).__next__)
    with socket.socket(type=socket.SOCK_DGRAM, family=socket.AF_UNIX) as systemd:
        systemd.bind(f"\0hpc-exporter-test-{os.getpid()}")
        with caplog.at_level("INFO"):
            Ledger(tmp_path).prepare()
        told = [systemd.recv(200, socket.MSG_DONTWAIT) for _ in range(5)]
    assert all(message.startswith(b"EXTEND_TIMEOUT_USEC=") for message in told)
    assert "converting the ledger: 75% done" in caplog.text
