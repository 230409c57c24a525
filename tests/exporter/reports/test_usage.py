"""The `usage` command, in this process. Expected values are worked out by hand."""

import csv
import io
import json
import statistics
from html.parser import HTMLParser
from itertools import pairwise
from unittest.mock import patch

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from hpc_collectors.errors import CollectionError
from hpc_collectors.records import Job
from hpc_collectors.spans import Span
from hpc_exporter.config.schema import ClusterConfig, UnitPrice
from hpc_exporter.config.waste import Queue
from hpc_exporter.ledger import capacity
from hpc_exporter.ledger.capacity import Resources
from tests.support import history, nqstat
from tests.support.history import DAY, HOUR, NOW, Site, azure_at
from tests.support.replay import FIXTURES

JANUARY = 1798761600  # date -ud 2027-01-01 +%s; NOW is on the 15th, at 08:00
DECEMBER = JANUARY - 31 * DAY
EUROS = UnitPrice(0.5, "EUR")


def job(raw_id, started, hours, *, wait=60, running=False, **fields):
    usual = {"user": "ada", "account": "bio", "queue": "cpu", "cpus": 4}
    usual |= {"submitted": started - wait, "started": started, "elapsed": hours * HOUR}
    usual |= {"state": "running" if running else "completed"}
    usual |= {"ended": None if running else started + hours * HOUR}
    return Job(id=str(raw_id), raw_id=str(raw_id), **usual | fields)


class Command:
    """Runs `usage` on a Site, and keeps its exit code and what it said on stderr."""

    def __init__(self, site, capsys):
        self.site, self._capsys = site, capsys

    def text(self, *argv):
        with self.site.clock(), patch("hpc_exporter.config.load.load", lambda *_: self.site.config):
            folder = self.site.ledger.path.parent
            self.code, out, self.errors = nqstat.run(
                folder, self._capsys, {}, "usage", *map(str, argv)
            )
        return out

    def json(self, *argv):
        (report,) = json.loads(self.text("--json", *argv))
        return report

    def rows(self, columns, *argv):
        rows = csv.DictReader(io.StringIO(self.text("--csv", *argv)))
        return [" ".join(row[name] or "-" for name in columns.split()) for row in rows]


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


@pytest.fixture
def command(site, capsys):
    return Command(site, capsys)


def test_last_month_by_account_is_the_default(site, command):
    used = {"cpu_used": 10 * HOUR, "memory": 8 << 30, "memory_used": 2 << 30}
    used |= {"gpu_used": 15 * HOUR}
    site.jobs = [
        job(1, DECEMBER + DAY, 10, gpus=(("a100", 2),), **used),
        job(2, DECEMBER + DAY, 5, wait=160),
        job(3, DECEMBER, 100, account="geo", billing=7.5, eligible=DECEMBER - 5),
        job(4, DECEMBER - DAY, 24, account="earlier"),
        job(5, JANUARY, 1, account="later"),
        replace(job(6, DECEMBER + DAY, 0, account="cancelled"), started=None),
    ]
    assert command.text("--csv").splitlines() == [
        "cluster,account,jobs,cpu_hours,gpu_hours,service_units,cpu_efficiency,memory_efficiency,"
        "gpu_efficiency,wait_median_seconds,wait_p90_seconds,cost,currency,"
        "memory_gib_hours,energy_kwh,co2_kg",
        "c,geo,1,400,0,750,,,,5,5,,,,,",
        "c,bio,2,60,20,60,0.25,0.25,0.75,110,150,,,80,,",
    ]
    assert command.code == 0
    assert command.errors.splitlines() == [
        "hpc-exporter: c: there is no cost: the config has neither `price_per_service_unit` nor"
        " `azure`",
        "hpc-exporter: c: there is no utilisation: no ledger has the cluster's size then",
    ]
    assert command.text().splitlines() == [
        "c: 2026-12-01 to 2026-12-31 (UTC)",
        "account  jobs  CPU h  GPU h  mem GiB h  units  share",
        "geo         1    400      0          -    750    93%",
        "bio         2     60     20         80     60     7%",
        "total       3    460     20         80    810   100%",
        "",
        "Efficiency and waits",
        "account  CPU eff  mem eff  GPU eff  median wait  p90 wait",
        "geo            -        -        -          5 s       5 s",
        "bio          25%      25%      75%        2 min     2 min",
        "total        25%      25%      75%        1 min     2 min",
        "",
    ]


@pytest.mark.parametrize(
    ("argv", "start", "end"),
    [
        ("-e 2026-11-10", "2026-11-01T00:00:00+00:00", "2026-11-11T00:00:00+00:00"),
        ("-s 2027-01-14", "2027-01-14T00:00:00+00:00", "2027-01-15T08:00:00+00:00"),
        ("--timezone Asia/Kolkata", "2026-12-01T00:00:00+05:30", "2027-01-01T00:00:00+05:30"),
    ],
)
def test_the_range(command, argv, start, end):
    report = command.json(*argv.split())
    assert (report["start"], report["end"], report["total"]["cpu_hours"]) == (start, end, 0)


def test_hours_are_cut_at_each_edge_and_a_job_counts_where_it_started(site, command):
    site.jobs = [job(1, JANUARY - 3 * HOUR, 30, cpu_used=60 * HOUR)]
    site.active = [
        job(2, JANUARY - HOUR, 345, running=True, cpus=1, account="geo"),
        job(3, JANUARY, 344, running=True, booting=True),
        job(4, JANUARY, 1, running=True, state="pending"),
    ]
    columns = "account jobs cpu_hours cpu_efficiency wait_median_seconds"
    assert command.rows(columns) == ["bio 1 12 0.5 60", "geo 1 1 - 60"]
    assert command.rows(columns, "-s", "2027-01-01") == ["geo 0 344 - -", "bio 0 108 0.5 -"]
    by_month = command.rows("month account cpu_hours", "-s", "2026-12-01", "--by", "month,account")
    assert by_month == ["2026-12 bio 12", "2026-12 geo 1", "2027-01 geo 344", "2027-01 bio 108"]
    by_day = command.rows("day cpu_hours", "-s", "2026-12-30", "--by", "day", "--account", "bio")
    assert by_day == ["2026-12-31 12", "2027-01-01 96", "2027-01-02 12"]


def test_a_day_on_which_the_clocks_change_has_25_hours(site, command):
    site.jobs = [job(1, DECEMBER - 50 * DAY, 30 * 24, cpus=1)]
    days = ("-s", "2026-10-24", "-e", "2026-10-26", "--timezone", "Europe/Paris")
    assert command.rows("cpu_hours", "--by", "day", *days) == ["24", "25", "24"]


@settings(phases=[Phase.generate], max_examples=10, suppress_health_check=list(HealthCheck))
@given(
    runs=st.lists(st.tuples(*[st.integers(0, 100)] * 4), min_size=2, max_size=8),
    cuts=st.sets(st.integers(2, 9), max_size=3),
)
def test_adjacent_reports_add_up_even_if_a_run_time_is_not_its_end_minus_its_start(
    site, command, runs, cuts
):
    site.jobs = [
        job(n, JANUARY + start * HOUR, hours, ended=JANUARY + (start + length) * HOUR, wait=wait)
        for n, (start, length, hours, wait) in enumerate(runs)
    ]

    def total(first, end):
        return command.json("-s", f"2027-01-{first:02}", "-e", f"2027-01-{end - 1:02}")["total"]

    parts = [total(*days) for days in pairwise([1, *sorted(cuts), 10])]
    held = sum(4 * hours for _, _, hours, _ in runs)
    assert sum(part["cpu_hours"] or 0 for part in parts) == pytest.approx(held, abs=0.01)
    assert sum(part["jobs"] for part in parts) == len(runs)
    deciles = statistics.quantiles([wait for *_, wait in runs], n=10, method="inclusive")
    waits = [total(1, 10)[f"wait_{which}_seconds"] for which in ("median", "p90")]
    assert waits == pytest.approx([deciles[4], deciles[8]])


START = NOW - 4 * HOUR


@pytest.mark.parametrize(
    ("finished", "expected"),
    [
        pytest.param(job(1, START, 4, ended=NOW), "1 16", id="ends meanwhile"),
        pytest.param(job(1, START - 1, 2, wait=9), "1 8", id="accounting has other times"),
        pytest.param(job(1, START - HOUR, 1), "2 20", id="was requeued before"),
        pytest.param(job(1, START, 1, cpus=8, state="unknown"), "2 20", id="was resized"),
    ],
)
def test_a_job_in_both_the_queue_and_the_history(site, command, finished, expected):
    site.active, site.jobs = [job(1, START, 4, running=True)], [finished]
    assert command.rows("jobs cpu_hours", "-s", "2027-01-15") == [expected]


def test_the_queue_is_listed_first_so_that_no_job_slips_between(site, command, monkeypatch):
    site.active, listing = [job(1, START, 4, running=True)], history.Listed.queue

    def ends_just_before(scheduler):
        site.active, site.jobs = [], [job(1, START, 4)]
        return listing(scheduler)

    monkeypatch.setattr(history.Listed, "queue", ends_just_before)
    assert command.rows("jobs cpu_hours", "-s", "2027-01-15") == ["1 16"]


def test_cost_is_azures_or_else_by_the_unit_and_currencies_stay_apart(site, command):
    queues = {"own": Queue(rate=2)}
    site.reload(azure=azure_at(3), price_per_service_unit=EUROS, queues=queues)
    site.jobs = [job(1, JANUARY - 10 * HOUR, 20, cpus=2), job(2, DECEMBER, 10, queue="own")]
    assert command.rows("account cpu_hours cost currency") == ["bio 40 40 EUR", "bio 20 15 USD"]
    assert command.json("--top", 1)["total"]["costs"] == {"EUR": 40, "USD": 15}
    assert len(command.json("--top", 1)["rows"]) == 2
    lines = [line.split() for line in command.text().splitlines()]
    assert (lines[1][6:8], lines[2][5:7]) == (["EUR", "USD"], ["40.00", "15.00"])

    site.reload(price_per_service_unit=UnitPrice(0.5, "USD"))
    assert command.rows("cpu_hours cost currency") == ["60 55 USD"]

    site.reload(price_per_service_unit=None)
    assert command.rows("queue cost currency", "--by", "queue") == ["own - -", "cpu 15 USD"]
    assert "the cost leaves out 1 job without a price" in command.errors


def test_an_unknown_size_is_an_empty_cell(site, command):
    site.reload(price_per_service_unit=EUROS)
    site.jobs = [job(1, DECEMBER, 1, cpus=None)]
    assert command.rows("jobs cpu_hours service_units cost") == ["1 - - -"]
    assert "the hours leave out 1 job" in command.errors


def test_utilisation_is_that_of_the_watched_time_alone(site, command):
    site.jobs = [job(1, DECEMBER, 30, cpus=6, gpus=(("", 1),)), job(2, DECEMBER + 9 * DAY, 99)]
    with site.ledger.transaction() as db:
        capacity.add(db, "c", Span(DECEMBER - DAY, DECEMBER + HOUR), Resources(8, 2, 0, 0))
        capacity.add(
            db, "c", Span(DECEMBER + 29 * HOUR, DECEMBER + 31 * HOUR), Resources(16, 2, 5, 0)
        )
    assert command.json()["utilisation"] == {
        "watched_seconds": 3 * HOUR,
        "cpu_allocated": 12 / 40,
        "cpu_unavailable": 10 / 40,
        "gpu_allocated": 0.333333,
        "gpu_unavailable": 0,
    }
    assert "30% of the cluster's CPUs and 33% of its GPUs, in the 3 h of" in command.text()
    assert command.json("-s", "2026-12-03")["utilisation"] is None
    site.kept = NOW - DECEMBER - HOUR  # jobs of the watched time are forgotten
    assert command.json()["utilisation"] is None


def test_what_is_missing_is_said(site, command, monkeypatch):
    site.kept, site.jobs = NOW - DECEMBER - 9 * DAY, [job(1, DECEMBER + 20 * DAY, 1)]
    (gap,) = command.json()["gaps"]
    assert (gap["start"][:10], gap["end"][:10], command.code) == ("2026-12-01", "2026-12-10", 0)
    assert "from 2026-12-01 00:00:00 to 2026-12-10 00:00:00 UTC may be missing" in command.errors

    def down(*_):
        raise CollectionError("no answer")

    monkeypatch.setattr(history.Listed, "queue", down)
    assert (command.json()["total"]["jobs"], command.code) == (1, 1)
    assert "queue failed: no answer" in command.errors
    monkeypatch.setattr(history.Listed, "history", down)
    assert (command.json()["total"], command.code) == (None, 1)
    assert "No jobs could be found." in command.text()


def test_a_large_site_fits_80_columns(site, command):
    site.reload(azure=azure_at(3), price_per_service_unit=EUROS)
    large = {"cpus": 900_000, "gpus": (("", 9000),), "cpu_used": 1, "account": "a" * 20}
    site.jobs = [job(1, DECEMBER, 700, **large), job(2, DECEMBER, 700, queue="own", **large)]
    text = command.text("--by", "account,user,month")
    assert max(map(len, text.splitlines())) <= 80
    assert text.count("1,260,000,000") == 4  # CPU hours and units, in the row and in the total
    assert "472,500,000.00" in text


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.attributes, self.texts = set(), set(), []
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)

    def handle_data(self, text):
        self.texts += [text.strip()] if text.strip() else []


def test_names_stay_text(site, command, tmp_path):
    markup = '"><img src=x onerror=alert(1)>{{7*7}}'
    site.jobs = [job(1, DECEMBER, 1, user="=1+1", account=markup, queue="\x1b[2J", cpu_used=1)]
    rows = command.rows("user account queue", "--by", "user,account,queue")
    assert rows == [f"'=1+1 {markup} \\x1b[2J"]
    assert "\x1b" not in command.text("--by", "queue", "--html", tmp_path / "page.html")
    page = Page(tmp_path / "page.html")
    assert markup in page.texts
    assert page.tags.isdisjoint({"img", "script", "link"})
    assert page.attributes.isdisjoint({"src", "href", "onerror"})


def test_the_page_has_each_day_and_sums_up_the_smaller_accounts(site, command, tmp_path):
    site.reload(price_per_service_unit=EUROS)
    site.jobs = [
        job(n, DECEMBER + n * DAY, 10 * n, account=f"a{n}", cpu_used=10 * n * HOUR, wait=50 * n)
        for n in (1, 2, 3)
    ]
    assert command.rows("account", "--top", 1, "--html", tmp_path / "page.html") == ["a3"]
    text = "|".join(Page(tmp_path / "page.html").texts)
    for expected in (
        *("December 2026", "1 Dec: 0 CPU hours", "4 Dec: 96 CPU hours", "5 Dec: 24 CPU hours"),
        "a3|50%|120|1|120|25%|2 more|50%|120|2|120|25%|Total|100%|240|3|240|25%",
        "under 1 min|1|33%|1 to 10 min|2|67%",
        "180 CPU hours|unused",
        "a3|50%|60.00|2 more|50%|60.00|Total|100%|120.00",
    ):
        assert expected in text


def test_a_page_that_cannot_be_written_is_said_before_anything_is_read(site, command, tmp_path):
    command.text("--html", tmp_path / "nowhere" / "page.html")
    assert command.code == 1 and "page.html: No such file" in command.errors
    assert site.windows == []


@pytest.mark.parametrize(
    ("capture", "expected"),
    [
        # Nine jobs have walltimes of 5 (on 2 CPUs and a GPU), 3, 6, 6, 6, 25, 25, 0 and 0 s. One
        # more was requeued and then deleted, so its run is said to be missing.
        ("ended", (9, 81, 5, 1)),
        # 31 CPUs and both GPUs for 331 s, 4 CPUs for 327 s, one for 330 s, two suspended after 8 s.
        ("running", (11, 31 * 331 + 4 * 327 + 330 + 16, 662, 0)),
    ],
)
def test_pbs(site, command, replay, capture, expected):
    pbs = FIXTURES / "pbs"
    for name, when in (("version", "--version"), ("queues", "-Qf"), ("server", "-Bf")):
        replay.add("qstat", pbs / "mixed" / f"{name}.txt", when=when)
    replay.add("qstat", b"" if capture == "ended" else pbs / "mixed/qstat-fw-t.txt", when="-fw -t")
    replay.add("qselect", pbs / "ended/qselect.txt" if capture == "ended" else b"")
    replay.add("qstat", pbs / "ended/qstat.txt", when="-fw -x -E")
    site.now = 1798182000  # date -ud "2026-12-25 07:00" +%s
    site.config = replace(
        site.config, clusters=(ClusterConfig("c", "pbs", commands=replay.commands),)
    )
    report = command.json("-s", "2026-12-25")
    total = report["total"]
    seconds = [round(total[column] * HOUR) for column in ("cpu_hours", "gpu_hours")]
    assert (total["jobs"], *seconds, len(report["problems"])) == expected
