"""What is stored of a run, and how runs are found, in today's format and in format 2."""

import pytest
from msgspec.structs import replace

from hpc_collectors.records import Ending, Job, Listing, Selection
from hpc_collectors.spans import Span
from hpc_exporter.ledger import record, runs
from hpc_exporter.ledger.store import Ledger
from tests.support.history import DAY, NOW, run
from tests.support.old_ledger import write_format_2
from tests.support.site_runs import site_run

# The order in which they are stored. A new field goes last.
JOB_FIELDS = """id raw_id user account queue state name count cpus memory nodes gpus submitted
    eligible started ended elapsed time_limit reason reason_text admin_comment booting provisional
    cpu_used memory_used sampled_at karma hosts qos reservation billing usable_cpus whole_nodes
    shares_gpu resources runaway array_id interactive kinds candidate_queues licenses gpu_used
    gpu_idle_for tasks gpu_memory_used gpu_busy gpu_is_idle request_form ending bill
    pieces elsewhere other_licenses lost_runs released whole_vnodes""".split()  # noqa: SIM905
ENDING_FIELDS = """state_word exit_code signal output_path error_path energy failure_code cause
    cancelled_by failed_node step step_state_word step_exit_code step_signal
    first_started""".split()  # noqa: SIM905


EVER, ANYBODY = Span(0, 2 * NOW), Selection()
ENDING = Ending(
    state_word="CANCELLED by 7",
    exit_code=1,
    signal=2,
    failure_code=3,
    cause="cause",
    cancelled_by="7",
    failed_node="n1",
    step="0",
    step_state_word="FAILED",
    step_exit_code=4,
    step_signal=5,
    output_path="/home/ada/données.out",
    error_path="/home/ada/données.err",
    energy=6,
    first_started=8,
)


def stored(folder, jobs, version=3):
    if version == 2:
        write_format_2(folder, jobs, 0, NOW)
    else:
        with Ledger(folder).transaction() as db:
            runs.add(db, "c", jobs, Listing())
            runs.add(db, "other", [replace(job, name="other") for job in jobs], Listing())
    return Ledger(folder, converts=False)


def everything(ledger, span=EVER, **hint):
    return list(runs.overlapping(ledger, "c", *span, ANYBODY, 1 << 40, hint=runs.Hint(**hint)))


def test_every_field_is_stored_in_its_place():
    assert list(Job.__struct_fields__) == JOB_FIELDS
    assert list(Ending.__struct_fields__) == ENDING_FIELDS


def test_a_run_gains_its_ending_and_its_bill_in_its_place(tmp_path):
    job = run(1, NOW, cpu_used=3, hosts=("n1",))
    ledger = stored(tmp_path, [job])
    with ledger.transaction() as db:
        last = runs.last_seq(db)
        runs.save_bills(db, "c", {job.run: b"bill", "9//": b"of no run"})
        runs.add(db, "c", [replace(job, cpus=99, ending=ENDING)], Listing())
        runs.add(db, "c", [replace(job, ending=Ending(state_word="later"))], Listing())
        assert runs.last_seq(db) == last
    whole = [replace(job, ending=ENDING, bill=b"bill")]
    assert everything(ledger) == everything(ledger, nodes=["n1"]) == whole


@pytest.mark.parametrize("job", [run(1, NOW), run(1, NOW, ending=ENDING, name="long" * 50)])
def test_no_changed_byte_passes_for_another_value(job):
    good = record.packed(job)
    for place in range(len(good)):
        for bad in (good[:place], good[:place] + bytes([good[place] ^ 4]) + good[place + 1 :]):
            try:
                assert record.job_of(bad) == job  # the bits that only pad
            except record.DamagedRecord:
                continue


def task(job_id, raw_id, array_id, ended):
    return replace(run(raw_id, ended), id=job_id, array_id=array_id, name=f"{job_id}@{ended}")


SLURM = [
    task("17_3", "38", "17", 1003),
    task("17_30", "17", "17", 1002),
    task("17_3", "38", "17", 1001),  # requeued
    task("170", "170", "", 1004),
    task("50+0", "50", "", 1005),
    task("50+1", "51", "", 1006),
]
PBS = [
    task("12[3].pbs.site", "12[3].pbs.site", "12[].pbs.site", 1001),
    task("12[30].pbs.site", "12[30].pbs.site", "12[].pbs.site", 1002),
    task("120.pbs.site", "120.pbs.site", "", 1003),
]
GRID_ENGINE = [task("7.1", "7.1", "7", 1001), task("7.10", "7.10", "7", 1002)]
OAR = [task("5", "5", "5", 1001), task("6", "6", "5", 1002)]
MEANT = [
    (SLURM, {"17": [2, 1, 0], "17_3": [2, 0], "38": [2, 0], "170": [3], "1": [], "17_": []}),
    (SLURM, {"50": [4, 5], "50+1": [5], "51": [5], "": [], "\udcff": [], "9" * 5000: []}),
    (PBS, {"12": [0, 1], "12[]": [0, 1], "12.pbs": [0, 1], "12[].pbs.site": [0, 1]}),
    (PBS, {"12[3]": [0], "12[3].pbs": [0], "120": [2], "120.pbs": [2], "120.other": []}),
    (GRID_ENGINE, {"7": [0, 1], "7.1": [0]}),
    (OAR, {"5": [0], "6": [1]}),  # as `oarstat -j`
]


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize(("jobs", "meant"), MEANT)
def test_a_job_is_found_by_its_id_as_users_type_it(tmp_path, version, jobs, meant):
    ledger = stored(tmp_path, jobs, version)
    for typed, places in meant.items():
        assert runs.of_job(ledger, "c", typed) == [jobs[place] for place in places], typed
    with ledger.transaction(write=False) as db:
        first = jobs[0].raw_id
        same = sorted((job for job in jobs if job.raw_id == first), key=lambda job: job.ended)
        assert runs.with_raw_id(db, "c", first) == same


@pytest.mark.parametrize("version", [2, 3])
def test_runs_are_found_by_user_state_and_node(tmp_path, version):
    jobs = [site_run(n, NOW + n * 3600) for n in range(300)]
    jobs = [replace(job, user=f"u{n % 30}", ending=None) for n, job in enumerate(jobs)]
    for place, width in enumerate((1, 8, 9, 900), 100):
        jobs[place].hosts = tuple(f"n{number:03}" for number in range(width))
    jobs[290].started = NOW  # a long run of u20
    ledger, span = stored(tmp_path, jobs, version), Span(NOW + DAY, NOW + 6 * DAY)
    for count in (1, 3, 21):
        users = Selection(frozenset(f"u{20 - n}" for n in range(count)), queues={"short", "long"})
        jobs_of_users = [job for job in jobs if users.matches(job)]
        expected = [j for j in jobs_of_users if j.ended >= span.start and j.started < span.end]
        assert list(runs.overlapping(ledger, "c", *span, users, 1000)) == expected
    assert jobs[290] in runs.overlapping(ledger, "c", *span, Selection({"u20"}), 1000)
    every = everything(ledger, span)
    failed = [job for job in every if job.state in ("failed", "timeout") or job == jobs[290]]
    for hint, found in (
        ({"states": ["completed", "failed"]}, every),
        ({"states": ["failed", "timeout"]}, failed),
        ({"nodes": ["n000", "n001"]}, [*jobs[100:104], jobs[290]]),
        ({"nodes": ["n500"]}, [jobs[103], jobs[290]]),
    ):
        assert everything(ledger, span, **hint) == (found if version == 3 else every)


def test_more_runs_than_one_reading_takes_come_once_each(tmp_path):
    jobs = [run(n, NOW + n // 3000, account=f"a{n % 2}") for n in range(5100)]
    ledger = stored(tmp_path, jobs, version=2)
    odd = Selection(accounts=frozenset(["a1"]))
    assert list(runs.overlapping(ledger, "c", *EVER, odd, 6000)) == jobs[1::2]


def test_dropped_runs_leave_nothing_behind(tmp_path):
    jobs = [run(n, NOW + n, hosts=(f"n{n}",)) for n in range(3)]
    ledger = stored(tmp_path, jobs)
    with ledger.transaction() as db:
        assert runs.drop_before(db, "c", NOW + 2) == 2
        assert db.execute("SELECT count(*) FROM run_nodes").fetchone() == (1 + 3,)
    assert everything(ledger) == jobs[2:]


def test_a_reader_that_is_left_waiting_holds_no_writer_up(tmp_path):
    ledger = stored(tmp_path, [run(1, NOW), run(2, NOW)])
    reading = runs.overlapping(ledger, "c", *EVER, ANYBODY, 2)
    assert next(reading).id == "1"
    with Ledger(tmp_path).transaction() as db:
        db.execute("PRAGMA busy_timeout = 0")
        runs.add(db, "c", [run(3, NOW)], Listing())
        assert len(everything(ledger)) == 2  # nor does the writer hold a reader up
    assert [job.id for job in reading] == ["2"]
