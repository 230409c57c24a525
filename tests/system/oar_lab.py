"""A real OAR with PostgreSQL on loopback, loaded with a varied workload."""

import json
import re
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.program import eventually
from tests.system.locks import machine_lock

SCRIPT = Path(__file__).parent / "lab" / "oar-lab"
CONF = Path("/etc/oar/oar.conf")
_PSQL = ("psql", "-XqAt", "-v", "ON_ERROR_STOP=1", "-h", "127.0.0.1", "-p", "15432", "-U", "oar")


def _run(*argv, cwd="/"):
    done = subprocess.run(argv, cwd=cwd, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, f"{argv}: {done.stdout}{done.stderr}"
    return done.stdout


def change(statement):
    _run(*_PSQL, "-c", statement)


class OarLab:
    def __init__(self, folder):
        self.folder = folder

    def do(self, action):
        _run(SCRIPT, action, self.folder)

    def sql(self, query):
        """The rows, as tuples of numbers and strings."""
        text = _run(*_PSQL, "-c", f"SELECT coalesce(json_agg(found), '[]') FROM ({query}) found")
        return [
            tuple(value for _, value in row) for row in json.loads(text, object_pairs_hook=list)
        ]

    def run(self, *argv, user="oaruser1"):
        return _run("runuser", "-u", user, "--", *argv, cwd=self.folder / "work")

    def submit(self, *args, user="oaruser1"):
        # Without -d, oarsub goes by $PWD, which is still the checkout.
        said = self.run("oarsub", "-d", self.folder / "work", *args, user=user)
        return re.search(r"OAR_JOB_ID=(\d+)", said)[1]

    def job_id(self, name):
        return str(self.sql(f"SELECT min(job_id) FROM jobs WHERE job_name = '{name}'")[0][0])

    @contextmanager
    def emptied(self):
        """A new cluster without jobs, after which the workload is loaded anew."""
        for action in ("down", "up"):
            self.do(action)
        try:
            yield self
        finally:
            for action in ("down", "up", "load"):
                self.do(action)

    @contextmanager
    def unreachable(self, node):
        (flag := self.folder / f"unreachable-{node}").touch()
        try:
            yield
        finally:
            flag.unlink()

    @contextmanager
    def database_stopped(self):
        self.do("stop-db")
        try:
            yield
        finally:
            self.do("start-db")


@pytest.fixture(scope="session")
def oar_lab():
    """Shared by all tests: leave its queue as you found it."""

    def no_lab_is_up():  # one that was started by hand holds no lock
        first_line = CONF.read_text().partition("\n")[0]
        assert not first_line.startswith("# oar-lab "), f"another lab is up: {first_line}"

    # pytest does not call conftest's hook, which locks the others, for a fixture of the session.
    with machine_lock("oar-lab"):
        eventually(no_lab_is_up, seconds=300, pause=1)
        lab = OarLab(Path(tempfile.mkdtemp(prefix="oar-lab-", dir="/tmp")))
        try:
            lab.do("up")
            lab.do("load")
            yield lab
        finally:
            lab.do("down")
            shutil.rmtree(lab.folder)
