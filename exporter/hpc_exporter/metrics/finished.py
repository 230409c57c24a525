"""The ledger's counters of finished jobs."""

from hpc_collectors import spans
from hpc_exporter.ledger import finished
from hpc_exporter.metrics.family import Built, Family, Group
from hpc_exporter.view.snapshot import Snapshot

_KNOWN = "finished jobs whose use is known"
_COUNTERS = {
    finished.JOBS: "Finished runs of jobs, by how they ended",
    finished.ENDINGS: "Finished runs of jobs, by the reason that `why` gives for their end",
    finished.CPU_LOST: "CPUs times elapsed of finished runs that did not complete",
    finished.GPU_LOST: "GPUs times elapsed of finished runs that did not complete",
    finished.CPU_ALLOCATED: "CPUs times elapsed of all finished jobs",
    finished.GPU_ALLOCATED: "GPUs times elapsed of all finished jobs",
    finished.CPU_USED: f"CPU time used by {_KNOWN}",
    finished.CPU_MEASURED: f"CPUs times elapsed of {_KNOWN}",
    finished.GPU_USED: "Busy GPU time of finished jobs whose GPU use is known",
    finished.GPU_MEASURED: "GPUs times elapsed of finished jobs whose GPU use is known",
    finished.MEMORY_USED: f"Peak memory times elapsed of {_KNOWN}",
    finished.MEMORY_MEASURED: f"Memory held times elapsed of {_KNOWN}",
    finished.ENERGY: "Energy of finished jobs, measured or estimated from watts, times the PUE",
}
_FAMILIES = {
    total: Family(f"hpc_{total.name}_total", total.labels, text, "counter")
    for total, text in _COUNTERS.items()
} | {
    finished.WAIT: Family(
        "hpc_job_wait_seconds",
        finished.WAIT.labels,
        "Time from eligible to started, counted when a run ends",
        "histogram",
    )
}
BEHIND = Family(
    "hpc_history_unread_seconds",
    (),
    "How much of the scheduler's history the counters have yet to read; 0 once they have caught up",
)


def _finished(snapshot: Snapshot) -> Built:
    counters = snapshot.ledger
    return {_FAMILIES[t]: samples for t, samples in counters.totals.items()} if counters else {}


def _behind(snapshot: Snapshot) -> Built:
    return {BEHIND: {(): spans.seconds(snapshot.runs.records)}} if snapshot.runs else {}


GROUPS = (
    Group(
        "Finished jobs",
        tuple(_FAMILIES.values()),
        _finished,
        caught_up=lambda snapshot: snapshot.ledger is not None and snapshot.ledger.caught_up,
    ),
    Group("Finished jobs", (BEHIND,), _behind),
)
