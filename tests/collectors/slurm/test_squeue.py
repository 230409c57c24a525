from collections import Counter
from copy import deepcopy

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpc_collectors import reuse
from hpc_collectors.errors import CollectionError
from hpc_collectors.records import Listing
from hpc_collectors.slurm import squeue
from tests.support.slurm import CAPTURES, printed, table_of

USUAL = dict.fromkeys(squeue.FIELDS, "N/A") | {
    "JobID": 1,
    "JobArrayID": 1,
    "UserName": "ada",
    "Account": "bio",
    "Partition": "cpu",
    "State": "PENDING",
    "tres-alloc": "cpu=4,mem=1G,node=2",
    "NumTasks": 4,
    "Sockets": "*",
    "SubmitTime": 100,
    "EligibleTime": 150,
    "TimeUsed": "0:00",
    "TimeLimit": "2-00:00:00",
}


def parse(data, size=1 << 16, known=None):
    chunks = (data[start : start + size] for start in range(0, len(data), size))
    reading = known and reuse.Reading(Listing(), known)
    listing = squeue.parse_jobs(table_of(squeue), chunks, reading)
    return reading.finish() if reading else listing


def job(**fields):
    fields = {name.replace("_", "-"): value for name, value in fields.items()}
    (only,) = parse(printed(squeue, USUAL, fields)).records
    return only


@pytest.mark.parametrize("chunk_size", [1, 7, 1 << 16])
def test_the_lab_capture_gives_what_squeue_r_counted(chunk_size):
    listing = parse((CAPTURES / "squeue.txt").read_bytes(), chunk_size)
    counts = Counter()
    for record in listing.records:
        counts[record.state] += record.count
    assert counts == {"pending": 101, "running": 5, "suspended": 1}
    assert {job.state: job.released for job in listing.records if job.released} == {
        "suspended": ("cpus",)
    }
    assert {"pipe|in|name", "line one\nline two"} <= {record.name for record in listing.records}
    assert not listing.skipped


@pytest.mark.parametrize(
    ("shown", "count"), [("1_[5-100%2]", 96), ("1_[1,3,7-20:2]", 9), ("1_4", 1), ("1+1", 1)]
)
def test_array_tasks(shown, count):
    assert job(JobArrayID=shown).count == count


@pytest.mark.parametrize(
    ("tres", "request_field", "wanted", "gpus"),
    [
        ("gres/gpu=2,gres/gpu:a100=2", "tres_per_node", "gres:gpu:a100:1", {"a100": 2}),
        ("gres/gpu=3,gres/gpu:a100=2", "tres_per_job", "N/A", {"a100": 2, "": 1}),
        ("gres/gpu:1g.5gb=1", "tres_per_job", "N/A", {"1g.5gb": 1}),
        ("gres/gpu=4", "tres_per_node", "gres/gpu:h100:2", {"h100": 4}),
        ("gres/shard=2,gres/mps=50,gres/gpumem=1G", "tres_per_node", "gres/shard:1", {}),
        ("", "tres_per_node", "gpu:2", {"": 4}),
        ("", "tres_per_node", "gres:gpu", {"": 2}),
        ("", "tres_per_node", "gres/gpu:2080ti", {"2080ti": 2}),
        ("", "tres_per_job", "gres/gpu=3", {"": 3}),
        ("", "tres_per_task", "cpu=2,gres/gpu:v100=1", {"v100": 4}),
    ],
)
def test_gpus_in_every_spelling(tres, request_field, wanted, gpus):
    assert dict(job(tres_alloc=f"cpu=4,node=2,{tres}", **{request_field: wanted}).gpus) == gpus


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("Priority", "Priority"),
        ("QOSMaxJobsPerUserLimit", "QOSMaxJobsPerUserLimit"),
        ("ReqNodeNotAvail, UnavailableNodes:n[1-9]", "ReqNodeNotAvail"),
        ("Nodes required for job are DOWN, DRAINED or reserved", "ReqNodeNotAvail"),
        ("ReqNodeNotAvail, Reserved for maintenance", "ReservedForMaintenance"),
        ("Required nodes lack available resources", "Resources"),
        ("Required nodes do not fit topology", "Resources"),
        ("No suitable topology unit found for segment", "Resources"),
        ("Insufficient resources in topology unit", "Resources"),
        ("Weight-based selection could not satisfy request within topology unit", "Resources"),
        ("Exceeded maximum node limit during topology allocation", "Resources"),
        ("No available nodes in topology", "Resources"),
        ("ticket 4711", "Other"),
    ],
)
def test_reasons_are_never_free_text(text, word):
    assert job(Reason=text).reason == word


@pytest.mark.parametrize(
    ("text", "word"),
    [
        ("launch failed requeued held", "JobLaunchFailure"),
        ("user env retrieval failed requeued held", "JobLaunchFailure"),
        ("launch failure limit exceeded requeued held", "JobHoldMaxRequeue"),
        ("job requeued in special exit state", "JobHeldUser"),
        ("Reservation my class was deleted", "ReservationDeleted"),
        ("Reservation x is invalid", "ReservationInvalid"),
        ("BadConstraints", "BadConstraints"),
        ("burst_buffer/lua: setup: no space", "JobHeldAdmin"),
    ],
)
def test_a_job_of_priority_0_is_held(text, word):
    held = job(Reason=text, PriorityLong=0)
    assert (held.state, held.reason, held.eligible) == ("pending", word, None)


def test_only_arrays_with_joined_reasons_are_asked_about_and_only_so_many():
    rows = [
        {"JobID": n, "JobArrayID": f"{n}_[1-{n}]", "Reason": "PartitionDown,JobHeldAdmin"}
        for n in (*range(2, 20), 200_000)
    ]
    plain = {"JobID": 90, "JobArrayID": "90_[1-99]", "Reason": "Priority"}
    listed, asked = parse(printed(squeue, USUAL, plain, *rows)).records, []

    def tasks_of(array):
        asked.append(int(array))
        raise CollectionError("it has gone")

    assert squeue.split_mixed_arrays(listed, tasks_of) == listed
    assert asked == list(range(19, 9, -1))


@pytest.mark.parametrize(
    ("tres", "wanted", "shares"),
    [
        *[("gres/shard=2", "N/A", True), ("gres/mps:a100=50", "N/A", True)],
        *[("", "gres:shard:1", True), ("", "gres/mps=5", True), ("", "shard", True)],
        *[("gres/gpu=1,gres/shard=0", "gres/gpu:shard:1", False), ("gres/sharded=1", "N/A", False)],
    ],
)
def test_a_share_of_a_gpu(tres, wanted, shares):
    assert job(tres_alloc=f"cpu=1,{tres}", tres_per_node=wanted).shares_gpu == shares


@pytest.mark.parametrize(
    ("text", "licenses"),
    [
        ("matlab:2,nastran@flex", {"matlab": 2, "nastran@flex": 1}),
        ("a:2|b:3", {"a": 2}),
        ("(null)", {}),
    ],
)
def test_licences(text, licenses):
    assert dict(job(Licenses=text).licenses) == licenses


def test_a_pending_job_has_no_start_and_counts_under_its_first_partition():
    pending = job(Partition="cpu,debug", StartTime=9999)
    assert (pending.queue, pending.started, pending.eligible) == ("cpu", None, 150)
    assert pending.time_limit == 172_800
    assert job(Reason="JobHeldUser").eligible is None


def test_unknown_values_are_absent():
    odd = job(State="CONFIGURING", TimeLimit="UNLIMITED", TimeUsed="INVALID", tres_alloc="mem=0")
    assert (odd.state, odd.booting) == ("running", True)
    assert (odd.time_limit, odd.elapsed, odd.memory, odd.cpus) == (None,) * 4
    assert job(State="NEW_IN_27").state == "unknown"


@given(st.binary(max_size=40) | st.sampled_from([b"\n", b"\n\n2|", b"~", b"\xe8"]))
def test_any_bytes_as_a_name_change_no_count(name):
    text = name.decode("utf-8", "surrogateescape")
    listing = parse(printed(squeue, USUAL, {"Name": text, "admin_comment": text}, {}), size=13)
    assert [record.cpus for record in listing.records] == [4, 4]
    assert not listing.skipped


def test_a_bad_record_is_skipped_and_counted():
    data = printed(squeue, USUAL, {}, {"TimeLimit": "soon"}, {"State": "REVOKED"}, {})
    listing = parse(b"Welcome | to the cluster\n" + data + b"stray line\n")
    assert len(listing.records) == 2
    assert listing.skipped == {"bad_value": 1, "malformed": 1}


def test_only_a_header_is_an_empty_queue():
    assert parse(b"Welcome\n" + printed(squeue, USUAL)).records == []


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "lacks the table"),
        (b"slurm is being upgraded\n", "lacks the table.*being upgraded"),
        (printed(squeue, USUAL) + b"junk\n", "no record could be read"),
        (printed(squeue, USUAL, {}, {})[:-30], "cut off"),
        (printed(squeue, USUAL, {"SubmitTime": "2026-12-25T05:16:03"}), "SLURM_TIME_FORMAT"),
    ],
    ids=["nothing", "prose", "junk", "cut", "times"],
)
def test_unreadable_output_is_no_idle_cluster(data, message):
    with pytest.raises(CollectionError, match=message):
        parse(data)


def test_a_job_that_is_like_another_has_its_own_name_and_times():
    own = [{}, {"EligibleTime": 170}, {"EligibleTime": "N/A", "Name": "other"}, {"SubmitTime": 120}]
    rows = [*own, {"PriorityLong": 0}, {"PriorityLong": 0}, {"SubmitTime": "noon"}]
    rows = [row | {"JobID": n, "JobArrayID": n} for n, row in enumerate(rows)]
    listing = parse(printed(squeue, USUAL, *rows))
    assert [(job.id, job.name, job.submitted, job.eligible) for job in listing.records] == [
        *(("0", "N/A", 100, 150), ("1", "N/A", 100, 170), ("2", "other", 100, None)),
        *(("3", "N/A", 120, 150), ("4", "N/A", 100, None), ("5", "N/A", 100, None)),
    ]
    assert listing.skipped == {"bad_value": 1}


def test_no_name_and_no_array_is_lost_among_packed_jobs(monkeypatch):
    monkeypatch.setattr(reuse, "_PACK_AFTER", 0)
    names = ["first", "\nbegins with a newline", "ends with one\n", ""]
    rows = [{"JobID": n, "JobArrayID": n, "Name": name} for n, name in enumerate(names)]
    data, known = (
        printed(squeue, USUAL, {"JobID": 9, "JobArrayID": "9_[1-5]"}, *rows),
        reuse.Known(),
    )
    for _ in range(2):
        listing = parse(data, known=known)
        assert not listing.skipped
        array, *plain = listing.records
        assert (array.id, array.count) == ("9_[1-5]", 5)
        assert sorted(job.name for job in plain) == sorted(names)


OTHER_VALUES = dict.fromkeys(squeue.FIELDS, "0") | {
    "State": "TIMEOUT",
    "StartTime": 300,
    "EndTime": 400,
    "TimeUsed": "1:40",
    "TimeLimit": "1:00",
    "tres-alloc": "cpu=8",
    **dict.fromkeys(("tres-per-job", "tres-per-node", "tres-per-task"), "gres/gpu:2"),
}


@pytest.mark.parametrize("state", ["PENDING", "REQUEUE_HOLD", "RUNNING", "COMPLETING", "FAILED"])
def test_whichever_field_changes_a_later_listing_is_what_a_first_one_would_be(state):
    usual = USUAL | {"State": state, "StartTime": 200}
    for name, value in OTHER_VALUES.items():
        known, changed = reuse.Known(), printed(squeue, usual, {name: value})
        earlier = parse(printed(squeue, usual, {}), known=known).records
        as_served = deepcopy(earlier)
        assert parse(changed, known=known).records == parse(changed).records, name
        assert earlier == as_served, name
        assert len(known.values) + len(known.waiting) == 1


def test_a_waiting_job_is_read_once_however_its_priority_and_forecast_drift():
    known = reuse.Known()
    rows = [{"PriorityLong": n, "StartTime": 200 + n, "EndTime": 300 + n} for n in (1, 2)]
    first, second = (parse(printed(squeue, USUAL, row), known=known).records[0] for row in rows)
    assert second is first
