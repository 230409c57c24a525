"""The runs as a table of their main columns, with their sums after it."""

from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache

from hpc_exporter.render.layout import Block, LongTable
from hpc_exporter.render.text import UNKNOWN, count_text, duration_text, figure_text, money_text
from hpc_exporter.reports.runs.document import Query, Runs

_HEADER = ("job", "user", "queue", "ended", "elapsed", "CPUs", "GPUs", "reason", "name")
_MINUTE = slice(len("2026-"), len("2026-11-01T10:00"))
_duration_text = lru_cache(maxsize=16384)(duration_text)


def layout(document: Runs, query: Query) -> Iterator[Block]:
    count, cpu_hours, gpu_hours = 0, 0.0, 0.0
    costs: dict[str, float] = defaultdict(float)

    def rows() -> Iterator[tuple[str, ...]]:
        nonlocal count, cpu_hours, gpu_hours
        for run in document.runs:
            count += 1
            cpu_hours += run.cpu_hours or 0
            gpu_hours += run.gpu_hours or 0
            if run.currency:
                costs[run.currency] += run.cost or 0
            elapsed = run.elapsed_seconds if run.started else None
            yield (
                run.job_id,
                run.user,
                run.queue,
                (run.ended or UNKNOWN)[_MINUTE].replace("T", " "),
                UNKNOWN if elapsed is None else _duration_text(elapsed),
                UNKNOWN if run.cpus is None else str(run.cpus),
                str(run.gpus),
                run.reason,
                run.name,
            )

    start, end = (moment[:16].replace("T", " ") for moment in (document.start, document.end))
    yield f"{document.cluster}: runs that ended from {start} to {end} ({document.end[19:]})"
    yield LongTable(_HEADER, rows(), left=(0, 1, 2, 3, 7, 8))
    sums = [
        count_text(count, "run"),
        f"{figure_text(cpu_hours)} CPU hours",
        f"{figure_text(gpu_hours)} GPU hours",
        *(f"{money_text(amount)} {currency}" for currency, amount in sorted(costs.items())),
    ]
    yield f"{', '.join(sums)}." if count else "None."
    yield ""
