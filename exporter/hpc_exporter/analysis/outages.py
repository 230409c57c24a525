"""Which outages were faults, and which node a lost run died of."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from hpc_collectors.records import Job, Outage
from hpc_collectors.spans import Span

RECENT_SECONDS = 28 * 86400
REPEATED = 2  # faults within the recent days, after which another is far more likely

_NOTICE_SECONDS = 300  # by which a run's end and its node's change of state may lie apart
_AHEAD_SECONDS = 5  # OAR dates a start ahead of its clock, and no end before that start
# How Grid Engine and OAR record a run that lost its node; the outage has to tell the rest.
_VAGUE_REASONS = ("signal", "unknown", "requeued", "cancelled")


class Stay(NamedTuple):
    """One whole outage: from when a node went out of service until it was back."""

    node: str
    start: int
    end: int | None  # None while it lasts
    is_planned: bool
    phases: Sequence[Outage]

    def seconds_within(self, span: Span) -> int:
        return max(0, min(self.end or span.end, span.end) - max(self.start, span.start))

    def repair_seconds(self, span: Span) -> int | None:
        """Its whole length, if it ended within the span."""
        return self.end - self.start if self.end and self.end <= span.end else None


def stays(outages: Iterable[Sequence[Outage]], planned_reasons: Sequence[str]) -> list[Stay]:
    """How an outage began decides: a crash stays a fault when its repair is called maintenance."""
    return [
        Stay(p[0].node, p[0].start, p[-1].end, is_planned(p[0], planned_reasons), p)
        for p in outages
    ]


def is_planned(phase: Outage, planned_reasons: Sequence[str]) -> bool:
    found = (re.search(each, phase.reason, re.IGNORECASE) for each in planned_reasons)
    return phase.state == "maintenance" or any(found)


def killers(job: Job, reason: str, by_node: Mapping[str, Sequence[Stay]]) -> Sequence[str] | None:
    """The nodes whose failure ended a run, as far as they are known; None if none did."""
    if reason != "node_failure" and reason not in _VAGUE_REASONS:
        return None
    failed = [
        host for host in job.hosts if any(_fell_under(job, stay) for stay in by_node.get(host, ()))
    ]
    if reason != "node_failure":
        return failed or None
    if job.ending and job.ending.failed_node:
        return [job.ending.failed_node]
    return failed or (() if job.hosts[1:] else job.hosts)


def exposed_from(job: Job) -> int:
    """From when on an outage of its node can have hit a run."""
    return (job.started or job.ended or 0) - _AHEAD_SECONDS * (job.state == "node_fail")


def _fell_under(job: Job, stay: Stay) -> bool:
    """Whether the node went down while the run was on it, and the run did not outlive that."""
    started, ended = exposed_from(job), job.ended or 0
    down = next((p for p in stay.phases if p.state != "drained" and p.start >= started), None)
    if down is None or (down.state != "down" and job.state != "node_fail"):
        return False
    # An end just before may be the node's doing, but only the scheduler can say so.
    lead = _NOTICE_SECONDS if job.state == "node_fail" else 0
    return down.start - lead <= ended <= (stay.end or ended) + _NOTICE_SECONDS
