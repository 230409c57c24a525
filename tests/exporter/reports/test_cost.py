"""The report's parts, on a simulated sacct. tests/system/test_cost.py runs the command itself."""

import csv
import json
import time
from datetime import date, timezone

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from pytest import approx

from hpc_collectors.azure.cyclecloud import CycleCloud, read_access
from hpc_collectors.azure.prices import Price
from hpc_collectors.errors import CollectionError, TooMuch
from hpc_collectors.records import Job, Listing, Selection
from hpc_collectors.slurm import report_row, squeue
from hpc_collectors.slurm.report import runs_between
from hpc_collectors.slurm.scheduler import Slurm
from hpc_collectors.spans import Span
from hpc_exporter.cli.main import main
from hpc_exporter.config.azure import Azure
from hpc_exporter.config.strict_yaml import ConfigError
from hpc_exporter.demo import azure as demo
from hpc_exporter.demo.slurm import SimulatedSlurm
from hpc_exporter.demo.world import World
from hpc_exporter.ledger.prices import Sighting, StoredPrices
from hpc_exporter.ledger.store import Ledger
from hpc_exporter.reports.cost.document import Partitions
from hpc_exporter.reports.cost.partitions import partition_files
from hpc_exporter.reports.query import days
from tests.support.azure import F2, HB, comment, read_csv, usage
from tests.support.cost import jobs_csv, prices_for
from tests.support.replay import SHARED_SAMPLES, needs_shared_samples
from tests.support.slurm import add_table

HOUR, DAY = 3600, 86400
T = 1_787_184_000  # 2026-08-20 UTC
NOW = T + 12 * HOUR
WORLD = World(2, 40)
SAMPLES = SHARED_SAMPLES / "azure"


@pytest.fixture
def prices(azure):
    return prices_for(Azure(prices_url=azure.prices_url))


@pytest.fixture
def replay(replay):
    for tool in ("scontrol", "sacctmgr"):
        replay.add(tool, code=1)
    return replay


@pytest.fixture
def out(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


@pytest.fixture
def cyclecloud(azure, tmp_path):
    return CycleCloud(read_access(azure.autoscale_json(tmp_path)), 20, True)


def runs(start, end, tools=None, problems=None):
    tools = tools or SimulatedSlurm("c", WORLD, lambda: NOW)
    fields, problems = ["jobid", "elapsedraw"], problems or Listing()
    return runs_between(Slurm(tools), Span(start, end), fields, problems, True, lambda _: None)


def partitions(cyclecloud, tariff):
    """The sums, and the rows of each file."""
    files = partition_files(cyclecloud, (T, NOW), tariff, sums := Partitions())
    return sums, {name: list(csv.DictReader(lines)) for name, lines in files.items()}


def job(name="", **fields):
    usual = {"cpus": 2, "started": T, "ended": T + HOUR, "elapsed": HOUR}
    usual |= {"admin_comment": comment()}
    return Job("7", "7", "ada", "bio", "htc", "completed", **usual | fields), [name]


def write(jobs, prices, **options):
    return jobs_csv(jobs, ["jobname"], (T, NOW), prices.tariff, **options)


@settings(max_examples=10)
@given(st.integers(T + 1, NOW - 1))
def test_adjacent_reports_add_up_to_the_clusters_own_seconds(middle):
    tariff, seconds, cost = prices_for(demo.CONFIG).tariff, {}, 0
    for span in ((T, middle), (middle, NOW)):
        for row in jobs_csv(runs(*span), ["jobid", "elapsedraw"], span, tariff)[0]:
            seconds[row["jobid"]] = seconds.get(row["jobid"], 0) + int(row["elapsedraw"])
            cost += float(row["cost"])
    jobs = [j for j in WORLD.between(T, NOW, NOW) if j.started and demo.admin_comment(WORLD, j)]
    assert seconds == {j.id: (j.ended or NOW) - max(T, j.started) for j in jobs}
    rates = {"batch": 3.2, "long": 4, "gpu": 12, "short": 0.6}
    assert cost == approx(sum(rates[j.queue] * seconds[j.id] / HOUR * j.cpus / 64 for j in jobs))


def test_a_window_that_times_out_is_read_in_smaller_ones():
    class Slow(SimulatedSlurm):
        widest = 1000

        def answer(self, command, now):
            yield from super().answer(command, now)
            if command.tool == "sacct":
                start, end = (int(arg[3:]) for arg in command.args if arg.startswith("uts"))
                if end - start > self.widest:
                    raise TooMuch("timed out")

    slow = Slow("c", WORLD, lambda: NOW)
    end = T + 2 * HOUR
    expected = [job.id for job in WORLD.between(T, end, NOW) if job.started and job.started < end]
    assert sorted(job.id for job, _ in runs(T, end, slow) if job.started) == sorted(expected)
    slow.widest = 1
    with pytest.raises(TooMuch):
        list(runs(T, NOW, slow))


def test_output_of_which_nothing_can_be_read_is_no_empty_report():
    class Garbled(SimulatedSlurm):
        def answer(self, command, now):
            return (line.replace("~1787", "~Aug ") for line in super().answer(command, now))

    with pytest.raises(CollectionError, match=r"no record could be read.*SLURM_TIME_FORMAT"):
        list(runs(T, NOW, Garbled("c", WORLD, lambda: NOW)))


def test_running_jobs_without_a_controller_are_a_failure_and_booting_ones_have_not_started():
    class Controller(SimulatedSlurm):
        down = False

        def answer(self, command, now):
            lines = super().answer(command, now)
            if command.tool != "squeue":
                return lines
            if self.down:
                raise CollectionError("no controller")
            return (line.replace("RUNNING", "CONFIGURING") for line in lines)

    tools, problems = Controller("c", WORLD, lambda: NOW), Listing()
    assert {job.started for job, _ in runs(T, NOW, tools) if not job.ended} == {None}
    tools.down = True
    jobs = [job for job, _ in runs(T, NOW, tools, problems)]
    assert any(job.admin_comment for job in jobs)
    assert problems.failures == ["the VMs of running jobs are unknown: squeue: no controller"]


def test_a_runaway_job_is_named_and_charged_no_more_than_its_limit(replay, tmp_path, capsys):
    started = int(time.time()) - 2 * DAY
    row = {"JobID": 880, "JobIDRaw": 880, "User": "ines", "Partition": "p", "State": "RUNNING"}
    row |= {"Submit": started, "Start": started, "End": "Unknown"}
    row |= {"ElapsedRaw": 2 * DAY, "TimelimitRaw": 60, "AllocTRES": "cpu=120,node=1"}
    add_table(replay, "sacct", report_row, [row])
    add_table(replay, "squeue", squeue, [])
    azure = {"prices_url": None, "rates": [HB._asdict() | {"per_hour": 4.68}]}
    azure["partitions"] = {"p": HB._asdict() | {"cpus": 120}}
    cluster = {"name": "c", "scheduler": "slurm", "commands": replay.commands, "azure": azure}
    config = tmp_path / "config.yml"
    config.write_text(json.dumps({"clusters": [cluster], "state_dir": str(tmp_path)}))
    first_day = time.strftime("%F", time.gmtime(started))
    options = ["-s", first_day, "-o", str(tmp_path), "-f", "jobid,elapsedraw", "--json"]
    replay.add("sacct", "JobID ElapsedRaw", when="-e")
    assert main(["cost", "--config.file", str(config), *options]) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["cost"], summary["jobs"]["running"]) == (approx(4.68), 0)
    assert [row["elapsedraw"] for row in read_csv(tmp_path / "jobs.csv")] == ["3600"]
    assert summary["problems"][-1].endswith("`sacctmgr show runawayjobs` mends them: 880")


def test_the_reason_why_a_job_has_no_price_fits_a_terminal(replay, tmp_path, capsys):
    started = int(time.time()) - 2 * DAY
    row = {"JobID": 880, "JobIDRaw": 880, "User": "ines", "Partition": "p", "State": "COMPLETED"}
    row |= {"Submit": started, "Start": started, "End": started + 60}
    add_table(replay, "sacct", report_row, [row | {"ElapsedRaw": 60, "AllocTRES": "cpu=1,node=1"}])
    add_table(replay, "squeue", squeue, [])
    replay.add("sacct", "JobID ElapsedRaw", when="-e")
    cluster = {"name": "c", "scheduler": "slurm", "commands": replay.commands}
    cluster["azure"] = {"prices_url": None, "rates": [HB._asdict() | {"per_hour": 4.68}]}
    config = tmp_path / "config.yml"
    config.write_text(json.dumps({"clusters": [cluster], "state_dir": str(tmp_path)}))
    first_day = time.strftime("%F", time.gmtime(started))
    options = ["-s", first_day, "-o", str(tmp_path), "-f", "jobid,elapsedraw"]
    assert main(["cost", "--config.file", str(config), *options]) == 0
    assert (
        "Left out of the cost\n"
        "  1 job: no AdminComment, and no VM size configured for the partition\n"
        "    such as 880\n"
    ) in capsys.readouterr().out


def test_columns_and_an_unrounded_cost(prices):
    rows, summary = write([job("a", elapsed=1, cpus=1)], prices)
    assert list(rows[0].items()) == [
        *{"jobname": "a", "sku_name": "Standard_F2s_v2", "region": "westeurope"}.items(),
        *{"spot": "False", "meter": "F2s v2", "meterid": "id-F2s v2"}.items(),
        *{"metercat": "Virtual Machines", "rate": "0.097", "currency": "USD"}.items(),
        ("cost", repr(0.097 / 3600 / 2)),
    ]
    assert summary["jobs"]["at_later_price"] == 1


def test_each_row_has_the_rate_of_its_own_time(tmp_path):
    with Ledger(tmp_path).transaction() as db:
        seen = [Sighting(F2, T, T, Price(1)), Sighting(F2, T + HOUR, T + HOUR, Price(5))]
        StoredPrices("c", "USD").add_sightings(db, seen)
    starts = [T, T + 3000, T + HOUR, T + 60, T + 2400, T + 2 * HOUR]
    jobs = [job(str(n), started=at, ended=at + 1200, elapsed=1200) for n, at in enumerate(starts)]
    rows, _ = write(jobs, prices_for(replace(demo.CONFIG, rates=()), Ledger(tmp_path)))
    assert [float(row["rate"]) for row in rows] == approx([1, 3, 5, 1, 1, 5])


def test_names_stay_text(prices):
    formulas = ["=1+1", "+x", "-x", "@x", " =x"]
    plain = ['a,"b"c', "a,b", '"', " a", "", "données", "a=b"]
    spelt_out = {"a\nb": r"a\nb", "x\r=1": r"x\r=1", "\t=x": r"\t=x", "\x1b[2J": r"\x1b[2J"}
    rows, _ = write(map(job, [*formulas, *plain, *spelt_out]), prices)
    expected = [*(f"'{name}" for name in formulas), *plain, *spelt_out.values()]
    assert [row["jobname"] for row in rows] == expected


def test_a_selected_job_still_shares_its_vm_with_the_others(prices):
    ada, bob = (job(name, hosts=("c1-htc-1",)) for name in ("ada's", "bob's"))
    bob[0].user = "bob"
    only_bob = Selection(users=frozenset({"bob"}))
    (row,), summary = write([ada, job(started=None), bob], prices, selection=only_bob)
    assert (row["jobname"], float(row["cost"])) == ("bob's", approx(0.097 / 2))
    assert summary["jobs"]["total"] == 1


def test_filters_leave_out_the_files_of_whole_vms(azure, out, capsys):
    def report(*options):
        day = time.strftime("%F", time.gmtime(time.time() - DAY))
        argv = ["cost", "--demo", "--demo.jobs", "20", "-s", day, "-e", day, "-o", str(out)]
        assert main([*argv, "--json", *options]) == 0
        return json.loads(capsys.readouterr().out), read_csv(out / "jobs.csv")

    _, everyones = report()
    account, queue = everyones[0]["account"], everyones[0]["partition"]
    login = ("-c", str(azure.autoscale_json(out)))
    summary, rows = report("--account", account, "--queue", queue, *login)
    assert rows == [r for r in everyones if (r["account"], r["partition"]) == (account, queue)]
    assert len(rows) < len(everyones)
    assert summary["only"] == {"accounts": [account], "queues": [queue]}
    assert (summary["partitions"], azure.requests) == (None, [])
    assert "whole VMs" in summary["problems"][0]


def test_jobs_without_a_price_are_counted_and_have_no_row(prices):
    jobs = [
        job(admin_comment=""),
        job(admin_comment="5"),
        job(admin_comment=comment(vm_size="Standard_Unheard")),
        job(admin_comment="", started=None, count=3),
    ]
    rows, summary = write(jobs, prices)
    assert (rows, summary["cost"]) == ([], None)
    counts = {"total": 6, "unprocessed": 6, "comment_errors": 2, "never_started": 3}
    assert counts.items() <= summary["jobs"].items()
    assert summary["unpriced"][2] == {
        "reason": "no_price",
        "jobs": 1,
        "examples": ["7 on Standard_Unheard"],
    }


def test_a_failure_half_way_leaves_the_earlier_file(replay, out, tmp_path, capsys):
    add_table(replay, "squeue", squeue, [])
    replay.script("sacct", "echo broken >&2; exit 1")
    cluster = {"name": "c", "scheduler": "slurm", "commands": replay.commands}
    config = tmp_path / "config.yml"
    config.write_text(json.dumps({"clusters": [cluster], "state_dir": str(tmp_path)}))
    (out / "jobs.csv").write_text("earlier")
    assert main(["cost", "--config.file", str(config), "-o", str(out)]) == 1
    assert "broken" in capsys.readouterr().err
    assert [(file.name, file.read_text()) for file in out.iterdir()] == [("jobs.csv", "earlier")]


def test_after_a_long_429_nothing_more_is_asked(azure, prices):
    azure.faults = [(429, "", {"Retry-After": 3600})]
    rows, _ = write([job(), job(admin_comment=comment(HB))], prices)
    assert (rows, len(prices.failures), len(azure.requests)) == ([], 1, 1)


def test_the_partition_files_agree_though_the_price_changed(azure, tmp_path, cyclecloud):
    with Ledger(tmp_path).transaction() as db:
        seen = [Sighting(F2, T, T, Price(1)), Sighting(F2, T + HOUR, T + HOUR, Price(5))]
        StoredPrices("c", "USD").add_sightings(db, seen)
    times = [f"2026-08-20T0{hour}:00:00Z" for hour in range(3)]
    azure.usage["total"] = [usage(times[0], times[2], htc=[(F2, 2, 8), (HB, 120, 120)])]
    azure.usage["hourly"] = [
        usage(times[0], times[1], htc=[(F2, 2, 6)]),
        usage(times[1], times[2], htc=[(F2, 2, 2), (HB, 120, 120)]),
    ]
    offline = prices_for(replace(demo.CONFIG, rates=()), Ledger(tmp_path)).tariff
    summary, files = partitions(cyclecloud, offline)
    assert [row["cost"] for row in files["partition_hourly.csv"]] == ["3.0", "5.0"]
    assert [(r["cost"], r["rate"]) for r in files["partition.csv"]] == [("8.0", "2.0")]
    assert (summary.cost, summary.unpriced) == (8, ["htc"])


def test_both_partition_files_or_neither(azure, out, tmp_path, capsys):
    azure.faults = [None, (500, "")]
    login = ("-c", str(azure.autoscale_json(tmp_path)))
    assert main(["cost", "--demo", "--demo.jobs", "1", "-o", str(out), "--json", *login]) == 1
    (missing,) = json.loads(capsys.readouterr().out)["missing"]
    assert missing["kind"] == "failed" and "500" in missing["text"]
    assert [file.name for file in out.iterdir()] == ["jobs.csv"]


@needs_shared_samples
def test_the_usage_samples(azure, prices, cyclecloud):
    def sample(name):
        return json.loads((SAMPLES / name).read_text())

    files = SAMPLES.glob("prices/westeurope-*")
    azure.rows = [row for file in files for row in sample(file)["Items"]]
    azure.usage = {name: sample(f"usage/{name}.json")["usage"] for name in ("total", "hourly")}
    summary, written = partitions(cyclecloud, prices.tariff)
    assert summary.cost == approx(14.439278)
    for name in ("partition.csv", "partition_hourly.csv"):
        rows, expected = written[name], read_csv(SAMPLES / "usage" / f"expected-{name}")
        assert list(rows[0]) == list(expected[0])
        assert [row | {"cost": approx(float(row["cost"]))} for row in rows] == [
            row | {"cost": float(row["cost"])} for row in expected
        ]
    azure.usage["total"] = sample("usage/sparse.json")["usage"]
    summary, _ = partitions(cyclecloud, prices.tariff)
    assert (summary.cost, summary.unpriced) == (approx(0.194), ["login", "gpu", "dynamic"])


def time_span(first, last, now):
    return days(first, last, now, timezone.utc)


def test_the_last_day_is_included_and_today_ends_now():
    assert time_span(date(2026, 8, 18), date(2026, 8, 19), NOW) == (T - 2 * DAY, T)
    assert time_span(date(2026, 8, 19), date(2026, 8, 20), NOW) == (T - DAY, NOW)
    assert time_span(None, None, NOW) == (T, NOW)


@pytest.mark.parametrize(
    ("first", "last", "message"),
    [
        (date(2026, 8, 21), None, "--start: 2026-08-21 is in the future"),
        (None, date(2026, 8, 22), "--end: 2026-08-22 is in the future"),
        (None, date(2026, 8, 19), "after the end"),
        (date(1026, 8, 1), None, "five years"),
    ],
)
def test_impossible_ranges(first, last, message):
    with pytest.raises(ConfigError, match=message):
        time_span(first, last, NOW)
