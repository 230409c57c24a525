"""OAR as real sites run it: other types of resources, containers, quotas and newer releases."""

import pytest

from hpc_collectors.policies import Reservation
from hpc_collectors.records import Selection
from tests.support.replay import FIXTURES

CASES = FIXTURES / "oar" / "cases"


def cpus_and_gpus(job):
    return job.cpus, dict(job.gpus).get("", 0)


@pytest.mark.parametrize("words", ["reached its walltime", "in words yet to come"])
def test_a_walltime_kill_in_any_words(site, words):
    ended = (CASES / "2.5.10-timeout" / "oarstat-ended.json").read_text()
    site.prints("oarstat", ended.replace("reached its walltime", words))
    assert [job.state for job in site.oar().history(0, 1 << 31).records] == ["timeout"]


def test_a_quota_is_a_limit_with_figures(site):
    site.prints("oarstat", CASES / "quota" / "oarstat.json")
    site.replay.add("oarstat", when="notActive")
    (job,) = site.queue().values()
    assert (job.reason, job.eligible) == ("Limit", job.submitted)
    found = site.oar().explain(job)
    assert (found.cause, found.never_starts) == (
        "The job would pass the quota for each user.",
        True,
    )
    assert found.details[0] == "The quota is 2 resources; with this job there would be 4."


def test_subnets_and_disks_are_no_cpus(site):
    site.prints("oarstat", CASES / "subnets-and-disks" / "oarstat.json")
    site.prints("oarnodes", CASES / "subnets-and-disks" / "oarnodes.json")
    found = [(job.cpus, job.nodes, job.resources) for job in site.queue().values()]
    assert found == [(0, 0, 64), (0, 0, 2)]


@pytest.mark.parametrize(
    ("groups", "cpus", "nodes"),
    [
        ("{type = 'default'}/host=2/core=4+{type='disk'}/host=1/disk=2", 8, 2),
        ("{type = 'subnet'}/slash_22=1+{type = 'default'}/host=1", None, 1),
        ("{type = 'subnet'}/resource_id=10", 0, 0),
        ("{(gpu_type = 'a100') AND type = 'default'}/host=1", 10, 1),
    ],
)
def test_a_waiting_job_wants_only_its_cores_as_cpus(site, groups, cpus, nodes):
    wanted = f'-l "{groups},walltime=1:0:0" '
    job = site.changed_job(17, wanted_resources=wanted, message="R=10,W=1:0:0,J=B")
    assert (job.cpus, job.nodes, job.resources) == (cpus, nodes, 10)


def nested(site, outer, inner, **changes):
    """A container on node5's 8 cores and 2 GPUs, and a job on half of them."""
    entry = site.load("oarstat-full.json")["7"]
    container = entry | {"types": [outer], "assigned_resources": [*range(33, 41)]} | changes
    return {1: container}, {2: entry | {"types": [inner], "assigned_resources": [33, 34, 35, 36]}}


@pytest.mark.parametrize("types", [("container", "inner=1"), ("placeholder=x", "allowed=x")])
def test_a_container_holds_what_the_jobs_inside_it_do_not(site, types):
    container, guest = nested(site, *types)
    site.prints("oarstat", container | guest)
    jobs = site.queue().values()
    assert [(*cpus_and_gpus(job), job.resources) for job in jobs] == [(4, 1, 8), (4, 1, 4)]
    assert [job.kinds for job in jobs] == [(kind.partition("=")[0],) for kind in types]


def test_an_ended_container_held_the_rest_on_average(site):
    times = {"state": "Terminated", "startTime": 1000, "stopTime": 2000}
    container, guest = nested(site, "container", "inner=1", **times)
    site.prints("oarstat", container)
    site.prints("oarstat", {2: guest[2] | times | {"startTime": 1250}}, when="'inner=1'")
    (job,) = site.oar().history(0, 3000).records
    assert job.cpus * job.elapsed + 4 * 750 == 8 * 1000


def test_what_else_a_job_tells(site):
    jobs = site.queue()
    assert [number for number, job in jobs.items() if job.whole_nodes] == [6]
    assert {n: job.array_id for n, job in jobs.items() if job.array_id} == dict.fromkeys(
        (10, 11, 12), "10"
    )
    assert (jobs[6].hosts, jobs[17].hosts) == (("node1",), ())
    assert (jobs[14].kinds, jobs[19].reservation) == (("besteffort", "idempotent"), "19")
    assert not jobs[6].interactive and site.changed_job(6, jobType="INTERACTIVE").interactive


@pytest.mark.parametrize(
    ("user", "reason"), [("oaruser1", "JobHeldUser"), ("root", "JobHeldAdmin")]
)
def test_who_held_a_job(site, user, reason):
    said = f"User {user} launched oarhold on the job 17"
    hold = {"type": "HOLD_WAITING_JOB", "date": site.now, "description": said}
    assert site.changed_job(17, events=[hold]).reason == reason


def test_reservations(site):
    start = site.load("oarstat-full.json")["19"]["startTime"]
    assert site.oar().reservations().records == [
        Reservation(name="19", kind="use", start=start, end=start + 7200, hosts=("node1",), cpus=8)
    ]


def test_a_name_that_would_need_escaping_stays_out_of_the_query(site):
    selection = Selection(users=frozenset(("ann", "bo")), accounts=frozenset(("x", "o'neil")))
    site.oar().history_of(1, 2, selection)
    query = site.replay.calls("oarstat")[-1]
    assert "jobs.job_user IN ('ann', 'bo')" in query and "project" not in query


def test_a_dependency_that_has_ended_is_not_the_explanation(site):
    entries = site.load("oarstat-full.json")
    site.replay.add("oarstat", when="notActive")
    job = site.queue()[18]
    assert site.oar().explain(job).details == ("Job 6 must end; it is running.",)
    site.prints("oarstat", {6: entries["6"] | {"state": "Terminated"}}, when="-j 6")
    found = site.oar().explain(job)
    assert "planned" in found.cause and found.expected_start == entries["18"]["scheduledStart"]


def test_a_reserved_container_is_used_by_the_jobs_inside_it(site):
    container, guest = nested(site, "container", "inner=1", reservation="Scheduled")
    site.prints("oarstat", guest | container)
    assert {number: job.reservation for number, job in site.queue().items()} == {1: "", 2: "1"}
