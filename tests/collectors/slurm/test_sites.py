"""What jobs' rows do not tell: how nodes are built, and what is reserved."""

import time

import pytest

from hpc_collectors.errors import CollectionError, TooMuch
from hpc_collectors.records import Selection
from hpc_collectors.slurm import sacct, sinfo, squeue
from hpc_collectors.slurm.hostlist import parse_hosts
from hpc_collectors.slurm.layout import Shape, parse_specialised
from hpc_collectors.slurm.reservations import parse_bookings, reserved_cpus
from hpc_collectors.slurm.scheduler import Slurm
from tests.support.slurm import MadeToOrder, add_table

NODE = {"NodeList": "n1", "PartitionName": "p", "StateLong": "mixed", "CPUsState": "8/56/0/64"}
NODE |= {"Sockets": 2, "Cores": 16, "Threads": 2, "Reason": "none"}
JOB = {"JobID": 7, "JobArrayID": 7, "State": "RUNNING", "NodeList": "n1"}
RESERVATION = (
    "ReservationName={} StartTime=100 EndTime=200 Duration={} Nodes={} NodeCnt=2 CoreCnt=2"
    " Features=(null) PartitionName=cpu Flags={} TRES=cpu=4 Users=(null) State={} Comment=a\n"
)


def job_on(replay, node, cpus, tasks):
    add_table(replay, "sinfo", sinfo, [NODE | node])
    add_table(replay, "squeue", squeue, [JOB | {"tres-alloc": f"cpu={cpus}", "NumTasks": tasks}])
    return Slurm(replay.tools()).queue().records[0]


@pytest.mark.parametrize(
    ("node", "cpus", "tasks", "usable", "whole"),
    [
        ({}, 2, 1, 1, False),
        ({}, 32, 32, None, False),
        ({}, 64, 1, 32, True),
        ({"Cores": 8, "Threads": 4}, 4, 1, 1, False),
        ({"Cores": 32, "Threads": 1}, 64, 32, None, True),
        ({"Cores": 32}, 64, 32, None, True),
        ({"StateLong": "allocated", "CPUsState": "60/4/0/64"}, 60, 60, None, True),
        ({"NodeList": "other"}, 2, 1, 1, False),
        ({"NodeList": "other"}, 64, 1, None, False),
    ],
    ids=[
        *("one task", "a task a thread", "exclusive", "four threads", "no threads"),
        *("cores as CPUs", "specialised", "node gone", "exclusive, node gone"),
    ],
)
def test_what_a_job_is_judged_by(replay, node, cpus, tasks, usable, whole):
    job = job_on(replay, node, cpus, tasks)
    assert (job.cpus, job.usable_cpus, job.whole_nodes) == (cpus, usable, whole)


def test_the_layout_is_asked_for_seldom_and_outlasts_an_outage(replay, monkeypatch):
    job_on(replay, {}, 64, 1)
    slurm = Slurm(replay.tools())
    assert [slurm.queue().records[0].usable_cpus for _ in range(3)] == [32] * 3
    assert len(replay.calls("sinfo")) == 2
    replay.add("sinfo", code=1)
    later = time.monotonic() + 1000
    monkeypatch.setattr("hpc_collectors.remembered.monotonic", lambda: later)
    assert slurm.queue().records[0].usable_cpus == 32
    assert len(replay.calls("sinfo")) == 3


def test_a_job_is_judged_anew_once_its_nodes_are_known(replay, monkeypatch):
    job_on(replay, {"NodeList": "other"}, 64, 1)
    slurm = Slurm(replay.tools())
    assert slurm.queue().records[0].usable_cpus is None
    job_on(replay, {}, 64, 1)
    later = time.monotonic() + 1000
    monkeypatch.setattr("hpc_collectors.remembered.monotonic", lambda: later)
    slurm.queue()
    assert slurm.queue().records[0].usable_cpus == 32


def test_slurm_20_11_is_not_asked_for_a_field_that_it_lacks(replay):
    replay.add("scontrol", "PrivateData = none\nSLURM_VERSION = 20.11.9\n")
    add_table(replay, "sinfo", sinfo, [NODE])
    assert len(Slurm(replay.tools()).nodes().records) == 1
    assert "StateComplete" not in replay.calls("sinfo")[0]


def test_specialised_cores_in_each_releases_words():
    text = b"""\
NodeName=a CPUEfctv=6 CPUTot=8 CoreSpecCount=1 MemSpecLimit=1000 Reason=not CPUEfctv=1
NodeName=b CPUTot=8 CPUSpecList=0-2,7 ThreadsPerCore=2
NodeName=c CPUTot=8 CoreSpecCount=1 ThreadsPerCore=2
NodeName=d CPUEfctv=8 CPUTot=8
"""
    assert parse_specialised([text]) == {"a": (2, 1000 << 20), "b": (4, 0), "c": (2, 0)}


def test_reservations():
    rows = [
        ("my class", "01:00:00", "n[1-2]", "SPEC_NODES   NodeName=n2 CoreIDs=0-1,5", "ACTIVE"),
        ("work", "365-00:00:00", "n3", "MAINT,SPEC_NODES", "INACTIVE"),
        ("seats", "01:00:00", "(null)", "ANY_NODES", "ACTIVE"),
        ("unlisted", "01:00:00", "n[4-5]", "", "ACTIVE"),
    ]
    text = "".join(RESERVATION.format(*row) for row in rows) + "ReservationName=cut\n"
    listing = parse_bookings([text.encode()])
    assert [(r.name, r.kind, r.end, r.hosts) for r, _, _ in listing.records] == [
        ("my class", "use", 200, ("n1", "n2")),
        ("work", "maintenance", None, ("n3",)),
        ("seats", "use", 200, ()),
        ("unlisted", "use", 200, ("n4", "n5")),
    ]
    assert listing.skipped == {"bad_value": 1}
    shapes = dict.fromkeys(("n1", "n2", "n3", "n4", "n5"), Shape(cpus=8, cpus_per_core=2))
    assert reserved_cpus(listing.records, shapes) == {"n1": 8, "n2": 6, "n3": 0, "n4": 2, "n5": 2}
    assert parse_bookings([b"No reservations in the system\n"]).records == []
    with pytest.raises(CollectionError):
        parse_bookings([b""])


def test_lists_of_nodes():
    assert parse_hosts("gpu1,r[1-2]n[09-10],c[8,10]-ib") == (
        *("gpu1", "r1n09", "r1n10", "r2n09", "r2n10", "c8-ib", "c10-ib"),
    )
    assert parse_hosts("None assigned") == ()
    for bad in ("n[1-", "n[a]", "n[1-9999]m[1-9999]"):
        with pytest.raises(ValueError, match="nodes"):
            parse_hosts(bad)


def test_an_answer_that_slurmdbd_finds_too_large(replay):
    replay.add("sacct", stderr="sacct: error: Query result exceeds size limit\n", code=1)
    with pytest.raises(TooMuch):
        Slurm(replay.tools()).history(1, 2)


def test_only_plain_names_reach_sacct(replay):
    add_table(replay, "sacct", sacct, [])
    selection = Selection(frozenset(["-1"]), frozenset(["a'b", "c"]), frozenset(["gpu", "cpu"]))
    Slurm(replay.tools()).history_of(1, 2, selection)
    assert replay.calls("sacct")[-1].startswith("-a -r cpu,gpu -D ")


def test_a_new_node_is_known_at_once_and_a_changed_one_after_a_reload():
    job = JOB | {"tres-alloc": "cpu=64", "NumTasks": 1}
    tools = MadeToOrder({"sinfo": [NODE], "squeue": [job]})
    slurm = Slurm(tools)

    def usable():
        return [job.usable_cpus for job in slurm.queue().records]

    assert usable() == [32]
    tools.answers["sinfo"] = [NODE, NODE | {"NodeList": "n2", "Cores": 8, "Threads": 4}]
    tools.answers["squeue"] = [job, job | {"JobID": 8, "JobArrayID": 8, "NodeList": "n2"}]
    assert usable() == [32, 16]
    tools.answers["sinfo"] = [NODE | {"NodeList": "n1", "Cores": 32, "Threads": 1}]
    slurm.forget()
    for _ in range(3):  # n2 is gone, which is no cause to ask each time
        assert usable() == [None, None]
    assert sum(call.startswith("sinfo") for call in tools.calls) == 3
