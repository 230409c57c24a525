"""Random limits and requests on real Slurm: a job that `why` gives up on must really never start.

To try another seed: WHY_SEED=7 pytest tests/system/test_why_verdicts.py
"""

import os
import random

import pytest

from tests.support.program import eventually
from tests.system.slurm_lab import SlurmLab
from tests.system.why import ENFORCING, Owner, administer, reasons

SEED = int(os.environ.get("WHY_SEED", "1"))
CASES = 40
HOSTS = "n[1-2],gpu1"
SETTINGS = (
    ENFORCING,
    "NodeName=n2 CPUs=16 RealMemory=16000",
    *(f"PartitionName=p{case} Nodes={HOSTS}" for case in range(CASES)),
    f"PartitionName=open Nodes={HOSTS}",
)
SIZES = ("cpu=4", "cpu=8", "cpu=12", "node=1", "node=2", "mem=1000", "gres/gpu=1", "gres/gpu=2")
ANY_LIMITS = (
    *(
        f"{name}={size}"
        for name in ("MaxTRESPerJob", "MaxTRESPerNode", "GrpTRES")
        for size in SIZES
    ),
    *(f"{name}=cpu=100" for name in ("GrpTRESMins", "GrpTRESRunMins", "MaxTRESMinsPerJob")),
    *("MaxWall=15", "GrpWall=15") * 3,
)
QOS_LIMITS = (
    *ANY_LIMITS,
    *(f"{name}={size}" for name in ("MinTRESPerJob", "MaxTRESPerUser") for size in SIZES),
)
QOS_TERMS = (
    *("Flags=OverPartQOS", "Flags=PartitionTimeLimit", "Flags=PartitionMaxNodes"),
    *("LimitFactor=3", "UsageFactor=0.25 Flags=UsageFactorSafe", "UsageFactor=0"),
)
PARTITION_LIMITS = ("MaxTime=15", "MaxTime=15", "MaxNodes=1", "MinNodes=2")
ONLY_WAITING = ("None", "Priority", "Resources", "Nodes required", "ReqNodeNotAvail", "Dependency")
SHAPES = (
    *("-n 1", "-n 6", "-n 12", "-n 20", "-c 6", "-c 12", "-N 2", "-N 1-2 -n 10", "-N 3"),
    *("-N 1 --exclusive", "-n 2 --exclusive", "--gres gpu:1 --exclusive", "--gres gpu:3"),
    *("--gpus 2 -n 2", "--mem 0", "--mem 2000 -N 2", "-n 6 --mem-per-cpu 300"),
)


class Case:
    """A job with an account, two QOS and a partition of its own, so that cases do not interact."""

    def __init__(self, number, dice):
        self.number = n = number
        self.limits = []
        for chance, line, choices in (
            (0.6, f"sacctmgr modify qos job{n} set {{}}", QOS_LIMITS),
            (0.3, f"sacctmgr modify qos job{n} set {{}}", QOS_TERMS),
            (0.3, f"sacctmgr modify qos part{n} set {{}}", QOS_LIMITS),
            (0.5, f"sacctmgr modify account a{n} set {{}}", ANY_LIMITS),
            (0.3, f"scontrol update partition=p{n} {{}}", PARTITION_LIMITS),
        ):
            if dice.random() < chance:
                self.limits.append(line.format(dice.choice(choices)))
        queues = f"p{n}" + ",open" * (dice.random() < 0.15)
        qos = f"job{n}" + ",normal" * (dice.random() < 0.15)
        time = dice.choice(("-t 10", "-t 30", "-t 30", "-t 30 --time-min 10"))
        self.options = f"-A a{n} -p {queues} -q {qos} {time} {dice.choice(SHAPES)}"
        if dice.random() < 0.1:
            self.options = f"-A a{n} -p p{n} -q job{n} {time} -c 3 : -A a{n} -p open -c 3"
        self.is_dependent = dice.random() < 0.25
        self.is_extended = dice.random() < 0.15

    def __repr__(self):
        return f"{self.options}, {self.is_dependent=}, {self.is_extended=}, under {self.limits}"


@pytest.fixture
def lab():
    with SlurmLab(release=os.environ.get("WHY_RELEASE", "24.11"), settings=SETTINGS) as lab:
        # Backfill counts no cycle without a job to plan, so one waits on a node that no case uses.
        lab.submit("sleep 3000", "--exclusive", "-a", "1-2", user="bob")
        yield lab


def test_a_job_that_can_never_start_still_waits_on_an_empty_cluster(lab, program_as):
    dice = random.Random(SEED)
    cases = [Case(number, dice) for number in range(CASES)]
    accounts, of_jobs, of_partitions = (
        ",".join(f"{kind}{number}" for number in range(CASES)) for kind in ("a", "job", "part")
    )
    administer(
        lab,
        f"""sacctmgr add qos {of_jobs},{of_partitions}
        sacctmgr add account {accounts},last
        sacctmgr add user alice account={accounts},last qos=normal,{of_jobs}""",
    )
    filler = lab.submit("sleep 3000", "-p", "open", "-N", "3", "--exclusive", user="bob")
    lab.wait_for(filler, "RUNNING")
    jobs = {}
    for case in cases:
        administer(lab, f"scontrol update partition=p{case.number} qos=part{case.number}")
        after = ["-d", f"afterany:{filler}"] * case.is_dependent
        jobs[lab.submit("true", *after, *case.options.split())] = case
    # The limits come second, since sbatch would refuse some of these jobs.
    for job_id, case in jobs.items():
        if case.is_extended:
            lab.run("scontrol", "update", f"job={job_id}", "TimeLimit=45")
        administer(lab, "\n".join(case.limits))
    administer(lab, "sacctmgr modify account last set GrpJobs=77")
    eventually(lambda: "GrpJobs=77" in lab.run("scontrol", "show", "assoc_mgr", "accounts=last"))
    eventually(lambda: lab.run("sacct", "-Xn", "-j", list(jobs)[-1]))
    let_slurm_look(lab)

    alice = Owner(lab, program_as)
    answers = {job_id: alice.why(job_id) for job_id in jobs}
    hopeless = {job_id for job_id, answer in answers.items() if answer["never_starts"]}
    assert len(hopeless) >= 6
    # Other jobs could keep the nodes from a hopeless one, and so hide that it can start.
    lab.run("scancel", filler, *(jobs.keys() - hopeless))
    lab.wait_for(filler, "CANCELLED")

    def slurm_refuses_each():
        let_slurm_look(lab)
        for job_id in sorted(hopeless):
            if not (given := reasons(lab, job_id)):
                pytest.fail(f"{jobs[job_id]} has started, despite: {answers[job_id]['text']}")
            if not all(reason.startswith(ONLY_WAITING) for reason in given):
                lab.run("scancel", job_id)
                hopeless.remove(job_id)
        assert not hopeless

    eventually(slurm_refuses_each)


def let_slurm_look(lab):
    """Waits until backfill has been through the queue twice."""

    def cycles():
        lab.run("scontrol", "update", "partition=spare", "state=up")  # it runs only after a change
        report = lab.run("sdiag").partition("Backfilling stats")[2]
        return int(report.partition("Total cycles:")[2].split()[0])

    target = cycles() + 2
    eventually(lambda: cycles() >= target, pause=0.5)
