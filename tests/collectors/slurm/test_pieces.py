"""Long resized runs and scrontab runs, in records laid out as the lab's Slurm writes them."""

import time

import pytest
from msgspec.structs import replace

from hpc_collectors.slurm.scheduler import Slurm
from hpc_exporter.analysis.amounts import Amounts
from hpc_exporter.analysis.efficiency import busy_cpus, cpu_use, memory_use
from hpc_exporter.analysis.pieces import whole_runs
from hpc_exporter.analysis.same_run import with_unfinished
from hpc_exporter.ledger.record import job_of, packed
from tests.support.slurm import MadeToOrder, config_text

GIB, HOUR = 1 << 30, 3600
START = int(time.time()) - 11 * HOUR
RESIZE, END = START + HOUR, START + 10 * HOUR
HELD = 16 * HOUR + 4 * 9 * HOUR


def row(state, start, end, job_id="8", **fields):
    names = {"JobID": job_id, "JobIDRaw": job_id, "User": "ann", "Partition": "q", "JobName": "j"}
    times = {"Submit": start, "Start": start, "End": end or "Unknown"}
    times |= {"ElapsedRaw": (end or END) - start, "TimelimitRaw": 720}
    return names | times | {"State": state, "ExitCode": "0:0"} | fields


FIRST = row("RESIZING", START, RESIZE, Submit=START - 60, AllocTRES="cpu=16,mem=32G,node=4")
LAST = row("COMPLETED", RESIZE, END, AllocTRES="cpu=4,mem=8G,node=1")
SCRIPT = row("COMPLETED", START, END, "8.batch", TotalCPU="13:00:00", TRESUsageInTot="mem=16G")


def cluster(ended, by_id=None, settings=None, **answers):
    usual = {"scontrol show config": config_text(**settings or {}), "sacct": ended}
    usual |= {"sacct -e": "SubmitLine", "sacct -a --local --noconvert": by_id or ended}
    return Slurm(MadeToOrder(usual | answers))


def history(*args, **keys):
    return cluster(*args, **keys).history(0, END).records


@pytest.mark.parametrize("in_window", [[FIRST, SCRIPT, LAST], [LAST]])
def test_a_resized_run_is_one_job_whichever_records_a_span_holds(in_window):
    stored = [job_of(packed(run)) for run in history(in_window, [FIRST, SCRIPT, LAST])]
    assert Amounts.of(stored, {}).cpu.ratio == pytest.approx(13 * HOUR / HELD)
    for runs in (stored, stored[::-1]):
        (job,) = whole_runs(runs)
        assert (job.state, job.started, job.ended) == ("completed", START, END)
        assert (job.elapsed, job.cpus, job.nodes, job.memory) == (10 * HOUR, 16, 4, 32 * GIB)
        assert cpu_use(job) == pytest.approx((13 * HOUR, HELD))
        assert (busy_cpus(job), memory_use(job).ratio) == pytest.approx((4, 0.5))
        amounts = Amounts.of([job], {})
        assert (amounts.cpu_held, amounts.units, amounts.wasted_units) == pytest.approx(
            (HELD, 52, 39)
        )
        assert list(whole_runs([job])) == [job]


def test_a_step_that_the_resize_cut_off_leaves_the_use_unknown():
    cut = row("RESIZING", START, RESIZE, "8.batch")
    later = row("COMPLETED", RESIZE, END, "8.0", TotalCPU="01:00:00", TRESUsageInTot="mem=1G")
    runs = history([FIRST, cut, LAST | {"TotalCPU": "01:00:00"}, later])
    assert [(run.cpu_used, run.memory_used, run.interactive) for run in runs] == [
        (None, None, False)
    ] * 2
    (job,) = whole_runs(runs)
    assert (job.elapsed, job.cpu_used) == (10 * HOUR, None)


def test_the_first_size_is_the_extern_steps():
    extern = row("COMPLETED", START, END, "8.extern", AllocTRES=FIRST["AllocTRES"])
    (job,) = whole_runs(history([FIRST | {"AllocTRES": LAST["AllocTRES"]}, SCRIPT, extern, LAST]))
    assert (job.cpus, job.memory, cpu_use(job).held) == pytest.approx((16, 32 * GIB, HELD))


def test_a_killed_step_is_named_by_the_last_record():
    killed = SCRIPT | {"State": "OUT_OF_MEMORY", "ExitCode": "0:125"}
    (job,) = whole_runs(history([FIRST, killed, LAST | {"State": "OUT_OF_MEMORY"}]))
    assert (job.ending.step, job.ending.step_state_word) == ("batch", "OUT_OF_MEMORY")


def test_a_resized_run_that_goes_on_is_active_and_judged_over_all_its_sizes():
    records = [
        FIRST,
        row("RUNNING", START, None, "8.batch"),
        LAST | {"State": "RUNNING", "End": "Unknown"},
    ]
    listed = {"JobID": 8, "JobArrayID": 8, "UserName": "ann", "State": "RUNNING"}
    listed |= {"SubmitTime": START - 60, "StartTime": START, "TimeUsed": "10:00:00"}
    listed |= {"TimeLimit": "12:00:00", "tres-alloc": "cpu=4,mem=8G,node=1"}
    sstat = "8.batch|1|16G|cpu=13:00:00,mem=4G|\n"
    slurm = cluster(
        records,
        settings={"JobAcctGatherType": "jobacct_gather/linux"},
        squeue=[listed],
        sstat=sstat,
    )
    finished, (job,) = slurm.history(0, END).records, slurm.queue().records
    assert list(whole_runs(finished)) == []
    (unmeasured,) = whole_runs(with_unfinished(finished, [job]))
    assert (unmeasured.elapsed, Amounts.of([unmeasured], {}).units) == (10 * HOUR, 52)
    measured = slurm.usage([job], 0).records[0].applied_to(job)
    for runs in ([measured], with_unfinished(finished, [measured]), slurm.runs_of("8")):
        (whole,) = whole_runs(runs)
        assert (whole.state, whole.ended, whole.elapsed) == ("running", None, 10 * HOUR)
        assert cpu_use(whole) == pytest.approx((13 * HOUR, HELD))
        assert memory_use(whole).ratio == 0.5
        assert Amounts.of([whole], {}).units_at_limit == pytest.approx(16 + 4 * 11)


def test_records_that_an_earlier_release_stored_are_joined_without_their_use():
    first, last = (replace(run, pieces=()) for run in history([FIRST, SCRIPT, LAST]))
    (job,) = whole_runs([first, last])
    assert (job.elapsed, job.cpus, job.cpu_used, job.memory_used) == (10 * HOUR, 16, None, None)


def test_a_last_record_whose_start_is_lost_is_no_short_run():
    assert list(whole_runs(history([LAST | {"Start": START, "ElapsedRaw": 10 * HOUR}]))) == []


def test_ordinary_jobs_that_start_at_once_cost_no_further_call():
    rows = [LAST, row("COMPLETED", RESIZE, END, "8.batch")]
    rows += [LAST | {"JobID": 9, "JobIDRaw": 9}, row("COMPLETED", RESIZE, END, "9.0")]  # by srun
    slurm = cluster(rows)
    assert len(slurm.history(0, END).records) == 2
    assert not [call for call in slurm.tools.calls if " -j " in call]


@pytest.mark.parametrize(
    ("fields", "script", "state"),
    [
        ({}, "COMPLETED", "completed"),
        ({"ExitCode": "7:0"}, "FAILED", "failed"),
        ({"ExitCode": "0:53"}, "CANCELLED", "failed"),
        ({"ExitCode": "0:125"}, "OUT_OF_MEMORY", "out_of_memory"),
        ({"TimelimitRaw": 540}, "CANCELLED", "timeout"),
        ({}, "CANCELLED", "requeued"),
        ({"ExitCode": "7:0", "SubmitLine": "sbatch job.sh"}, "FAILED", "requeued"),  # RequeueExit
    ],
)
def test_the_state_of_a_scrontab_run(fields, script, state):
    (run,) = history([LAST | {"State": "REQUEUED"} | fields, row(script, RESIZE, END, "8.batch")])
    assert (run.state, run.ending.state_word) == (state, "REQUEUED")


@pytest.mark.parametrize(("tracked", "billing"), [("cpu,mem,billing", 0), ("", None)])
def test_a_bill_that_is_left_out_is_0_where_slurm_is_known_to_bill(tracked, billing):
    (run,) = history([LAST], settings={"AccountingStorageTRES": tracked})
    assert run.billing == billing
