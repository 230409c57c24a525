"""Causes deaths on real Grid Engine, asks `why` as the job's owner, and follows its advice."""

import re

import pytest

from tests.support.program import eventually
from tests.system.bereaved import Bereaved
from tests.system.gridengine_lab import empty_lab

OWNER = "ge-bob"
IDLE = "touch began-$JOB_ID; exec sleep 600"
SPIN = "while :; do :; done"
SMALL = "perl -e '$x = q(a); $x x= 4e7; sleep 6'"
LARGE = f"{SMALL} & {SMALL} & {SMALL} & wait"
# The script and its options; then the reason, whose fault it is, and words of the answer.
DEATHS = {
    "completes": ("true", "", "completed", None, "It completed."),
    "exits": ("exit 3", "", "exit_code", "job", r"^It exited with code 3\. It ended"),
    "finds no command": ("nosuchcommand", "", "exit_code", "job", "a command was not found"),
    "segfaults": ("kill -SEGV $$", "", "signal", "job", "SIGSEGV"),
    "has a child segfault": ("sh -c 'kill -11 $$'; exit", "", "exit_code", "job", "139.*SIGSEGV"),
    "is deleted": (IDLE, "", "cancelled", "unknown", "with qdel, or something else killed"),
    "times out": ("sleep 5", "-l h_rt=2", "time_limit", "job", "time limit of 00:00:02"),
    "spins": (SPIN, "-l h_cpu=1", "time_limit", "job", "CPU time"),
    "takes memory": (LARGE, "-l h_vmem=100M", "out_of_memory", "job", "asked for 100 MiB"),
}


@pytest.fixture(scope="module")
def gridengine_lab():
    with empty_lab() as lab:
        lab.run("qconf", "-drqs", "per_user")
        lab.run("qconf", "-mattr", "queue", "slots", "64", "all.q")
        host = lab.run("hostname", "-s").strip()
        lab.run("qconf", "-rattr", "exechost", "complex_values", "slots=64,h_vmem=64G", host)
        lab.qconf("-Msconf", lab.run("qconf", "-ssconf").replace("0:0:2", "0:0:1"))
        yield lab


@pytest.fixture(scope="module")
def jobs(gridengine_lab):
    lab = gridengine_lab
    jobs = {
        name: lab.submit(script, "-q", "all.q", "-N", name.replace(" ", "-"), *options.split())
        for name, (script, options, *_) in DEATHS.items()
    }
    eventually((lab.folder / f"out/began-{jobs['is deleted']}").exists, seconds=60)
    lab.run("qdel", jobs["is deleted"], user=OWNER)
    return jobs


@pytest.fixture
def bob(gridengine_lab, program_as):
    return Bereaved(program_as(OWNER, gridengine_lab.env), "gridengine")


@pytest.mark.parametrize("name", DEATHS)
def test_each_death(jobs, bob, name):
    *_, reason, fault, words = DEATHS[name]
    (ended,) = bob.hears(jobs[name], words)
    assert (ended["reason"], ended["fault"]) == (reason, fault)


def test_the_request_after_a_kill_is_enough(gridengine_lab, jobs, bob):
    def again(name):
        script, options, *_ = DEATHS[name]
        (advised,) = re.findall(r"with: (?:#\$ )?(-l .*)", "\n".join(remedies(name)))
        return gridengine_lab.submit(script, "-q", "all.q", *options.split(), *advised.split())

    def remedies(name):
        return bob.hears(jobs[name])[0]["remedies"]

    for job_id in [again("times out"), again("takes memory")]:
        assert bob.hears(job_id)[0]["reason"] == "completed"
    assert "h_cpu" in remedies("spins")[0]


def test_the_failed_tasks_run_again(gridengine_lab, bob):
    lab = gridengine_lab
    (script := lab.folder / "out/tasks").write_text(
        "#$ -t 1-8 -cwd -q all.q -l h_rt=60 -S /bin/sh\n"
        "[ -e mended ] && exec touch again-$SGE_TASK_ID\n"
        "case $SGE_TASK_ID in 1|3|5|8) exit 3;; esac\n"
    )

    def shell(command):
        return lab.run("sh", "-c", f"cd {script.parent}; {command}", user=OWNER)

    array = shell("qsub -terse tasks").partition(".")[0]
    eventually(lambda: array not in (row["id"] for row in lab.queue()), seconds=60)
    failed, completed = bob.hears(array, "8 runs")
    assert (failed["task_ids"], completed["task_ids"]) == ("1,3,5,8", "2,4,6-7")
    (script.parent / "mended").touch()
    shell(failed["remedies"][-1].partition("run: ")[2].replace("SCRIPT", "tasks"))
    eventually(lambda: "tasks" not in (row["name"] for row in lab.queue()), seconds=60)
    assert sorted(path.name[-1] for path in script.parent.glob("again-*")) == list("1358")


def test_each_run_of_a_rescheduled_job(gridengine_lab, bob):
    lab = gridengine_lab
    script = "echo >>runs; case $(wc -l <runs) in 1) exit 99;; 2) touch second; sleep 600;; esac"
    job_id = lab.submit(script, "-q", "all.q", "-r", "y")
    eventually((lab.folder / "out/second").exists, seconds=60)
    lab.run("qmod", "-rj", job_id, user=OWNER)
    runs = bob.hears(job_id, "It completed")
    assert [(run["run"], run["reason"]) for run in runs] == [
        (1, "requeued"),
        (2, "requeued"),
        (3, "completed"),
    ]


def test_jobs_that_were_deleted_after_they_could_not_start(gridengine_lab, bob):
    lab = gridengine_lab
    ids = [lab.submit("true", "-q", "all.q", option, "/no/such/x") for option in ("-o", "-wd")]
    eventually(lambda: [row["state"] for row in lab.queue()] == ["Eqw"] * 2, seconds=60)
    lab.run("qdel", *ids, user=OWNER)
    ends = [bob.hears(job_id)[0] for job_id in ids]
    assert [(end["reason"], end["fault"], end["ended"]) for end in ends] == [
        ("output_file", "job", None),
        ("launch_failed", "job", None),
    ]
