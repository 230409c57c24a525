"""The report as tables for a terminal of 80 columns."""

from collections.abc import Sequence
from typing import NamedTuple

from rich.cells import cell_len

from hpc_exporter.render.text import printable
from hpc_exporter.reports.usage import wording
from hpc_exporter.reports.usage.report import Report, Row
from hpc_exporter.reports.usage.wording import amount, duration, money, percent

_WIDTH, _GAP = 80, 2
_LEAST_ROOM = 24  # for figures; names that leave less are not cut, but widen the table

Column = list[str]  # its heading, and then its cells


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]


def tables(report: Report, by: Sequence[str], top: int | None) -> list[Table]:
    """One table if that fits; else the figures are spread over several, each with the names."""
    rows = report.rows(by, top)
    whole = ("total" if top is None or len(rows) < top else "all", *[""] * (len(by) - 1))
    names = [
        [column, *(printable(row.names[place]) or wording.NO_NAME for row in rows), whole[place]]
        for place, column in enumerate(by)
    ]
    rows.append(report.total)
    room = max(_LEAST_ROOM, _WIDTH + _GAP - _width(names))
    use, quality = _known(_use(rows)), _known(_quality(rows))
    title = wording.title(report)
    if _width(use + quality) <= room:
        parts = [(title, use + quality)]
    else:
        parts = [("Use, continued" if n else title, p) for n, p in enumerate(_split(use, room))]
        parts += [("Efficiency and waits", part) for part in _split(quality, room)]
    found = []
    for heading, columns in parts:
        header, *lines = zip(*names, *columns, strict=True)
        found.append(Table(heading, header, lines))
    return found


def _use(rows: list[Row]) -> list[Column]:
    total = rows[-1].sums
    gpu_hours = ["GPU h", *(amount(row.figures.gpu_hours) for row in rows)]
    return [
        ["jobs", *(f"{row.figures.jobs:,}" for row in rows)],
        ["CPU h", *(amount(row.figures.cpu_hours) for row in rows)],
        *([gpu_hours] if total.gpu_held else []),
        ["units", *(amount(row.figures.service_units) for row in rows)],
        ["share", *(percent(row.share) for row in rows)],
        *(
            [name, *(money(row.sums.costs.get(name)) for row in rows)]
            for name in sorted(total.costs)
        ),
    ]


def _quality(rows: list[Row]) -> list[Column]:
    return [
        ["CPU eff", *(percent(row.figures.cpu_efficiency) for row in rows)],
        ["mem eff", *(percent(row.figures.memory_efficiency) for row in rows)],
        ["GPU eff", *(percent(row.figures.gpu_efficiency) for row in rows)],
        ["median wait", *(duration(row.figures.wait_median_seconds) for row in rows)],
        ["p90 wait", *(duration(row.figures.wait_p90_seconds) for row in rows)],
    ]


def _known(columns: list[Column]) -> list[Column]:
    return [column for column in columns if column[-1] != wording.UNKNOWN]


def _width(columns: list[Column]) -> int:
    return sum(max(map(cell_len, column)) + _GAP for column in columns)


def _split(columns: list[Column], room: int) -> list[list[Column]]:
    parts: list[list[Column]] = []
    for column in columns:
        if not parts or _width([*parts[-1], column]) > room:
            parts.append([])
        parts[-1].append(column)
    return parts
