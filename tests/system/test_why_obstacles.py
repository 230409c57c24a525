"""`why` names what is really in a job's way, on the releases that take lists of QOS."""

import re

import pytest

from tests.support.program import eventually
from tests.system.slurm_lab import NEWEST, SlurmLab, on_newest_release
from tests.system.why import ENFORCING, Owner, administer, reasons

on_later_releases = pytest.mark.parametrize("slurm_release", ["24.11", NEWEST], indirect=True)

SETTINGS = (
    ENFORCING,
    "Licenses=matlab:4,ansys:2",
    *(f"NodeName={name} CPUs=8 RealMemory=8000" for name in ("shared1", "tight1")),
    "PartitionName=two Nodes=n[1-2]",
    "PartitionName=short Nodes=n[1-2] MaxTime=10",
    "PartitionName=usual Nodes=shared1",
    "PartitionName=urgent Nodes=shared1 PriorityTier=10",
    "PartitionName=tight Nodes=tight1,broken1",
)
SETUP = """
sacctmgr add qos pernode MaxTRESPerNode=cpu=8
sacctmgr add qos mincpus MinTRESPerJob=cpu=8
sacctmgr add qos minnodes MinTRESPerJob=node=2
sacctmgr add qos brief MaxWall=10
sacctmgr add qos onegpu MaxTRESPerUser=gres/gpu=1
sacctmgr add qos single,single2 MaxJobsPerUser=1
sacctmgr modify user alice set qos=normal,pernode,mincpus,minnodes,brief,onegpu,single,single2
scontrol create reservationname=late start=now+9hours duration=60 nodes=gpu1 users=alice
scontrol create reservationname=early start=now+7hours duration=60 nodes=gpu1 users=alice
"""
LAYERS = """\
- resource: flat
  mode: MODE_2
  layers:
    - {nodes: ["n[1-2]"], count: 24}
    - {nodes: [n1], count: 16}
    - {nodes: [n2], count: 16}
"""


@pytest.fixture(scope="module")
def lab(slurm_release):
    with SlurmLab(release=slurm_release, settings=SETTINGS) as lab:
        administer(lab, SETUP)
        yield lab


@pytest.fixture
def alice(lab, program_as):
    yield Owner(lab, program_as)
    lab.run("scancel", "-u", "alice")
    eventually(lambda: not lab.run("squeue", "-ah"), pause=0.3)


def waiting(lab, options):
    return lab.submit("sleep 3000", *options.split())


def running(lab, options):
    lab.wait_for(job_id := waiting(lab, options), "RUNNING")
    return job_id


@on_later_releases
def test_no_verdict_on_a_job_that_grows_or_was_given_more_time(lab, alice):
    filler = running(lab, "-p two -N 2 --exclusive")
    growing = ("-q pernode -n 12", "-q mincpus -N 1 --exclusive", "-q minnodes -n 12")
    jobs = [lab.submit("true", "-p", "two", *options.split()) for options in growing]
    for options in ("-p short", "-p two -q brief", f"-p short -d afterany:{filler}"):
        jobs.append(lab.submit("true", "-t", "5", *options.split()))
        lab.run("scontrol", "update", f"job={jobs[-1]}", "TimeLimit=30")
    for job_id in jobs:
        answer = alice.why(job_id)
        assert not answer["never_starts"] and "TimeLimit" not in str(answer["commands"]), answer
    lab.run("scancel", filler)
    for job_id in jobs:
        lab.wait_for(job_id, "COMPLETED")


@on_later_releases
def test_all_gpus_of_a_whole_node_count(lab, alice):
    options = "-p gpu -q onegpu --gres gpu:1"
    answer = alice.hears(waiting(lab, f"{options} --exclusive"), "more than the limit on QOS")
    assert "whole nodes, and all that they have counts: at least 4 GPUs" in answer["text"]
    assert answer["never_starts"]
    assert answer["remedies"] == ["Submit it again without --exclusive."]
    running(lab, options)


@on_later_releases
def test_a_higher_partition_keeps_a_node_that_has_room(lab, alice):
    running(lab, "-p urgent -c 2")
    rival = waiting(lab, "-p urgent -c 8")
    eventually(lambda: reasons(lab, rival) == ["Resources"], pause=0.3)
    job_id = waiting(lab, "-p usual -t 120")
    assert "PriorityTier 10" in alice.hears(job_id, "kept for jobs in urgent")["text"]
    lab.run("scancel", rival)
    lab.wait_for(job_id, "RUNNING")


@on_later_releases
def test_the_resource_that_is_short_and_the_place_among_jobs_that_can_start(lab, alice):
    running(lab, "-p tight --mem 6000")
    first = waiting(lab, "-p tight -c 2 --mem 3000")
    stranded = waiting(lab, "-p tight -w broken1")
    too_long = waiting(lab, "-p tight -q brief")
    second = waiting(lab, "-p tight --mem 4000")
    text = alice.hears(first, "^It waits for memory to become free")["text"]
    assert "needs 3,000 MiB of memory on one node" in text
    assert "would otherwise fit on 1 node, where it finds at most 2,000 MiB" in text
    assert "number" not in alice.hears(stranded, "broken1, out of service")["text"]
    assert alice.hears(too_long, "limit on QOS brief")["never_starts"]
    eventually(lambda: "number 2 of 2 in" in alice.why(second)["text"], pause=1)


@on_later_releases
def test_the_component_that_is_in_the_way(lab, alice):
    running(lab, "-p gpu --gres gpu:a100:2")
    job_id = waiting(lab, ": -p gpu -t 30 --gres gpu:a100:1")
    for asked in (job_id, f"{job_id}+0"):
        answer = alice.hears(asked, rf"^Component {job_id}\+1: It waits for a100 GPUs")
        assert "partition spare" not in answer["text"]
    eventually(lambda: alice.why(job_id)["expected_start"], pause=1)
    assert " waits in spare, gpu," in alice.program.run("why", job_id).stdout


@on_later_releases
def test_lists_of_qos_and_reservations(lab, alice):
    running(lab, "-q single")
    running(lab, "-q single2")
    text = alice.hears(waiting(lab, "-q single,single2"), "limit on QOS single")["text"]
    assert sorted(re.findall(r"MaxJobsPU on QOS (\w+) for each user is 1 job", text)) == [
        "single",
        "single2",
    ]
    booked = waiting(lab, "-p gpu --reservation late,early")
    assert "also run in late" in alice.hears(booked, "reservation early, which begins")["text"]


@on_newest_release
def test_alternative_licences_and_layered_resources(lab, alice):
    with lab.stopped("slurmctld"):
        lab.conf.with_name("resources.yaml").write_text(LAYERS)
    running(lab, "-L matlab:4")
    ansys = running(lab, "-L ansys:2")
    running(lab, "-p two -w n1 -L flat:14")
    shown = alice.program.once().by("hpc_licenses", "state", license="flat")
    assert shown == {"used": 14, "reserved": 0, "free": 10}
    layered = alice.hears(waiting(lab, "-p two -L flat:13"), "licences of flat")
    assert "Of 24 in all, 10 free" in layered["text"] and not layered["never_starts"]
    either = waiting(lab, "-L matlab:1|ansys:1")
    assert "Any one" in alice.hears(either, "licences of matlab and ansys")["text"]
    lab.run("scancel", ansys)
    lab.wait_for(either, "RUNNING")
