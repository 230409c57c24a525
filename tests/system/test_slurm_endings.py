"""How runs ended, what PrivateData hides, and when nodes were out, on each release of Slurm."""

import os
import pwd
import time
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from unittest.mock import patch

import pytest

from hpc_collectors.errors import NotApplicable
from hpc_collectors.process import ProcessTools
from hpc_collectors.slurm.scheduler import Slurm
from hpc_exporter.analysis.endings import reason_of
from tests.support.program import eventually
from tests.system.bereaved import Bereaved
from tests.system.slurm_lab import SPARE_NODE, SlurmLab

IDLE = "exec sleep 600"
HOG = "/usr/bin/python3 -c 'import time; x = b\"x\" * (120 << 20); time.sleep(60)'"
AWKWARD = "a|b \"c\" 'd' é\n~x~,%%"
PARTS = ("queue", "history")
PROLOG = '#!/bin/sh\n[ "$SLURMD_NODENAME" != spec1 ]\n'


@pytest.fixture(scope="module")
def lab(slurm_release, open_folder):
    prolog = open_folder() / "prolog"
    prolog.write_text(PROLOG)
    prolog.chmod(0o755)
    settings = [f"Prolog={prolog}", "JobAcctGatherParams=OverMemoryKill", "PrivateData=jobs,cloud"]
    if slurm_release == "24.11":  # whose node gpu1 has a /sys of our making
        settings.append("AcctGatherEnergyType=acct_gather_energy/pm_counters")
    private = ["PrivateData=jobs,events"]
    with SlurmLab(
        release=slurm_release, profile="site", settings=settings, dbd_settings=private
    ) as lab:
        yield lab


def behind_wrapper(lab, user="root"):
    """As over ssh: the program cannot know whom the tools run as."""
    return lab.scheduler(user)


@contextmanager
def logged_in(lab, user):
    """The tools on PATH, in a process of this user."""
    account = pwd.getpwnam(user)
    with patch.dict(os.environ, lab.env_without_others):
        os.setresuid(account.pw_uid, account.pw_uid, 0)
        try:
            yield Slurm(ProcessTools(60))
        finally:
            os.setresuid(0, 0, 0)


def started(lab, *options, script=IDLE, first=""):
    job_id = lab.submit(f"{first}touch began-$SLURM_JOB_ID; {script}", *options)
    eventually((lab.folder / "out" / f"began-{job_id}").exists, seconds=90)
    eventually(lambda: f"{job_id}.batch" in lab.run("sacct", "-nP", "-j", job_id, "-o", "JobID"))
    return job_id


def ended(lab, job_ids):
    """Each job's last run, as the daemon would store it."""

    def has_settled():
        now = int(time.time())
        runs = {job.id: job for job in behind_wrapper(lab).history(now - 600, now).records}
        assert all(job_id in runs and not runs[job_id].provisional for job_id in job_ids)
        return runs

    return eventually(has_settled, seconds=90, pause=0.5)


def test_each_kind_of_ending(lab):
    alice, new = str(pwd.getpwnam("alice").pw_uid), lab.release == "24.11"
    jobs = {
        "completes": lab.submit("srun true"),
        "exits": lab.submit("exit 3"),
        "is not found": lab.submit("nosuchcommand"),
        "is signalled": lab.submit("kill -SEGV $$"),
        "has a signalled step": lab.submit("srun sh -c 'kill -SEGV $$'"),
        "hides failed steps": lab.submit("srun sh -c 'exit 137'; srun sh -c 'exit 2'; true"),
        "hides a memory kill": lab.submit(f"srun {HOG}; true", "--mem", "50M"),
        "cannot write": lab.submit("true", "-o", "/no/such/folder/out"),
        "never starts": lab.submit("true", "-H"),
        "is not launched": lab.submit("true", "-p", "cpu", "-w", "spec1", "--no-requeue"),
        "is cancelled": started(lab),
        "loses its node": started(lab, "-p", "shard", "--no-requeue"),
    }
    lab.run("scancel", jobs["is cancelled"], jobs["never starts"], user="alice")
    lab.run("scontrol", "update", "node=shard1", "state=down", "reason=gone")
    runs = ended(lab, list(jobs.values()))
    ends = {name: runs[job_id].ending for name, job_id in jobs.items()}
    assert {name: (end.state_word, end.exit_code, end.signal) for name, end in ends.items()} == {
        "completes": ("COMPLETED", 0, 0),
        "exits": ("FAILED", 3, 0),
        "is not found": ("FAILED", 127, 0),
        "is signalled": ("FAILED", 0, 11),
        "has a signalled step": ("FAILED", 11, 0),
        "hides failed steps": ("COMPLETED", 0, 0),
        "hides a memory kill": ("COMPLETED", 0, 0),
        "cannot write": ("FAILED", 0, 53),
        "never starts": (f"CANCELLED by {alice}", None, None),
        "is not launched": ("CANCELLED by 0", 0, 0),
        "is cancelled": (f"CANCELLED by {alice}", 0, 0),
        "loses its node": ("NODE_FAIL", int(new), 0),
    }
    steps = {
        "completes": ("", "", None, None),
        "has a signalled step": ("0", "CANCELLED", 0, 11),
        "hides failed steps": ("0", "FAILED", 137, 0),
        "hides a memory kill": ("0", "CANCELLED by 0", 0, 9),
        "is not launched": ("batch", "CANCELLED", None, None),
        "is cancelled": ("batch", "CANCELLED", 0, 15),
    }
    assert steps == {
        name: (end.step, end.step_state_word, end.step_exit_code, end.step_signal)
        for name, end in ends.items()
        if name in steps
    }
    cancellers = {name: end.cancelled_by for name, end in ends.items() if end.cancelled_by}
    assert cancellers == {"never starts": alice, "is cancelled": alice, "is not launched": "0"}
    failed_nodes = {name: end.failed_node for name, end in ends.items() if end.failed_node}
    assert failed_nodes == ({"loses its node": "shard1"} if new else {})
    assert {name: reason_of(runs[job_id]) for name, job_id in jobs.items()} == {
        "completes": "completed",
        "exits": "exit_code",
        "is not found": "exit_code",
        "is signalled": "signal",
        "has a signalled step": "signal",
        "hides failed steps": "step_failed",
        "hides a memory kill": "out_of_memory",
        "cannot write": "output_file",
        "never starts": "cancelled",
        "is not launched": "launch_failed",
        "is cancelled": "cancelled",
        "loses its node": "node_failure",
    }
    assert ends["cannot write"].output_path == "/no/such/folder/out"
    assert {end.energy for end in ends.values()} == {None}  # these nodes have no sensor


def test_why_says_what_is_hidden_and_does_not_blame_the_job(lab, program_as):
    answer = Bereaved(program_as("alice", lab.env), "slurm").answer(lab.submit("exit 1"), "hidden")
    assert [(ended["exit_code"], ended["fault"]) for ended in answer["ended"]] == [(1, "unknown")]
    assert [missing["kind"] for missing in answer["missing"]] == ["hidden"]


def test_without_accounting_the_controller_tells_how_a_job_ended(slurm_release, program_as):
    with SlurmLab(accounting=False, release=slurm_release) as lab:
        alice = Bereaved(program_as("alice", lab.env), "slurm")
        array = lab.submit("[ $SLURM_ARRAY_TASK_ID = 1 ] && exit 137; kill -SEGV $$", "-a", "1-2")
        lab.wait_for(array, "FAILED")
        ends = {ended["task_ids"]: ended for ended in alice.hears(array)}
        assert (ends["1"]["exit_code"], ends["2"]["signal"]) == (137, 11)
        assert all(Path(ended["error_path"]).exists() for ended in ends.values())


def test_a_killed_job_is_not_settled_while_its_script_lives(lab):
    job_id = started(lab, first="trap '' TERM; ")
    with lab.frozen(SPARE_NODE):
        lab.run("scancel", job_id)
        now = int(time.time())
        history = partial(behind_wrapper(lab).history, now - 60, now + 60)
        (run,) = eventually(lambda: [job for job in history().records if job.id == job_id])
        assert run.provisional
    assert ended(lab, [job_id])[job_id].ending.step_signal == 9


def test_the_paths_are_those_of_the_files(lab):
    say = "echo out $SLURM_JOB_ID; echo errors $SLURM_JOB_ID >&2"
    plain = [
        lab.submit(say),
        lab.submit(say, "-e", "only-errors"),
        lab.submit(say, "-o", f"{AWKWARD}-%4j", "-e", "%u-%x.err", "-J", "a %j name"),
        lab.submit(say, "-o", "as-\\%j-it-is"),
    ]
    arrays = [lab.submit(say, "-a", "1-2"), lab.submit(say, "-a", "1-2", "-o", "%A.%a.%j")]
    job_ids = [*plain, *(f"{array}_{task}" for array in arrays for task in (1, 2))]
    at_a_terminal = lab.run("srun", "-p", "spare", "-t1", "printenv", "SLURM_JOB_ID", user="bob")
    runs = ended(lab, [*job_ids, at_a_terminal.strip()])
    for run in map(runs.get, job_ids):
        end = run.ending
        assert f"out {run.raw_id}\n" in Path(end.output_path).read_text()
        assert f"errors {run.raw_id}\n" in Path(end.error_path or end.output_path).read_text()
        assert behind_wrapper(lab, "alice").runs_of(run.id)[0].ending == end
    assert runs[at_a_terminal.strip()].ending.output_path == ""


def test_every_run_of_a_requeued_and_resized_job(lab):
    job_id = started(lab, "-p", "cpu", "-N2", "-w", "n1,n2", "--requeue")
    lab.run_again(job_id)
    lab.wait_for(job_id, "RUNNING")
    lab.let_run(job_id, 2)
    lab.run("scontrol", "update", f"job={job_id}", "NumNodes=1")
    lab.let_run(job_id, 2)

    def runs_agree_with_sacct(states):
        fields = "State,Submit,Start,End,NNodes"
        rows = lab.rows("sacct", "-aDXnP", "-j", job_id, "-o", fields)
        assert [row[0] for row in rows] == states
        runs = behind_wrapper(lab, "alice").runs_of(job_id)
        assert [(run.started, run.ended, run.nodes) for run in runs] == [
            (max(int(submit), int(start)), int(end) if end.isdecimal() else None, int(nodes))
            for _, submit, start, end, nodes in rows
        ]
        return runs

    eventually(lambda: runs_agree_with_sacct(["REQUEUED", "RESIZING", "RUNNING"]))
    lab.run("scancel", job_id)
    runs = eventually(lambda: runs_agree_with_sacct(["REQUEUED", "RESIZING", "CANCELLED by 0"]))
    repeated = runs[1].started if lab.release == "22.05" else None
    assert [run.ending.first_started for run in runs] == [None, None, repeated]
    assert runs[1].ending.step == ""
    assert [run.elapsed for run in runs] == [run.ended - run.started for run in runs]


@pytest.mark.parametrize("slurm_release", ["24.11"], indirect=True)
def test_energy_is_what_the_sensor_counted(lab):
    counters = lab.folder / "sys/cray/pm_counters"
    counters.mkdir(parents=True)
    (counters / "power").write_text("300 W\n")
    (counters / "energy").write_text("1000 J\n")
    done = lab.folder / "out" / "counted"
    job_id = started(lab, "-p", "gpu", script=f"until [ -e {done} ]; do sleep .2; done; sleep 3")
    lab.let_run(job_id, 3)
    (counters / "energy").write_text("8000 J\n")
    done.touch()
    assert ended(lab, [job_id])[job_id].ending.energy == 7000


def test_outages_are_those_that_were_caused(lab):
    def change(*settings):
        next_second = int(time.time()) + 2  # of two events in a second, Slurm keeps one
        eventually(lambda: time.time() > next_second)
        lab.run("scontrol", "update", "node=n2", *settings)
        return pytest.approx(time.time(), abs=3)

    eventually(lambda: "IDLE" in lab.node_state("n2"))
    since = int(time.time())
    drained = change("state=drain", f"reason={AWKWARD}")
    down = change("state=down", "reason=second")
    back = change("state=resume")

    def outages(start=since):
        found = behind_wrapper(lab).outages(start, int(time.time())).records
        assert not [outage for outage in found if "cloud" in outage.node]  # they only save power
        return [(o.start, o.end, o.state, o.reason, o.reason_by) for o in found if o.node == "n2"]

    caused = [(drained, down, "drained", AWKWARD, "root"), (down, back, "down", "second", "root")]

    def are_logged():
        assert outages() == outages(0) == caused

    eventually(are_logged, seconds=10)
    with pytest.raises(NotApplicable, match=r"PrivateData in slurmdbd\.conf"):
        behind_wrapper(lab, "bob").outages(since, since + 1)


def test_jobs_are_called_hidden_only_from_those_who_miss_some(lab):
    job_ids = [lab.submit("true", user=user) for user in ("alice", "bob", "carol.smith")]
    ended(lab, job_ids)
    for user in ("alice", "bob", "carol.smith"):
        lab.submit("true", "-H", user=user)

    def misses_some(user):
        listed = lab.run("squeue", "-aht", "all", "-o%i", user=user).split()
        recorded = lab.run("sacct", "-aXnP", "-o", "JobID", user=user).split()
        return [not set(job_ids) <= set(seen) for seen in (listed, recorded)]

    def is_told(user):
        with logged_in(lab, user) as slurm:
            known = [slurm.hidden_jobs(part) for part in PARTS]
            assert slurm.privacy_setting() == "PrivateData in slurm.conf"
        assert [bool(hidden) for hidden in known] == misses_some(user)
        assert all(hidden[1:] == (user, True) for hidden in known if hidden)
        return [behind_wrapper(lab, user).hidden_jobs(part) for part in PARTS]

    assert is_told("root") == [None, None]
    assert [hidden.is_certain for hidden in is_told("bob")] == [True, True]
    lab.run("sacctmgr", "-i", "add", "coordinator", "account=physics", "names=bob")
    eventually(lambda: "alice" in lab.run("squeue", "-ho%u", user="bob"))
    assert all(is_told("bob"))
    lab.run("sacctmgr", "-i", "add", "coordinator", "account=root", "names=carol.smith")
    eventually(lambda: is_told("carol.smith"))
    lab.run("sacctmgr", "-i", "modify", "user", "bob", "set", "adminlevel=operator")
    eventually(lambda: misses_some("bob") == [False, False])
    assert is_told("bob") == [None, None]
