"""`cost` on the demo's Slurm: with a daemon's ledger it gives what it gives from sacct alone."""

import json
import time
from unittest.mock import patch

import pytest
from msgspec.structs import replace

from hpc_collectors.errors import CollectionError
from hpc_collectors.slurm import sacct
from hpc_exporter.cli.main import main
from hpc_exporter.config.values import Period
from hpc_exporter.demo import site
from hpc_exporter.demo.slurm import SimulatedSlurm
from tests.support.azure import read_csv

DAY = 86400


class Demo:
    def __init__(self, folder, capsys):
        self.folder, self._capsys = folder, capsys
        self.today = int(time.time()) // DAY * DAY

    def run(self, *argv, state="state", code=0):
        demo = ("--demo", "--demo.jobs", "3", "--state-dir", str(self.folder / state))
        assert main([*argv, *demo]) == code
        return self._capsys.readouterr().out

    def fill_ledger(self, since):
        with patch("hpc_exporter.collection.history_plan.month_start", lambda _: since):
            self.run("once")

    def report(self, *options, **keys):
        """Of yesterday, so that nothing grows meanwhile."""
        day = time.strftime("%F", time.gmtime(self.today - DAY))
        argv = ("cost", "-s", day, "-e", day, "-o", str(self.folder / "out"), "--json")
        summary = json.loads(self.run(*argv, *options, **keys))
        rows = read_csv(self.folder / "out" / "jobs.csv")
        return summary, sorted(rows, key=lambda row: row["jobid"])


@pytest.fixture
def demo(tmp_path, capsys, monkeypatch):
    (slurm,) = (replace(c, backfill=Period(60)) for c in site.CLUSTERS if c.azure)
    monkeypatch.setattr(site, "CLUSTERS", (slurm,))
    return Demo(tmp_path, capsys)


def with_sacct(answer):
    """`answer` changes the lines that sacct prints."""
    usual = SimulatedSlurm.answer

    def changed(self, command, now):
        lines = usual(self, command, now)
        return answer(lines) if command.tool == "sacct" and "-e" not in command.args else lines

    return patch.object(SimulatedSlurm, "answer", changed)


def purged(lines):
    return [next(iter(lines))]


def down(lines):
    raise CollectionError("slurmdbd is down")


@pytest.mark.parametrize(
    ("has_endings", "options"), [(True, ()), (False, ()), (True, ("-f", "jobid,nodelist"))]
)
def test_the_same_files_and_sums(demo, has_endings, options):
    with patch.object(sacct, "_ending", sacct._ending if has_endings else lambda *_: None):
        demo.fill_ledger(since=demo.today - DAY // 4)
    summary, rows = demo.report(*options)
    expected, expected_rows = demo.report(*options, state="none")
    assert rows == expected_rows and len(rows) > 10
    assert (summary["jobs"], summary["missing"]) == (expected["jobs"], expected["missing"])
    assert summary["cost"] == pytest.approx(expected["cost"])


def test_the_ledger_has_what_sacct_has_lost(demo):
    demo.fill_ledger(since=demo.today - DAY)
    finished = [row for row in demo.report()[1] if row["end"] != "Unknown"]
    with with_sacct(purged):
        assert demo.report()[1] == finished != []
        summary, rows = demo.report("-f", "jobid,nodelist")
    assert [(r["jobid"], r["nodelist"]) for r in rows] == [(r["jobid"], "") for r in finished]
    assert "some jobs lack nodelist: sacct no longer has them" in summary["problems"]
    with with_sacct(down):
        summary, rows = demo.report(code=1)
    assert rows == finished
    assert "jobs that have not ended are missing: sacct: slurmdbd is down" in summary["problems"]


def test_usage_gives_each_user_the_same_cost(demo):
    demo.fill_ledger(since=demo.today - DAY)
    summary, _ = demo.report()
    day = summary["start"][:10]
    (usage,) = json.loads(demo.run("usage", "-s", day, "-e", day, "--by", "user", "--json"))
    assert {row["user"]: row["cost"] for row in usage["rows"] if row["cost"]} == {
        entry["user"]: pytest.approx(entry["cost"], abs=0.01) for entry in summary["users"]
    }
