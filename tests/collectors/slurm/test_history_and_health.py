from collections import Counter

import pytest

from hpc_collectors.errors import CollectionError, NotApplicable
from hpc_collectors.slurm import sacct, sdiag, sshare
from hpc_collectors.slurm.scheduler import Slurm
from tests.support.replay import SHARED_SAMPLES, needs_shared_samples
from tests.support.slurm import CAPTURES, printed, replay_table, table_of


def test_the_lab_capture_gives_what_sacct_x_counted():
    listing = sacct.parse_ended(table_of(sacct), [(CAPTURES / "sacct.txt").read_bytes()])
    states = Counter(job.state for job in listing.records)
    assert states == {"completed": 23, "cancelled": 2, "failed": 1, "requeued": 1, "timeout": 1}
    assert len({job.run for job in listing.records}) == 28
    assert [job.started for job in listing.records if job.id == "11"] == [None]


def test_a_cancelled_range_counts_each_task_and_a_bad_row_takes_only_its_own_steps():
    usual = {"JobID": 1, "JobIDRaw": 1, "State": "CANCELLED by 1234", "Submit": 5, "End": 9}
    rows = ({"JobID": "1_[3-12%2]"}, {"JobIDRaw": 2, "End": "?"}, {"JobIDRaw": "2.0", "MaxRSS": 5})
    listing = sacct.parse_ended(table_of(sacct), [printed(sacct, usual, *rows)])
    assert [(j.state, j.count, j.memory_used) for j in listing.records] == [("cancelled", 10, None)]
    assert listing.skipped == {"bad_value": 1}


def test_a_stub_is_provisional_and_a_resized_job_has_each_second_once():
    usual = {"JobID": 1, "JobIDRaw": 1, "Partition": "cpu", "AllocTRES": "cpu=1", "Start": 100}
    before = {"State": "RESIZING", "Submit": 90, "End": 130, "ElapsedRaw": 30}
    after = {"State": "COMPLETED", "Submit": 130, "End": 150, "ElapsedRaw": 50}
    data = printed(sacct, usual, before, after, before | {"Partition": ""})
    jobs = sacct.parse_ended(table_of(sacct), [data]).records
    assert [(job.started, job.elapsed) for job in jobs[:2]] == [(100, 30), (130, 20)]
    assert [job.provisional for job in jobs] == [False, False, True]


def test_an_overflowed_memory_request_is_unknown():
    row = {"JobID": 1, "JobIDRaw": 1, "End": 9, "ReqMem": "18446744073709551616.00M"}
    (job,) = sacct.parse_ended(table_of(sacct), [printed(sacct, row, {})]).records
    assert job.memory is None


def test_fair_share_of_nested_accounts():
    text = b"Hello\nAccount|User|Partition|FairShare\nroot|||\n a|||\n  b|||0.5\n"
    text += b"   b|ada||0.25\n   b|ada|gpu|0.75\n   b|bo||inf\n"
    shares = [(s.user, s.account, s.queue, s.factor) for s in sshare.parse_shares([text]).records]
    assert shares == [("ada", "b", "", 0.25), ("ada", "b", "gpu", 0.75)]


def test_sdiag_tells_its_two_sections_apart():
    statistics = sdiag.parse_statistics([(CAPTURES / "sdiag.txt").read_bytes()])
    assert statistics["schedule_last_cycle_seconds"] == 0.000088
    assert statistics["backfill_last_cycle_seconds"] == 0.000123
    assert statistics["statistics_reset_timestamp_seconds"] == 1798178402
    absent = {statistic.name for statistic in sdiag.STATISTICS} - statistics.keys()
    assert absent == {"schedule_exits", "backfill_exits"}  # 22.05 does not print them


@needs_shared_samples
def test_sdiag_of_slurm_26_05():
    sample = SHARED_SAMPLES / "slurm/public/gpl/sckyzo/26.05.2/scheduler.txt"
    statistics = sdiag.parse_statistics([sample.read_bytes().rstrip() + b"\n"])
    assert statistics["schedule_mean_cycle_seconds"] == 0.000796
    assert "backfill_mean_cycle_seconds" not in statistics  # not printed before the first cycle


@pytest.mark.parametrize("collector", ["info", "queue", "nodes", "fairshare", "controller"])
def test_silence_with_exit_0_is_a_failure(replay, collector):
    for tool in Slurm.tool_names:
        replay.add(tool)
    with pytest.raises(CollectionError):
        getattr(Slurm(replay.tools()), collector)()


def test_an_unknown_field_fails_though_squeue_exits_0(replay):
    complaint = "echo 'squeue: error: Invalid job format specification: Bogus' >&2"
    replay_table(replay, "squeue", CAPTURES / "squeue.txt", before=complaint)
    with pytest.raises(CollectionError, match="Invalid job format"):
        Slurm(replay.tools()).queue()


def test_no_slurmdbd_is_no_failure(replay):
    replay.add("sacct", stderr="Slurm accounting storage is disabled\n", code=1)
    with pytest.raises(NotApplicable, match="slurmdbd"):
        Slurm(replay.tools()).history(1, 2)
