from collections import Counter
from itertools import chain, repeat

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpc_collectors import limits
from hpc_collectors.errors import CollectionError, TooMuch
from hpc_collectors.pbs.jobs import is_active, parse_jobs
from tests.support.replay import FIXTURES, SHARED_SAMPLES, needs_shared_samples

PBS = FIXTURES / "pbs"
PUBLIC = SHARED_SAMPLES / "pbs" / "public"
MIXED = (PBS / "mixed" / "qstat-fw-t.txt").read_bytes()
SUBMITTED = 1798175516  # date -ud "Fri Dec 25 05:11:56 2026" +%s
NOW = SUBMITTED + 400
GIB = 1 << 30


def read(output, wanted=is_active):
    listing = parse_jobs([output], NOW, wanted)
    assert not listing.skipped
    return {job.id.partition(".")[0]: job for job in listing.records}


def record(*lines, state="Q"):
    start = ("Job Id: 1.srv", "Job_Name = x", "Job_Owner = ann@h", f"job_state = {state}")
    return ("\n    ".join((*start, "queue = q", *lines)) + "\n\n").encode()


def test_totals_count_subjobs_and_not_their_parents():
    jobs = read(MIXED).values()
    states = Counter(job.state for job in jobs)
    assert states == {"running": 10, "pending": 9, "held": 2, "suspended": 1}
    running = [job for job in jobs if job.state == "running"]
    assert sum(job.cpus for job in running) == 36  # the server's resources_assigned.ncpus
    assert [job.gpus for job in running if job.gpus] == [(("", 2),)]


def test_wrapped_output_gives_the_same_jobs():
    def facts(output):
        return [
            (job.run, job.state, job.account, job.cpus, job.memory, job.nodes, job.reason_text)
            for job in read(output).values()
        ]

    assert facts((PBS / "mixed" / "qstat-f-t.txt").read_bytes()) == facts(MIXED)


def test_running_job():
    job = read(MIXED)["5"]
    assert (job.id, job.name, job.user) == ("5.pbs01", "cpu_busy", "amara")
    assert (job.account, job.queue) == ("w35", "normal")
    assert (job.cpus, job.memory, job.time_limit) == (1, 2 * GIB, 7200)
    assert (job.elapsed, job.cpu_used, job.memory_used) == (331, 211, 7480 * 1024)
    assert job.run == f"5.pbs01/{SUBMITTED}/{SUBMITTED}"


def test_requests():
    jobs = read(MIXED)
    assert jobs["7"].time_limit == 100 * 3600
    assert (jobs["9"].cpus, jobs["9"].nodes) == (5, 1)  # three chunks on one host
    assert (jobs["10"].memory, jobs["10"].time_limit) == (None, None)
    assert (jobs["13"].memory, jobs["13"].time_limit) == (800 << 20, 90)
    assert (jobs["17"].memory, jobs["17"].nodes) == (4096 * GIB, 4)
    assert (jobs["20"].cpus, jobs["20"].nodes) == (4, 2)


def test_queued_subjob_has_its_parents_project_but_not_its_start():
    job = read(MIXED.replace(b"max_run_subjobs = 3", b"max_run_subjobs = 4"))["11[7]"]
    assert (job.state, job.account, job.started, job.elapsed) == ("pending", "w40", None, 0)
    assert (job.reason, job.reason_text) == ("None", "")


def test_why_jobs_wait():
    jobs = read(MIXED)
    reasons = [jobs[number].reason for number in ("13", "14", "15", "17")]
    assert reasons == ["JobHeldUser", "Dependency", "BeginTime", "NeverRuns"]
    assert jobs["17"].reason_text.startswith("Can Never Run: Insufficient amount of resource: mem")
    assert [jobs[number].eligible for number in ("13", "15", "17")] == [None, None, SUBMITTED]


@pytest.mark.parametrize(
    ("comment", "reason"),
    [
        ("Queue not started.", "PartitionDown"),
        ("Insufficient amount of resource: ncpus (R: 8 A: 2 T: 48)", "Resources"),
        ("Not enough free nodes available", "Resources"),
        ("Job would conflict with reservation or top job", "Priority"),
        ("Job would interfere with a confirmed reservation", "Reservation"),
        ("would exceed user ann's limit on resource ngpus in queue gpu", "Limit"),
        ("Insufficient amount of queue resource: ncpus", "Limit"),
        ("a hook's own words, 1234", "Other"),
    ],
)
def test_comments_become_bounded_reasons(comment, reason):
    assert read(record(f"comment = Not Running: {comment}"))["1"].reason == reason


def test_hold_by_an_operator():
    job = read(record("Hold_Types = o", "substate = 20", state="H"))["1"]
    assert job.reason == "JobHeldAdmin"


def test_job_that_is_just_starting_has_no_use_yet():
    job = read(record("stime = Fri Dec 25 05:11:56 2026", "substate = 41", state="R"))["1"]
    assert (job.elapsed, job.cpu_used, job.memory_used) == (400, None, None)


def test_states_that_were_not_captured():
    states = [read(record(state=letter))["1"].state for letter in "ETUZ"]
    assert states == ["completing", "pending", "suspended", "unknown"]
    assert read(record(state="M"), None) == {}


@pytest.mark.parametrize("file", ["all.txt", "all.wide.txt"])
def test_all_awkward_jobs_come_through(file):
    jobs = read((PBS / "odd" / file).read_bytes())
    assert list(jobs) == [str(number) for number in range(45, 66)]
    assert {(job.state, job.user) for job in jobs.values()} == {("held", "bruno")}
    assert (jobs["46"].name, jobs["52"].name, jobs["52"].account) == ("007", "1.10", "0042")
    assert jobs["58"].account == "_pbs_project_default"


def test_newlines_that_wide_output_lets_through_forge_nothing():
    jobs = read((PBS / "odd" / "forged.txt").read_bytes())
    assert list(jobs) == ["11", "12"]
    for job in jobs.values():
        facts = (job.user, job.state, job.queue, job.cpus, job.gpus)
        assert facts == ("bruno", "held", "workq", 1, ())
    assert jobs["11"].account == "_pbs_project_default"
    assert "hunter2" not in repr(jobs)


def test_torque_variable_forges_nothing():
    forged = "A=\\\n\\\nJob Id: 2.srv\\\n    Job_Name = y\\\n    Resource_List.ngpus = 9"
    jobs = read(record(f"Variable_List = {forged}"))
    assert [(job.id, job.gpus) for job in jobs.values()] == [("1.srv", ())]


@given(st.integers(1, 3000))
def test_chunk_size_does_not_matter(size):
    output = MIXED[: MIXED.index(b"Job Id: 9.")]
    chunks = [output[first : first + size] for first in range(0, len(output), size)]
    assert parse_jobs(chunks, NOW).records == list(read(output).values())


@pytest.mark.parametrize("banner", [b"Welcome\n", b"Welcome\n\n", b"a\n\nb\n", b"\x1b[0m"])
def test_banners_are_passed_over(banner):
    assert read(banner + MIXED + b"Goodbye\n") == read(MIXED)


def test_no_jobs():
    assert read(b"") == read(b"Welcome\n") == {}


def test_output_cut_anywhere_in_a_record_is_refused():
    first = record("Resource_List.ncpus = 16")
    for end in set(range(1, 2 * len(first))) - {len(first)}:
        with pytest.raises(CollectionError, match="cut off"):
            parse_jobs([(first * 2)[:end]], NOW)


@pytest.mark.parametrize("output", [b'{"Jobs":{"1":{"job_state":"R"}}}\n', b"Job id    Name\n"])
def test_another_format_is_not_an_empty_queue(output):
    with pytest.raises(CollectionError, match="not that of qstat -f"):
        parse_jobs([output], NOW)


@pytest.mark.parametrize(
    "endless", [b"y\n" * 5000, record() * 100, b"Job Id: 1\n    a = b\n\n" * 100], ids=len
)
def test_endless_output_is_refused(endless, monkeypatch):
    monkeypatch.setattr(limits, "MAX_RECORD_BYTES", 1 << 16)
    monkeypatch.setattr(limits, "MAX_RECORDS", 1000)
    with pytest.raises(TooMuch):
        parse_jobs(chain([record()], repeat(endless)), NOW)


@pytest.mark.parametrize(
    "bad",
    [
        record("Resource_List.mem = lots"),
        record("Resource_List.mem = 99999999999999pb"),
        record("ctime = Fri Foo 25 05:11:56 2026"),
        record().replace(b"1.srv", b"one"),
        record().replace(b"queue", b"other"),
        record(state="F"),
        record("ctime = Fri Dec 25 05:11:56 0001"),
        record("Resource_List.pmem = 1pb", "Resource_List.procs = 999999999"),
    ],
    ids=range(8),
)
def test_one_bad_record_is_skipped_and_counted(bad):
    listing = parse_jobs([bad + record()], NOW)
    assert (len(listing.records), listing.skipped.total()) == (1, 1)


def test_repeated_strings_are_shared():
    first, second = parse_jobs([record("project = astro")] * 2, NOW).records
    assert first.user is second.user and first.account is second.account


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["Resource_List.ncpus = 1", "Resource_List.nodes = 1:ppn=16"], (16, 1, (), None)),
        (["Resource_List.nodes = 2:ppn=8:gpus=2+fat:ppn=4"], (20, 3, (("", 4),), None)),
        (["Resource_List.procs = 6", "Resource_List.pmem = 1gb"], (6, None, (), 6 * GIB)),
        (
            ["exec_host = n1/0-23+n2/0,2-4", "exec_gpus = n1-gpu/0+n1-gpu/1"],
            (28, 2, (("", 2),), None),
        ),
    ],
)
def test_torque_resources(lines, expected):
    job = read(record(*lines, state="R"))["1"]
    assert (job.cpus, job.nodes, job.gpus, job.memory) == expected


@pytest.mark.parametrize(
    ("status", "state"), [(0, "completed"), (2, "failed"), (-11, "timeout"), (271, "cancelled")]
)
def test_torque_outcomes(status, state):
    ended = record(f"exit_status = {status}", "comp_time = Fri Dec 25 05:11:56 2026", state="C")
    job = read(ended, None)["1"]
    assert (job.state, job.ended) == (state, SUBMITTED)


@needs_shared_samples
def test_public_torque_sample():
    jobs = read((PUBLIC / "torque" / "qstat-f-2015.txt").read_bytes(), None)
    states = Counter(job.state for job in jobs.values())
    assert states == {"pending": 5, "held": 1, "running": 2, "cancelled": 2}
    held = jobs["549159"]
    assert (held.cpus, held.nodes, held.reason) == (96, 4, "Dependency")
    assert held.account == "account_549159"
    assert jobs["555716"].cpu_used == 500 * 3600 + 13 * 60 + 39


@needs_shared_samples
def test_public_pbs_professional_sample():
    jobs = read((PUBLIC / "pbspro" / "qstat-f-2013.txt").read_bytes())
    assert Counter(job.state for job in jobs.values()) == {"pending": 2, "held": 2, "running": 2}
    assert (jobs["69301"].cpus, jobs["69301"].nodes) == (64, 4)
    assert jobs["68350"].submitted == 1365519707  # date -ud "Tue Apr  9 15:01:47 2013" +%s


@needs_shared_samples
def test_gadi_layout():
    (job,) = read((PUBLIC / "constructed" / "gadi-qstat-f.txt").read_bytes()).values()
    assert job.queue == "normal"
    assert (job.cpu_used / job.elapsed / job.cpus, job.memory_used / job.memory) == (0.25, 0.125)
