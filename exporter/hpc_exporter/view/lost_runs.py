"""Says when a requeued job's earlier runs are in neither the ledger nor the scheduler's answer."""

from collections.abc import Iterable
from contextlib import suppress

from hpc_collectors.records import Job
from hpc_exporter.ledger import runs
from hpc_exporter.ledger.store import Ledger, LedgerError
from hpc_exporter.render.text import count_text


def lost_runs_note(ledger: Ledger, cluster: str, jobs: Iterable[Job]) -> str:
    """Empty if none is missing."""
    count, first = 0, ""
    for job in jobs:
        if job.lost_runs and (lost := job.lost_runs - _stored(ledger, cluster, job)) > 0:
            count, first = count + lost, first or job.id
    if not count:
        return ""
    return (
        f"{count_text(count, 'earlier run')} of requeued jobs, such as {first},"
        f" {'is' if count == 1 else 'are'} missing: qstat has only a job's last run and its"
        " `run_count`, while `accounting_dir` gives every run"
    )


def _stored(ledger: Ledger, cluster: str, job: Job) -> int:
    """How many of its other runs the ledger has, from a time when the accounting log was read."""
    with suppress(LedgerError):  # whoever read the runs has said so
        if ledger.is_readable:
            with ledger.transaction(write=False) as db:
                stored = runs.with_raw_id(db, cluster, job.raw_id)
            starts = {run.started for run in stored if run.submitted == job.submitted}
            return len(starts - {None, job.started})
    return 0
