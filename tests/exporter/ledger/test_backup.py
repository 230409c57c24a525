import os
import shutil
import threading

import pytest

from hpc_collectors.records import Listing
from hpc_exporter.ledger import checkup, runs
from hpc_exporter.ledger.backup import back_up
from hpc_exporter.ledger.store import Ledger, LedgerError
from tests.support.history import DAY, NOW, Site, run
from tests.support.replay import FIXTURES


@pytest.fixture
def site(program):
    site = Site(program.state)
    site.jobs = [run(n, NOW - 2000 - n) for n in range(3)]
    assert site.count() == 3
    return site


def test_a_backup_is_private_and_restores_what_the_scheduler_has_forgotten(program, site):
    done, copy = program.run("backup", "copy"), program.folder / "copy"
    assert (done.returncode, done.stderr) == (0, "")
    assert str(site.ledger.path) in done.stdout
    assert copy.stat().st_mode & 0o777 == 0o600
    shutil.copyfile(copy, site.ledger.path)
    site.jobs = [run(3, NOW + 30)]
    site.restart()
    assert site.count(after=60) == 4
    assert site.report(NOW - DAY, asks=False) == (["0", "1", "2", "3"], [])


def test_the_ledger_itself_is_refused_under_any_name(program, site):
    (program.folder / "link").symlink_to(site.ledger.path)
    for name in ("link", f"{site.ledger.path}-journal"):
        done = program.run("backup", name)
        assert done.returncode == 2
        assert "is the ledger itself" in done.stderr


def test_without_a_ledger_nothing_is_made(program):
    done = program.run("backup", "copy")
    assert done.returncode == 1
    assert "found no ledger" in done.stderr
    assert os.listdir(program.folder) == []


@pytest.mark.parametrize("version", [1, 2])
def test_an_earlier_format_is_copied_as_it_is(tmp_path, version):
    old = FIXTURES / "ledger" / f"format-{version}.sqlite"
    ledger = Ledger(tmp_path, converts=False)
    shutil.copyfile(old, ledger.path)
    assert back_up(ledger, tmp_path / "copy") == []
    assert ledger.path.read_bytes() == old.read_bytes()
    assert (tmp_path / "copy").read_bytes()[100:] == old.read_bytes()[100:]


def test_a_damaged_ledger_leaves_the_last_backup_alone(site, tmp_path):
    (folder := tmp_path / "backups").mkdir()
    reader = Ledger(site.ledger.path.parent, converts=False)
    site.sql("UPDATE runs SET record = NULL WHERE seq = 1")
    assert "1 damaged run" in back_up(reader, folder / "copy")[0]
    last = (folder / "copy").read_bytes()
    ((page,),) = site.sql("SELECT rootpage FROM sqlite_master WHERE name = 'runs'")
    site.ledger.path.write_bytes(last[: (page - 1) * 4096] + bytes(4096) + last[page * 4096 :])
    with pytest.raises(LedgerError, match=r"ledger\.sqlite is damaged"):
        back_up(reader, folder / "copy")
    assert {file.name: file.read_bytes() for file in folder.iterdir()} == {"copy": last}


def test_a_backup_beside_a_writer_holds_whole_transactions(site, tmp_path):
    def write():
        for first in range(10, 400, 10):
            with site.ledger.transaction() as db:
                runs.add(db, "c", [run(first + n, NOW) for n in range(10)], Listing())

    writer, copy = threading.Thread(target=write), Site(tmp_path)
    writer.start()
    for _ in range(4):
        back_up(Ledger(site.ledger.path.parent, converts=False), copy.ledger.path)
        assert (copy.rows("runs") % 10, checkup.problems(copy.ledger)) == (3, [])
    writer.join()
    assert site.rows("runs") == 393
