"""Cost of real Slurm jobs with real AdminComments; Azure's two APIs are played on loopback."""

import json
import random
import signal
import ssl
import time

import pytest
import trustme
from pytest import approx

from tests.support.azure import PASSWORD, MockAzure, Vm, comment, read_csv, row, usage
from tests.support.program import eventually
from tests.support.scrape import Scrape
from tests.support.terminal import Terminal
from tests.system.slurm_lab import SPARE_NODE, on_one_release

# Each test has a region of its own, which tells its jobs from all others in the lab.
SKU = "Standard_F2s_v2"
RATE = 3600  # so that a whole VM costs 1 a second
UPSTREAM_HEADER = (
    "jobid,user,account,cluster,partition,ncpus,nnodes,submit,start,end,elapsedraw,state,"
    "sku_name,region,spot,meter,meterid,metercat,rate,currency,cost"
)


class Site:
    def __init__(self, lab, program, azure, region):
        self.lab, self.program, self.azure = lab, program, azure
        self.vm = Vm(region, SKU, False)
        self.out = program.folder / "out"
        self.jobs = []
        self.first_day = time.strftime("%F", time.gmtime())
        self.set_price(RATE)

    def set_price(self, rate):
        self.azure.rows = [row(self.vm, 1, type="Reservation"), row(self.vm, rate)]

    def configure(self, commands=(), **keys):
        cluster = {
            "name": "lab",
            "scheduler": "slurm",
            "interval": "1s",
            "commands": dict(commands),
        }
        cluster["collectors"] = dict.fromkeys(("usage", "fairshare", "nodes"), False)
        cluster["collectors"]["prices"] = {"interval": "1s", "timeout": "2s"}
        cluster["azure"] = {"prices_url": self.azure.prices_url, **keys}
        self.program.configure(cluster, new_series_delay="0s")

    def submit(self, script, *options, cpus=2, **changes):
        """The comment is set before the job can start, so that no run is without it."""
        job = self.lab.submit(script, "-H", *options)
        self.jobs.append(job)
        text = comment(self.vm, cpus, **changes)
        self.lab.run("scontrol", "update", f"job={job}", f"AdminComment={text}")
        self.lab.run("scontrol", "release", job)
        return job

    def finish(self):
        """Returns what sacct says that the jobs cost, at 1 a second for 2 CPUs."""
        self.lab.run("scancel", "-Q", *self.jobs)

        def recorded():
            fields = ("-o", "End,ElapsedRaw,NCPUS")
            rows = self.lab.rows("sacct", "-XDnP", "-j", ",".join(self.jobs), *fields)
            assert len(rows) >= len(self.jobs) and all(end.isdecimal() for end, _, _ in rows)
            return rows

        return sum(int(seconds) * int(cpus) / 2 for _, seconds, cpus in eventually(recorded))

    def report(self, *args, code=0, env=None):
        done = self.program.run(*self.report_args(*args), env=env)
        assert done.returncode == code, done.stderr
        return done

    def report_args(self, *args):
        url = self.azure.prices_url
        return ["cost", "-s", self.first_day, "-o", self.out, "--prices-url", url, *args]

    def rows(self):
        return [r for r in read_csv(self.out / "jobs.csv") if r["region"] == self.vm.region]

    def reported_cost(self):
        self.report()
        return sum(float(row["cost"]) for row in self.rows())

    def metric(self, daemon, name="cost_total"):
        return daemon.scrape().total(f"hpc_azure_{name}", region=self.vm.region)


@pytest.fixture
def site(no_memory_lab, program_as):
    lab = no_memory_lab  # its nodes are free, so that jobs start at once
    program = program_as("nobody", lab.env | {"no_proxy": "127.0.0.1"})
    with MockAzure() as azure:
        site = Site(lab, program, azure, f"region{time.monotonic_ns()}")
        yield site
        program.close()
        if site.jobs:
            lab.run("scancel", "-Q", *site.jobs)


def test_each_second_is_charged_once_across_kills(site):
    lab, chance = site.lab, random.Random(1)
    site.configure()
    long = site.submit("sleep 600", "-c", 2)
    requeued = site.submit("sleep 600", "-c", 1)
    daemon = site.program.serve()
    eventually(lambda: site.metric(daemon, "cost_per_hour") == 1.5 * RATE)
    seen = [eventually(lambda: site.metric(daemon))]
    eventually(lambda: site.metric(daemon) > seen[0])
    lab.run_again(requeued)
    lab.run("scontrol", "suspend", long)
    for _ in range(8):
        site.submit(f"sleep {chance.randint(1, 3)}", "-c", chance.randint(1, 4))
        time.sleep(chance.random())
        daemon.stop(signal.SIGKILL)
        daemon = site.program.serve(ready=False)
        seen.append(eventually(lambda daemon=daemon: site.metric(daemon), pause=0.02))
    lab.run("scontrol", "resume", long)
    lab.wait_for(requeued, "RUNNING")
    lab.let_run(requeued, 2)
    expected = site.finish()
    eventually(lambda: site.metric(daemon, "cost_per_hour") is None)
    eventually(lambda: site.metric(daemon) == approx(expected))
    assert seen == sorted(seen)
    assert site.metric(daemon, "cost_month_to_date") == approx(expected)
    assert site.reported_cost() == approx(expected)
    assert [row["jobid"] for row in site.rows()].count(requeued) == 2


@on_one_release
def test_through_azures_faults_the_counter_ends_equal_to_the_report(site):
    azure = site.azure
    azure.fault = (500, "oops")
    site.configure()
    job = site.submit("sleep 600", "-c", 2)
    daemon = site.program.serve()

    def prices_work():
        return daemon.scrape().total("hpc_collector_up", collector="prices") == 1

    eventually(lambda: daemon.scrape().total("hpc_azure_unpriced_jobs", reason="no_price"))
    assert site.metric(daemon) is None and "HTTP status 500" in daemon.log
    azure.fault = None
    eventually(lambda: site.metric(daemon, "cost_per_hour") == RATE)
    broken_link = json.dumps({"Items": [row(site.vm, 1)], "NextPageLink": f"{azure.url}/gone"})
    for fault in ((200, "<html>"), (200, broken_link), "stall", (429, "", {"Retry-After": 3})):
        eventually(prices_work)
        azure.fault = fault
        eventually(lambda: not prices_work())
        assert site.metric(daemon, "price_per_hour") == RATE
        asked, azure.fault = len(azure.requests), None
    eventually(prices_work)
    assert azure.requests[asked].at - azure.requests[asked - 1].at >= 3

    site.set_price(2 * RATE)
    eventually(lambda: site.metric(daemon, "cost_per_hour") == 2 * RATE)
    site.lab.let_run(job, 2)
    seconds = site.finish()
    eventually(lambda: site.metric(daemon, "cost_per_hour") is None)
    cost = site.reported_cost()
    assert seconds < cost < 2 * seconds
    eventually(lambda: site.metric(daemon) == approx(cost))

    azure.fault, asked = "stall", len(azure.requests)
    eventually(lambda: len(azure.requests) > asked)
    assert daemon.stop() == 0
    azure.fault = None
    site.set_price(9 * RATE)
    site.configure(discount=0.5)
    assert site.reported_cost() == approx(cost)


def test_the_report_without_a_config(site):
    lab = site.lab
    array = site.submit("sleep 2", "-a", "1-2", "-J", "=cmd|x", cpus=64, name=SPARE_NODE)
    parts = lab.submit("sleep 600", "-n", 1, ":", "-p", "cpu", "-c", 2, "-t", 30)
    site.jobs.append(parts)
    without_comment = lab.submit("true")
    resized = site.submit("sleep 600", "-p", "cpu", "-N", 2)
    for job in (parts, resized):
        lab.wait_for(job, "RUNNING")
    for part in (0, 1):
        host = dict(lab.rows("squeue", "-h", "-j", parts, "-o", "%i|%N"))[f"{parts}+{part}"]
        text = comment(site.vm, name=host)
        lab.run("scontrol", "update", f"job={parts}+{part}", f"AdminComment={text}")
    lab.let_run(resized, 3)
    lab.run("scontrol", "update", f"job={resized}", "NumNodes=1")
    for job in (array, without_comment):
        lab.wait_for(job, "COMPLETED")

    site.azure.faults = [(429, "slow down", {"x-ms-ratelimit-retailprices-retry-after": 2})]
    argv = site.program.argv(*site.report_args())
    with Terminal(argv, site.program.environment(), site.program.folder) as terminal:
        terminal.wait_for("Reading ")
        assert terminal.finish()[0] == 0
    assert site.azure.requests[1].at - site.azure.requests[0].at >= 2
    done = site.report("--json", env={"TZ": "Pacific/Kiritimati"})
    assert "partition.csv and partition_hourly.csv were not written" in done.stderr
    assert (site.out / "jobs.csv").read_text().splitlines()[0] == UPSTREAM_HEADER
    ids = [f"{array}_1", f"{array}_2", f"{parts}+0", f"{parts}+1", resized, resized]
    assert sorted(row["jobid"] for row in site.rows()) == sorted(ids)
    assert {row["state"] for row in site.rows() if "+" in row["jobid"]} == {"RUNNING"}
    summary = json.loads(done.stdout)
    (mine,) = (entry for entry in summary["skus"] if entry["region"] == site.vm.region)
    assert (mine["jobs"], mine["cost"]) == (6, approx(sum(float(r["cost"]) for r in site.rows())))
    assert summary["jobs"]["comment_errors"] and summary["jobs"]["at_later_price"] >= 6

    site.finish()
    text = site.report("--fmt", "JobID,jobname,ncpus,elapsedraw,qos,totalcpu,start").stdout
    assert site.vm.region in text and "estimates from list prices" in text
    rows = site.rows()
    assert {row["jobname"] for row in rows if "_" in row["jobid"]} == {"'=cmd|x"}
    for r in rows:
        vm_cpus = 64 if "_" in r["jobid"] else 2
        assert float(r["cost"]) == approx(int(r["elapsedraw"]) * int(r["ncpus"]) / vm_cpus)
        assert r["qos"] == "normal"
    # The record after the resize starts with the job on 22.05, and at the resize on 24.11.
    before, after = lab.rows("sacct", "-XDnP", "-j", resized, "-o", "Start,End")
    start, end = int(before[0]), int(after[1])
    assert sum(int(row["elapsedraw"]) for row in rows if row["jobid"] == resized) == end - start
    assert time.strftime("%FT%T", time.gmtime(start)) in {row["start"] for row in rows}
    assert "the nearest is `jobname`" in site.report("-f", "jobid,jobnmae", code=2).stderr


def test_the_ledger_and_sacct_give_the_same_report(site):
    lab = site.lab
    site.configure(share="largest")
    requeued = site.submit("sleep 600", "-c", 1)
    # Its comment names a node of its own, or the sizes that other tests gave them would hold.
    resized = site.submit("sleep 600", "-p", "cpu", "-N", 2, "-w", "n1", name="n1")
    array = site.submit("sleep 1; exit $SLURM_ARRAY_TASK_ID", "-a", "0-1", name=SPARE_NODE)
    held, queued = lab.submit("true", "-H"), lab.submit("true", "-p", "cpu", "--exclusive", "-N2")
    site.jobs += (held, queued, lab.submit("true", "-a", "1-9", "--begin=now+1hour"))
    # A run that ends before slurmdbd has heard of its start may never get a whole record.
    started = ("sacct", "-XnP", "-j", f"{requeued},{resized}", "-o", "State,AllocTRES")
    eventually(lambda: [s for s, held in lab.rows(*started) if held] == ["RUNNING"] * 2)
    lab.let_run(resized, 2)
    lab.run("scontrol", "update", f"job={resized}", "NumNodes=1")
    lab.run("scancel", held, queued)
    lab.run_again(requeued)
    lab.wait_for(requeued, "RUNNING")
    lab.let_run(requeued, 1)

    def report(*args):
        """Without what grows from one second to the next."""
        summary = json.loads(site.report("--json", *args).stdout)
        rows = read_csv(site.out / "jobs.csv")
        rows = [r | {"elapsedraw": "", "cost": ""} if r["state"] == "RUNNING" else r for r in rows]
        return summary["jobs"], summary["missing"], sorted(map(str, rows))

    def compare():
        assert site.program.run("once").returncode == 0
        for fields in ((), ("-f", "jobid,jobname,qos,state"), ("-f", "jobid,workdir,state")):
            from_sacct = report(*fields, "--state-dir", site.program.folder / "none")
            assert report(*fields) == from_sacct
        report()
        return sorted((row["jobid"], row["state"].split()[0]) for row in site.rows())

    def runs(last_state):
        ended = [(f"{array}_0", "COMPLETED"), (f"{array}_1", "FAILED")]
        ended += (requeued, "REQUEUED"), (resized, "RESIZING")
        return sorted([*ended, (requeued, last_state), (resized, last_state)])

    def recorded():
        states = lab.run("sacct", "-XDnP", "-j", f"{requeued},{resized},{array}", "-o", "State")
        assert sorted(states.split()) == sorted(state for _, state in runs("RUNNING"))

    eventually(recorded, seconds=20)
    assert compare() == runs("RUNNING")
    site.finish()
    assert compare() == runs("CANCELLED")

    rows = site.rows()
    counted = Scrape(site.program.run("once").stdout)
    cost = counted.total("hpc_azure_cost_total", region=site.vm.region)
    assert cost == approx(sum(float(row["cost"]) for row in rows))
    site.configure({"sacct": "false"}, share="largest")
    assert "jobs that have not ended are missing" in site.report(code=1).stderr
    assert site.rows() == rows


@on_one_release
def test_cyclecloud_over_tls(site):
    folder, authority = site.program.folder, trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    hour = usage("2026-01-01T00:00:00Z", "2026-01-01T01:00:00Z", htc=[(site.vm, 2, 6)])
    with MockAzure(tls) as cyclecloud:
        cyclecloud.usage = {"total": [hour], "hourly": [hour]}
        login = ("--config", cyclecloud.autoscale_json(folder), "-l", "debug")
        refused = site.report(*login, code=1)
        assert "certificate verify failed" in refused.stderr and "--cacert" in refused.stderr
        assert [file.name for file in site.out.iterdir()] == ["jobs.csv"]
        assert cyclecloud.requests == []

        for trust, zone in (("--insecure", "Asia/Kolkata"), ("--cacert=ca.pem", "Etc/GMT+12")):
            done = site.report(*login, trust, "--json", env={"TZ": zone})
            assert PASSWORD[:6] not in done.stderr + done.stdout + refused.stderr
            assert "Warning" not in done.stderr
            for name in ("partition.csv", "partition_hourly.csv"):
                assert [float(row["cost"]) for row in read_csv(site.out / name)] == [3 * RATE]
            asked, summary = cyclecloud.requests[-1].query, json.loads(done.stdout)
            assert asked["from"] == f"{site.first_day}T00:00:00"
            assert (f"{asked['from']}Z", f"{asked['to']}Z") == (summary["start"], summary["end"])

        cyclecloud.fault = (500, "")
        assert "from an earlier report" in site.report(*login, "--insecure", code=1).stderr
