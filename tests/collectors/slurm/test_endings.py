"""Endings that the lab cannot cause, and what learning of them costs the scheduler."""

import time

import pytest

from hpc_collectors.errors import CommandFailed
from hpc_collectors.slurm.scheduler import Slurm
from tests.support.slurm import MadeToOrder, config_text

OLD_FIELDS = "JobID ExitCode DerivedExitCode WorkDir"
TRES = "billing=1,cpu=1,mem=100M,node=1"


def row(job_id="7", ago=1000, **fields):
    end = int(time.time()) - ago
    times = {"Submit": end - 50, "Start": end - 40, "End": end, "ElapsedRaw": 40}
    names = {"JobID": job_id, "JobIDRaw": job_id, "User": "ann", "Partition": "q"}
    return names | times | {"State": "COMPLETED", "ExitCode": "0:0", "AllocTRES": TRES} | fields


def cluster(*rows, fields=OLD_FIELDS, **answers):
    config = config_text(MinJobAge="300 sec")
    usual = {"scontrol show config": config, "sacct": list(rows), "sacct -e": fields}
    return Slurm(MadeToOrder(usual | answers))


def history(slurm):
    return slurm.history(0, int(time.time())).records


def calls(slurm, tool):
    return [call for call in slurm.tools.calls if call.startswith(tool)]


def test_a_memory_kill_outweighs_steps_that_only_failed():
    slurm = cluster(
        row(DerivedExitCode="0:125"),
        row("7.batch"),
        row("7.extern", State="OUT_OF_MEMORY", ExitCode="0:125"),
        row("7.0", State="FAILED", ExitCode="99:0"),
        row("7.1", State="OUT_OF_MEMORY", ExitCode="0:125"),
        row("7.2", State="CANCELLED", ExitCode="0:9"),
    )
    end = history(slurm)[0].ending
    assert (end.state_word, end.step, end.step_state_word) == ("COMPLETED", "1", "OUT_OF_MEMORY")


@pytest.mark.parametrize(
    ("nodes", "steps", "joules"),
    [
        (1, [("batch", 1, 40, 12000)], 12000),
        (1, [("batch", 1, 40, 12000), ("0", 1, 40, 12000), ("1", 1, 40, 12000)], 12000),
        (2, [("batch", 1, 40, 12000), ("extern", 2, 40, 24000), ("0", 2, 9, 5400)], 24000),
        (2, [("batch", 1, 40, 12000), ("0", 2, 30, 18000), ("1", 2, 9, 5400)], 23400),
        (2, [("batch", 1, 40, 12000), ("0", 2, 30, 18000)], None),
        (2, [("batch", 1, 40, 12000), ("0", 2, 40, 24000), ("1", 2, 40, 24000)], None),
        (2, [("batch", 1, 40, 12000)], None),
        (1, [("batch", 1, 40, 0)], None),
        (1, [("batch", 1, 40, 4294967294), ("extern", 1, 40, 18446744073709551614)], None),
    ],
)
def test_energy_counts_each_nodes_time_once(nodes, steps, joules):
    rows = (
        row(f"7.{step}", AllocTRES=f"node={n}", ElapsedRaw=seconds, TRESUsageInTot=f"energy={j}")
        for step, n, seconds, j in steps
    )
    slurm = cluster(row(AllocTRES=f"cpu=2,energy=99999,node={nodes}"), *rows)
    assert history(slurm)[0].ending.energy == joules


@pytest.mark.parametrize(
    ("listed", "last"),
    [
        (OLD_FIELDS, "DerivedExitCode"),
        (f"{OLD_FIELDS} FailedNode", "FailedNode"),
        (f"{OLD_FIELDS} FailedNode StdErr StdOut", "WorkDir"),
        (CommandFailed("refused", 1, ""), "DerivedExitCode"),
    ],
    ids=["22.05", "23.02", "24.05", "unknown"],
)
def test_a_release_is_asked_only_for_its_fields(listed, last):
    slurm = cluster(row(ExitCode="3:0"), fields=listed)
    assert [history(slurm)[0].ending.exit_code for _ in range(3)] == [3] * 3
    assert calls(slurm, "sacct")[-1].endswith(f",{last}")
    assert len(calls(slurm, "sacct -e")) == 1


def test_an_old_controller_is_asked_about_few_jobs_once_each_and_failed_ones_first():
    completed = [row(str(n), ago=10) for n in range(100, 125)]
    failed, forgotten = row("7", ago=10, State="FAILED"), row("8", ago=400, State="FAILED")
    listed = [{"JobID": n, "BatchFlag": 1, "STDOUT": "/w/%j.log"} for n in (7, *range(100, 125))]
    slurm = cluster(*completed, failed, forgotten, squeue=listed)
    paths = {job.id: job.ending.output_path for job in history(slurm)}
    assert (paths["7"], paths["8"], len(calls(slurm, "squeue"))) == ("/w/7.log", "", 20)
    for _ in range(2):
        assert sum(bool(job.ending.output_path) for job in history(slurm)) == 26
    assert len(calls(slurm, "squeue")) == 26


def test_history_is_read_while_the_controller_is_down():
    slurm = cluster(row("7", ago=10), row("8", ago=10))
    assert (len(history(slurm)), len(calls(slurm, "squeue"))) == (2, 1)


@pytest.mark.parametrize(("ago", "is_provisional"), [(10, True), (1000, False)])
def test_a_step_that_never_reports_is_waited_for_only_so_long(ago, is_provisional):
    slurm = cluster(*(row(name, ago=ago, State="CANCELLED") for name in ("7", "7.batch")))
    assert history(slurm)[0].provisional == is_provisional


@pytest.mark.parametrize(
    ("purge", "enforce", "since", "lifetime"),
    [
        ("NONE", "limits", None, None),
        ("30 days", "limits", (2027, 1, 16, 12), 30),
        ("1 months", "limits", (2027, 1, 1, 0), 28),
        ("3 months", "limits", (2026, 11, 1, 0), 84),
        ("NONE", "nojobs,nosteps", (2027, 2, 15, 12), None),
    ],
)
def test_how_far_back_history_reaches(monkeypatch, purge, enforce, since, lifetime):
    def moment(*date):
        return int(time.mktime((*date, 0, 0, 0, 0, -1)))

    monkeypatch.setattr(time, "time", lambda: moment(2027, 2, 15, 12))
    slurm = cluster(sacctmgr=config_text(PurgeJobAfter=purge))
    slurm.tools.answers["scontrol show config"] = config_text(AccountingStorageEnforce=enforce)
    assert slurm.history_kept() == (since and time.time() - moment(*since))
    assert slurm.history_lifetime() == (lifetime and lifetime * 86400)
