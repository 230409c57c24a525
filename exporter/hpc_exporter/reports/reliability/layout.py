"""What `reliability` prints."""

from collections.abc import Iterator

from hpc_exporter.analysis.outages import REPEATED
from hpc_exporter.render.layout import Block, Paragraph, Table, if_cut
from hpc_exporter.render.text import amount_text, count_text, figure_text, percent_text, wait_text
from hpc_exporter.reports.reliability.document import NodeRow, Query, Reliability, Total

_NODES_IN_A_TABLE = 20  # unless --top says otherwise
_RATE_FROM_SECONDS = 86400  # a rate over less is mere chance
_ENDINGS = {
    "completed": "completed",
    "step_failed": "completed, but a step failed",
    "exit_code": "failed with an exit code",
    "signal": "died of a signal",
    "out_of_memory": "ran out of memory",
    "time_limit": "timed out",
    "cancelled": "were cancelled",
    "dependency": "lost a dependency",
    "deadline": "missed a deadline",
    "preempted": "were preempted",
    "requeued": "were requeued",
    "output_file": "could not open their output",
    "launch_failed": "could not be launched",
    "node_failure": "lost their node",
    "unknown": "ended for no known reason",
}


def layout(document: Reliability, query: Query) -> Iterator[Block]:
    yield from _suspects(document)
    yield from (f"{document.cluster}: outages from {document.start} to {document.end}", "")
    yield from (Paragraph(line, hang="  ") for line in _summary(document))
    yield ""
    yield from _nodes(document, query.top or _NODES_IN_A_TABLE)
    yield from _hours(document)


def _suspects(document: Reliability) -> Iterator[Block]:
    cluster = document.cluster
    if not document.suspects:
        yield from (f"{cluster}: no node is found to kill jobs", "")
    for title, nodes in (
        (f"{cluster}: nodes that kill jobs", document.suspects),
        (f"{cluster}: hints, which fall short of proof", document.hints),
    ):
        if nodes:
            yield from (title, "")
        for each in nodes:
            yield Paragraph(f"{each.node}: {each.evidence}", hang="  ")
            if each.drain_command:
                yield f"  To drain it: {each.drain_command}"
            yield ""


def _summary(document: Reliability) -> Iterator[str]:
    total = document.total
    if total.outages is None:
        yield "No outage is known, since nobody watched the nodes in that time."
        yield "`hpc-exporter nodes` lists those that are out now."
    else:
        yield from _faults(total, sum(bool(row.outages) for row in document.all_nodes))
    if (rate := total.failures_per_1000_node_days) and document.known_seconds >= _RATE_FROM_SECONDS:
        known = wait_text(document.known_seconds)
        yield f"In the {known} that are known, {rate:,.1f} failures began per 1,000 node-days."
    if repeated := sum((row.outages or 0) >= REPEATED for row in document.all_nodes):
        yield f"{count_text(repeated, 'node')} failed more than once."
    if total.killed_jobs:
        hours = {"CPU": total.lost_cpu_hours, "GPU": total.lost_gpu_hours}
        lost = " and ".join(f"{amount_text(n)} {kind} hours" for kind, n in hours.items() if n)
        killed = f"Failing nodes killed {count_text(total.killed_jobs, 'job')}"
        yield f"{killed}, which lost {lost}." if lost else f"{killed}."
    if total.planned_outages:
        planned = count_text(total.planned_outages, "planned outage")
        yield f"Not counted: {planned}, for {wait_text(total.planned_out_seconds)} in all."


def _faults(total: Total, nodes: int) -> Iterator[str]:
    if not total.outages:
        yield "No node is known to have failed."
        return
    of_all = f"{nodes:,} of {count_text(total.nodes, 'node')}" if total.nodes else None
    yield (
        f"{count_text(total.outages, 'outage')} kept {of_all or count_text(nodes, 'node')}"
        f" out of service, for {wait_text(total.out_seconds)} in all."
    )
    if total.mean_repair_seconds is not None:
        yield f"A repair took {wait_text(total.mean_repair_seconds)} on average."


def _nodes(document: Reliability, most: int) -> Iterator[Block]:
    """Those that were out only by plan are left to the JSON and the CSV."""
    failed = [row for row in document.all_nodes if row.outages or row.killed_jobs]
    if not failed:
        return
    header = ["node", "outages", "out", "repair", "killed", "CPU h", "GPU h", "last reason"]
    rows = [_node_row(row) for row in failed[:most]]
    if not document.total.lost_gpu_hours:
        for line in (header, *rows):
            del line[-2]
    title = "Nodes that failed, with the jobs that they killed and the hours lost"
    yield Table(title, header, rows, left=(0, len(header) - 1), runs_on=True)
    yield from if_cut(len(rows), len(failed), "nodes")


def _node_row(row: NodeRow) -> list[str]:
    return [
        row.node,
        _count(row.outages),
        wait_text(row.out_seconds),
        wait_text(row.mean_repair_seconds),
        _count(row.killed_jobs),
        figure_text(row.lost_cpu_hours),
        figure_text(row.lost_gpu_hours),
        "; ".join(filter(None, [row.last_reason, "still out" * row.is_out])),
    ]


def _count(count: int | None) -> str:
    return "" if count is None else f"{count:,}"


def _share(part: float | None, whole: float) -> str:
    return percent_text(part / whole if whole and part is not None else None)


def _hours(document: Reliability) -> Iterator[Block]:
    if not document.hours:
        return
    cpu_hours = sum(each.cpu_hours or 0 for each in document.hours)
    gpu_hours = sum(each.gpu_hours or 0 for each in document.hours)
    header = ["runs that", "runs", "CPU hours", "share", *["GPU hours", "share"] * bool(gpu_hours)]
    rows = [
        [
            _ENDINGS[each.reason],
            _count(each.runs),
            figure_text(each.cpu_hours),
            _share(each.cpu_hours, cpu_hours),
            figure_text(each.gpu_hours),
            _share(each.gpu_hours, gpu_hours),
        ][: len(header)]
        for each in sorted(document.hours, key=lambda each: each.cpu_hours or 0, reverse=True)
    ]
    yield Table("Where the hours went, of the runs that ended in that time", header, rows)
