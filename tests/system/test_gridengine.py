"""The installed program on real Grid Engine, with qstat, qhost and qacct giving what to expect."""

import json
import re
import shutil
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest

from hpc_collectors.gridengine.scheduler import GridEngine
from hpc_collectors.pbs.scheduler import Pbs
from hpc_collectors.process import ProcessTools
from hpc_collectors.records import Request
from tests.support.program import eventually, free_port, is_listening
from tests.system.gridengine_lab import gridengine_lab  # noqa: F401

LAB = {"name": "lab", "scheduler": "gridengine", "interval": "1s"}
STATES = {"r": "running", "s": "suspended", "qw": "pending", "Eqw": "pending", "hqw": "held"}
GIB = 1 << 30


@pytest.fixture
def lab(gridengine_lab):  # noqa: F811
    return gridengine_lab


@pytest.fixture
def exporter(program_as, lab):
    program = program_as("nobody", lab.env)
    program.configure(LAB)
    return program


@pytest.fixture
def scheduler(lab, monkeypatch):
    for name, value in lab.env.items():
        monkeypatch.setenv(name, value)
    return GridEngine(ProcessTools(60))


def finished(scrape):
    return scrape.total("hpc_finished_jobs_total") or 0


def assert_jobs(scrape, lab):
    jobs, slots = Counter(), Counter()
    for row in lab.queue():
        jobs[row["user"], STATES[row["state"]]] += 1
        slots[row["user"], STATES[row["state"]]] += row["slots"]
    assert scrape.by("hpc_jobs", "user", "state") == jobs
    assert scrape.by("hpc_jobs_cpus", "user", "state") == slots


def test_metrics_match_qstat_and_qhost(exporter, lab):
    scrape = exporter.once(env={"TZ": "Asia/Kathmandu"})
    assert set(scrape.by("hpc_collector_up", "collector").values()) == {1}
    assert_jobs(scrape, lab)
    left = dict(re.findall(r"hc:(\w+)=([\d.]+)", lab.run("qhost", "-F", "slots,gpu,h_vmem")))
    cpus = scrape.by("hpc_nodes_cpus", "state")
    assert (cpus["allocated"], sum(cpus.values())) == (32 - float(left["slots"]), 32 + 8)
    assert cpus["unavailable"] == 8 + 2  # the dead host's, and the reservation's that are free
    assert scrape.total("hpc_nodes_gpus", state="idle") == float(left["gpu"]) == 2
    assert scrape.total("hpc_jobs_gpus", account="biology", queue="gpu.q") == 2
    memory = scrape.by("hpc_jobs_memory_bytes", "state")
    held = 32 - float(left["h_vmem"])
    assert (memory["running"] + memory["suspended"]) / GIB == pytest.approx(held, abs=0.001)
    assert scrape.total("hpc_nodes_memory_bytes", state="allocated") / GIB == pytest.approx(
        held, abs=0.001
    )
    assert scrape.by("hpc_queue_pending_jobs", "reason") == {
        "Resources": 3,
        "JobArrayTaskLimit": 47,
        "JobLaunchFailure": 1,
        "BeginTime": 1,
    }
    assert 0 < scrape.total("hpc_queue_oldest_pending_seconds", queue="all.q") < 900
    assert scrape.total("hpc_queue_state", queue="old.q", state="down") == 1
    assert scrape.total("hpc_limit_used_ratio", user="ge.carol", resource="cpu") == 2 / 8
    assert scrape.by("hpc_reservation_cpus", "state") == {"allocated": 1, "idle": 2}
    assert "hunter2" not in scrape.text


def test_ended_jobs_match_qacct(scheduler, lab):
    ours = [
        job for job in scheduler.history(0, int(time.time())).records if job.name != "two-lines"
    ]
    records = [each for each in lab.qacct() if each["end_time"] != "-/-"]
    assert {job.name for job in ours} == {each["jobname"] for each in records}
    assert len(ours) == len(records) - 1 == 9  # a parallel task is no job
    for name in {job.name for job in ours}:
        cpu = sum(float(each["cpu"].rstrip("s")) for each in records if each["jobname"] == name)
        assert sum(j.cpu_used for j in ours if j.name == name) == pytest.approx(cpu, abs=0.01)
    (job,) = (job for job in ours if job.name == "busy-done")
    (record,) = (each for each in records if each["jobname"] == "busy-done")
    assert job.elapsed == int(record["ru_wallclock"].rstrip("s"))
    assert job.memory_used / (1 << 20) == pytest.approx(float(record["maxvmem"][:-2]), abs=0.001)
    assert time.asctime(time.localtime(job.ended)) == record["end_time"]
    outcomes = Counter(job.state for job in ours)
    assert outcomes == {"completed": 6, "failed": 1, "requeued": 1, "timeout": 1}


def test_use_of_running_jobs(scheduler, lab):
    def has_all_its_cpu_time():
        jobs = {job.name: job for job in scheduler.queue().records}
        # Four processes take 2 s each, in two queue instances; qstat rounds each sum down.
        assert 6 <= (jobs["spread"].cpu_used or 0) <= 8
        (use,) = scheduler.usage([jobs["busy"]], 0).records
        shown = re.search(r"maxvmem=([\d.]+)M", lab.run("qstat", "-j", jobs["busy"].id))
        assert use.memory_used / (1 << 20) == pytest.approx(float(shown[1]), abs=0.001)
        assert use.cpu_used == pytest.approx(2, abs=0.5)

    eventually(has_all_its_cpu_time, 120, 1)


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("held", "qrls"),
        ("admin-held", "operator or system hold"),
        ("dependency", "waits for job 13"),
        ("error", "/nonexistent/out"),
        ("later", "no earlier than"),
        ("too-wide", "only offers"),
        ("over-quota", "qquota"),
    ],
)
def test_why_a_job_waits(scheduler, lab, name, words):
    (job,) = scheduler.job(lab.job_id(name))
    assert words in repr(scheduler.explain(job))


def test_it_is_found_without_a_config_and_not_taken_for_pbs(program_as, scheduler, lab):
    assert (scheduler.detect(), Pbs(ProcessTools(60)).detect()) == ("lab", None)
    only_its_tools = program_as("nobody", lab.env)
    path = only_its_tools.folder / "bin"
    path.mkdir()
    for tool in ("setpriv", "sh", "cat", "stat", "dd"):  # other schedulers may be in /usr/bin
        (path / tool).symlink_to(shutil.which(tool))
    done = only_its_tools.run("check", "-l", "debug", env={"PATH": f"{lab.tools}:{path}"})
    assert done.returncode == 0, done.stdout
    assert re.findall(r"^cluster (.*)", done.stdout, re.MULTILINE) == ["lab"]
    assert "gridengine SGE 8.1.9" in done.stdout
    assert "hunter2" not in done.stdout + done.stderr


def test_over_ssh(program_as, open_folder, lab):
    folder, port = open_folder(), free_port()
    for key in ("host_key", "key"):
        subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / key], check=True)
    shutil.chown(folder / "key", "nobody")
    (folder / "known_hosts").write_text(f"lab {(folder / 'host_key.pub').read_text()}")
    (folder / "sshd_config").write_text(f"""
        ListenAddress 127.0.0.1:{port}
        HostKey {folder}/host_key
        AuthorizedKeysFile {folder}/key.pub
        AllowUsers ge-bob
        PidFile none
        StrictModes no
        UsePAM yes
        MaxStartups 100
        SetEnv PATH={lab.env["PATH"]} LD_LIBRARY_PATH={lab.tools} TZ=America/Lima
        ForceCommand echo '[notice] the cluster stops on Friday'; eval "$SSH_ORIGINAL_COMMAND"
    """)
    Path("/run/sshd").mkdir(exist_ok=True)
    options = {
        "UserKnownHostsFile": folder / "known_hosts",
        "HostKeyAlias": "lab",
        "IdentityFile": folder / "key",
        "Port": port,
        "KexAlgorithms": "curve25519-sha256",
    }
    ssh = ["ssh", "-F", "none", *(f"-o{key}={value}" for key, value in options.items())]
    program = program_as("nobody")
    far = {"ssh": "ge-bob@127.0.0.1", "sge_root": str(lab.folder), "qmaster_port": lab.port}
    program.configure(LAB | far | {"commands": {"ssh": ssh}, "backfill": "1h"})
    sshd = subprocess.Popen(["/usr/sbin/sshd", "-Df", folder / "sshd_config", "-E", folder / "log"])
    try:
        eventually(lambda: is_listening(port), 10)
        scrape = program.once()
    finally:
        sshd.terminate()
        sshd.wait()
    assert_jobs(scrape, lab)
    assert finished(scrape) == 10
    assert not scrape.total("hpc_collector_skipped_records")
    assert 0 < scrape.total("hpc_queue_oldest_pending_seconds", queue="all.q") < 900


# The tests below end further jobs.


def test_qsub_takes_the_advised_options_and_the_job_keeps_its_memory(scheduler, lab):
    (busy,) = scheduler.job(lab.job_id("busy"))
    options = GridEngine.request_options(busy, Request(cpus=1, time_limit=900))
    number = lab.submit("ulimit -v", "-N", "advised", *options.split())
    (job,) = eventually(lambda: [job for job in scheduler.job(number) if job.ended])
    assert (job.state, job.cpus, job.memory, job.time_limit) == ("completed", 1, 4 * GIB, 900)
    assert int((lab.folder / "out" / f"advised.o{number}").read_text()) * 1024 == 4 * GIB


def test_watch_follows_a_job_to_its_end(exporter, lab):
    number = lab.submit("sleep 4; exit 3")
    done = exporter.run("watch", number, "--json", "--interval", "1")
    assert json.loads(done.stdout.splitlines()[-1])["state"] == "failed", done.stderr


def test_qmaster_stops_and_starts_and_the_file_is_rotated(exporter, lab):
    exporter.configure(LAB | {"interval": "3s", "stale_after": "6s"}, new_series_delay="0s")
    before = finished(exporter.once())
    daemon = exporter.serve()
    eventually(lambda: daemon.scrape().total("hpc_jobs") == 63)
    with lab.qmaster_stopped():
        eventually(lambda: daemon.scrape().total("hpc_collector_up", collector="queue") == 0)
        assert daemon.scrape().total("hpc_jobs") in (63, None)
        eventually(lambda: daemon.scrape().total("hpc_jobs") is None)
        assert "commlib error" in daemon.log or "unable to" in daemon.log
    rotated = lab.accounting.rename(lab.accounting.with_name("accounting.0"))
    subprocess.run(["gzip", rotated], check=True)
    lab.submit("true", "-t", "1-2")
    eventually(lambda: finished(daemon.scrape()) == before + 2, 120, 0.5)
    eventually(lambda: daemon.scrape().total("hpc_jobs") == 63)
    daemon.stop()
    assert finished(exporter.once()) == before + 2
    shutil.rmtree(exporter.state)
    assert finished(exporter.once()) == before + 2
