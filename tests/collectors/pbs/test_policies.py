"""Queue states, limits, reservations and explanations, on the captured workload."""

import time

import pytest

from hpc_collectors.errors import CollectionError, NotApplicable
from hpc_collectors.pbs.scheduler import Pbs, PbsSettings
from hpc_collectors.policies import License, Reservation
from hpc_collectors.process import ProcessTools
from tests.support.replay import FIXTURES

MIXED = FIXTURES / "pbs" / "mixed"
JOBS = (MIXED / "qstat-fw-t.txt").read_text()
RUNNING = ("5", "6", "7", "8", "9", "10", "11[3]", "11[4]", "11[5]", "18")
SIX = 1798178400  # date -ud "2026-12-25 06:00" +%s
GIB = 1 << 30
# In the layout that pbs_rstat's source prints.
RESERVATIONS = "".join(
    f"Resv ID: {name}.pbs01\nReserve_Name = NULL\nreserve_state = RESV_{state}\n"
    f"reserve_start = Fri Dec 25 {hour:02}:00:00 2026\nreserve_end = Sat Jan 02 06:00:00 2027\n"
    f"queue = {name}\n{more}\n"
    for name, state, hour, more in (
        ("R7", "RUNNING", 5, "Resource_List.ncpus = 6\nresv_nodes = (a[0]:ncpus=4+a[1]:ncpus=2)\n"),
        ("M8", "CONFIRMED", 8, "resv_nodes = (a:ncpus=8)+(b:ncpus=8)\n"),
        ("R9", "UNCONFIRMED", 9, ""),
    )
)


@pytest.fixture(autouse=True)
def at_six(pbs, replay, monkeypatch):
    replay.add("qselect", "".join(f"{number}.pbs01\n" for number in RUNNING), when="-s R")
    replay.add("qstat", JOBS, when="-fw")
    replay.add("pbs_rstat", RESERVATIONS)
    monkeypatch.setattr(time, "time", lambda: SIX)
    monkeypatch.setattr(time, "localtime", time.gmtime)


def server(replay, *lines, scheduling=True):
    text = (MIXED / "server.txt").read_text().replace("ling = False", f"ling = {scheduling}")
    replay.add("qstat", text[:-1] + "".join(f"    {line}\n" for line in lines) + "\n", when="-Bf")


def limits(pbs):
    listed = pbs.limits().records
    found = {(m.name, m.resource, m.queue, m.user, m.account): (m.used, m.value) for m in listed}
    assert len(found) == len(listed)
    return found


def explained(pbs, number):
    (job,) = (job for job in pbs.queue().records if job.id == f"{number}.pbs01")
    return pbs.explain(job)


def add_waiting_job(replay, *lines, queue="gpu", state="Q"):
    lines = ("Job_Owner = chen@h", f"job_state = {state}", f"queue = {queue}", "etime = 1", *lines)
    text = "".join(f"    {line}\n" for line in ("Job_Name = x", *lines))
    replay.add("qstat", f"{JOBS}Job Id: 99.pbs01\n{text}\n", when="-fw")


def test_queue_states(pbs, replay):
    def states():
        return {queue.name: queue.state for queue in pbs.queue_states().records}

    assert states() == dict.fromkeys(("workq", "normal", "gpu", "stopped"), "down")
    server(replay)
    assert states() == {"workq": "up", "normal": "up", "gpu": "up", "stopped": "down"}
    closed = (MIXED / "queues.txt").read_text().replace("enabled = True", "enabled = False")
    replay.add("qstat", closed + "Queue: R7\n    queue_type = Execution\n\n", when="-Qf")
    assert states() == dict.fromkeys(("workq", "normal", "gpu"), "draining") | {
        "stopped": "inactive"
    }


def test_the_captured_limits(pbs):
    assert limits(pbs) == {
        ("max_run", "", "gpu", "", ""): (1, 10),
        ("max_run", "", "gpu", "chen", ""): (1, 2),
        ("max_run_res", "ngpus", "gpu", "chen", ""): (2, 2),  # his own limit, not everyone's 4
    }


def test_limits_of_the_server_agree_with_its_own_sums(pbs, replay):
    server(
        replay,
        "max_run_res.ncpus = [o:PBS_ALL=40]",
        "max_run_res.ncpus = [g:PBS_GENERIC=8]",
        "max_run_res.mem = [o:PBS_ALL=1tb]",
        "max_run = [p:nobody=3]",
        "max_running = 12",
        "resources_available.mpiprocs = 16",
        "resources_available.colour = red",
    )
    assert {key: use for key, use in limits(pbs).items() if not key[2]} == {
        ("max_run_res", "ncpus", "", "", ""): (36, 40),
        ("max_run_res", "mem", "", "", ""): (90368 << 20, 1024 * GIB),
        ("max_run", "", "", "", "nobody"): (0, 3),
        ("max_running", "", "", "", ""): (10, 12),
        ("resources_available", "mpiprocs", "", "", ""): (4, 16),
    }


def test_a_running_job_is_fetched_once_and_none_without_limits(pbs, replay):
    assert limits(pbs) == limits(pbs)
    assert sum("-fw" in call for call in replay.calls("qstat")) == 1
    replay.add("qselect", "5.pbs01\n")
    assert limits(pbs)["max_run", "", "gpu", "", ""] == (0, 10)
    replay.add("qstat", "Queue: workq\n    queue_type = Execution\n\n", when="-Qf")
    assert (limits(pbs), len(replay.calls("qselect"))) == ({}, 3)


def test_limits_are_absent_where_other_users_jobs_are_hidden(pbs, replay):
    server(replay, "query_other_jobs = False")
    assert limits(pbs)  # an operator
    replay.add("qselect", "8.pbs01\n")
    replay.add("qstat", when="-fw -t")
    with pytest.raises(NotApplicable, match="query_other_jobs = True"):
        pbs.limits()


def test_licences_are_the_resources_that_the_config_names(pbs, replay):
    assert "licenses" not in pbs.collectors
    server(replay, "resources_available.matlab = 10", "resources_assigned.matlab = 4")
    add_waiting_job(replay, "Resource_List.matlab = 7")
    pbs = Pbs(replay.tools(), PbsSettings(licenses=("matlab", "typo")))
    listing = pbs.licenses()
    assert listing.records == [License(name="matlab", used=4, reserved=0, free=6)]
    assert "resources_available.typo" in listing.first_problem and "licenses" in pbs.collectors
    assert [job.licenses for job in pbs.queue().records if job.licenses] == [(("matlab", 7),)]


def test_reservations(pbs):
    end = SIX + 8 * 86400
    assert pbs.reservations().records == [
        Reservation(name="R7", kind="use", start=SIX - 3600, end=end, hosts=("a",), cpus=6),
        Reservation(
            name="M8", kind="maintenance", start=SIX + 7200, end=end, hosts=("a", "b"), cpus=16
        ),
    ]


def test_reservations_that_cannot_be_read(pbs, replay, tmp_path):
    replay.add("pbs_rstat", RESERVATIONS.replace("Dec 25 05", "Foo 25 05"))
    assert pbs.reservations().skipped == {"malformed": 1}
    for answer in ({"stdout": RESERVATIONS[:-1]}, {"stderr": "pbs_rstat: Error 15007\n"}):
        replay.add("pbs_rstat", **answer)
        with pytest.raises(CollectionError, match="pbs_rstat"):
            pbs.reservations()
    missing = ProcessTools(20, commands=replay.commands | {"pbs_rstat": str(tmp_path / "none")})
    with pytest.raises(NotApplicable, match="commands:"):
        Pbs(missing).reservations()


def test_the_captured_reasons_are_explained(pbs):
    assert explained(pbs, 13).remedies == ("Release it with: qrls '13.pbs01'",)
    assert explained(pbs, 14).details == ("Job 6.pbs01 must end without an error; it is running.",)
    assert explained(pbs, 15).cause.startswith("The job may not start before 2030-")
    assert explained(pbs, "11[7]").cause.startswith("The array may run 3 subjobs")
    assert explained(pbs, "12[10]").cause == "Queue stopped is stopped: it starts no jobs."
    too_big = explained(pbs, 17)
    assert too_big.never_starts and too_big.details[0].startswith("For mem it needs 4tb")
    assert explained(pbs, 20).cause.startswith("Scheduling is switched off")


@pytest.mark.parametrize(("gpus", "never"), [(1, False), (3, True)])
def test_a_limit_is_explained_with_its_figures(pbs, replay, gpus, never):
    server(replay)
    comment = "Not Running: would exceed user chen's limit on resource ngpus in queue gpu"
    add_waiting_job(replay, f"Resource_List.ngpus = {gpus}", f"comment = {comment}")
    found = explained(pbs, 99)
    assert (found.cause, found.never_starts) == (f"PBS says: {comment}", never)
    assert found.details == (
        f"max_run_res.ngpus of queue gpu is 2 for user chen: 2 in use, and this job needs {gpus}.",
    )
    assert found.remedies == ("Ask for no more than ngpus=2.",) * never
    assert replay.calls("qselect") == ["-T -s R -q gpu"]


@pytest.mark.parametrize(
    ("estimate", "expected"),
    [
        ("Fri Dec 25 07:00:00 2026", SIX + 3600),
        ("Fri Dec 25 05:00:00 2026", None),
        ("UNKNOWN", None),
    ],
)
def test_the_expected_start_is_the_schedulers_own(pbs, replay, estimate, expected):
    server(replay)
    add_waiting_job(replay, f"estimated.start_time = {estimate}")
    found = explained(pbs, 99)
    assert (found.cause, found.expected_start) == ("PBS has given no reason yet.", expected)


def test_maintenance_within_the_time_limit(pbs, replay):
    server(replay)
    replay.add("pbsnodes", stderr="not allowed", code=1)
    pbs = Pbs(replay.tools())
    comment = "comment = Not Running: Job would conflict with reservation or top job"
    add_waiting_job(replay, comment, "Resource_List.walltime = 03:00:00")
    found = explained(pbs, 99)
    assert found.details[0].startswith("Maintenance M8 begins at 2026-12-25 08:00")
    assert found.remedies[0].endswith("qalter -l walltime=01:48:00 '99.pbs01'")
    add_waiting_job(replay, comment, "Resource_List.walltime = 01:00:00")
    assert explained(pbs, 99).details == ()


@pytest.mark.parametrize(
    ("comment", "never"),
    [
        ("Insufficient amount of server resource: seats (R: 9 A: 4 T: 4)", True),
        # The total is what a server_dyn_res script found free just now.
        ("Insufficient amount of server resource: matlab (R: 1 A: 0 T: 0)", False),
        ("Not enough total nodes available", True),
        ("Internal Scheduling Error", False),
    ],
)
def test_pbss_own_never_is_believed_only_of_a_size(pbs, replay, comment, never):
    server(replay, "resources_available.seats = 4")
    add_waiting_job(replay, f"comment = Can Never Run: {comment}")
    assert explained(pbs, 99).never_starts == never


@pytest.mark.parametrize(
    ("lines", "obstacles", "commands"),
    [
        (["Hold_Types = uo"], ["operator", "user hold"], ["qrls"]),
        (["Hold_Types = us", "depend = afterok:6.pbs01"], ["user hold", "other jobs"], ["qrls"]),
        (
            ["Hold_Types = u", "Execution_Time = Fri Dec 25 09:00:00 2026"],
            ["user hold", "before 2026-12-25 09:00"],
            ["qrls", "qalter"],
        ),
    ],
)
def test_all_that_holds_a_job_is_named(pbs, replay, lines, obstacles, commands):
    add_waiting_job(replay, *lines, state="H")
    found = explained(pbs, 99)
    named = [found.cause, *(line for line in found.details if line.startswith("Also"))]
    assert all(words in line for words, line in zip(obstacles, named, strict=True))
    assert [remedy.partition(": ")[2].split()[0] for remedy in found.remedies] == commands


def test_the_most_that_a_job_may_ask_of_a_queue(pbs, replay):
    server(replay, "resources_max.walltime = 24:00:00")
    limits = {
        "plain": "pmem = 2gb",
        "long": "walltime = 96:00:00",
        "big": "mem = 1tb",
        "big-exec": "mem = 512gb",
    }
    text = "".join(f"Queue: {name}\n    resources_max.{x}\n\n" for name, x in limits.items())
    replay.add("qstat", text, when="-Qf")
    assert [
        (queue.name, queue.max_time, queue.max_memory, queue.max_memory_per_cpu)
        for queue in pbs.queue_states().records
    ] == [
        ("plain", 86400, None, 2 * GIB),
        ("long", 4 * 86400, None, None),
        ("big", 86400, 512 * GIB, None),
    ]
