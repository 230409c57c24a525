"""Every command that `why` prints is run by the job's owner, and the job then starts."""

from itertools import product

import pytest

from tests.support.program import eventually
from tests.system.slurm_lab import SPARE_NODE, SlurmLab
from tests.system.why import ENFORCING, Owner, administer, reasons

pytestmark = pytest.mark.parametrize("slurm_release", ["24.11"], indirect=True)  # with scrontab

SETTINGS = (
    ENFORCING,
    "Licenses=matlab:40",
    "ScronParameters=enable",
    *(f"NodeName={name} CPUs=8 RealMemory=8000" for name in ("b1", "b2", "flaky")),
    # Backfill starts a heterogeneous job only if each component has a node to itself.
    f"PartitionName=spare Nodes={SPARE_NODE},gpu1",
    f"PartitionName=small Nodes={SPARE_NODE},gpu1",
    f"PartitionName=mixed Nodes={SPARE_NODE},gpu1,broken1",
    "PartitionName=serviced Nodes=n[1-2]",
    "PartitionName=booked Nodes=b[1-2]",
    "PartitionName=flaky Nodes=flaky",
)
SETUP = """
sacctmgr add qos brief,thrifty
sacctmgr add account plain,array,heterogeneous,second
sacctmgr add user alice account=plain,array,heterogeneous,second
sacctmgr modify user alice set qos=normal,brief,thrifty
scontrol create reservationname=repair start=now+2hours duration=60 nodes=n[1-2] users=root \
    flags=maint
scontrol create reservationname=course start=now+3hours duration=60 nodes=b[1-2] users=alice
scontrol create reservationname=exam start=now+4hours duration=60 licenses=matlab:40 users=bob \
    flags=license_only
scontrol create reservationname=gone start=now+1hour duration=5 nodes=gpu1 users=alice
"""
# sbatch would refuse some of the jobs if these were set before.
LIMITS = """
sacctmgr modify qos brief set MaxWall=20
sacctmgr modify qos thrifty set MaxTRESMinsPerJob=cpu=20
sacctmgr modify account plain,array,heterogeneous,second set GrpTRESMins=cpu=20
scontrol update partition=small MaxTime=20
"""
# What puts each obstacle in a job's way, and how `why` then begins.
OBSTACLES = {
    "hold": ("-H", "It is held"),
    "begin": ("--begin now+1hour", "It may not begin before"),
    "dependency": ("-d afterok:{waiting}", "It has a dependency"),
    "failed dependency": ("-d afterok:{failed}", "can no longer be met"),
    "MaxTime": ("-p small", "longer than its partition allows"),
    "MaxTime, with a minimum": ("-p small --time-min 25", "longer than its partition allows"),
    "MaxWall, with a minimum": ("-q brief --time-min 10", "limit on QOS brief"),
    "minutes of a job": ("-q thrifty", "limit on QOS thrifty"),
    "budget": ("-A {form}", "The budget of account"),
    "maintenance": ("-p serviced -t 300", "runs into the maintenance repair"),
    "others' reservation": ("-p booked -t 300", "runs into the reservation course"),
    "own reservation": ("-p booked --reservation course", "It runs in reservation course"),
    "reserved licences": ("-L matlab -t 300", "runs into the reservation exam"),
}
FORMS = {
    "plain": "{0}",
    "array": "-a 1-2 {0}",
    "heterogeneous": "{0} : -p spare -t 30 {1}",
    "second": ": -p spare -t 30 {1}",  # only the second component has the obstacle
}
ENDS_WHEN_RUN_AGAIN = '[ -n "$SLURM_RESTART_COUNT" ] || sleep 3000'


@pytest.fixture(scope="module")
def lab(slurm_release, open_folder):
    prolog = open_folder() / "prolog"
    prolog.write_text(f'#!/bin/sh\n[ "$SLURMD_NODENAME" != flaky ] || [ -e {prolog}.mended ]\n')
    prolog.chmod(0o755)
    with SlurmLab(release=slurm_release, settings=(*SETTINGS, f"Prolog={prolog}")) as lab:
        administer(lab, SETUP)
        lab.mend_prolog = prolog.with_suffix(".mended").touch
        # Slurm takes a while to notice that a reservation has ended.
        lab.orphan = lab.submit("true", "-p", "gpu", "--reservation", "gone", "-H")
        lab.run("scontrol", "update", "reservationname=gone", "start=now", "end=now+2")
        yield lab


@pytest.fixture
def alice(lab, program_as):
    return Owner(lab, program_as)


def test_each_command_starts_plain_array_and_heterogeneous_jobs(lab, alice):
    others = {"waiting": lab.submit("true", "-H"), "failed": lab.submit("false")}
    lab.wait_for(others["failed"], "FAILED")
    administer(lab, "scontrol update partition=spare state=down")
    administer(lab, "scontrol update partition=small state=down")
    jobs = {}
    for (form, layout), (name, (options, cause)) in product(FORMS.items(), OBSTACLES.items()):
        first = options.format(form=form, **others)
        second = "" if "-L" in first else first  # only the first component may ask for licences
        if second or form != "second":
            jobs[lab.submit("true", *layout.format(first, second).split())] = (cause, form, name)
    administer(lab, LIMITS)
    eventually(lambda: "MaxWallPJ=20" in lab.run("scontrol", "show", "assoc_mgr", "flags=qos"))
    eventually(lambda: "cpu=20(" in lab.run("scontrol", "show", "assoc_mgr", "accounts=second"))
    administer(lab, "scontrol update partition=spare state=up")
    administer(lab, "scontrol update partition=small state=up")
    for job_id, (cause, *_) in jobs.items():
        alice.follows(job_id, cause)

    def all_have_started():
        assert not {case[1:]: r for job, case in jobs.items() if (r := reasons(lab, job))}

    eventually(all_have_started, pause=1)


def test_the_owner_lifts_the_hold_after_a_requeue_or_a_failed_launch(lab, alice):
    forms = [layout.format("", "").split() for layout in list(FORMS.values())[:3]]
    jobs = [lab.submit(ENDS_WHEN_RUN_AGAIN, *options) for options in forms]
    unlucky = lab.submit("true", "-p", "flaky")
    for job_id in jobs:
        lab.wait_for(job_id, "RUNNING")
        lab.run("scontrol", "requeuehold", job_id)
    eventually(lambda: "launch failed" in "".join(reasons(lab, unlucky)), pause=0.3)
    lab.mend_prolog()
    lab.run("scontrol", "update", "node=flaky", "state=resume")
    for job_id in (*jobs, unlucky):
        answer = alice.hears(job_id, "It is held.* its owner may release it")
        assert answer["expected_start"] is None
        assert answer["reason"] == ("JobLaunchFailure" if job_id == unlucky else "JobHeldUser")
        alice.follows(job_id, "It is held")
    eventually(lambda: not any(reasons(lab, job_id) for job_id in (*jobs, unlucky)), pause=0.3)


def test_a_command_reaches_only_the_tasks_that_wait(lab, alice):
    script = '[ "$SLURM_ARRAY_TASK_ID" = 1 ] || sleep 3000'
    array = lab.submit(script, "-H", "-a", "1-5", "-p", "serviced", "-t", "100")
    lab.run("scontrol", "release", f"{array}_[1,3]")
    lab.wait_for(f"{array}_1", "COMPLETED")
    lab.wait_for(f"{array}_3", "RUNNING")
    lab.run("scontrol", "update", f"job={array}_[2,4-5]", "TimeLimit=300")
    as_squeue_prints_it = lab.run("squeue", "-h", "-t", "PD", "-j", array, "-o", "%i").split()
    alice.follows(next(each for each in as_squeue_prints_it if "[" in each), "It is held")
    eventually(lambda: not reasons(lab, array), pause=0.3)
    limits = dict(lab.rows("squeue", "-hr", "-j", array, "-o", "%K|%l"))
    assert limits.pop("3") == "1:40:00"
    assert limits.keys() == {"2", "4", "5"} and "1:40:00" not in limits.values()
    lab.run("scancel", array)


def test_a_throttle_is_lifted(lab, alice):
    array = lab.submit("sleep 3000", "-a", "1-3%1")
    alice.follows(array, "as many tasks as it may")
    lab.wait_for(array, "RUNNING")
    lab.run("scancel", array)


def test_a_job_gives_up_a_node_that_is_out(lab, alice):
    options = ("-p", "mixed", "-w", "broken1")
    plain, *others = (
        lab.submit("true", *options, *form) for form in ([], ["-a", "1-2"], [":", "-p", "spare"])
    )
    for job_id in others:
        assert not alice.hears(job_id, "broken1, out of service")["commands"]
    lab.run("scancel", *others)
    alice.follows(plain, "broken1, out of service")
    lab.wait_for(plain, "COMPLETED")


def test_no_command_is_given_that_slurm_would_refuse(lab, alice):
    table = lab.folder / "out" / "table"
    table.write_text("#SCRON -p spare -t 5 -J nightly\n0 3 29 2 * true\n")
    lab.run("scrontab", table, user="alice")
    cron = lab.run("squeue", "-h", "-n", "nightly", "-o", "%i").strip()
    closed, held = lab.submit("true", "-p", "closed"), lab.submit("true", "-H")
    lab.run("scontrol", "hold", held)
    for job_id, cause in ((cron, "scrontab"), (closed, "closed is down"), (held, "administrator")):
        assert not alice.hears(job_id, cause)["commands"]


def test_a_job_whose_reservation_is_gone_is_released(lab, alice):
    eventually(lambda: "deleted" in "".join(reasons(lab, lab.orphan)), seconds=120, pause=1)
    alice.follows(lab.orphan, "its reservation is gone")
    lab.wait_for(lab.orphan, "COMPLETED")
