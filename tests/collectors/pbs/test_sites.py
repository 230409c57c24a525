"""PBS and Torque as real sites run them. The cases' times are of 25 December 2026."""

import time

import pytest

from hpc_collectors.errors import CollectionError, UnknownJob
from hpc_collectors.pbs.scheduler import Pbs, PbsSettings
from tests.support.replay import FIXTURES

CASES = FIXTURES / "pbs" / "cases"
FIVE_PM = 1798218000  # date -ud "2026-12-25 17:00" +%s
GIB = 1 << 30
GPU_NODE = "available.ncpus = 64\n     resources_available.ngpus = 4"
ANSWERS = (  # a later one wins
    ("qstat", "-f", "qstat-f.txt"),
    ("qstat", "-fw", "qstat-fw.txt"),
    ("qstat", "-x", "qstat-x.txt"),
    ("qstat", "@srv", "qstat-x-at-server.txt"),
    ("qstat", "-Bf", "qstat-Bf.txt"),
    ("qstat", "-Qf", "qstat-Qf.txt"),
    ("qstat", "--version", "version.txt"),
    ("qselect", "", "qselect.txt"),
    ("pbsnodes", "", "pbsnodes.txt"),
)


@pytest.fixture
def site(replay, monkeypatch):
    """Replays a case at 17:00 UTC, with each of `changes` made to its text."""
    monkeypatch.setattr(time, "time", lambda: FIVE_PM)

    def build(case, changes=(), **settings):
        replay.add("qstat")
        replay.add("pbsnodes", stderr="not allowed", code=1)
        for tool, when, name in ANSWERS:
            files = [CASES / case / f"{name}{suffix}" for suffix in ("", ".stderr", ".exit")]
            if files[0].exists():
                stdout, stderr, code = (file.read_text() if file.exists() else "" for file in files)
                for old, new in dict(changes).items():
                    stdout = stdout.replace(old, new)
                replay.add(tool, stdout, stderr=stderr, code=int(code or 0), when=when)
        return Pbs(replay.tools(), PbsSettings(**settings))

    return build


def ended(pbs):
    return pbs.history(FIVE_PM - 3600, FIVE_PM)


def test_pbs_14_is_asked_without_w(site, replay):
    pbs = site("14-wide-table")
    for _ in range(2):
        assert [(job.state, job.cpus) for job in pbs.queue().records] == [("running", 4)]
    assert replay.calls("qstat").count("-fw -t") == 1


@pytest.mark.parametrize(
    ("zone", "printed", "epoch"),
    [
        ("America/Denver", "Fri Dec 25 10:00:00 2026", FIVE_PM),
        ("America/Denver", "Wed Jul  1 10:00:00 2026", 1782921600),  # 16:00 UTC, in summer time
        ("Asia/Kolkata", "Fri Dec 25 22:30:00 2026", FIVE_PM),
    ],
)
def test_times_are_read_in_the_named_zone(site, zone, printed, epoch):
    pbs = site("cached-qstat-local-time", {"Fri Dec 25 10:00:00 2026": printed}, timezone=zone)
    assert [(job.submitted, job.eligible) for job in pbs.queue().records] == [(epoch, epoch)]
    assert pbs.advice() == []


def test_tools_that_heed_tz_are_run_in_that_zone(site, replay):
    pbs = site("walltime-271", timezone="America/Denver")
    replay.script("qselect", '[ "$TZ" = America/Denver ]')
    ended(pbs)
    assert replay.calls("qselect") == ["-x -T -s FX -tm.ge.202612250800.00 -tc.le.202612251100.00"]


@pytest.mark.parametrize(
    ("case", "zone", "words"),
    [
        ("cached-qstat-local-time", None, "right only if they are in UTC"),
        ("cached-qstat-local-time", "Pacific/Honolulu", "3.0 h ahead of Pacific/Honolulu"),
        ("exclusive-one-cpu", "Europe/Paris", "1.0 h behind Europe/Paris"),
    ],
)
def test_a_wrong_zone_is_noticed(site, case, zone, words):
    (advice,) = site(case, timezone=zone).advice()
    assert words in advice.problem and "timezone" in advice.cure


def test_a_right_zone_raises_no_doubt(site, replay):
    assert site("exclusive-one-cpu").advice() == []  # its running job proves the zone
    pbs = site("cached-qstat-local-time")
    listing = CASES / "cached-qstat-local-time" / "qstat-f.txt"
    heeds_tz = f'sed "s/10:00:00/$(date -d @{FIVE_PM - 25200} +%T)/" {listing}'
    replay.script("qstat", heeds_tz, when="-fw")
    assert pbs.advice() == []


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"timezone": "Mars/Olympus"}, "knows no zone 'Mars/Olympus'"),
        ({"timezone": "../etc"}, "knows no zone"),
        ({"timezone": "America"}, "knows no zone"),
        ({"timezone": ""}, "knows no zone"),
        ({"gpu_mean_attribute": "gpumemmaxpercent"}, "not a mean"),
        ({"gpu_mean_attribute": ""}, "not the name"),
        ({"licenses": ("a b",)}, "not the name"),
    ],
)
def test_bad_settings(settings, words):
    with pytest.raises(ValueError, match=words):
        PbsSettings(**settings)


def test_an_empty_reservation_allocates_nothing_and_adds_no_queue(site):
    pbs = site("empty-reservation")
    nodes = pbs.nodes()
    assert [(node.state, node.cpus, node.gpus[0][1]) for node in nodes.records] == [
        *[("reserved", (0, 0, 64), (0, 0, 4))] * 2,
        ("idle", (0, 64, 0), (0, 4, 0)),
    ]
    assert nodes.queues == pbs.queue().queues == {"workq"}


@pytest.mark.parametrize(
    ("lines", "assigned", "state", "cpus"),
    [
        ("free\n     resv = R7.srv", 16, "idle", (0, 48, 16)),
        ("job-busy\n     resv = R7.srv", 64, "reserved", (0, 0, 64)),
        ("free\n     resv = R7.srv\n     jobs = 5.srv/0, 5.srv/1", 16, "mixed", (2, 48, 14)),
        ("free\n     resv = R7.srv", 0, "idle", (0, 64, 0)),  # it has not begun
    ],
)
def test_a_reservation_of_part_of_a_node(site, lines, assigned, state, cpus):
    changes = {"= free": f"= {lines}", "assigned.ncpus = 0": f"assigned.ncpus = {assigned}"}
    node = site("empty-reservation", changes).nodes().records[-1]
    assert (node.state, node.cpus) == (state, cpus)


def test_a_job_in_a_reservation(site):
    (job,) = (
        site("14-wide-table", {"queue = workq": "queue = S12\n    reserve_ID = S12.srv"})
        .queue()
        .records
    )
    assert (job.queue, job.reservation) == ("reservation", "S12")


def test_an_exclusive_job_holds_its_node(site, replay):
    pbs = site("exclusive-one-cpu", {"available.ncpus = 64": GPU_NODE})
    for job in (pbs.queue().records[0], pbs.queue().records[0]):
        assert (job.cpus, job.memory, job.gpus) == (64, 256 * GIB, (("", 4),))
        assert (job.cpu_used / job.elapsed / job.cpus, job.whole_nodes) == (1, True)
    assert len(replay.calls("pbsnodes")) == 1
    (node,) = pbs.nodes().records
    assert (node.cpus, node.memory, node.gpus[0][1]) == ((64, 0, 0), (256 * GIB, 0, 0), (4, 0, 0))
    assert job.hosts == (node.name,)


@pytest.mark.parametrize(
    ("sharing", "place", "cpus", "whole"),
    [
        ("default_shared", "free", 1, False),
        ("default_shared", "excl", 8, False),
        ("default_shared", "pack:exclhost", 16, True),
        ("default_excl", "free", 8, False),
        ("default_excl", "shared", 1, False),
        ("default_exclhost", "free", 16, True),
        ("force_excl", "shared", 8, False),
        ("force_exclhost", "excl", 16, True),
        ("ignore_excl", "excl", 1, False),
    ],
)
def test_the_vnodes_rule_and_the_request_decide(site, replay, sharing, place, cpus, whole):
    pbs = site("exclusive-one-cpu", {"scatter:excl": place, "(x1:": "(x1[0]:"})
    vnodes = "".join(
        f"{name}\n     state = free\n     resources_available.host = x1\n"
        f"     resources_available.ncpus = {count}\n     sharing = {sharing}\n\n"
        for name, count in (("x1", 0), ("x1[0]", 8), ("x1[1]", 8))
    )
    replay.add("pbsnodes", vnodes)
    assert [(job.cpus, job.whole_nodes) for job in pbs.queue().records] == [(cpus, whole)]


def test_an_ended_exclusive_job_held_its_node_too(site, replay):
    placed = "exec_host = x1/0\n    exec_vnode = (x1:ncpus=1)\n    Resource_List.place = excl"
    pbs = site("walltime-271", {"exec_host = n1/0": placed})
    replay.add("pbsnodes", CASES / "exclusive-one-cpu" / "pbsnodes.txt")
    assert ended(pbs).records[0].cpus == 64


def test_jobs_are_listed_where_pbsnodes_is_refused(site, replay):
    pbs = site("exclusive-one-cpu")
    replay.add("pbsnodes", stderr="Unauthorized Request", code=1)
    assert pbs.queue().records[0].cpus == 1


@pytest.mark.parametrize("changes", [{}, {"     resources_available.debug = False\n": ""}])
def test_a_false_default_chunk_ties_a_queue_to_nodes(site, changes):
    nodes = site("false-default-chunk", changes).nodes().records
    assert [node.queues for node in nodes] == [("debug",), ("prod",)]


def test_subjobs_wait_for_what_their_parent_waits_for(site):
    jobs = site("held-array").queue().records
    assert [(job.array_id, job.state, job.reason, job.eligible) for job in jobs] == [
        *[("1[].srv", "held", "JobHeldUser", None)] * 3,
        *[("2[].srv", "held", "Dependency", None)] * 3,
        *[("3[].srv", "pending", "BeginTime", None)] * 3,
    ]


def test_an_array_that_is_held_after_it_began(site):
    job = site("held-array", {"job_state = H": "job_state = B"}).queue().records[0]
    assert (job.state, job.reason) == ("held", "JobHeldUser")


def test_a_throttled_array(pbs):
    jobs = [job for job in pbs.queue().records if job.array_id == "11[].pbs01" and not job.started]
    assert [(job.state, job.reason, job.eligible) for job in jobs] == [
        ("pending", "Limit", None)
    ] * 3


def test_a_job_from_another_server_is_asked_for_here(site):
    pbs = site("job-from-another-server")
    assert [(job.state, job.cpu_used) for job in ended(pbs).records] == [("completed", 57600)]
    assert pbs.job("40.other") == ended(pbs).records


def test_a_server_that_does_not_resolve_costs_only_its_own_job(site):
    pbs = site("job-from-unreachable-server")
    first, second = ended(pbs), ended(pbs)
    assert [job.id for job in first.records] == [job.id for job in second.records] == ["41.srv"]
    assert (first.skipped, second.skipped) == ({"unreachable": 1}, {})
    assert "40.other" in first.first_problem


def test_any_other_exit_1_is_still_a_failure(site, replay):
    pbs = site("walltime-271")
    replay.add("qstat", stderr="out of memory", code=1, when="-x")
    for ask in (lambda: ended(pbs), lambda: pbs.job("7")):
        with pytest.raises(CollectionError, match=r"qstat.*out of memory") as caught:
            ask()
        assert not isinstance(caught.value, UnknownJob)


def test_power_states(site):
    nodes = site("powered-off").nodes().records
    assert [(node.state, node.cpus) for node in nodes] == [("powered_down", (0, 0, 64))] * 3


def test_since_when_a_node_is_out(site):
    since = "\n     last_state_change_time = Fri Dec 25 17:00:00 2026"
    changes = {"powered-off": "offline" + since, "powering-down": "free" + since}
    nodes = site("powered-off", changes).nodes().records
    assert [node.unavailable_since for node in nodes] == [FIVE_PM, None, None]


TORQUE_END = {"job_state = F": "job_state = C", "Exit_": "exit_", "    substate = 93\n": ""}


@pytest.mark.parametrize(
    ("changes", "state"),
    [
        ({}, "timeout"),
        ({"= 271": "= 143"}, "timeout"),
        ({"= 271": "= 0"}, "completed"),
        ({"= 271": "= -27"}, "out_of_memory"),
        ({"01:00:20": "00:59:00"}, "failed"),
        ({"List.walltime = 01:00:00": "List.cput = 00:58:00"}, "timeout"),
        (TORQUE_END, "timeout"),
        (TORQUE_END | {"01:00:20": "00:59:00"}, "cancelled"),
    ],
)
def test_a_job_killed_at_its_limit(site, changes, state):
    assert [job.state for job in ended(site("walltime-271", changes)).records] == [state]


def test_each_run_of_a_rerun_job_has_its_own_key(site):
    first, second = (
        site("exclusive-one-cpu", {"16:00:00 2026": f"{start} 2026"}).queue().records[0]
        for start in ("16:00:00", "16:00:01")
    )
    assert first.id == second.id and first.run != second.run


@pytest.mark.parametrize(
    ("changes", "gpus"),
    [
        ({}, (1, 1, 0)),
        ({"=Unallocated": "=Shared"}, (2, 0, 0)),
        ({"=Unallocated": "=Unavailable"}, (1, 0, 1)),
        ({"state = free": "state = offline"}, (1, 0, 1)),
        ({"gpu_status": "other"}, None),
        ({"gpu_status": "other", "     jobs = 0-3/9.srv\n": ""}, (0, 2, 0)),
    ],
)
def test_the_gpus_of_a_torque_node(site, changes, gpus):
    (node,) = site("torque-node-gpus", changes).nodes().records
    assert dict(node.gpus).get("") == gpus


def test_the_load_of_a_torque_node_that_answers(site):
    changes = {"ncpus=16": "ncpus=16,loadave=3.25"}
    assert site("torque-node-gpus", changes).nodes().records[0].load == 3.25
    assert site("torque-node-gpus", changes | {"= free": "= down"}).nodes().records[0].load is None


SECOND_GROUP = (
    "gpus.0 = 1\n    req_information.task_count.1 = 2\n    req_information.memory.1 = 1gb"
)


@pytest.mark.parametrize(
    ("changes", "waiting"),
    [
        ({}, (32, 64 * GIB)),
        ({"gpus.0 = 1": SECOND_GROUP}, (34, 66 * GIB)),
        ({"lprocs.0 = 8": "lprocs.0 = all"}, (None, 64 * GIB)),
    ],
)
def test_torque_requests_by_task(site, changes, waiting):
    pending, running = site("torque-numa-request", changes).queue().records
    assert (pending.cpus, pending.memory, pending.gpus) == (*waiting, (("", 4),))
    assert (running.cpus, running.memory, running.memory_used) == (8, 16 * GIB, 8 * GIB)


@pytest.mark.parametrize(
    ("case", "changes", "seconds"),
    [
        ("torque-short-keep-completed", {}, 10),
        ("torque-short-keep-completed", {"Execution": "Execution\n    keep_completed = 90"}, 90),
        ("torque-short-keep-completed", {"= 10": "= 0"}, None),
        ("walltime-271", {}, 14 * 86400),
        ("walltime-271", {"= Active": "= Active\n    job_history_duration = 00:00:30"}, 30),
        ("walltime-271", {"history_enable = True": "history_enable = False"}, None),
    ],
)
def test_how_long_history_is_kept(site, case, changes, seconds):
    assert site(case, changes).history_lifetime() == seconds


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        ("150", 5400),
        ("0", 0),
        ("12.5%", 450),
        ("x1:(gpu0:80%+gpu1:20%)", 3600),
        ("x1:(gpu0:80%)", None),  # one of its two GPUs is missing
        ("250", None),
        ("n/a", None),
    ],
)
def test_gpu_use_from_the_sites_attribute(site, value, seconds):
    gpus = f"ngpus = 2\n    resources_used.gpupercent = {value}\n    interactive = True"
    changes = {"place = scatter:excl": gpus}
    assert site("exclusive-one-cpu", changes).queue().records[0].gpu_used is None
    pbs = site("exclusive-one-cpu", changes, gpu_mean_attribute="resources_used.gpupercent")
    (job,) = pbs.queue().records
    assert (job.gpu_used, job.interactive) == (seconds, True)
    assert ["gpupercent" in advice.problem for advice in pbs.advice()] == [True] * (seconds is None)


def test_a_throttle_is_also_reached_by_the_subjobs_that_are_listed(site):
    waiting = [job for job in site("throttled-array").queue().records if job.state == "pending"]
    assert [(job.reason, job.eligible) for job in waiting] == [("Limit", None)] * 2
