"""The report as tables and sentences for a terminal."""

from collections.abc import Iterator

from hpc_exporter.render.layout import Block, Paragraph, Table
from hpc_exporter.render.tables import Column, split_to_fit
from hpc_exporter.render.text import (
    UNKNOWN,
    figure_text,
    money_text,
    percent_text,
    printable,
    wait_text,
)
from hpc_exporter.reports.usage import wording
from hpc_exporter.reports.usage.document import Query, Usage
from hpc_exporter.reports.usage.tally import Row


def layout(usage: Usage, query: Query) -> Iterator[Block]:
    title = f"{usage.cluster}: {wording.days(usage.tally)}"
    if usage.tally.is_empty:
        yield from (title, "No jobs ran." if usage.total else "No jobs could be found.", "")
    else:
        yield from _tables(usage, title, query)
    notes = [query.in_words, wording.utilisation(usage, query)]
    notes += (wording.cost_basis(usage, name) for name in sorted(usage.tally.total.sums.costs))
    notes.append(wording.energy(usage))
    if any(notes):
        yield from map(Paragraph, filter(None, notes))
        yield ""


def _tables(usage: Usage, title: str, query: Query) -> Iterator[Table]:
    """One table if that fits; else the figures are spread over several, each with the names."""
    by, top, rows = usage.by, query.top, usage.arranged(usage.by, query.top)
    whole = ("total" if top is None or len(rows) < top else "all", *[""] * (len(by) - 1))

    def name(row: Row, place: int) -> str:
        if query.tree and by[place] == "user":  # an account's own row has none
            return printable(row.names[place])
        indent = "  " * len(row.above) * (by[place] == "account")
        return indent + (printable(row.names[place]) or wording.NO_NAME)

    names = [
        [column, *(name(row, place) for row in rows), whole[place]]
        for place, column in enumerate(by)
    ]
    rows.append(usage.tally.total)
    use, energy, quality = _known(_use(rows)), _known(_energy(rows)), _known(_quality(rows))
    parts = [(title, columns) for columns in split_to_fit(names, use + energy + quality)]
    if parts[1:]:
        parts = [
            ("Use, continued" if n else title, p) for n, p in enumerate(split_to_fit(names, use))
        ]
        parts += [("Energy", part) for part in split_to_fit(names, energy)]
        parts += [("Efficiency and waits", part) for part in split_to_fit(names, quality)]
    for heading, columns in parts:
        header, *lines = zip(*columns, strict=True)
        yield Table(heading, header, lines, left=range(len(by)))


def _use(rows: list[Row]) -> list[Column]:
    total = rows[-1].sums
    gpu_hours = ["GPU h", *(figure_text(row.figures.gpu_hours) for row in rows)]
    return [
        ["jobs", *(f"{row.figures.jobs:,}" for row in rows)],
        ["CPU h", *(figure_text(row.figures.cpu_hours) for row in rows)],
        *([gpu_hours] if total.gpu_held else []),
        ["mem GiB h", *(figure_text(row.figures.memory_gib_hours) for row in rows)],
        ["units", *(figure_text(row.figures.service_units) for row in rows)],
        ["share", *(percent_text(row.share) for row in rows)],
        *([c, *(money_text(row.sums.costs.get(c)) for row in rows)] for c in sorted(total.costs)),
    ]


def _energy(rows: list[Row]) -> list[Column]:
    return [
        ["kWh", *(figure_text(row.figures.energy_kwh) for row in rows)],
        ["measured", *(percent_text(row.figures.energy_measured) for row in rows)],
        ["kg CO2", *(figure_text(row.figures.co2_kg) for row in rows)],
    ]


def _quality(rows: list[Row]) -> list[Column]:
    return [
        ["CPU eff", *(percent_text(row.figures.cpu_efficiency) for row in rows)],
        ["mem eff", *(percent_text(row.figures.memory_efficiency) for row in rows)],
        ["GPU eff", *(percent_text(row.figures.gpu_efficiency) for row in rows)],
        ["median wait", *(wait_text(row.figures.wait_median_seconds) for row in rows)],
        ["p90 wait", *(wait_text(row.figures.wait_p90_seconds) for row in rows)],
    ]


def _known(columns: list[Column]) -> list[Column]:
    return [column for column in columns if column[-1] != UNKNOWN]
