"""A real Grid Engine on loopback, loaded with a varied workload."""

import os
import re
import shutil
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.program import eventually, free_port

SCRIPT = Path(__file__).parent / "lab" / "gridengine-lab"
RECORDS = 12  # that the lab's short jobs leave, with a parallel task's and one that never started


class GridEngineLab:
    def __init__(self, folder):
        self.folder = folder
        self.tools = folder / "pkg/usr/lib/gridengine"
        self.accounting = folder / "default/common/accounting"
        self.port = free_port()
        self.env = {
            "SGE_ROOT": str(folder),
            "SGE_QMASTER_PORT": str(self.port),
            "LD_LIBRARY_PATH": str(self.tools),
            "PATH": f"{self.tools}:/usr/bin:/bin",
        }

    def do(self, action, *args):
        ports = {"QMASTER_PORT": str(self.port), "EXECD_PORT": str(free_port())}
        self._run([SCRIPT, action, self.folder, *args], os.environ | ports)

    def run(self, *argv, user=None):
        become = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"] if user else []
        return self._run([*become, *argv], self.env)

    def submit(self, script, *options, user="ge-bob"):
        where = ("-wd", self.folder / "out", "-l", "h_rt=600")
        job = ("-b", "y", "-shell", "n", "/bin/sh", "-c", script)
        return self.run("qsub", "-terse", *where, *options, *job, user=user).strip()

    def qconf(self, option, text):
        """Adds or changes an object, from the text that qconf shows for one."""
        (path := self.folder / "object").write_text(text + "\n")
        self.run("qconf", option, path)

    def add_queue(self, name, **settings):
        """Like all.q, but for these settings."""
        text = self.run("qconf", "-sq", "all.q")
        for key, value in (settings | {"qname": name}).items():
            text = re.sub(rf"(?m)^{key} .*", f"{key} {value}", text)
        self.qconf("-Aq", text)

    def queue(self):
        """The rows of plain qstat, one for each task."""
        rows = (line.split() for line in self.run("qstat", "-u", "*", "-g", "d").splitlines()[2:])
        return [
            {
                "id": row[0],
                "name": row[2],
                "user": row[3],
                "state": row[4],
                "since": time.mktime(time.strptime(f"{row[5]} {row[6]}", "%m/%d/%Y %H:%M:%S")),
                "slots": int(row[8] if "@" in row[7] else row[7]),
            }
            for row in rows
        ]

    def job_id(self, name):
        return next(row["id"] for row in self.queue() if row["name"] == name[:10])

    def qacct(self):
        """The records that qacct can read, which leaves out the one with a line break."""
        parts = self.run("qacct", "-j", "*").split("=" * 62)[1:]
        return [dict(re.findall(r"^(\w+) +(.*?) *$", part, re.MULTILINE)) for part in parts]

    @contextmanager
    def qmaster_stopped(self):
        self.do("down", "qmaster")
        try:
            yield
        finally:
            self.do("up")

    def _run(self, argv, env):
        done = subprocess.run(
            argv, env=env, cwd="/", capture_output=True, text=True, errors="replace", timeout=900
        )
        assert done.returncode == 0, f"{argv}: {done.stdout}{done.stderr}"
        return done.stdout


@contextmanager
def empty_lab():
    lab = GridEngineLab(Path(tempfile.mkdtemp(prefix="gridengine-lab-", dir="/tmp")))
    lab.folder.chmod(0o755)
    try:
        lab.do("up")
        yield lab
    finally:
        if (lab.folder / "env").exists():
            lab.do("down")
        shutil.rmtree(lab.folder)


@pytest.fixture(scope="module")
def gridengine_lab():
    """Shared by the tests of a file: leave its queue as you found it."""

    def has_settled():
        assert len(re.findall(r"^\w+\.q:", lab.accounting.read_text(), re.MULTILINE)) == RECORDS
        assert len(lab.queue()) == 63
        assert "Eqw" in (row["state"] for row in lab.queue())
        assert "error state" in lab.run("qstat", "-j")

    with empty_lab() as lab:
        lab.do("load")
        eventually(has_settled, 180, 0.5)
        yield lab
