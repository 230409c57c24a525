"""The daemon's View finds a job in its snapshot and its ledger."""

import pytest
from msgspec.structs import replace

from hpc_collectors import reuse
from hpc_collectors.errors import CollectionError, UnknownJob
from hpc_collectors.records import Job, Listing, Usage
from hpc_collectors.slurm import squeue
from hpc_collectors.slurm.table import Table
from hpc_exporter.collection.active_jobs import active_jobs
from hpc_exporter.collection.collected import Collected
from hpc_exporter.config.schema import ClusterConfig, Config
from hpc_exporter.ledger import runs
from hpc_exporter.ledger.store import Ledger
from hpc_exporter.view.view import View

NOW = 1_800_000_000


def job(job_id, state, raw_id=None, *, ago=100, **fields):
    times = {"submitted": NOW - ago - 50}
    if state != "pending":
        times |= {"started": NOW - ago - 40, "elapsed": 40}
    if state not in ("pending", "running"):
        times["ended"] = NOW - ago
    return replace(Job(job_id, raw_id or job_id, "ann", "bio", "short", state), **times | fields)


@pytest.fixture
def view_of(tmp_path):
    def make(stored=(), **data):
        ledger = Ledger(tmp_path)
        if stored:
            with ledger.transaction() as db:
                runs.add(db, "c", stored, Listing())
        data = {
            n: Listing(d) if isinstance(d, list) else d for n, d in ({"queue": []} | data).items()
        }
        return View(Collected(Config(), ClusterConfig("c", "slurm"), NOW, data), ledger)

    return make


def states(view, job_id):
    return [(each.id, each.state, each.count) for each in view.job(job_id)]


def test_an_array_is_put_together_from_the_ledger_the_history_and_the_listing(view_of):
    first = job("17_1", "completed", "18", array_id="17", gpu_used=30.0)
    second = job("17_2", "failed", "19", array_id="17", ago=90)
    third = job("17_3", "running", "20", array_id="17")
    rest = job("17_[4,6-10:2%2]", "pending", "17", array_id="17", count=4)
    view = view_of(
        [first, job("170", "completed")],
        history=[replace(first, gpu_used=None), second],
        queue=[replace(second, state="running", ended=None), third, rest, job("1", "pending")],
        usage=[Usage(third.run, 40, 12.0, 1 << 20)],
    )
    assert [each.id for each in view.job("17")] == ["17_1", "17_2", "17_3", rest.id]
    assert view.job("17_1") == [first]
    assert states(view, "17_2") == [("17_2", "failed", 1)]
    assert view.job("20")[0].cpu_used == view.job("17_3")[0].cpu_used == 12
    assert states(view, "17_8") == [("17_8", "pending", 1)]
    for unknown in ("17_7", "17_5", "7", "", "é", "9" * 5000):
        with pytest.raises(UnknownJob):
            view.job(unknown)


def test_tasks_and_parts_are_found_as_each_scheduler_spells_them(view_of):
    view = view_of(
        queue=[
            job("5.3-9:2", "pending", array_id="5", count=4),
            job("6[2].srv", "running", array_id="6[].srv"),
            job("7+0", "running", "7"),
            job("7+1", "running", "8"),
        ]
    )
    assert states(view, "5.3") == [("5.3", "pending", 1)]
    assert states(view, "5") == [("5.3-9:2", "pending", 4)]
    assert view.job("6") == view.job("6[]") == view.job("6[2]") == view.job("6.srv")
    assert [each.id for each in view.job("7")] == ["7+0", "7+1"]


def test_a_requeued_job_has_its_earlier_runs_but_not_those_of_an_older_job(view_of):
    older, earlier = job("9", "completed", ago=900_000), job("9", "requeued", ago=200)
    view = view_of([older, earlier], queue=[job("9", "pending", submitted=NOW - 199)])
    assert states(view, "9") == [("9", "requeued", 1), ("9", "pending", 1)]


def test_tasks_that_ended_long_ago_belong_to_one_whose_submission_is_not_listed(view_of):
    running = job("5.2", "running", array_id="5", submitted=None)
    view = view_of([job("5.1", "completed", array_id="5", ago=9000)], queue=[running])
    assert [each.id for each in view.job("5")] == ["5.1", "5.2"]


def test_a_job_between_the_listing_and_the_history_is_completing(view_of):
    class Scheduler:
        def __init__(self, *jobs):
            self.queue, self.hidden_jobs = lambda: Listing(list(jobs)), lambda part: None

    listing = active_jobs(Scheduler(job("3", "running")), None)
    for _ in range(3):
        listing = active_jobs(Scheduler(), listing)
        assert states(view_of(queue=listing), "3") == [("3", "completing", 1)]
    ended = view_of(queue=listing, history=[job("3", "failed")])
    assert states(ended, "3") == [("3", "failed", 1)]
    with pytest.raises(UnknownJob):
        view_of(queue=active_jobs(Scheduler(), listing)).job("3")


def test_without_a_listing_a_job_is_not_said_to_be_unknown(view_of):
    with pytest.raises(CollectionError, match="no list of jobs") as raised:
        view_of(queue=None).job("3")
    assert not isinstance(raised.value, UnknownJob)


def test_packed_jobs_are_found_by_their_ids(view_of, monkeypatch):
    monkeypatch.setattr(reuse, "_PACK_AFTER", 0)
    table = Table(squeue.FIELDS)
    lines = [table.separator.join(squeue.FIELDS) + table.separator]
    for number, user in enumerate(["ann", "bob", "ann", "bob", "bob"], 100):
        row = dict.fromkeys(squeue.FIELDS, "N/A") | {"JobID": number, "JobArrayID": number}
        row |= {"UserName": user, "State": "PENDING", "PriorityLong": 1, "tres-alloc": "cpu=2"}
        row |= dict.fromkeys(["SubmitTime", "EligibleTime"], NOW + number) | {"Reason": "Priority"}
        row["Name"] = f"job{number}"
        lines.append("".join(f"{cell}{table.separator}" for cell in row.values()))
    reading = reuse.Reading(Listing(), reuse.Known())
    squeue.parse_jobs(table, ["\n".join([*lines, ""]).encode()], reading)
    view = view_of(queue=reading.finish())
    for number, user in ((100, "ann"), (102, "ann"), (104, "bob")):
        (found,) = view.job(str(number))
        assert (found.id, found.user, found.count, found.cpus) == (str(number), user, 1, 2)
        assert found.submitted == found.eligible == NOW + number
        assert found.name == f"job{number}"
