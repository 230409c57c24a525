"""Efficiency, waste, mail and watch on real Slurm, against figures from sstat and sacct.

The machine may be busy, so no test assumes that a busy job gets a whole core.
"""

import json
import pwd
import re
import subprocess
from functools import partial

import pytest

from tests.support.program import eventually
from tests.support.smtp import MailServer
from tests.support.terminal import Terminal
from tests.system.locks import machine_lock
from tests.system.slurm_lab import clock_seconds, on_one_release

LAB = {"name": "lab", "scheduler": "slurm", "interval": "1s"}
OTHER_QUEUES = ["cpu", "debug", "gpu", "secret"]
STRICT = {"grace": "0s", "min_wasted_service_units": 1.5, "ignore": {"queues": OTHER_QUEUES}}
MIB = 1 << 20
# Uses so many CPU seconds, holds so many MiB, says so, and rests until the file `stop` appears.
WORK = """\
import os, sys, time
seconds, mebibytes, name = sys.argv[1:]
held = b"x" * (int(mebibytes) << 20)
while time.process_time() < float(seconds):
    pass
if name != "exit":
    open(name + os.environ["SLURM_PROCID"], "w").close()
    while not os.path.exists("stop"):
        time.sleep(0.5)
"""
HOSTILE_NAME = "idle\nBcc: eve@example.org\n\x1b[2J[/bold]"


class Workload:
    def __init__(self, lab, folder):
        self.lab, self.folder, self.submitted = lab, folder, []
        folder.chmod(0o777)
        (folder / "work.py").write_text(WORK)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.lab.run("scancel", "-Q", *self.submitted)
        ids = ",".join(self.submitted * 2)  # given just one, squeue fails once it has forgotten it
        eventually(lambda: not self.lab.run("squeue", "-h", "-j", ids))

    def submit(self, script, *options, user="alice"):
        script = script.replace("work", "/usr/bin/python3 work.py")
        self.submitted.append(self.lab.submit(script, "-D", self.folder, *options, user=user))
        return self.submitted[-1]

    def wait_for(self, *files):
        eventually(lambda: all((self.folder / name).exists() for name in files), seconds=120)

    def stop(self):
        (self.folder / "stop").touch()


@pytest.fixture
def slurm_lab(loaded_lab):
    """This file's tests run on each release."""
    return loaded_lab


@pytest.fixture
def work(slurm_lab, open_folder):
    with Workload(slurm_lab, open_folder()) as workload:
        yield workload


@pytest.fixture
def alice(program_as, slurm_lab):
    """An ordinary user with no config, on a machine that has no scheduler but Slurm."""
    return program_as("alice", slurm_lab.env_without_others)


@pytest.fixture
def bob_has_a_full_name(slurm_lab):
    with machine_lock("full-name-of-bob"):
        before = pwd.getpwnam("bob").pw_gecos
        subprocess.run(["usermod", "-c", "Bøb Example,Room 1,,", "bob"], check=True)
        yield
        subprocess.run(["usermod", "-c", before, "bob"], check=True)


def tres(text, key):
    return dict(entry.split("=") for entry in text.split(","))[key]


def elapsed(lab, job):
    return int(lab.run("sacct", "-XnP", "-j", job, "-o", "ElapsedRaw"))


def live_use(lab, job):
    """CPU seconds of live and ended steps, and the memory of the live steps together."""
    live = lab.rows("sstat", "-anP", "--noconvert", "-j", job, "-o", "TRESUsageInTot,MaxRSS,NTasks")
    ended = lab.rows("sacct", "-nP", "-j", job, "-o", "JobID,State,TotalCPU")
    cpu = sum(clock_seconds(tres(usage, "cpu")) for usage, _, _ in live)
    cpu += sum(clock_seconds(t) for step, state, t in ended if "." in step and state == "COMPLETED")
    return cpu, sum(int(largest) * int(tasks) for _, largest, tasks in live)


def final_use(lab, job):
    """CPU and memory efficiency as seff has them, but with the batch script's memory added in."""
    fields = "TotalCPU,CPUTimeRAW,AllocTRES,TRESUsageInTot"
    whole, batch, *steps = lab.rows("sacct", "-nP", "--noconvert", "-j", job, "-o", fields)
    peak = max((int(tres(step[3], "mem")) for step in steps if "mem=" in step[3]), default=0)
    peak += int(tres(batch[3], "mem"))  # it runs beside each of the steps, which follow each other
    requested = int(tres(whole[2], "mem").rstrip("M")) * MIB
    return clock_seconds(whole[0]) / int(whole[1]), peak / requested


def first_poll(program, job):
    argv = program.argv("watch", job, "--json")
    with subprocess.Popen(argv, env=program.environment(), stdout=subprocess.PIPE) as watch:
        line = watch.stdout.readline()
        watch.terminate()
    return json.loads(line)


def watched(program, job):
    done = program.run("watch", job, "--json", "--interval", "0.5")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout.splitlines()[-1])


def test_efficiencies_agree_with_sstat_and_sacct(program_as, alice, slurm_lab, work):
    lab = slurm_lab
    jobs = {  # CPUs, MiB
        work.submit("srun -n 1 work 3 0 exit; srun work 2 0 busy", "-n2", "--mem=200M"): (2, 200),
        work.submit("work 0 0 idle", "-c4", "--mem-per-cpu=50M"): (4, 200),
        work.submit("srun work 0 150 heavy", "-n2", "--mem=400M", user="carol.smith"): (2, 400),
    }
    busy, idle, heavy = jobs
    work.wait_for("busy0", "busy1", "idle0", "heavy0", "heavy1")
    exporter = program_as("root", lab.env)
    exporter.configure(LAB, waste=STRICT)

    def running_figures_agree():
        before = {job: (elapsed(lab, job), *live_use(lab, job)) for job in jobs}
        scrape = exporter.once()
        cpu, memory, time = (
            scrape.by(f"hpc_job_{name}_ratio", "job_id")
            for name in ("cpu_efficiency", "memory_efficiency", "walltime")
        )
        for job, (cpus, mebibytes) in jobs.items():
            earliest, used, peak = before[job]
            latest = elapsed(lab, job)
            assert live_use(lab, job) == (used, peak) and job in cpu and earliest
            assert used / (latest * cpus) - 1e-9 <= cpu[job] <= used / (earliest * cpus) + 1e-9
            assert memory[job] == pytest.approx(peak / (mebibytes * MIB))
            assert earliest - 1 <= round(time[job] * 1800) <= latest + 1
        # 3 s in a step that has ended and 2 s in each of two live tasks; sstat drops fractions.
        assert 5.9 <= before[busy][1] <= 9
        assert cpu[idle] < 0.05 and 0.75 < memory[heavy] < 0.9
        owner = {"user": "carol.smith", "queue": "spare"}
        assert scrape.total("hpc_running_memory_used_bytes", **owner) == before[heavy][2]
        assert scrape.total("hpc_service_units_at_limit", **owner) == 2 * 0.5

    eventually(running_figures_agree)
    eventually(lambda: elapsed(lab, heavy) > 12)  # so that accounting has sampled its memory
    work.stop()
    for job in jobs:
        summary = watched(alice, job)
        assert summary["state"] == "completed"
        figures = summary["cpu_efficiency"], summary["memory_efficiency"]
        assert figures == pytest.approx(final_use(lab, job))
    assert 0.75 < final_use(lab, heavy)[1] < 0.9


def test_a_step_that_has_lost_a_task_is_unmeasured_rather_than_idle(alice, slurm_lab, work):
    (work.folder / "tasks.conf").write_text(
        "0 /usr/bin/python3 work.py 0 0 rest\n1 /usr/bin/python3 work.py 2 0 exit\n"
    )
    job = work.submit("srun -W0 --multi-prog tasks.conf", "-n2")
    work.wait_for("rest0")
    eventually(lambda: slurm_lab.run("sstat", "-nP", "-j", f"{job}.0", "-o", "NTasks") == "1\n")
    assert first_poll(alice, job)["cpu_efficiency"] is None
    work.stop()
    assert watched(alice, job)["cpu_efficiency"] * 2 * elapsed(slurm_lab, job) >= 1.9


def test_usage_keeps_to_its_budget_and_says_when_it_is_refused(program_as, slurm_lab, work):
    largest = work.submit("work 0 0 large", "-c32")
    work.wait_for("large0")
    root, nobody = program_as("root", slurm_lab.env), program_as("nobody", slurm_lab.env)
    root.configure(LAB | {"usage_budget": 1}, waste={"grace": "0s"})

    def only_the_largest_is_measured():
        scrape = root.once()
        assert list(scrape.by("hpc_job_cpu_efficiency_ratio", "job_id")) == [largest]
        assert scrape.total("hpc_unmeasured_jobs") == scrape.total("hpc_jobs", state="running") - 1

    eventually(only_the_largest_is_measured)
    # With a path of its own, sstat is really tried; without, the user's name decides.
    for commands in ({}, {"sstat": f"{slurm_lab.bin}/sstat"}):
        nobody.configure(LAB | {"commands": commands}, waste={"grace": "0s"})
        report = nobody.run("waste")
        assert report.returncode == 0, report.stderr
        assert "lab: unknown" in report.stdout and "SlurmUser" in report.stdout


@on_one_release
def test_owners_are_mailed_once(program_as, slurm_lab, work, tmp_path, bob_has_a_full_name):
    idle = work.submit("work 0 0 idle", "-c4", "-J", HOSTILE_NAME, user="bob")
    greedy = work.submit("work 0 0 greedy", "--mem=2G", user="bob")
    work.submit("work 0 0 other", "-c4", user="carol.smith")
    work.wait_for("idle0", "greedy0", "other0")
    exporter = program_as("root", slurm_lab.env)
    with MailServer(secure_in=tmp_path) as server:
        exporter.configure(LAB, waste=STRICT, mail=server.config)

        def all_are_found():
            report = exporter.run("waste").stdout
            assert "lab: 3 wasteful" in report and "would send 2 messages" in report

        eventually(all_are_found)
        assert not server.letters

        server.refused = {"bob@example.org"}
        assert exporter.run("waste", "--send").returncode == 1
        assert server.recipients == ["carol.smith@example.org"]
        assert server.letters[0].body.startswith("Dear carol.smith,")

        server.refused = set()
        exporter.configure(LAB, waste=STRICT, mail=server.config | {"send_every": "500ms"})
        daemon = exporter.serve()
        eventually(lambda: "mailed bob" in daemon.log)
        assert daemon.scrape().by("hpc_wasteful_jobs", "user", "rule") == {
            ("bob", "low_cpu"): 1,
            ("bob", "excess_memory"): 1,
            ("carol.smith", "low_cpu"): 1,
        }
        daemon.stop()
        again = exporter.run("waste", "--send")
        assert again.returncode == 0 and "Sent 0 messages" in again.stdout

    assert server.recipients == ["carol.smith@example.org", "bob@example.org"]
    letter = server.letters[1]
    assert "Bcc" not in letter.message and letter.body.startswith("Dear Bøb Example,")
    assert re.search(rf"Job {idle} \(idle\\nBcc.*idle CPUs", letter.body)
    assert re.search(rf"Job {greedy} .*unused memory", letter.body)
    assert "Ask for no more than 250 MiB." in letter.body  # the node has 16,000 MiB for 64 CPUs


def test_watch_follows_a_job_from_the_queue_through_an_outage_to_its_end(alice, slurm_lab, work):
    lab = slurm_lab
    options = ("-H", "-t", "2-12:00:00", "--mem=200M", "-J", HOSTILE_NAME)
    job = work.submit("work 2 100 ready", *options)
    argv = alice.argv("watch", job, "--interval", "1")
    with Terminal(argv, alice.environment(), alice.folder) as terminal:
        screen = terminal.wait_for("pending, because: JobHeldUser")
        assert r"idle\nBcc: eve@example.org\n\x1b[2J[/bold]" in screen
        lab.run("scontrol", "release", job)
        work.wait_for("ready0")

        def memory_bar_is_half_full():
            bar = re.search(r"Memory +(█+)(░+) +5\d% peak 1\d\d.* of 200 MiB", terminal.text)
            assert bar and 20 <= len(bar[1]) <= 24 and len(bar[1] + bar[2]) == 40

        eventually(memory_bar_is_half_full)
        terminal.wait_for("of 2d 12:00:00")

        with lab.stopped("slurmctld"):
            screen = terminal.wait_for("No answer, still trying")
            assert "of 200 MiB" in screen and "running" in screen
            age = int(re.search(r"figures are (\d+) s old", screen)[1])
            terminal.wait_for(f"figures are {age + 2} s old")
        terminal.wait_for("Updated")
        work.stop()
        code, screen = terminal.finish()
    cpu, memory = final_use(lab, job)
    assert code == 0 and "ended: completed" in screen and "Service units" in screen
    assert re.search(rf"CPU .* {cpu:.0%} ", screen)
    assert re.search(rf"Memory .* {memory:.0%} ", screen)
    assert screen.count(f"Job {job}") == 1  # redrawn in place


def test_watch_takes_arrays_tasks_and_parts(alice, slurm_lab, work):
    array = work.submit("work 0 0 task", "-a", "1-9%2")
    held = work.submit("true", "-H", "-a", "1-4")
    elsewhere = ("-p", "gpu", "-t", "2")  # Slurm starts no two parts on one node
    parts = work.submit("srun sleep 120 : sleep 120", "-t", "2", ":", *elsewhere)

    poll = partial(first_poll, alice)

    def what_slurm_has(job):
        runs = slurm_lab.run("sacct", "-DP", "-j", job, "-o", "JobID,JobIDRaw,State,Submit,NTasks")
        steps = slurm_lab.run("sstat", "-aP", "-j", job, "-o", "JobID,NTasks,TRESUsageInTot")
        return f"{poll(job)}\n{runs}{steps}"

    def is_measured(job):
        assert poll(job)["memory_efficiency"] is not None, what_slurm_has(job)

    eventually(lambda: poll(array)["tasks"] == {"running": 2, "pending": 7})
    eventually(partial(is_measured, f"{array}_2"))
    assert poll(f"{array}_2")["tasks"] == {"running": 1}
    assert poll(f"{array}_7")["reason"] == "JobArrayTaskLimit"
    eventually(lambda: poll(parts)["tasks"] == {"running": 2})
    assert poll(f"{parts}+1")["tasks"] == {"running": 1}
    eventually(partial(is_measured, f"{parts}+1"))

    slurm_lab.run("scancel", f"{held}_2")
    slurm_lab.run("scancel", array, held)
    assert watched(alice, array)["tasks"] == {"cancelled": 9}
    assert watched(alice, f"{array}_7")["tasks"] == {"cancelled": 1}
    # Slurm keeps no record of a waiting task that was cancelled alone, once sacct has caught up.
    eventually(lambda: slurm_lab.run("sacct", "-XnP", "-j", held, "-oJobID") == f"{held}_[1,3-4]\n")
    assert watched(alice, held)["tasks"] == {"cancelled": 3}
    for unknown in ("999999", f"{array}_77", "0", f"{array}_9999999999"):
        done = alice.run("watch", unknown)
        assert (done.returncode, done.stdout) == (1, "") and unknown in done.stderr
