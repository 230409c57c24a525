"""What the lab printed, against what its jobs were submitted with."""

import os
import time

import pytest

from hpc_collectors.errors import CollectionError, NotApplicable, UnknownJob
from hpc_collectors.gridengine.client import GridEngineSettings
from hpc_collectors.gridengine.scheduler import GridEngine
from hpc_collectors.pbs.scheduler import Pbs
from hpc_collectors.records import Capacity
from tests.support.gridengine import CAPTURES, record
from tests.support.replay import FIXTURES

MIB, GIB = 1 << 20, 1 << 30
STARTED = 1798225938  # 2026-12-25T19:12:18Z


@pytest.fixture(autouse=True)
def a_minute_after_the_start(monkeypatch):
    monkeypatch.setattr(time, "time", lambda: STARTED + 60)


def jobs(lab, **settings):
    listing = lab.scheduler(**settings).queue()
    assert not listing.skipped
    return {job.id: job for job in listing.records}


def node(lab, name="vm"):
    return next(each for each in lab.scheduler().nodes().records if each.name == name)


def test_states_and_reasons(lab):
    found = {i: (job.state, job.reason, bool(job.eligible)) for i, job in jobs(lab).items()}
    assert found == {
        **dict.fromkeys(("8", "9", "10", "11.3", "11.5", "12"), ("running", "", False)),
        "13": ("suspended", "", False),
        "11.7-99:2": ("pending", "JobArrayTaskLimit", False),
        "14": ("held", "JobHeldUser", False),
        "15": ("held", "JobHeldAdmin", False),
        "16": ("pending", "BeginTime", False),
        "17": ("pending", "JobLaunchFailure", False),
        "18": ("pending", "Resources", True),
        "19": ("pending", "Resources", True),  # its start time has passed
        "20": ("held", "Dependency", False),
        "21": ("pending", "Resources", True),
        "22": ("held", "JobHeldUser", False),
    }


def test_what_jobs_hold(lab):
    found = jobs(lab)
    assert (found["8"].cpus, found["8"].memory, found["8"].account) == (4, 4 * GIB, "physics")
    assert (found["8"].started, found["8"].elapsed, found["8"].hosts) == (STARTED, 60, ("vm",))
    assert (found["10"].memory, found["10"].gpus) == (1000 * MIB, (("", 2),))
    assert (found["11.7-99:2"].count, found["11.7-99:2"].array_id) == (47, "11")
    assert (found["18"].cpus, found["18"].queue) == (25, "")
    assert found["19"].candidate_queues == ("all.q", "gpu.q")
    assert found["22"].name == 'a<b>&"c'
    assert [job.id for job in found.values() if job.reservation == "1"] == ["12"]


@pytest.mark.parametrize(
    ("resource", "memory", "gpus"),
    [
        ("YES", 1000 * MIB, 4),
        ("JOB", 500 * MIB, 2),
        ("HOST", 500 * MIB, 2),
        ("NO", None, 2),  # and then its default does not apply
    ],
)
def test_consumables_count_as_the_site_defines_them(lab, resource, memory, gpus):
    lab.edit("resources.txt", "YES         YES        500M", f"YES {resource} 500M")
    lab.edit("resources.txt", "YES         JOB        0 ", f"YES {resource} 0 ")
    job = jobs(lab)["10"]
    assert (job.cpus, job.memory, job.gpus) == (2, memory, (("", gpus),))


def test_the_sites_own_names_for_resources(lab):
    lab.edit("resources.txt", "\ngpu                 gpu ", "\nngpus ng ")
    lab.edit("jobs.xml", 'name="gpu"', 'name="ngpus"')
    assert jobs(lab)["10"].gpus == ()
    assert "one of: ngpus" in lab.scheduler().advice()[0].cure
    assert jobs(lab, gpu_resource="ng")["10"].gpus == (("", 2),)
    assert jobs(lab, memory_resource="mem_free")["8"].memory is None


def test_a_job_on_two_hosts_counts_once(lab):
    for capture in ("jobs.xml", "started.xml"):
        lab.edit(capture, "right.q@vm", "right.q@ge-dead")
    job = jobs(lab)["9"]
    assert (job.cpus, job.nodes, job.hosts, job.memory) == (4, 2, ("vm", "ge-dead"), 2000 * MIB)
    assert 6 <= job.cpu_used <= 8  # four processes of two seconds, each part rounded down
    assert node(lab).memory.allocated == 4 * GIB + (1000 + 1000 + 3 * 500 + 100) * MIB
    lab.edit("environments.txt", "control_slaves     TRUE", "control_slaves FALSE")
    assert jobs(lab)["9"].cpu_used is None


def test_a_job_without_a_limit_has_its_queues(lab):
    lab.edit("jobs.xml", 'name="h_rt"', 'name="other"')
    assert (jobs(lab)["10"].time_limit, jobs(lab)["8"].time_limit) == (7200, None)


def test_fractions_of_seconds_and_the_newer_name_of_the_submit_time(lab):
    lab.edit("jobs.xml", "</JAT_start_time>", ".092</JAT_start_time>")
    lab.edit("jobs.xml", "</JB_submission_time>", ".123456</JB_submission_time>")
    lab.edit("jobs.xml", "JB_submission_time", "JAT_submission_time")
    assert (jobs(lab)["8"].started, jobs(lab)["18"].submitted) == (STARTED, STARTED + 4)


def test_reserved_use_is_not_use(lab):
    flags = "execd_params ACCT_RESERVED_USAGE=true,SHARETREE_RESERVED_USAGE=true\nother"
    lab.edit("configuration.txt", "execd_params", flags)
    scheduler = lab.scheduler()
    found = [*scheduler.queue().records, *scheduler.history(0, STARTED + 60).records]
    assert {(job.cpu_used, job.memory_used) for job in found} == {(None, None)}
    assert not scheduler.usage(found[:1], 0).records
    assert sum("RESERVED_USAGE" in each.problem for each in scheduler.advice()) == 2


def test_one_bad_job_is_skipped(lab):
    lab.edit("jobs.xml", "<slots>25<", "<slots>many<")
    listing = lab.scheduler().queue()
    assert (len(listing.records), listing.skipped) == (16, {"malformed": 1})


@pytest.mark.parametrize("output", [b"", (CAPTURES / "jobs.xml").read_bytes()[:9000], b"hello\n"])
def test_a_listing_that_is_not_whole_is_a_failure(lab, output):
    scheduler = lab.scheduler()
    lab.answer("qstat", "-s prs", output)
    with pytest.raises(CollectionError, match="not a whole"):
        scheduler.queue()


def test_no_environment_is_kept(lab):
    assert b"hunter2" in (CAPTURES / "details.xml").read_bytes()
    scheduler = lab.scheduler()
    (job,) = scheduler.job("14")
    assert "hunter2" not in repr((job, scheduler.explain(job)))
    whole = (CAPTURES / "details.xml").read_bytes()
    lab.answer("qstat", "-xml -j", whole[: whole.index(b"hunter2") + 9])
    with pytest.raises(
        CollectionError, match=r"^qstat: -j gave no whole document of Grid Engine's$"
    ):
        scheduler.job("14")


def test_nodes(lab):
    # Of 32 slots, jobs hold 14, and a reservation of 3 has one job of 1 in it.
    assert (node(lab).state, node(lab).cpus) == ("mixed", Capacity(14, 16, 2))
    assert sum(node(lab).memory) == 32 * GIB
    assert node(lab).gpus == (("", Capacity(2, 2, 0)),)
    dead = node(lab, "ge-dead")
    assert (dead.state, dead.cpus, dead.load) == ("down", Capacity(0, 0, 8), None)


@pytest.mark.parametrize(
    ("letters", "state", "queue_state"),
    [
        ("d", "draining", "down"),
        ("E", "draining", "down"),
        ("aD", "maintenance", "down"),
        ("adu", "down", "down"),
        ("a", "mixed", "up"),
    ],
)
def test_closed_queues_offer_nothing(lab, letters, state, queue_state):
    lab.edit("hosts.xml", "name='state_string'><", f"name='state_string'>{letters}<")
    assert (node(lab).state, node(lab).cpus) == (state, Capacity(14, 0, 18))
    states = {each.name: each.state for each in lab.scheduler().queue_states().records}
    assert states["all.q"] == queue_state


def test_queues_share_a_host_that_has_no_slots_of_its_own(lab):
    lab.edit("capacities.txt", "slots=32", "other=1")
    assert sum(node(lab).cpus) == 24  # not 24 + 24 + 2 + 2


def test_gpus_that_belong_to_a_queue(lab):
    lab.edit("capacities.txt", "gpu=4", "other=1")
    lab.edit("started.xml", 'type="hc"', 'type="qc"')
    assert node(lab).gpus == (("", Capacity(2, 2, 0)),)


def test_a_host_that_does_not_resolve_hides_no_other(lab):
    scheduler = lab.scheduler()
    lab.answer("qconf", "ge-dead", failure='can\'t resolve hostname "ge-dead"')
    assert [bool(each.memory) for each in scheduler.nodes().records] == [False, True]


def test_a_queue_that_a_job_has_to_itself_leaves_the_rest_of_the_host_free(lab):
    lab.edit("resources.txt", "\ngpu ", "\nalone al BOOL EXCL YES YES 0 0\ngpu ")
    lab.edit("started.xml", 'hard_request name="gpu"', 'hard_request name="alone"')
    assert (node(lab).state, node(lab).cpus) == ("allocated", Capacity(32, 0, 0))
    lab.edit("queues.txt", "complex_values        NONE", "complex_values alone=true")
    lab.edit("capacities.txt", "slots=32", "slots=99")
    # all.q has 24 slots, of which jobs hold 8 and a reservation 2 more.
    assert (node(lab).state, node(lab).cpus.idle) == ("mixed", 14)


@pytest.mark.parametrize(
    ("consumable", "per_cpu", "per_node"), [("YES", 3 * GIB, None), ("JOB", None, 3 * GIB)]
)
def test_a_queue_allows_what_its_most_generous_host_does(lab, consumable, per_cpu, per_node):
    lab.edit("resources.txt", "YES         YES        500M", f"YES {consumable} 500M")
    lab.edit("queues.txt", "h_vmem                INFINITY", "h_vmem 1G,[@big=4G],[n1=2G]")
    lab.edit("queues.txt", "s_vmem                INFINITY", "s_vmem 3G")
    lab.edit("queues.txt", "s_rt                  INFINITY", "s_rt 0:10:00,[n1=INFINITY]")
    queues = {each.name: each for each in lab.scheduler().queue_states().records}
    assert (queues["all.q"].max_time, queues["gpu.q"].max_time) == (None, 7200)
    limits = (queues["all.q"].max_memory_per_cpu, queues["all.q"].max_memory_per_node)
    assert limits == (per_cpu, per_node)


@pytest.mark.parametrize(
    "granted",
    [
        '<granted_slots  queue_instance="all.q@{}" slots="{}"/>',
        "<exec_queue><queue_instance>all.q@{}</queue_instance><slots>{}</slots></exec_queue>",
    ],
)
def test_the_hosts_of_a_reservation(lab, granted):
    both = granted.format("n1", 3) + "\n" + granted.format("n2", 4)
    lab.edit("reservations.xml", '<granted_slots  queue_instance="all.q@vm" slots="3"/>', both)
    (reservation,) = lab.scheduler().reservations().records
    assert (reservation.hosts, reservation.cpus) == (("n1", "n2"), 7)


def test_an_idle_job_is_asked_once_whether_it_is_a_session(lab):
    lab.edit("details.xml", "<JB_type>0<", "<JB_type>72<")  # qrsh -now n
    scheduler = lab.scheduler()
    sessions = {job.id for job in scheduler.queue().records if job.interactive}
    assert "8" in sessions
    lab.edit("details.xml", "<JB_type>72<", "<JB_type>0<")
    assert {job.id for job in scheduler.queue().records if job.interactive} == sessions


def test_a_quota_for_each_host_gives_the_fullest(lab):
    for user in ("ge-alice", "ge-bob"):
        lab.edit("quotas.xml", f"<users>{user}</users>", f"<hosts>{user}</hosts>")
    found = [(x.user, x.used) for x in lab.scheduler().limits().records if x.resource == "cpu"]
    assert found == [("ge.carol", 2), ("", 8)]


def test_a_job_is_completing_until_its_record_is_written(lab):
    scheduler = lab.scheduler()
    assert [job.state for job in scheduler.job("8")] == ["running"]
    lab.answer("qstat", "-xml -j", b"<unknown_jobs >\n</unknown_jobs>\n")
    assert [job.state for job in scheduler.job("8")] == ["completing"]
    with lab.accounting.open("a") as file:
        file.write(record(8, STARTED + 50, wall=50))
    os.utime(lab.accounting, (STARTED + 50, STARTED + 50))
    assert [job.state for job in scheduler.job("8")] == ["completed"]


@pytest.mark.parametrize("job_id", ["*", "-u", "busy", "8,9", "0", "8.", "99"])
def test_unknown_jobs(lab, job_id):
    with pytest.raises(UnknownJob):
        lab.scheduler().job(job_id)


def test_without_accounting_there_is_no_history(lab):
    lab.accounting.unlink()
    with pytest.raises(NotApplicable, match="accounting_file"):
        lab.scheduler().history(0, 1)
    lab.edit("configuration.txt", "accounting=true", "accounting=false")
    with pytest.raises(NotApplicable, match="accounting is off"):
        lab.scheduler().history(0, 1)


def test_each_qstat_is_known_for_what_it_is(lab):
    (lab.accounting.parent / "cluster_name").write_text("alpha\n")
    assert lab.scheduler().detect() == "alpha"
    lab.answer("qstat", "--version", failure=(CAPTURES / "help.txt").read_text())
    assert Pbs(lab).detect() is None
    lab.answer("qstat", "-help", failure=(FIXTURES / "pbs/errors/bad-option.stderr").read_text())
    assert GridEngine(lab).detect() is None
    with pytest.raises(CollectionError, match="qstat is not Grid Engine's"):
        GridEngine(lab).queue()


@pytest.mark.parametrize(
    "settings", [{"gpu_resource": "gpu,ngpus"}, {"memory_resource": ""}, {"sge_root": "~/sge"}]
)
def test_bad_settings_are_named(settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        GridEngineSettings(**settings)
