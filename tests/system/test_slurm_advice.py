"""Advice on requests, followed on real Slurm: the script is changed as told, and submitted."""

import json
import re
import shlex
from typing import NamedTuple

import pytest
from msgspec.structs import asdict

from hpc_collectors.records import Request
from hpc_collectors.slurm.scheduler import Slurm
from tests.support.program import eventually
from tests.system.slurm_lab import SlurmLab

MIB = 1 << 20
# Holds so many MiB for longer than the lab's samples are apart.
HOLD = "/usr/bin/python3 -c 'import time; held = b\"x\" * ({} << 20); time.sleep({})'"
WORK = HOLD.format(150, 5)
SETTINGS = (
    "JobAcctGatherParams=OverMemoryKill",  # so that too little memory shows
    "AccountingStorageEnforce=associations,limits,qos",
    "NodeName=wide1 Sockets=1 CoresPerSocket=64 ThreadsPerCore=2 RealMemory=128000",
    "NodeName=wide2 Sockets=1 CoresPerSocket=64 ThreadsPerCore=2 RealMemory=128000",
    "NodeName=tiny Sockets=1 CoresPerSocket=4 ThreadsPerCore=1 RealMemory=300",
    "PartitionName=wide Nodes=wide[1-2]",
    "PartitionName=percpu Nodes=wide1 MaxMemPerCPU=100",
    "PartitionName=pernode Nodes=wide1 MaxMemPerNode=100",
    "PartitionName=tiny Nodes=tiny",
    "PartitionName=brief Nodes=wide1 MaxTime=1",
)
# The names have no digits, or they would be runs of one program.
WAYS = {
    "per-node": ("-p wide", "-c 8", "--mem=8G"),
    "per-cpu": ("-p wide", "-n 4", "--mem-per-cpu=2G"),
    "per-cpu-just-enough": ("-p wide", "--cpus-per-task=8", "--mem-per-cpu=32M"),
    "by-default": ("-p wide", "--ntasks=8"),
    "tasks-per-node": ("-p wide", "-N 1", "--ntasks-per-node=8", "--mem=4G"),
    "two-nodes": ("-p wide", "--nodes=2", "--ntasks-per-node=4", "--mem=4G"),
    "named-nodes": ("-p wide", "-w wide[1-2]", "-n 4", "--mem=4G"),
    "array": ("-p wide", "-c 4", "--mem=2G", "--array=1-3"),
    "least-time": ("-p wide", "--mem=256M", "--time-min=60"),
    "capped-per-cpu": ("-p percpu", "-c 16", "--mem-per-cpu=100M"),
    "per-gpu": ("-p gpu", "--gpus=1", "--cpus-per-gpu=6", "--mem-per-gpu=4G"),
    "gpu-per-task": ("-p shard", "-n 2", "-c 4", "--gpus-per-task=1", "--mem=4G"),
    "gres": ("-p gpu", "--gres=gpu:1", "-c 4", "--mem-per-cpu=1G"),
}
GPU_WAYS = (
    ("--gpus=2",),
    ("-G 2", "--mem-per-gpu=1G", "--cpus-per-gpu=2"),
    ("--gres=gpu:2",),
    ("--gpus-per-node=2", "-N 1"),
    ("--gpus-per-task=1", "-n 2"),
    ("--gpus=2", "--ntasks-per-gpu=2"),
    ("--gres=gpu:1", "--exclusive"),
)
NO_FLOORS = {
    "grace": "3s",
    "min_wasted_service_units": 0,
    "exempt_gpu_jobs": False,
    "rules": {
        "past_low_cpu": {"min_jobs": 1, "min_wasted_service_units": 0},
        "past_excess_memory": {"min_jobs": 1, "min_excess_gib_hours": 0},
        "excess_time": {"min_jobs": 1, "min_excess_service_units": 0},
    },
}


class Script(NamedTuple):
    lines: tuple[str, ...]  # an option to each
    body: str = WORK

    def edited(self, edit):
        def is_named(line):
            return any(re.match(rf"{option}($|[ =:])", line) for option in edit["remove"])

        kept = (line for line in self.lines if not is_named(line))
        return self._replace(lines=(*kept, *edit["add"].removeprefix("#SBATCH ").split()))

    def following(self, advice):
        if advice["edit"]:
            return self.edited(advice["edit"])
        return self._replace(lines=(*self.lines, *shlex.split(advice["options"])))

    def submit(self, lab, name, *options, user="alice"):
        path = lab.folder / "out" / "script.sh"
        lines = (f"#SBATCH {line}" for line in self.lines)
        path.write_text("\n".join(("#!/bin/sh", *lines, self.body, "")))
        return lab.run("sbatch", "--parsable", "-J", name, *options, path, user=user).strip()


class Given(NamedTuple):
    """What sacct says of a job."""

    cpus: int  # as asked for: a core comes whole
    nodes: int
    memory: int
    gpus: int
    time_limit: int


def given(lab, job):
    fields = "ReqCPUS,AllocTRES,TimelimitRaw"
    cpus, tres, minutes = lab.rows("sacct", "-XnP", "--noconvert", "-j", job, "-o", fields)[0]
    held = dict(entry.split("=") for entry in tres.split(","))
    memory = int(held["mem"].removesuffix("M")) * MIB
    return Given(
        int(cpus), int(held["node"]), memory, int(held.get("gres/gpu", 0)), int(minutes) * 60
    )


def ended(lab, *jobs):
    """The states in which they ended, once accounting has all of their steps."""

    def states():
        rows = lab.rows("sacct", "-nP", "-j", ",".join(jobs), "-o", "JobID,State,End,MaxRSS")
        scripts = {re.split("[_.]", job)[0] for job, _, _, peak in rows if "batch" in job and peak}
        assert scripts == set(jobs) and all(end.isdecimal() for _, _, end, _ in rows)
        return {state.split()[0] for job, state, _, _ in rows if "." not in job}

    return eventually(states, seconds=240, pause=1)


def report(program, *argv):
    done = program.run(*argv, "--json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)[0]


def suggestions(program, *argv):
    return {s["name"]: s for s in report(program, "efficiency", *argv)["suggestions"]}


def assert_given_as_advised(lab, old, new, advice):
    before = given(lab, old)
    advised = Given(
        advice["cpus"] or before.cpus,
        advice["nodes"] or before.nodes,
        advice["memory_bytes"] or before.memory,
        before.gpus,
        advice["time_limit_seconds"] or before.time_limit,
    )
    assert given(lab, new) == advised, advice


@pytest.fixture(scope="module")
def lab():
    with SlurmLab(release="24.11", profile="site", settings=SETTINGS) as lab:
        yield lab


@pytest.fixture
def program(lab, program_as):
    def make(user):
        program = program_as(user, lab.env_without_others)
        program.configure({"name": "lab", "scheduler": "slurm"}, waste=NO_FLOORS)
        return program

    yield make
    lab.run("scancel", "-Q", "--partition=wide,gpu,shard,brief")
    eventually(lambda: not lab.run("squeue", "-h"))


def test_every_way_to_ask_is_given_its_suggestion_and_is_then_left_alone(lab, program):
    alice = program("alice")
    scripts = {name: Script((*lines, "-t 600")) for name, lines in WAYS.items()}
    first = {name: script.submit(lab, name) for name, script in scripts.items()}
    assert ended(lab, *first.values()) == {"COMPLETED"}
    advice = suggestions(alice)
    assert set(advice) == set(WAYS)
    found = report(alice, "waste", "--user", "alice")["finished_findings"]
    assert {f["rule"] for f in found} == {"past_low_cpu", "past_excess_memory", "excess_time"}
    assert advice["two-nodes"]["nodes"] == 1 and advice["capped-per-cpu"]["cpus"] == 3

    for name, script in scripts.items():  # the options alone clash with no line
        options = shlex.split(advice[name]["options"])
        lab.run("scancel", script.submit(lab, "held", "-H", *options))
    with pytest.raises(AssertionError, match=r"[Tt]ime"):  # which is why they name --time-min
        scripts["least-time"].submit(lab, "held", "-H", "--time=10")
    again = {name: s.following(advice[name]).submit(lab, name) for name, s in scripts.items()}
    assert ended(lab, *again.values()) == {"COMPLETED"}
    for name in WAYS:
        assert_given_as_advised(lab, first[name], again[name], advice[name])
    assert suggestions(alice) == {}
    left = report(alice, "waste", "--user", "alice")["finished_findings"]
    assert [finding for finding in left if "sk for" in finding["advice"]] == []


def test_findings_about_running_jobs_end_when_either_is_followed(lab, program):
    root, idle = program("root"), HOLD.format(150, 600)
    scripts = {
        "greedy": Script(("-p wide", "-n 8", "--mem-per-cpu=4G", "-t 600"), idle),
        "frugal": Script(("-p wide", "-c 8", "--mem-per-cpu=32M", "-t 600"), idle),
        "whole": Script(("-p cpu", "-w n1", "--exclusive", "--mem=0", "-t 600"), idle),
    }

    def findings(jobs):
        """Once Slurm's samples have seen the memory of all."""
        for job in jobs:
            eventually(lambda j=job: (slurm.job(j)[0].memory_used or 0) > 150 * MIB, pause=1)
            lab.let_run(job, 3 if job == jobs[0] else 0)
        document = report(root, "waste", "--user", "bob")
        assert (document["running_jobs"], document["unmeasured_jobs"]) == (len(jobs), 0)
        return document["findings"]

    slurm = lab.scheduler()
    found = findings([script.submit(lab, name, user="bob") for name, script in scripts.items()])
    assert {(f["name"], f["rule"]) for f in found} == {
        *((name, "low_cpu") for name in scripts),
        ("greedy", "excess_memory"),
    }
    lab.run("scancel", "--user=bob")
    eventually(lambda: not lab.run("squeue", "-h"))
    again = [scripts[f["name"]].following(f).submit(lab, f["name"], user="bob") for f in found]
    left = findings(again)
    assert {given(lab, job).cpus for job in again} == {1}
    assert [finding for finding in left if finding["edit"] or finding["rule"] != "low_cpu"] == []
    lab.run("scancel", "--user=bob")


@pytest.mark.parametrize("lines", GPU_WAYS, ids=" ".join)
def test_fewer_gpus_or_none_are_given_however_they_were_asked_for(lab, lines):
    def start(script):
        job = script.submit(lab, "gpus", user="carol.smith")
        lab.wait_for(job, "RUNNING")
        (record,) = lab.scheduler().job(job)
        held = eventually(lambda: "cpu=" in lab.run("sacct", "-j", job, "-XPo", "AllocTRES"))
        lab.run("scancel", "--batch", "--signal=KILL", job)
        return record, held and given(lab, job)

    script = Script(("-p gpu", "-t 600", *lines), "exec sleep 600")
    record, before = start(script)
    assert before.gpus == 2
    for gpus in (1, 0):
        edit = Slurm.request_edit(record, Request(gpus=gpus))
        _, after = start(script.edited(asdict(edit)))
        assert (after.gpus, after.memory) == (gpus, before.memory) and after.cpus >= before.cpus


def test_a_killed_job_is_given_more_as_far_as_its_queue_allows(lab, program):
    carol = program("carol.smith")
    lab.run("sacctmgr", "-i", "add", "qos", "brief", "MaxWall=1", "MaxTRESPerJob=mem=200M")
    lab.run("sacctmgr", "-i", "modify", "user", "carol.smith", "set", "qos+=brief")
    scripts = {
        "room": Script(("-p wide", "--mem-per-cpu=50M", "-t 10")),
        "step": Script(("-p wide", "--mem=100M", "-t 10"), f"srun {WORK}"),
        "small-node": Script(("-p tiny", "--mem=200M", "-t 10"), HOLD.format(250, 5)),
        "few-cpus": Script(("-p percpu", "-c 2", "--mem=200M", "-t 10"), HOLD.format(250, 5)),
        "no-room": Script(("-p pernode", "--mem=100M", "-t 10")),
        "small-qos": Script(("-p wide", "--qos=brief", "--mem=100M", "-t 1")),
        "partition": Script(("-p brief", "-t 1"), "sleep 600"),
        "qos": Script(("-p wide", "--qos=brief", "--mem=100M", "-t 1"), "sleep 600"),
    }
    first = {name: s.submit(lab, name, user="carol.smith") for name, s in scripts.items()}
    assert "COMPLETED" not in ended(lab, *first.values())
    advice = suggestions(carol)
    for name in ("no-room", "partition", "qos"):
        assert not advice[name]["options"] and not advice[name]["edit"]
        assert "no more than" in " ".join(advice[name]["advice"])
    assert advice["small-node"]["memory_bytes"] == 300 * MIB
    assert advice["small-qos"]["memory_bytes"] == 200 * MIB
    raised = ("room", "step", "small-node", "small-qos", "few-cpus")
    for name in raised:
        assert advice[name]["out_of_memory"] == 1
        first[name] = scripts[name].following(advice[name]).submit(lab, name, user="carol.smith")
    assert ended(lab, *map(first.get, raised)) == {"COMPLETED"}
    assert given(lab, first["few-cpus"]).cpus == advice["few-cpus"]["cpus"] > 2
    assert suggestions(carol).keys().isdisjoint(raised)


def test_no_advice_is_below_a_failed_or_a_requeued_run(lab, program):
    bob = program("bob")
    lines = ("-p wide", "--mem=8G", "-t 600")
    failed = Script(lines, f"{HOLD.format(700, 5)}; exit 1").submit(lab, "fit-1", user="bob")
    small = Script(lines).submit(lab, "fit-2", user="bob")
    body = f'if [ "$SLURM_RESTART_COUNT" ]; then {WORK}; else {HOLD.format(700, 600)}; fi'
    requeued = Script(lines, body).submit(lab, "resumes", user="bob")
    slurm = lab.scheduler()
    eventually(lambda: (slurm.job(requeued)[0].memory_used or 0) > 700 * MIB, pause=1)
    lab.run_again(requeued)
    assert ended(lab, failed, small, requeued) == {"FAILED", "COMPLETED"}
    for argv, name in (((), "fit-#"), ((small,), "fit-2"), (("--state=completed",), "fit-#")):
        assert 875 * MIB < suggestions(bob, *argv)[name]["memory_bytes"] <= 1024 * MIB
    for argv in ((), (requeued,)):
        assert 875 * MIB < suggestions(bob, *argv)["resumes"]["memory_bytes"] <= 1024 * MIB


def test_each_part_of_a_heterogeneous_job_gets_its_own_advice(lab, program):
    parts = (("-p wide", "-c 4", "--mem=4G"), ("-p cpu", "-c 2", "--mem=2G"))
    body = f"srun --het-group=1 {HOLD.format(400, 5)} & {WORK}; wait"

    def run(parts):
        first, second = ((*lines, "-t 10") for lines in parts)
        job = Script((*first, "hetjob", *second), body).submit(lab, "coupled", user="bob")
        rows = lambda: lab.rows("sacct", "-nP", "-j", job, "-o", "State")  # noqa: E731
        eventually(lambda: rows() == [["COMPLETED"]] * 4, seconds=120, pause=1)
        return job

    found = report(program("bob"), "efficiency", run(parts))["suggestions"]
    found.sort(key=lambda suggestion: suggestion["title"])
    assert [(s["jobs"], s["memory_bytes"] // MIB) for s in found] == [(1, 256), (1, 512)]
    run([Script(lines).following(s).lines for lines, s in zip(parts, found, strict=True)])
