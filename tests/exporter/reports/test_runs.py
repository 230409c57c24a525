"""The `runs` command, in this process. Expected values are worked out by hand."""

import csv
import io
import json
import subprocess
from datetime import datetime
from unittest.mock import patch
from zoneinfo import ZoneInfo

import pytest

from hpc_collectors.errors import CollectionError
from hpc_collectors.records import Ending
from hpc_exporter.config.accounts import Account
from hpc_exporter.config.energy import Energy
from hpc_exporter.config.schema import UnitPrice
from hpc_exporter.config.waste import Queue
from hpc_exporter.reports.runs.row import Run
from tests.support import nqstat
from tests.support.history import DAY, HOUR, NOW, Site, azure_at, run
from tests.support.site_runs import site_run

GIB = 1 << 30
TODAY = NOW - 8 * HOUR  # 2027-01-15 00:00 UTC
FIRST_COLUMNS = (
    "cluster,job_id,user,account,queue,qos,name,state,reason,exit_code,submitted,started,ended,"
    "hosts,cpus,gpus,memory_bytes,cpu_hours,gpu_hours,service_units,"
)


class Command:
    def __init__(self, site, capsys):
        self.site, self._capsys = site, capsys

    def text(self, *argv, name="runs"):
        with self.site.clock(), patch("hpc_exporter.config.load.load", lambda *_: self.site.config):
            folder = self.site.ledger.path.parent
            self.code, out, self.errors = nqstat.run(folder, self._capsys, {}, name, *argv)
        return out

    def json(self, *argv, name="runs"):
        (report,) = json.loads(self.text("--json", *argv, name=name))
        return report

    def csv(self, *argv):
        return list(csv.DictReader(io.StringIO(self.text("--csv", *argv)), strict=True))

    def ids(self, *argv):
        return " ".join(sorted(row["job_id"] for row in self.csv(*argv)))


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture
def command(site, capsys):
    return Command(site, capsys)


def test_all_that_is_known_of_a_run(site, command):
    site.restart(
        queues={"gpu": Queue(rate=2, gpu_rate=10, watts_per_cpu=25, watts_per_gpu=200)},
        price_per_service_unit=UnitPrice(0.5, "EUR"),
        energy=Energy(1.5, 200),
    )
    end = Ending(exit_code=3, signal=0, step="0", output_path="/o", error_path="/e", cause="why")
    held = {"queue": "gpu", "memory": 8 * GIB, "gpus": (("a100", 2),), "hosts": ("n1", "n2")}
    used = {"cpu_used": 2 * HOUR, "memory_used": 6 * GIB, "gpu_used": 2 * HOUR, "tasks": 4}
    times = {"submitted": TODAY - 61, "started": TODAY, "elapsed": 2 * HOUR, "time_limit": DAY}
    rest = {"state": "failed", "name": "fit", "qos": "high", "licenses": (("matlab", 2),)}
    site.jobs = [run(7, TODAY + 2 * HOUR, ending=end, nodes=2, **held | used | times | rest)]
    assert command.text("--csv").startswith(FIRST_COLUMNS)
    assert command.text("--csv").splitlines()[1] == (
        '"c","7","ada","bio","gpu","high","fit","failed","exit_code",3,'
        '"2027-01-14T23:58:59+00:00","2027-01-15T00:00:00+00:00","2027-01-15T02:00:00+00:00",'
        '"n1 n2",4,2,8589934592,8.0,4.0,56.0,28.0,"EUR",16.0,1.5,0.3,"estimated",61,7200,86400,2,4,'
        '"a100",7200.0,0.25,6442450944,0.75,0.5,,0,"","","0","why","7","",1,false,false,false,"",'
        '"","matlab:2","","/o","/e"'
    )
    (row,) = command.json()["runs"]
    assert tuple(row) == Run.__struct_fields__
    assert (row["cost"], row["peak_gpu_memory_bytes"], row["resized"]) == (28, None, False)
    assert command.text().splitlines() == [
        "c: runs that ended from 2027-01-08 08:00 to 2027-01-15 08:00 (+00:00)",
        "job  user  queue  ended         elapsed  CPUs  GPUs  reason     name",
        "7    ada   gpu    01-15 02:00  02:00:00     4     2  exit_code  fit",
        "1 run, 8.00 CPU hours, 4.00 GPU hours, 28.00 EUR.",
        "",
    ]
    assert (command.code, command.errors) == (0, "")


def test_unknown_is_empty_and_a_run_that_never_started_held_nothing(site, command):
    site.restart(azure=azure_at(72))
    site.jobs = [
        run(1, NOW - 9),
        run(2, NOW - 8, queue="unpriced", cpus=None),
        run("3_[1-5]", NOW - 7, started=None, elapsed=0, state="cancelled", count=5),
    ]
    columns = ("cpu_hours", "cost", "currency", "energy_kwh", "wait_seconds", "count")
    report = command.json()
    assert [tuple(map(row.get, columns)) for row in report["runs"]] == [
        (200 / 3600, 1, "USD", None, 100, 1),
        (None, None, None, None, 100, 1),
        (0, None, None, None, None, 5),
    ]
    assert report["missing"] == [{"kind": "unpriced", "text": "there is no price for 1 run"}]


def test_its_sums_are_those_of_usage(site, command):
    watts = {"gpu": Queue(watts_per_cpu=5, watts_per_gpu=300), "long": Queue(rate=3)}
    site.restart(
        queues=watts, price_per_service_unit=UnitPrice(0.02, "EUR"), energy=Energy(1.2, 80)
    )
    site.jobs = [site_run(number, NOW - 60 * number - 60) for number in range(150)]
    for job in site.jobs:
        job.whole_nodes = job.cpus > 16
    site.once()
    rows, total = command.csv(), command.json("-s", "2027-01-01", name="usage")["total"]
    total["cost"] = total["costs"]["EUR"]
    assert len(rows) == total["jobs"] == 150
    for (
        column
    ) in "cpu_hours gpu_hours service_units cost memory_gib_hours energy_kwh co2_kg".split():  # noqa: SIM905
        assert sum(float(row[column] or 0) for row in rows) == pytest.approx(total[column])
    counted = site.scrape().by("hpc_energy_joules_total", "source")
    assert counted["measured"] == pytest.approx(
        1.2 * sum(job.ending.energy for job in site.jobs if job.whole_nodes)
    )
    assert sum(counted.values()) / 3.6e6 == pytest.approx(total["energy_kwh"])


@pytest.mark.parametrize("is_stored", [False, True])
def test_filters(site, command, is_stored):
    site.restart(backfill=3 * DAY, accounts={"geo": Account(parent="earth")})
    site.jobs = [
        run(1, TODAY - 1, name="fit[1]", hosts=("n01",)),
        run(2, TODAY, name="fit-2", hosts=("n02", "n03"), state="timeout", user="bob"),
        run(3, TODAY + 1, name="refit", hosts=("n04",), state="failed", account="geo"),
    ]
    if is_stored:
        site.once()
    assert command.ids("-e", "2027-01-14") == "1"  # each is in the one day on which it ended
    assert command.ids("-s", "2027-01-15") == "2 3"
    assert command.ids("--state", "FAILED,timeout") == "2 3"
    assert command.ids("--state", "completed") == "1"
    assert command.ids("--state", "timeout", "--user", "ada") == ""
    assert command.ids("--name", "fit*") == "1 2"
    assert command.ids("--name", "fit[1],fit") == "1"
    assert command.ids("--node", "n[02-03],n04") == "2 3"
    assert command.ids("--node", "n03,n04", "--account", "geo") == "3"
    assert command.ids("--department", "earth") == "3"
    assert command.text("--node", "n9").splitlines()[1] == "None."


@pytest.mark.parametrize(
    ("argv", "says"),
    [
        (("--state", "running"), "expected one of completed"),
        (("--node", "n[1"), "not a list of nodes"),
        (("--node", ""), "expected a name"),
    ],
)
def test_a_wrong_filter(command, capsys, argv, says):
    with pytest.raises(SystemExit, match="2"):
        command.text(*argv)
    assert says in capsys.readouterr().err


@pytest.mark.parametrize("zone", ["Europe/Paris", "Australia/Lord_Howe", "America/St_Johns"])
def test_times_have_the_offset_of_their_own_day(site, command, zone):
    site.jobs = [run(days, NOW - days * DAY + days) for days in (1, 130)]
    rows = command.csv("-s", "2026-09-01", "--timezone", zone)
    ends = {datetime.fromtimestamp(job.ended, ZoneInfo(zone)).isoformat() for job in site.jobs}
    assert {row["ended"] for row in rows} == ends


NAMES = {
    "=cmd|' /C calc'!A0": "'=cmd|' /C calc'!A0",
    "  +1": "'  +1",
    "-c": "'-c",
    "@a": "'@a",
    "a\nb\r\t": r"a\nb\r\t",
    "\x7f": r"\x7f",
    "\x9b\u202e": r"\x9b\u202e",
    **{same: same for same in ('say "hi", ', "a,null", "null", "c:\\", '\\"', "données", "]", "")},
}


def test_names_stay_text_in_every_form(site, command):
    site.jobs = [run(n, NOW - 99 + n, name=name) for n, name in enumerate(NAMES)]
    rows = command.csv()
    assert [row["name"] for row in rows] == list(NAMES.values())
    assert {(row["cpus"], row["error_path"], row["tasks"]) for row in rows} == {("4", "", "")}
    assert [row["name"] for row in command.json()["runs"]] == list(NAMES)
    for form in ((), ("--csv",), ("--json",)):
        assert command.text(*form).replace("\n", "").isprintable()


def test_a_column_widens_under_a_new_header(site, command, monkeypatch):
    monkeypatch.setattr("hpc_exporter.render.terminal._ROWS_OF_ONE_WIDTH", 1)
    site.jobs = [run(name, NOW - 9 + n) for n, name in enumerate((1, 2, 12345, 4))]
    starts = [line[:9] for line in command.text().splitlines()[1:7]]
    assert starts == ["job  user", "1    ada ", "2    ada ", "job    us", "12345  ad", "4      ad"]


@pytest.mark.parametrize("form", [(), ("--csv",), ("--json",)])
def test_anonymous_leaves_no_name_in_any_column_or_note(site, command, form):
    texts = ("cause", "cancelled_by", "failed_node", "output_path", "error_path")
    end = Ending(**dict.fromkeys(texts, "by_secret"), state_word="CANCELLED by secret")
    texts = ("user", "account", "queue", "qos", "name", "reservation", "admin_comment")
    named = dict.fromkeys(texts, "gpu-secret") | {"hosts": ("n1", "secret01"), "ending": end}
    job = run(1, NOW - 6 * DAY, kinds=("secret",), licenses=(("x@secret", 1),), **named)

    def history(start, end):
        if end > NOW - DAY:
            raise CollectionError("sacct -u secret failed")
        return Site.history(site, start, end)

    site.jobs, site.history = [job], history
    shown = command.text("--anonymous", "--user", "gpu-secret", *form)
    assert "user-" in shown
    assert "secret" not in shown + command.errors
    assert (command.code, "runs may be missing" in command.errors) == (1, True)
    assert "secret" in command.text(*form)
    assert "secret" in command.errors


def test_pseudonyms_hold_within_one_call_and_change_nothing_else(site, command):
    usual = {"qos": "normal", "queue": "all.q", "hosts": ("r1i0n3", "gpu-07")}
    site.jobs = [
        run(1, NOW - 3, name="ada", ending=Ending(cancelled_by="ada"), **usual),
        run(2, NOW - 2, name="ada", user="bob", **usual),
        run(3, NOW - 1, name="other", **usual),
    ]
    plain, first, second = command.csv(), command.csv("--anonymous"), command.csv("--anonymous")
    changed = {key for a, b in zip(plain, first, strict=True) for key in a if a[key] != b[key]}
    assert changed == {"user", "account", "name", "cancelled_by"}
    assert first[0]["user"] == first[0]["cancelled_by"] == first[2]["user"] != first[1]["user"]
    assert first[0]["name"] == first[1]["name"] != first[2]["name"]
    assert first[0]["name"][-12:] != first[0]["user"][-12:]
    assert first[0]["user"] != second[0]["user"]


def test_a_closed_pipe_ends_it_quietly(program):
    argv = [*program.argv("runs")[:2], "--demo", "--csv"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(argv, env=program.environment(), **pipes) as process:
        assert process.stdout.readline().decode().startswith(FIRST_COLUMNS)
        process.stdout.close()
        assert process.stderr.read() == b""
