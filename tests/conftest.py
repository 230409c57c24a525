import gc
import os
import signal
import sqlite3
import sys
from contextlib import suppress
from unittest.mock import patch

import pytest
from hypothesis import settings

from tests.support.program import Program
from tests.support.replay import Replay

pytest.register_assert_rewrite("tests.released.golden")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# Where this is set, each start of the program would compile all of it again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

gc.set_threshold(10_000)

# `make test &` and nohup ignore these, and the programs under test would inherit that.
for number in (signal.SIGINT, signal.SIGHUP):
    if signal.getsignal(number) is signal.SIG_IGN:
        signal.signal(number, lambda *_: None)


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk all tests and modules


@pytest.fixture
def replay(tmp_path):
    return Replay(tmp_path / "bin")


@pytest.fixture(autouse=True)
def own_state_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "xdg"))
    monkeypatch.delenv("STATE_DIRECTORY", raising=False)
    monkeypatch.delenv("HPC_EXPORTER_SERVER", raising=False)


@pytest.fixture(autouse=True, scope="session")
def no_waiting_for_the_disk():
    """Only a power cut would show the difference, and the tests make thousands of transactions."""
    connect = sqlite3.connect

    def connect_unsynced(*args, **keywords):
        db = connect(*args, **keywords)
        with suppress(sqlite3.DatabaseError):  # the code under test must meet a damaged file itself
            db.execute("PRAGMA synchronous = OFF")
        return db

    with patch("sqlite3.connect", connect_unsynced):
        yield


@pytest.fixture
def program(tmp_path):
    folder = tmp_path / "program"
    folder.mkdir()
    program = Program(folder)
    yield program
    program.close()
