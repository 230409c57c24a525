"""What `efficiency` prints: one cluster's jobs and suggestions as text, JSON or CSV."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.style import Style

from hpc_exporter.analysis import sizing
from hpc_exporter.analysis.efficiency import Use, gpu_count
from hpc_exporter.analysis.job_efficiency import JobEfficiency, Line, Sums
from hpc_exporter.analysis.suggestion import Suggestion
from hpc_exporter.cli.reports import print_csv_records, print_wrapped
from hpc_exporter.config.schema import ClusterConfig
from hpc_exporter.render.text import WIDTH, amount_text, count_text, duration_text, printable

_CSV_COLUMNS = (
    *("cluster", "job_id", "name", "user", "account", "queue", "state", "started", "ended"),
    *("elapsed_seconds", "time_limit_seconds", "cpus", "memory_bytes", "gpus", "jobs"),
    *("cpu_efficiency", "memory_efficiency", "gpu_efficiency", "time_efficiency"),
    *("service_units", "wasted_service_units"),
)
_TEXTS = ("Job", "User", "Name", "State")
_RATIOS = ("CPU", "Memory", "GPU", "Time")
_DISPENSABLE = ("CPUs", "Elapsed", "State")  # in this order, where long ids leave too little room
_NAME_WIDTH = _USER_WIDTH = 12  # that they are not cut below
_SUGGESTIONS_SHOWN = 10  # more would push the table off the screen
_COLOURS = ((0.25, Style(color="red")), (0.6, Style(color="yellow")))
_GOOD = Style(color="green")

_Cell = str | Use | None


class Report(NamedTuple):
    cluster: ClusterConfig
    subject: str
    jobs: JobEfficiency
    notes: Sequence[str] = ()
    has_failed: bool = False  # some runs could not be read

    def suggestions(self) -> list[Suggestion]:
        """None after a failure, since one that overlooks some runs could be too low."""
        return [] if self.has_failed else self.jobs.suggestions()

    def options(self, suggestion: Suggestion) -> str | None:
        return sizing.options(self.cluster.scheduler, suggestion.job, suggestion.request)


def print_text(report: Report, top: int | None) -> None:
    total, lines = report.jobs.total, report.jobs.lines(top)
    print_wrapped(f"{report.cluster.name}: {report.subject}", hang="  ")
    if lines:
        rows = [_row(line) for line in lines]
        rows.append({"Job": "Total", "Name": count_text(total.runs, "job"), **_ratios(total)})
        columns = [*_TEXTS, "Elapsed", "CPUs", *_RATIOS]
        if len({line.job.user for line in lines}) == 1:
            columns.remove("User")
        _print_table(columns, rows)
    else:
        print("Unknown, since the history could not be read." if report.has_failed else "None ran.")
    if total.service_units is not None and total.wasted_service_units is not None:
        print_wrapped(
            f"They cost {amount_text(total.service_units)} service units, and idle CPUs wasted"
            f" {amount_text(total.wasted_service_units)}."
        )
    if report.jobs.never_started:
        print(f"Not shown: {count_text(report.jobs.never_started, 'job')} that never started.")
    suggestions, most = report.suggestions(), top or _SUGGESTIONS_SHOWN
    for suggestion in suggestions[:most]:
        job = suggestion.job
        name = job.name or f"Job {job.array_id or job.id}"
        print()
        print_wrapped(f"{name} ({count_text(suggestion.runs, 'run')} of {job.user})", hang="    ")
        for sentence in _advice(suggestion, report.cluster.scheduler):
            print_wrapped(sentence, indent="  ")
    if len(suggestions) > most:
        print(f"\n{most:,} of {len(suggestions):,} suggestions are shown; --top N sets how many.")
    print()


def print_csv(reports: Sequence[Report], top: int | None) -> None:
    rows = (
        {"cluster": report.cluster.name, **_line_keys(line)}
        for report in reports
        for line in report.jobs.lines(top)
    )
    print_csv_records(_CSV_COLUMNS, rows)


def as_json(report: Report, top: int | None) -> dict[str, object]:
    is_known = report.jobs.total.runs or not report.has_failed
    return {
        "cluster": report.cluster.name,
        "notes": report.notes,
        "jobs": [_line_keys(line) for line in report.jobs.lines(top)] if is_known else None,
        "total": _sum_keys(report.jobs.total) if is_known else None,
        "suggestions": [_suggestion_keys(s, report.options(s)) for s in report.suggestions()[:top]],
    }


def _advice(suggestion: Suggestion, scheduler: str) -> Iterator[str]:
    for count, what in ((suggestion.timeouts, "time"), (suggestion.out_of_memory, "memory")):
        if count:
            yield f"{count_text(count, 'run')} ran out of {what}."
    yield f"Ask for {sizing.in_words(suggestion.request)}."
    if how := sizing.how_to_ask(scheduler, suggestion.job, suggestion.request):
        yield how
    savings = (
        (suggestion.saved_cpu_seconds, 3600, "CPU hours"),
        (suggestion.saved_byte_seconds, 3600 * sizing.GIB, "GiB hours"),
        (suggestion.saved_limit_seconds, 3600, "hours of time limits"),
    )
    if saved := [
        f"{amount_text(amount / unit)} {what}" for amount, unit, what in savings if amount
    ]:
        yield f"That would have saved {', '.join(saved)}."


def _row(line: Line) -> dict[str, _Cell]:
    job, runs = line.job, line.sums.runs
    return {
        "Job": printable(line.job_id if runs == 1 else f"{line.job_id} x{runs}"),
        "User": printable(job.user),
        "Name": printable(job.name),
        "State": line.state.replace("out_of_memory", "no memory"),
        "Elapsed": None if job.elapsed is None else duration_text(job.elapsed),
        "CPUs": None if job.cpus is None else str(job.cpus),
        **_ratios(line.sums),
    }


def _ratios(sums: Sums) -> dict[str, _Cell]:
    return dict(zip(_RATIOS, (sums.cpu, sums.memory, sums.gpu, sums.time), strict=True))


def _print_table(columns: Sequence[str], rows: Sequence[dict[str, _Cell]]) -> None:
    rows = [{column: column for column in columns}, *rows]
    widths = _fitted({c: max(cell_len(_text(row.get(c, ""))) for row in rows) for c in columns})
    console = Console()
    has_colour = console.is_terminal and console.color_system and not console.no_color
    for row in rows:
        cells = []
        for column, width in widths.items():
            text = _text(cell := row.get(column, ""))
            if cell_len(text) > width:
                text = set_cell_size(text, width - 1) + "+"
            text = set_cell_size(text, width) if column in _TEXTS else text.rjust(width)
            if has_colour and isinstance(cell, Use):
                text = next((c for below, c in _COLOURS if cell.ratio < below), _GOOD).render(text)
            cells.append(text)
        print("  ".join(cells))


def _fitted(widths: dict[str, int]) -> dict[str, int]:
    """Cuts names short, then leaves columns out. A job's id stays whole, to be copied."""
    least = widths | {"Name": min(widths["Name"], _NAME_WIDTH)}
    if "User" in widths:
        least["User"] = min(widths["User"], _USER_WIDTH)

    def room() -> int:
        return WIDTH - sum(least.values()) - 2 * (len(least) - 1)

    for column in _DISPENSABLE:
        if room() < 0:
            del least[column]
    for column in ("User", "Name"):
        if column in least:
            least[column] = min(widths[column], max(len(column), least[column] + room()))
    return least


def _text(cell: _Cell) -> str:
    return f"{cell.ratio:.0%}" if isinstance(cell, Use) else "-" if cell is None else cell


def _line_keys(line: Line) -> dict[str, object]:
    job = line.job
    return {
        "job_id": line.job_id,
        "name": job.name,
        "user": job.user,
        "account": job.account,
        "queue": job.queue,
        "state": line.state,
        "started": job.started,
        "ended": job.ended,
        "elapsed_seconds": job.elapsed,
        "time_limit_seconds": job.time_limit,
        "cpus": job.cpus,
        "memory_bytes": job.memory,
        "gpus": gpu_count(job),
        **_sum_keys(line.sums),
    }


def _sum_keys(sums: Sums) -> dict[str, object]:
    uses = {"cpu": sums.cpu, "memory": sums.memory, "gpu": sums.gpu, "time": sums.time}
    return {
        "jobs": sums.runs,
        **{f"{name}_efficiency": use.ratio if use else None for name, use in uses.items()},
        "service_units": sums.service_units,
        "wasted_service_units": sums.wasted_service_units,
    }


def _suggestion_keys(suggestion: Suggestion, options: str | None) -> dict[str, object]:
    request = suggestion.request
    return {
        "name": suggestion.job.name,
        "user": suggestion.job.user,
        "jobs": suggestion.runs,
        "timeouts": suggestion.timeouts,
        "out_of_memory": suggestion.out_of_memory,
        "cpus": request.cpus,
        "nodes": request.nodes,
        "memory_bytes": request.memory,
        "time_limit_seconds": request.time_limit,
        "options": options,
        "saved_cpu_seconds": suggestion.saved_cpu_seconds,
        "saved_memory_byte_seconds": suggestion.saved_byte_seconds,
        "saved_time_limit_seconds": suggestion.saved_limit_seconds,
    }
