import signal
import sqlite3
from contextlib import closing

import pytest

from hpc_exporter.ledger import checkup
from tests.support.history import NOW, Site, run


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    site.jobs = [run(1, NOW - 10)]
    assert site.count() == 1
    return site


def test_a_newer_format_is_refused_and_left_alone(site):
    with closing(sqlite3.connect(site.ledger.path)) as db:
        db.execute("PRAGMA user_version = 4")
    before = site.ledger.path.read_bytes()
    site.restart()
    snapshot = site.poll()
    assert "format 4, newer" in snapshot.health["ledger"].last_error
    assert "format 4, newer" in checkup.problems(site.ledger)[0]
    assert len(snapshot.history.records) == 1
    assert site.ledger.path.read_bytes() == before


@pytest.mark.parametrize(
    "damage",
    [lambda data: b"junk" * 2000, lambda data: data[:4096] + b"\xff" * (len(data) - 4096)],
    ids=["header", "pages"],
)
def test_a_damaged_file_is_set_aside(site, damage, caplog):
    damaged = damage(site.ledger.path.read_bytes())
    site.ledger.path.write_bytes(damaged)
    assert "DAMAGED" in site.poll().health["runs"].last_error
    (aside,) = site.ledger.path.parent.glob("*.damaged-*")
    assert aside.read_bytes() == damaged
    assert any(r.levelname == "CRITICAL" and aside.name in r.message for r in caplog.records)
    assert site.count() == 1


def test_a_failed_transaction_stores_nothing(site):
    with pytest.raises(RuntimeError), site.ledger.transaction() as db:
        db.execute("DELETE FROM totals")
        raise RuntimeError
    assert site.count() == 1


def test_ctrl_z_takes_effect_when_the_file_is_unlocked(site):
    events = []
    usual = signal.signal(signal.SIGTSTP, lambda *_: events.append("suspended"))
    with site.ledger.transaction(write=False):
        signal.raise_signal(signal.SIGTSTP)
        events.append("read")
    signal.signal(signal.SIGTSTP, usual)
    assert events == ["read", "suspended"]


def test_a_folder_that_cannot_be_made_stops_only_the_counters(tmp_path):
    (tmp_path / "file").touch()
    site = Site(tmp_path / "file" / "state")
    site.jobs = [run(1, NOW)]
    snapshot = site.poll()
    assert "Not a directory" in snapshot.health["ledger"].last_error
    assert snapshot.health["history"].up
    assert len(snapshot.history.records) == 1
