"""The ledger's counters against real Slurm's accounting, through crashes and outages."""

import os
import random
import signal
import subprocess
import time
import zlib
from collections import Counter
from contextlib import contextmanager, suppress

import pytest

from tests.support.old_ledger import write_format_2
from tests.support.program import eventually
from tests.support.site_runs import site_run
from tests.system.slurm_lab import on_one_release

PRICE_PER_CPU_SECOND = 36 / 3600 / 64
# The VM is as large as the node: jobs that together hold more than a VM only share its price.
AZURE = {
    "prices_url": None,
    "rates": [{"region": "westeurope", "sku": "Standard_F64s_v2", "per_hour": 36}],
    "partitions": {"spare": {"region": "westeurope", "sku": "Standard_F64s_v2", "cpus": 64}},
}
LAB = {"name": "lab", "scheduler": "slurm", "interval": "300ms"}


@pytest.fixture
def slurm_lab(loaded_lab):
    """This file's tests run on each release."""
    return loaded_lab


@pytest.fixture
def account(slurm_lab, request):
    """A new one for each test, so that its totals are the test's own."""
    name = f"test{zlib.crc32(request.node.name.encode())}"
    slurm_lab.run("sacctmgr", "-i", "add", "account", name)
    slurm_lab.run("sacctmgr", "-i", "add", "user", "alice", f"account={name}")
    return name


@pytest.fixture
def exporter(program_as, slurm_lab):
    program = program_as("nobody", slurm_lab.env)
    program.configure(LAB, new_series_delay="0s")
    return program


def accounted(lab, account):
    """Runs by state, and their CPU seconds, from sacct."""
    assert not lab.run("squeue", "-h", "-A", account)
    own = ("-A", account, "-S", "now-1hour")
    states = Counter({state: n for (_, state), n in lab.ended_jobs(*own).items()})
    return states, sum(map(int, lab.run("sacct", "-aXDnP", *own, "-o", "CPUTimeRAW").split()))


def finished(scrape, account):
    return scrape.by("hpc_finished_jobs_total", "state", account=account)


def await_finished(daemon, account, **states):
    def agrees():
        assert finished(daemon.scrape(), account) == states

    eventually(agrees, seconds=40)


@on_one_release
@pytest.mark.timeout(900)  # it starts the program 100 times, beside other workers' tests
def test_kill_9_at_100_moments_while_jobs_finish(exporter, slurm_lab, account):
    lab, chance = slurm_lab, random.Random(9)
    exporter.configure(LAB | {"azure": AZURE}, new_series_delay="0s")
    exporter.once()
    for kill in range(100):
        if kill % 2 == 0:
            script = f"sleep {chance.randrange(4)}; exit {kill % 3}"
            lab.submit(script, "-A", account, "-c", chance.randrange(1, 4))
        daemon = exporter.serve(ready=False)
        assert daemon.url  # collecting begins now
        time.sleep(chance.uniform(0, 0.6))
        daemon.stop(signal.SIGKILL)
    daemon = exporter.serve()

    def agrees():
        states, cpu_seconds = accounted(lab, account)
        assert states.total() == 50
        scrape = daemon.scrape()
        assert finished(scrape, account) == states
        assert scrape.total("hpc_cpu_allocated_seconds_total", account=account) == cpu_seconds
        cost = scrape.total("hpc_azure_cost_total", account=account)
        assert cost == pytest.approx(cpu_seconds * PRICE_PER_CPU_SECOND)

    eventually(agrees, pause=0.5)


def test_requeues_cancelled_ranges_and_a_late_record(exporter, slurm_lab, account):
    lab, daemon = slurm_lab, exporter.serve()
    requeued = lab.submit("sleep 600", "-A", account)
    array = lab.submit("sleep 600", "-A", account, "-a", "1-20%2")
    late = lab.submit("sleep 600", "-A", account)
    for job in (requeued, f"{array}_2", late):
        lab.wait_for(job, "RUNNING")
    lab.run("scontrol", "requeue", requeued)
    lab.wait_for(requeued, "PENDING")
    # 22.05 updates the range some seconds after a task starts, and never once it is cancelled.
    eventually(lambda: "[3-20%2]" in lab.run("sacct", "-XP", "-j", array, "-o", "JobID"), pause=0.3)
    lab.run("scancel", requeued, array)
    await_finished(daemon, account, requeued=1, cancelled=21)
    with lab.stopped("slurmdbd"):
        lab.run("scancel", late)
        eventually(lambda: daemon.scrape().total("hpc_collector_up", collector="history") == 0)
        assert finished(daemon.scrape(), account) == {"requeued": 1, "cancelled": 21}
    await_finished(daemon, account, requeued=1, cancelled=22)
    assert finished(exporter.once(), account) == accounted(lab, account)[0]


@on_one_release
def test_a_first_job_shows_in_increase(exporter, slurm_lab, account, prometheus):
    exporter.configure(LAB, new_series_delay="4s")
    server = prometheus(exporter.serve().address)
    eventually(lambda: server.value("up") == 1)
    slurm_lab.submit("true", "-A", account)
    series = f'hpc_finished_jobs_total{{account="{account}"}}'
    eventually(lambda: server.value(series) == 1)
    assert server.value(f"min_over_time({series}[5m])") == 0
    assert 1 <= server.value(f"increase({series}[5m])") < 2  # it extrapolates a little


@contextmanager
def small_disk(folder):
    folder.mkdir(parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1m,mode=777", "none", folder], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "-l", folder], check=True)


@contextmanager
def full(folder):
    with suppress(OSError):
        (folder / "filler").write_bytes(bytes(2 << 20))
    yield
    (folder / "filler").unlink()


@contextmanager
def read_only(folder):
    folder.chmod(0o555)
    yield
    folder.chmod(0o777)


@pytest.mark.parametrize("fault", [full, read_only])
@on_one_release
def test_disk_faults_stop_only_counters(exporter, slurm_lab, account, fault):
    with small_disk(exporter.state):
        daemon = exporter.serve()
        slurm_lab.submit("true", "-A", account)
        await_finished(daemon, account, completed=1)
        with fault(exporter.state):
            eventually(lambda: daemon.scrape().total("hpc_collector_up", collector="ledger") == 0)
            job = slurm_lab.submit("sleep 600", "-A", account)
            eventually(
                lambda: daemon.scrape().total("hpc_jobs", account=account, state="running") == 1
            )
            slurm_lab.run("scancel", job)
            eventually(lambda: daemon.scrape().total("hpc_jobs", account=account) is None)
            scrape = daemon.scrape()
            assert finished(scrape, account) == {"completed": 1}
            assert scrape.total("hpc_collector_up", collector="history") == 1
        await_finished(daemon, account, completed=1, cancelled=1)
        daemon.stop()


SLOW_DISK = """
int access(const char *, int), usleep(unsigned);
int fsync(int file) { if (!access("slow", 0)) usleep(500000); return 0; }
int fdatasync(int file) { return fsync(file); }
"""


def signal_within_a_commit(exporter, number):
    """Starts a daemon, slows its disk down, and returns its exit code."""
    library, slow = exporter.folder / "slow.so", exporter.folder / "slow"
    gcc = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(gcc, input=SLOW_DISK, text=True, check=True)
    daemon = exporter.serve(env={"LD_PRELOAD": str(library)})
    slow.touch()

    def is_held_within_one():
        daemon.process.send_signal(signal.SIGCONT)
        time.sleep(0.05)
        daemon.process.send_signal(signal.SIGSTOP)
        os.waitpid(daemon.process.pid, os.WUNTRACED)
        # A journal starts with zeros until its commit begins.
        return any((exporter.state / "ledger.sqlite-journal").read_bytes()[:8])

    eventually(is_held_within_one, pause=0)
    daemon.process.send_signal(number)
    code = daemon.stop(signal.SIGCONT)
    slow.unlink()
    return code


@on_one_release
def test_a_stop_within_a_commit_leaves_the_ledger_open_to_readers(exporter):
    def back_up_as_a_reader():
        (exporter.state / "ledger.sqlite").chmod(0o440)
        done = exporter.run("backup", exporter.folder / "copy")
        (exporter.state / "ledger.sqlite").chmod(0o640)
        return done

    signal_within_a_commit(exporter, signal.SIGKILL)
    done = back_up_as_a_reader()
    assert done.returncode == 1 and "a write was cut short" in done.stderr, done.stderr

    assert signal_within_a_commit(exporter, signal.SIGTERM) == 0
    done = back_up_as_a_reader()
    assert done.returncode == 0, done.stderr


@on_one_release
def test_a_conversion_without_room_leaves_nothing_behind_and_waits(exporter, slurm_lab, tmp_path):
    now = int(time.time())
    jobs = (site_run(n, now - 3600 - n) for n in range(900))
    old = write_format_2(tmp_path, jobs, now - 86400, now).read_bytes()
    exporter.configure(LAB | {"name": "c"}, new_series_delay="0s")
    with small_disk(exporter.state):
        (exporter.state / "ledger.sqlite").write_bytes(old)
        (exporter.state / "ledger.sqlite").chmod(0o666)
        (exporter.state / "filler").write_bytes(bytes(400_000))
        daemon = exporter.serve()
        assert "no room for the new file" in daemon.log
        assert daemon.scrape().total("hpc_collector_up", collector="history") == 1
        assert sorted(file.name for file in exporter.state.iterdir()) == ["filler", "ledger.sqlite"]
        assert (exporter.state / "ledger.sqlite").read_bytes() == old
        subprocess.run(["mount", "-o", "remount,size=8m", exporter.state], check=True)
        eventually(lambda: (daemon.scrape().total("hpc_finished_jobs_total") or 0) >= 900)
        daemon.stop()
