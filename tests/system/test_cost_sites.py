"""Cost on a real Slurm that bursts to the cloud: nodes that power up and down, of two sizes."""

import json
import time

import pytest
from pytest import approx

from hpc_collectors.azure.vm import Vm
from tests.support.azure import comment, read_csv
from tests.support.program import eventually
from tests.system.slurm_lab import SlurmLab

SMALL, LARGE, GPU = (Vm("westeurope", f"Standard_{name}", False) for name in ("F4", "E8", "NC16"))
PER_SECOND = {SMALL: 1, LARGE: 10, GPU: 100}
HOUR = 3600


@pytest.fixture(scope="module")
def lab():
    """`cloud` has cloud1 and cloud2 of 4 CPUs, and cloud3 of 8."""
    partitions = [
        "PartitionName=large Nodes=cloud3",
        "PartitionName=crowded Nodes=cloud2 OverSubscribe=FORCE:4",
    ]
    narrow = ["MaxQueryTimeRange=12:00:00"]
    with SlurmLab(profile="site", settings=partitions, dbd_settings=narrow) as lab:
        yield lab


class Site:
    def __init__(self, lab, program):
        self.lab, self.program, self.jobs = lab, program, []
        self.name = f"job{time.monotonic_ns()}"  # tells this test's jobs from the others'
        self.first_day = time.strftime("%F", time.gmtime(time.time() - 2 * 86400))

    def configure(self, **keys):
        rates = [vm._asdict() | {"per_hour": rate * HOUR} for vm, rate in PER_SECOND.items()]
        cluster = {"name": "lab", "scheduler": "slurm", "interval": "1s", "backfill": "1h"}
        cluster["collectors"] = dict.fromkeys(("usage", "fairshare"), False)
        cluster["azure"] = {"prices_url": None, "rates": rates, **keys}
        self.program.configure(cluster, new_series_delay="0s")

    def submit(self, admin_comment, *options):
        job = self.lab.submit("sleep 600", "-H", "-J", self.name, "--mem=100", *options)
        self.jobs.append(job)
        self.lab.run("scontrol", "update", f"job={job}", f"AdminComment={admin_comment}")
        self.lab.run("scontrol", "release", job)
        return job

    def run_for_a_while(self, *jobs):
        for job in jobs:
            self.lab.wait_for(job, "RUNNING")
            argv = ("squeue", "-h", "-j", job, "-o", "%M")
            eventually(lambda argv=argv: min(self.lab.run(*argv).split()) >= "0:02")

    def finish(self, *jobs):
        """The start and end of each run, by sacct."""
        self.lab.run("scancel", *jobs)

        def recorded():
            rows = self.lab.rows("sacct", "-XnP", "-j", ",".join(jobs), "-o", "JobID,Start,End")
            return {job: (int(start), int(end)) for job, start, end in rows if end.isdecimal()}

        eventually(lambda: not self.lab.run("squeue", "-h", "-j", ",".join(jobs)))
        eventually(
            lambda: "Unknown" not in self.lab.run("sacct", "-XnP", "-j", ",".join(jobs), "-oEnd")
        )
        return recorded()

    def report(self, *args):
        """The summary, and the cost of this test's jobs by id and size."""
        out = self.program.folder / "out"
        fields = ("-f", "jobid,jobname", "--json")
        done = self.program.run("cost", "-s", self.first_day, "-o", out, *fields, *args)
        assert done.returncode == 0, done.stderr
        rows = [row for row in read_csv(out / "jobs.csv") if row["jobname"] == self.name]
        return json.loads(done.stdout), {
            (r["jobid"], r["sku_name"]): float(r["cost"]) for r in rows
        }


@pytest.fixture
def site(lab, program_as):
    """As alice, whom MaxQueryTimeRange holds to half a day of each report's three."""
    site = Site(lab, program_as("alice", lab.env))
    yield site
    site.program.close()
    lab.run("scancel", "-Q", *site.jobs)


def per_second(daemon, name, **labels):
    total = daemon.scrape().total(f"hpc_azure_{name}", **labels)
    return total and total / HOUR


def test_a_hybrid_cluster_with_vms_that_power_up_idle_and_power_down(site):
    lab = site.lab
    sizes = {"cloud": SMALL._asdict() | {"cpus": 4}, "large": LARGE._asdict() | {"cpus": 8}}
    site.configure(partitions=sizes)
    at_home = site.submit("", "-p", "cpu")
    site.run_for_a_while(at_home)
    site.finish(at_home)
    assert 'only_partitions: ["cloud", "crowded", "large"]' in site.program.run("check").stdout

    site.configure(partitions=sizes, only_partitions=["cloud", "crowded", "large"])
    daemon = site.program.serve()

    def burns():
        names = ("vm_cost_per_hour", "idle_cost_per_hour", "cost_per_hour")
        return tuple(per_second(daemon, name) for name in names)

    eventually(lambda: burns() == (0, 0, None))
    with lab.slow_boot():
        half = site.submit(comment(SMALL, 4, name="cloud1"), "-p", "cloud", "-w", "cloud1", "-c2")
        lab.wait_for(half, "CONFIGURING")
        eventually(lambda: burns() == (1, 1, None))
    eventually(lambda: burns() == (1, 0.5, 0.5), seconds=120)
    runs = site.finish(half)
    eventually(lambda: burns() == (1, 1, None))

    lab.power_up("cloud3")
    both = ("-p", "cloud", "-w", "cloud1,cloud3", "-N2", "--exclusive")
    mixed = site.submit(comment(SMALL, 4, name="cloud1"), *both)
    eventually(lambda: burns() == (11, 0, 11))
    site.run_for_a_while(mixed)
    runs |= site.finish(mixed)
    seconds = {job: end - start for job, (start, end) in runs.items()}
    expected = {
        (half, SMALL.sku): seconds[half] / 2,
        (mixed, SMALL.sku): seconds[mixed],
        (mixed, LARGE.sku): seconds[mixed] * 10,
    }
    eventually(
        lambda: daemon.scrape().total("hpc_azure_cost_total") == approx(sum(expected.values()))
    )
    assert daemon.scrape().total("hpc_azure_unpriced_jobs") == 0

    def idle_cost():
        return daemon.scrape().total("hpc_azure_idle_cost_total", sku=LARGE.sku)

    lab.run("scontrol", "update", "node=cloud3", "state=drain", "reason=test")
    before = idle_cost()
    eventually(lambda: idle_cost() >= before + 30)
    assert burns() == (11, 11, None)
    for node in ("cloud1", "cloud3"):
        lab.power_down(node)
    eventually(lambda: burns() == (0, 0, None))  # cloud3 is still drained
    assert daemon.stop() == 0

    for state in ((), ("--state-dir", site.program.folder / "empty")):
        summary, costs = site.report(*state)
        assert costs == approx(expected)
        assert (summary["jobs"]["not_on_azure"], summary["unpriced"]) == (1, [])


def test_oversubscribed_vms_gpus_and_a_comment_of_another_task(site):
    lab, keys = site.lab, {"only_partitions": ["crowded", "gpu", "cpu"], "share": "largest"}
    site.configure(**keys)
    lab.power_up("cloud2")
    daemon = site.program.serve()
    crowd = [site.submit(comment(SMALL, 4, name="cloud2"), "-p", "crowded", "-c4") for _ in "abc"]
    on_gpus = comment(GPU, 16, name="gpu1", gpu_count=2, memgb=16)
    gpus = site.submit(on_gpus, "-p", "gpu", "--gres=gpu:2", "-c2")
    array = site.submit(
        comment(LARGE, 16, name="n2"), "-p", "cpu", "-a1-2", "-c8", "--exclusive", "-x", "spec1"
    )
    site.run_for_a_while(*crowd, gpus, array)
    eventually(lambda: per_second(daemon, "cost_per_hour", queue="crowded") == approx(1))
    eventually(lambda: per_second(daemon, "cost_per_hour", queue="gpu") == 100)
    eventually(lambda: per_second(daemon, "cost_per_hour", queue="cpu") == 10)  # n2's task alone
    assert daemon.scrape().total("hpc_azure_unpriced_jobs", reason="bad_comment") == 1

    def charged():
        return daemon.scrape().total("hpc_azure_cost_total", queue="crowded") or 0

    starts = [int(t) for t in lab.run("squeue", "-h", "-j", ",".join(crowd), "-o", "%S").split()]
    eventually(lambda: charged() > max(starts) - min(starts) + 0.5)  # a poll has seen them overlap
    runs = site.finish(crowd[0])
    runs |= site.finish(*crowd[1:], gpus, array)

    in_use = len({second for job in crowd for second in range(*runs[job])})
    assert in_use < sum(len(range(*runs[job])) for job in crowd) / 2
    eventually(lambda: charged() == approx(in_use))
    _, costs = site.report("--state-dir", site.program.folder / "empty")
    assert sum(costs[job, SMALL.sku] for job in crowd) == approx(in_use)
    assert costs[gpus, GPU.sku] == approx(100 * len(range(*runs[gpus])))
    assert len([job for job, _ in costs if job.startswith(f"{array}_")]) == 1

    site.configure(**keys | {"share": "cpus"})
    summary, later = site.report()
    assert later == approx(costs)
    done = site.program.run("usage", "-s", site.first_day, "-e", summary["end"][:10], "--csv")
    (site.program.folder / "usage.csv").write_text(done.stdout)
    rows = read_csv(site.program.folder / "usage.csv")
    assert sum(float(row["cost"] or 0) for row in rows) == approx(summary["cost"], abs=0.02)


def test_slurm_refuses_the_width_that_the_reports_above_begin_with(lab):
    with pytest.raises(AssertionError, match="Too wide"):
        lab.run("sacct", "-S", "now-1days", user="alice")
