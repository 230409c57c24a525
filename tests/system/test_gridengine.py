"""The installed program on real Grid Engine, with qstat, qhost and qacct giving what to expect."""

import bz2
import json
import lzma
import re
import shutil
import subprocess
import time
from collections import Counter
from datetime import datetime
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


@pytest.fixture
def alice(program_as, lab):
    """The program as a user runs it, with waste rules to which the lab's young jobs matter."""
    program = program_as("ge-alice", lab.env)
    rules = {"excess_time": {"min_excess_service_units": 1}}
    program.configure(LAB, waste={"grace": "1s", "min_wasted_service_units": 1, "rules": rules})
    return program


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


def test_endings_are_those_that_the_jobs_were_given(scheduler, lab):
    ends = {job.name: job.ending for job in scheduler.history(0, int(time.time())).records}
    codes = {name: (end.exit_code, end.signal, end.failure_code) for name, end in ends.items()}
    assert codes["busy-done"] == (0, 0, 0)
    assert codes["failed"] == (3, 0, 0)
    (killed,) = (each for each in lab.qacct() if each["jobname"] == "timeout")
    assert codes["timeout"] == (None, 9, int(killed["failed"].split()[0]))
    assert scheduler.history_kept() is scheduler.hidden_jobs("history") is None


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
        ("over-quota", "quota per_user/1 allows slots=8, and qquota shows slots=2 in use"),
    ],
)
def test_why_a_job_waits(scheduler, lab, name, words):
    (job,) = scheduler.job(lab.job_id(name))
    assert words in repr(scheduler.explain(job))


def test_why_and_watch_on_a_job_that_names_no_queue(alice, lab):
    number = lab.job_id("held")
    said = alice.run("why", number).stdout
    assert said.startswith(f"Job {number} of ge-alice on lab waits, submitted ")
    assert f"qrls {number}" in said
    argv = alice.argv("watch", number)
    with subprocess.Popen(argv, env=alice.environment(), stdout=subprocess.PIPE, text=True) as run:
        first_poll = run.stdout.readline()
        run.terminate()
    assert f"Job {number} (held) of ge-alice on lab: held" in first_poll


def test_users_and_leaderboard_match_qstat(alice, lab):
    jobs, slots = Counter(), Counter()
    for row in lab.queue():
        jobs[row["user"], STATES[row["state"]]] += 1
        slots[row["user"]] += row["slots"]
    users = alice.json("users")
    assert {u["user"]: sum(q["resources"] for q in u["queues"].values()) for u in users} == slots
    assert {u["user"]: u["queues"][""]["waiting"] for u in users}["ge-alice"] == 4
    board = {(r["user"], s): n for r in alice.json("leaderboard") for s, n in r["states"].items()}
    assert {key: n for key, n in board.items() if key[1] in STATES.values()} == jobs


def test_nodes_matches_qhost(alice, lab):
    left = dict(re.findall(r"hc:(\w+)=([\d.]+)", lab.run("qhost", "-F", "slots,gpu,h_vmem")))
    dead, live = alice.json("nodes")
    assert (dead["node"], dead["state"], dead["in_trouble"]) == ("ge-dead", "down", True)
    assert (live["state"], live["cpus"]["allocated"]) == ("mixed", 32 - float(left["slots"]))
    assert live["gpus"][""]["idle"] == float(left["gpu"])
    reserved = 2 * 100 / 1024  # by the reservation's two free slots
    assert live["memory_bytes"]["idle"] / GIB == pytest.approx(float(left["h_vmem"]), abs=reserved)


def test_waste_and_efficiency_advise_in_its_own_options(alice, lab):
    def finds_the_jobs_that_sleep():
        said = " ".join(alice.run("waste").stdout.split())
        # Of the 4G of `busy`, one slot keeps its share of the host's memory.
        assert re.search(r"\(busy\)[^(]*\(\d+%\)[^(]*Submit with: -pe smp 1 -l h_vmem=1092M", said)
        assert re.search(r"array-done .*excess_time .*Submit with: -l h_rt=0:10:00", said)

    eventually(finds_the_jobs_that_sleep, pause=1)
    (report,) = alice.json("efficiency")
    records = [r for r in lab.qacct() if r["owner"] == "ge-alice" and r["end_time"] != "-/-"]
    assert {job["name"] for job in report["jobs"]} == {each["jobname"] for each in records}
    (job,) = (job for job in report["jobs"] if job["name"] == "busy-done")
    (record,) = (each for each in records if each["jobname"] == "busy-done")
    cpu, elapsed = (float(record[key].rstrip("s")) for key in ("cpu", "ru_wallclock"))
    assert job["cpu_efficiency"] == pytest.approx(cpu / (2 * elapsed), abs=0.001)
    assert job["memory_efficiency"] == pytest.approx(float(record["maxvmem"][:-2]) / 400, abs=0.001)
    options = {each["name"]: each["options"] for each in report["suggestions"]}
    assert options["busy-done"] == "-pe smp 1 -l h_vmem=400M,h_rt=0:10:00"


def test_usage_matches_qacct_and_qstat(alice, lab):
    yesterday = time.strftime("%F", time.gmtime(time.time() - 86400))
    (report,) = alice.json("usage", "-s", yesterday, "--by", "account")
    end = datetime.fromisoformat(report["end"]).timestamp()
    (record,) = (each for each in lab.qacct() if each["jobname"] == "busy-done")
    ran_for = {row["name"]: end - row["since"] for row in lab.queue()}
    rows = {row["account"]: row for row in report["rows"]}
    assert (rows["physics"]["jobs"], rows["biology"]["jobs"]) == (2, 1)
    physics = 2 * int(record["ru_wallclock"].rstrip("s")) + 4 * ran_for["busy"]
    assert round(rows["physics"]["cpu_hours"] * 3600) == physics
    assert round(rows["biology"]["gpu_hours"] * 3600) == 2 * ran_for["gpu"]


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
    far["accounting_file"] = str(folder / "accounting")
    program.configure(LAB | far | {"commands": {"ssh": ssh}, "backfill": "1h"})
    # All records but the last go into packed files, in a folder.
    lines = re.split(rb"(?m)^(?=\w+\.q:)", lab.accounting.read_bytes())
    (folder / "accounting.d").mkdir()
    (folder / "accounting.d/1.bz2").write_bytes(bz2.compress(b"".join(lines[:5])))
    (folder / "accounting.d/2.xz").write_bytes(lzma.compress(b"".join(lines[5:-1])))
    (folder / "accounting").write_bytes(lines[-1])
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


def test_every_run_of_a_rescheduled_job_in_a_new_environment(scheduler, lab):
    scheduler.queue()  # it now knows the site as it was
    settings = lab.folder / "new.pe"
    settings.write_text(re.sub(r"(?m)^(pe_name +)smp", r"\1new", lab.run("qconf", "-sp", "smp")))
    lab.run("qconf", "-Ap", settings)
    lab.run("qconf", "-aattr", "queue", "pe_list", "new", "all.q")
    script = "[ $RESTARTED = 1 ] || exit 99; until [ -e again ]; do sleep 0.2; done; kill -SEGV $$"
    number = lab.submit(script, "-h", "-q", "all.q", "-pe", "new", "2")
    (waiting,) = (job for job in scheduler.queue().records if job.id == number)
    assert waiting.nodes == 1  # as the new environment's allocation rule says
    lab.run("qrls", number)

    def runs_are(*states):
        runs = scheduler.runs_of(number)
        assert tuple(run.state for run in runs) == states
        return runs

    eventually(lambda: runs_are("requeued", "running"), 60, 0.5)
    assert len(GridEngine(ProcessTools(60)).runs_of(number)) == 2
    (lab.folder / "out" / "again").touch()
    first, last = eventually(lambda: runs_are("requeued", "failed"), 60, 0.5)
    assert (first.ending.exit_code, first.ending.failure_code) == (99, 25)
    assert (last.ending.signal, last.ending.failure_code) == (11, 100)
    assert GridEngine(ProcessTools(60)).runs_of(number) == [first, last]
    assert scheduler.job(number) == [last]


def test_watch_follows_a_job_to_its_end(exporter, lab):
    number = lab.submit("until [ -e finish ]; do sleep 0.2; done; exit 3")
    argv, states = exporter.argv("watch", number, "--json", "--interval", "1"), []
    with subprocess.Popen(argv, env=exporter.environment(), stdout=subprocess.PIPE) as watch:
        for poll in watch.stdout:
            states.append(json.loads(poll)["state"])
            if states[-1] == "running":
                (lab.folder / "out" / "finish").touch()
    assert (watch.returncode, "running" in states, states[-1]) == (0, True, "failed")


def test_qmaster_stops_and_starts_and_the_file_is_rotated(exporter, scheduler, lab):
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
    rotated.with_name("accounting.0.gz").unlink()
    oldest = min(time.mktime(time.strptime(each["end_time"])) for each in lab.qacct())
    assert scheduler.history_kept() == pytest.approx(time.time() - oldest, abs=3)


def test_an_outage_is_recorded_from_what_the_daemon_sees(exporter, lab):
    """It comes late, since Grid Engine closes no queue under the lab's advance reservation."""

    def stays():
        return {stay[0].node: stay for stay in exporter.outages(since).outages}

    lab.run("qrdel", "-f", "1")
    eventually(lambda: "course" not in lab.run("qrstat", "-u", "*"))
    since = int(time.time())
    exporter.serve()
    eventually(lambda: exporter.outages(since).watched)
    assert [(p.state, p.end) for p in stays()["ge-dead"]] == [("down", None)]
    (calendar := lab.folder / "calendar").write_text("calendar_name off\nyear NONE\nweek off\n")
    lab.run("qconf", "-Acal", calendar)
    queues = [queue for queue in lab.run("qconf", "-sql").split() if queue != "old.q"]
    try:
        lab.run("qconf", "-mattr", "queue", "calendar", "off", *queues)
        disabled = time.time()
        host = eventually(lambda: min(stays().keys() - {"ge-dead"}, default=None), 15)
    finally:
        lab.run("qconf", "-mattr", "queue", "calendar", "NONE", *queues)
        enabled = time.time()
        lab.run("qconf", "-dcal", "off")
    eventually(lambda: stays()[host][-1].end)
    (phase,) = stays()[host]
    assert phase.state == "maintenance"
    assert (phase.start, phase.end) == pytest.approx((disabled, enabled), abs=5)
    (report,) = exporter.json("reliability")
    rows = {n["node"]: (n["outages"], n["planned_out_seconds"]) for n in report["nodes"]}
    assert rows == {"ge-dead": (1, 0), host: (0, phase.end - phase.start)}


def test_the_drain_command_takes_the_host_out(scheduler, lab):
    """As above, it needs the reservation gone."""

    def states():
        return {node.name: node.state for node in scheduler.nodes().records}

    if "course" in lab.run("qrstat", "-u", "*"):
        lab.run("qrdel", "-f", "1")
        eventually(lambda: "course" not in lab.run("qrstat", "-u", "*"))
    (host,) = {host for job in scheduler.history(0, int(time.time())).records for host in job.hosts}
    eventually(lambda: states()[host] in ("idle", "mixed", "allocated"))
    lab.run(*scheduler.drain_command(host))
    assert states()[host] in ("draining", "drained")
