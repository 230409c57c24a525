"""Causes each death on real Slurm, asks `why` as the job's owner, and follows what it advises.

All are begun at once, since a time limit takes over a minute to reach.
"""

import re
import shlex
from pathlib import Path

import pytest

from tests.support.program import eventually
from tests.system.bereaved import Bereaved
from tests.system.slurm_lab import SlurmLab

pytestmark = pytest.mark.parametrize("slurm_release", ["24.11"], indirect=True)

IDLE = "exec sleep 600"
HOG = "/usr/bin/python3 -c 'import time; x = b\"x\" * (120 << 20); time.sleep(8)'"
SEGV = "sh -c 'kill -SEGV $$'"
USERS = ("alice", "bob", "carol.smith")
HOOKS = {"Prolog": "prolog1", "Epilog": "epilog1", "TaskProlog": "hole1"}  # each fails there
NODES = (*HOOKS.values(), "spool1", "silent1", "sick1", "sound1", "sound2", "lost1")
SETTINGS = (
    "JobAcctGatherParams=OverMemoryKill",
    "SlurmdTimeout=40",
    "ResumeTimeout=8",
    "PreemptType=preempt/partition_prio",
    "PreemptMode=CANCEL",
    "PartitionName=lowc Nodes=shard1 PriorityTier=1 PreemptMode=CANCEL",
    "PartitionName=lowr Nodes=shard1 PriorityTier=1 PreemptMode=REQUEUE",
    "PartitionName=shard Nodes=shard1 PriorityTier=5",
    *(f"NodeName={name} CoresPerSocket=4 RealMemory=8000" for name in NODES),
    "PartitionName=holed Nodes=hole1,sound1",
    f"PartitionName=odd Nodes={','.join(NODES)}",
)
# The script and its options; then the reason, whose fault it is, and words of the answer.
DEATHS = {
    "completes": ("srun true", "", "completed", None, "It completed."),
    "leaves a step behind": ("srun sleep 99 & sleep 3", "", "completed", None, "It completed."),
    "runs in /tmp": ("true", "-D /no/such -o /dev/null", "completed", None, "It completed."),
    "fails its epilog": ("true", "-p odd -w epilog1", "completed", None, "It completed."),
    "exits with 1": ("exit 1", "", "exit_code", "job", r"code 1\. "),
    "exits with 137": ("exit 137", "", "exit_code", "unknown", "code 9, or with 137 .*SIGKILL"),
    "exits with 255": ("exit 255", "", "exit_code", "job", "both 127 and 255"),
    "cannot execute": ("/etc/passwd", "", "exit_code", "job", "126: a command could not be exec"),
    "finds no command": ("nosuchcommand", "", "exit_code", "job", "127: a command was not found"),
    "finds no program": ("srun nosuchcommand", "", "exit_code", "job", "2 if srun's program"),
    "segfaults": ("kill -SEGV $$", "", "signal", "job", r"^It was killed by signal 11 \(SIGSEGV"),
    "is killed": ("kill -KILL $$", "", "signal", "unknown", "SIGKILL.* asked for .* memory"),
    "is illegal": ("kill -ILL $$", "", "signal", "job", "SIGILL"),
    "has a child segfault": (f"{SEGV}; exit $?", "", "exit_code", "job", "11, or with 139 .*SEGV"),
    "has a step segfault": (f"srun {SEGV}", "", "signal", "job", "^Its step 0 .*SIGSEGV"),
    "has a step exit": ("srun sh -c 'exit 200'", "", "exit_code", "job", r"^It .* code 200\."),
    "hides failed steps": (
        *("srun sh -c 'exit 3'; srun sh -c 'exit 2'; true", ""),
        *("step_failed", "job", "exited with 0, but its step 0 exited with code 3"),
    ),
    "takes memory": (HOG, "--mem 50M", "out_of_memory", "job", "50 MiB.* as failed all the same"),
    "hides a memory kill": (
        *(f"srun {HOG}; true", "--mem 50M"),
        *("out_of_memory", "job", "^Its step 0 ran out of memory.* as completed"),
    ),
    "cannot write": ("true", "-o /no/such/o", "output_file", "job", "/no/such/o.*is no signal"),
    "may not write": ("true", "-o /etc/o.out", "output_file", "job", "/etc/o.out"),
    "cannot write errors": ("true", "-e /no/such/e", "output_file", "job", "/no/such/e"),
    "has no directory": ("true", "-D /no/such", "output_file", "job", "/no/such/slurm-"),
    "fails its prolog": (
        *("true", "-p odd -w prolog1 --no-requeue"),
        *("launch_failed", "cluster", "nobody cancelled it.*prolog1 was drained.*Prolog error"),
    ),
    "has no spool": ("true", "-p odd -w spool1 --no-requeue", "launch_failed", "cluster", "set it"),
    "is held for its spool": ("true", "-p odd -w spool1", "launch_failed", "cluster", "set it up"),
    "is cancelled": (IDLE, "", "cancelled", "nobody", r"by its owner, alice\."),
    "is cancelled by root": (IDLE, "", "cancelled", "nobody", "by root.* an administrator"),
    "never starts": ("true", "-H", "cancelled", "nobody", "alice, before it started"),
    "is preempted": (IDLE, "-p lowc -c4", "preempted", "nobody", "higher priority"),
    "is preempted for now": (IDLE, "-p lowr -c4", "preempted", "nobody", "higher priority"),
    "has its node set down": (
        *(IDLE, "-p odd -w lost1 --no-requeue", "node_failure", "cluster"),
        "node lost1 failed.*1 job of 1 other user died on lost1.*went down.*: no power",
    ),
    "does not boot": (
        *("true", "-p cloud -w cloud3 --no-requeue"),
        *("node_failure", "cluster", "cloud3 failed.*ResumeTimeout"),
    ),
    "has a silent node": (
        *(IDLE, "-p odd -w silent1 --requeue"),
        *("node_failure", "cluster", "silent1 failed.*went down.*Not responding"),
    ),
    "is too late": ("true", "-H -t1 --deadline now+70", "deadline", "nobody", "its deadline"),
    "times out": (f"srun {IDLE[5:]}", "-t1", "time_limit", "job", "time limit of 00:01:00"),
    "traps its end": ("trap 'exit 0' TERM; sleep 600 & wait", "-t1", "time_limit", "job", "limit"),
    "has a step time out": (
        *("srun -t1 sleep 600; true", ""),
        *("step_failed", "job", "step 0 reached a time limit"),
    ),
}


@pytest.fixture(scope="module")
def lab(slurm_release, open_folder):
    folder = open_folder()
    for hook, node in HOOKS.items():
        (folder / hook).write_text(f'#!/bin/sh\n[ "$SLURMD_NODENAME" != {node} ]\n')
        (folder / hook).chmod(0o755)
    settings = [*SETTINGS, *(f"{hook}={folder / hook}" for hook in HOOKS)]
    with SlurmLab(release=slurm_release, profile="site", settings=settings) as lab:
        yield lab


@pytest.fixture(scope="module")
def jobs(lab):
    (spool := lab.folder / "spool/spool1").rename(lab.folder / "spool/gone")
    spool.touch()
    with lab.slow_boot():
        jobs = {
            name: lab.submit(f"touch began-$SLURM_JOB_ID; {script}", "--mem=50M", *options.split())
            for name, (script, options, *_) in reversed(DEATHS.items())
        }
        jobs["shrinks"] = lab.submit(
            "touch began-$SLURM_JOB_ID; until [ -e end ]; do sleep 1; done",
            *("-p", "odd", "-w", "sick1,silent1", "-N2", "--no-requeue", "-k", "--mem=50M"),
        )
        bobs = lab.submit(IDLE, "-p", "odd", "-w", "lost1", "--mem=50M", "-J", "secret", user="bob")
        lab.wait_for(bobs, "RUNNING")
        for name in ("shrinks", *(name for name in DEATHS if DEATHS[name][0] == IDLE)):
            eventually((lab.folder / "out" / f"began-{jobs[name]}").exists, seconds=90)
        lab.control("down", "silent1")
        lab.run("scancel", jobs["is cancelled"], jobs["never starts"], user="alice")
        lab.run("scancel", jobs["is cancelled by root"])
        lab.run("scontrol", "update", "node=lost1", "state=down", "reason=no power")
        lab.submit(IDLE, "-p", "shard", "--exclusive", user="bob")
        yield jobs


@pytest.fixture
def alice(lab, jobs, program_as):
    return Bereaved(program_as("alice", lab.env), "slurm")


def test_a_failed_dependency(lab, alice):
    after = f"afterok:{lab.submit('exit 1')}"
    (ended,) = alice.hears(lab.submit("true", "-d", after, "--kill-on-invalid-dep=yes"))
    assert (ended["reason"], ended["hosts"], ended["exit_code"]) == ("dependency", [], None)


def test_a_missing_interpreter_and_the_path_of_its_errors(lab, alice):
    (script := lab.folder / "out/script").write_text("#!/no/such\n")
    job_id = lab.run("sbatch", "--parsable", "-p", "spare", "-e", "%j.err", script, user="alice")
    (ended,) = alice.hears(job_id.strip())
    assert ended["exit_code"] == 2 and "the one after #!" in ended["text"]
    assert "No such file" in Path(ended["error_path"]).read_text()
    assert ended["error_path"] in ended["text"] and "No such file" not in ended["text"]


def test_the_request_after_a_memory_kill_is_enough(lab, jobs, alice):
    job_id = jobs["takes memory"]
    for _ in range(3):  # the peak is sampled, and may be short of the need
        (ended,) = alice.hears(job_id)
        if ended["reason"] != "out_of_memory":
            break
        (options,) = re.findall(r"with: #SBATCH (.*)", "\n".join(ended["remedies"]))
        job_id = lab.submit(HOG.replace("(8)", "(3)"), *options.split())
    assert ended["reason"] == "completed"


def test_an_array_is_grouped_and_its_failed_tasks_run_again(lab, alice):
    script = """[ -e mended ] || case $SLURM_ARRAY_TASK_ID in
        1|3|4) exit 3;; 5) kill -SEGV $$;; 6) touch sixth; exec sleep 600;; esac"""
    array = lab.submit(script, "-a", "1-9%1")
    eventually((lab.folder / "out/sixth").exists, seconds=90)
    lab.run("scancel", array, user="alice")
    assert [(e["reason"], e["tasks"], e["task_ids"]) for e in alice.hears(array, "before it")] == [
        ("exit_code", 3, "1,3-4"),
        ("cancelled", 3, "7-9"),
        ("signal", 1, "5"),
        ("cancelled", 1, "6"),
        ("completed", 1, "2"),
    ]
    assert "Of its array's 6 runs, 3 ended so" in alice.hears(f"{array}_3")[0]["text"]
    (lab.folder / "out/mended").touch()
    sbatch, option, _ = shlex.split(alice.program.run("why", array).stdout.splitlines()[-1])
    (again,) = alice.hears(lab.submit(script, option))
    assert (sbatch, again["reason"], again["task_ids"]) == ("sbatch", "completed", "1,3-9")


def test_each_run_of_a_requeued_job_and_the_last_words_of_watch(lab, alice):
    script = '[ "$SLURM_RESTART_COUNT" ] && exit 42; touch began; exec sleep 600'
    job_id = lab.submit(script, "--requeue")
    eventually((lab.folder / "out/began").exists, seconds=90)
    lab.run_again(job_id)
    runs = alice.hears(job_id, "code 42")
    assert [(e["run"], e["reason"], e["exit_code"]) for e in runs] == [
        (1, "requeued", None),
        (2, "exit_code", 42),
    ]
    assert runs[1]["cause"] in alice.program.run("watch", job_id).stdout


def test_what_differed_from_the_last_run_and_a_node_that_went_out(lab, alice):
    options = ("-J", "model", "-p", "odd")
    good = lab.submit("true", *options, "-w", "sound1", "--mem=200M")
    alice.hears(good)
    bad = lab.submit("exit 3", *options, "-w", "sound2", "--mem=100M")
    (ended,) = alice.hears(bad)
    assert re.search(f"job {good} .* completed on sound1.* it had 200 MiB of mem", ended["text"])
    assert ended["fault"] == "job"
    lab.run("scontrol", "update", "node=sound2", "state=drain", "reason=bad disk")
    assert alice.hears(bad, "sound2 was drained .*: bad disk")[0]["fault"] == "unknown"
    lab.run("scontrol", "update", "node=sound2", "state=resume")


def test_a_node_that_kills_everybodys_jobs_is_blamed_and_nobody_is_named(lab, alice):
    def run(user, node):
        return lab.submit("true", "-J", f"of-{user}", "-p", "holed", "-w", node, user=user)

    *_, last = (run(user, "sound1") for user in USERS for _ in range(3))
    lab.wait_for(last, "COMPLETED")
    victim, *_ = [run(user, "hole1") for _ in range(5) for user in USERS]
    (ended,) = alice.hears(victim, "10 jobs of 2 other users died on hole1")
    assert (ended["reason"], ended["exit_code"], ended["fault"]) == ("exit_code", 1, "cluster")
    assert "hole1 has been killing jobs" in ended["text"]
    assert not re.search("bob|carol", str(alice.answer(victim)))


@pytest.mark.parametrize("name", DEATHS)
def test_each_death(jobs, alice, name):
    *_, reason, fault, words = DEATHS[name]
    (ended,) = alice.hears(jobs[name], words)
    assert (ended["reason"], ended["fault"]) == (reason, fault)
    assert not re.search("bob|secret", ended["text"])


def test_a_job_that_outlives_one_of_its_nodes_is_one_run(lab, jobs, alice):
    eventually(lambda: "RESIZING" in lab.run("sacct", "-Dj", jobs["shrinks"]), seconds=90)
    (lab.folder / "out/end").touch()
    assert [ended["reason"] for ended in alice.hears(jobs["shrinks"])] == ["completed"]


def test_the_request_after_a_timeout_is_granted(lab, jobs, alice):
    (ended,) = alice.hears(jobs["times out"])
    (options,) = re.findall(r"Submit with: (.*)", "\n".join(ended["remedies"]))
    job_id = lab.submit(IDLE, "-t1", *options.split())
    lab.wait_for(job_id, "RUNNING")
    assert lab.run("squeue", "-hj", job_id, "-o%l").strip() == "10:00"
