"""The figures of `reliability`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from statistics import fmean
from typing import Any

from msgspec import Struct, field
from msgspec.structs import asdict

from hpc_collectors import spans
from hpc_collectors.spans import Span
from hpc_exporter.analysis.amounts import Amounts
from hpc_exporter.analysis.endings import REASONS, reason_of
from hpc_exporter.analysis.outages import RECENT_SECONDS, Stay, killers, stays
from hpc_exporter.analysis.pieces import whole_runs
from hpc_exporter.analysis.suspects import Suspect
from hpc_exporter.render.text import day_text
from hpc_exporter.reports import query as common
from hpc_exporter.reports.report import Document
from hpc_exporter.view.snapshot import records
from hpc_exporter.view.suspects import drain_command, verdicts
from hpc_exporter.view.view import View

_DAY = 86400


@dataclass(frozen=True, kw_only=True)
class Query(common.RangeQuery):
    start: date | None = common.start_option("28 days before the end")
    top: int | None = common.top_option("nodes")


class Accused(Struct):
    node: str
    since: int
    failed_jobs: int
    users: int
    evidence: str
    drain_command: str | None


class Figures(Struct, kw_only=True):
    """Of one node or of all. Only the two that say so are about planned outages."""

    outages: int | None
    out_seconds: int | None
    mean_repair_seconds: float | None
    killed_jobs: int | None
    lost_cpu_hours: float | None
    lost_gpu_hours: float | None
    failures_per_1000_node_days: float | None
    planned_outages: int | None
    planned_out_seconds: int | None


class NodeRow(Figures, kw_only=True):
    node: str
    last_reason: str | None
    is_out: bool  # at the end of the range


class Total(Figures, kw_only=True):
    nodes: int | None
    node_days: float | None  # in which outages are known


class Hours(Struct):
    """What the runs that ended for one reason had held."""

    reason: str
    runs: int
    cpu_hours: float | None
    gpu_hours: float | None


class Reliability(Document, kw_only=True):
    start: str
    end: str
    suspects: list[Accused]  # now, whatever the range
    hints: list[Accused]
    nodes: list[NodeRow]
    total: Total
    hours: list[Hours]
    all_nodes: list[NodeRow] = field(name="_all_nodes")  # before --top
    known_seconds: int = field(name="_known_seconds")


@dataclass(slots=True)
class _Runs(Amounts):
    count: int = 0

    @property
    def hours(self) -> tuple[float | None, float | None]:
        """Of CPUs and of GPUs."""
        is_known = self.sized or not self.count
        return (self.cpu_held / 3600, self.gpu_held / 3600) if is_known else (None, None)


class _Endings:
    """Sums the runs that ended in a span, by their reason and by the node that killed them."""

    def __init__(self, view: View, span: Span, by_node: dict[str, list[Stay]]) -> None:
        self.by_reason: dict[str, _Runs] = defaultdict(_Runs)
        self.by_killer: dict[str, _Runs] = defaultdict(_Runs)
        self.killed = _Runs()
        self.is_known = view.has_history
        if not view.has_history:
            view.lacks("off", "jobs killed and hours lost are unknown: there is no history of jobs")
            return
        runs = view.counted_runs(span, Query().selection)
        for job in whole_runs(runs):
            reason = reason_of(job)
            # Grid Engine forgets when a run started that it lost with its node.
            if (job.started is None and reason != "node_failure") or (job.ended or 0) >= span.end:
                continue
            parts: list[tuple[_Runs, float]] = [(self.by_reason[reason], 1)]
            if (nodes := killers(job, reason, by_node)) is not None:
                parts += [(self.killed, 1), *((self.by_killer[n], 1 / len(nodes)) for n in nodes)]
            for sums, share in parts:
                sums.count += 1
                if job.started is not None:
                    sums.add(job, {}, share)
        self.is_known = bool(self.by_reason) or not runs.has_failed


def build(view: View, query: Query) -> Reliability:
    span, zone = query.last_week(view, RECENT_SECONDS, RECENT_SECONDS // _DAY), query.zone(view)
    recorded = view.outages(span)
    all_stays = stays(recorded.outages, view.now.cluster.planned_reasons)
    by_node: dict[str, list[Stay]] = defaultdict(list)
    for stay in all_stays:
        by_node[stay.node].append(stay)
    endings = _Endings(view, span, by_node)
    known_days = spans.seconds(recorded.watched) / _DAY

    def figures(its_stays: Sequence[Stay], killed: _Runs, node_days: float | None) -> Any:
        cpu_hours, gpu_hours = killed.hours
        of_runs = {
            "killed_jobs": killed.count,
            "lost_cpu_hours": cpu_hours,
            "lost_gpu_hours": gpu_hours,
        }
        of_outages = _of_outages(its_stays, span, recorded.watched, node_days)
        return (of_runs if endings.is_known else dict.fromkeys(of_runs)) | (
            of_outages if its_stays or known_days else dict.fromkeys(of_outages)
        )

    rows = [
        NodeRow(
            node=node,
            last_reason=_last_reason(by_node[node]),
            is_out=any(stay.repair_seconds(span) is None for stay in by_node[node]),
            **figures(by_node[node], endings.by_killer[node], known_days),
        )
        for node in sorted({*by_node, *endings.by_killer})
    ]
    rows.sort(key=_trouble, reverse=True)
    listed = {node.name for node in records(view.now.nodes)}
    nodes = len(listed.union(by_node)) if listed else None
    node_days = nodes * known_days if nodes and known_days else None
    judged = verdicts(view)
    return Reliability(
        start=day_text(span.start, zone),
        end=day_text(span.end - 1, zone),
        suspects=[_accused(view, each) for each in judged.suspects],
        hints=[_accused(view, each) for each in judged.hints],
        nodes=rows[: query.top],
        total=Total(
            nodes=nodes, node_days=node_days, **figures(all_stays, endings.killed, node_days)
        ),
        hours=[
            Hours(reason, sums.count, *sums.hours)
            for reason in REASONS
            if (sums := endings.by_reason.get(reason))
        ],
        all_nodes=rows,
        known_seconds=spans.seconds(recorded.watched),
    )


def _accused(view: View, suspect: Suspect) -> Accused:
    return Accused(**asdict(suspect), drain_command=drain_command(view, suspect.node))


def _of_outages(
    some: Sequence[Stay], span: Span, watched: Sequence[Span], node_days: float | None
) -> dict[str, float | None]:
    faults = [stay for stay in some if not stay.is_planned]
    planned = [stay for stay in some if stay.is_planned]
    repairs = [seconds for stay in faults if (seconds := stay.repair_seconds(span)) is not None]
    # One that was there at the first look may be of any age.
    began = sum(start < stay.start <= end for stay in faults for start, end in watched)
    return {
        "outages": len(faults),
        "out_seconds": sum(stay.seconds_within(span) for stay in faults),
        "mean_repair_seconds": fmean(repairs) if repairs else None,
        "failures_per_1000_node_days": 1000 * began / node_days if node_days else None,
        "planned_outages": len(planned),
        "planned_out_seconds": sum(stay.seconds_within(span) for stay in planned),
    }


def _last_reason(some: Sequence[Stay]) -> str | None:
    """That of the last fault, if there was one."""
    latest = max(some, key=lambda stay: (not stay.is_planned, stay.start), default=None)
    return next((p.reason for p in reversed(latest.phases) if p.reason), None) if latest else None


def _trouble(row: NodeRow) -> tuple[int, ...]:
    ranks = (row.outages, row.killed_jobs, row.out_seconds, row.planned_out_seconds)
    return tuple(rank or 0 for rank in ranks)
