"""`balance` on a terminal: a table for each kind of grant and period."""

from collections.abc import Iterator

from hpc_exporter.analysis.balance import Balance, Outlook
from hpc_exporter.analysis.spending import FEWEST_PACE_DAYS, PACE_DAYS
from hpc_exporter.render.layout import Block, Paragraph, Table
from hpc_exporter.render.text import UNKNOWN, figure_text, percent_text
from hpc_exporter.reports.balance.document import Balances, Query

_SOURCES = {"scheduler": "Slurm's budgets", "config": "allocations", "azure": "Azure budgets"}
_HEADER = ("account", "granted", "used", "committed", "left", "pace", "runs out")
_OUTLOOKS: dict[Outlook, tuple[str, str]] = {
    "spent": ("spent", ""),
    "lasts": ("lasts", f"at the pace of the last {PACE_DAYS} days"),
    "decays": ("decays", "use decays faster than it grows"),
    "too_early": ("too early", f"a forecast needs use from {FEWEST_PACE_DAYS} days ago or more"),
    "unknown": (UNKNOWN, ""),
    "ended": ("ended", ""),
    "not_begun": ("not begun", ""),
}


def layout(balances: Balances, query: Query) -> Iterator[Block]:
    if not (rows := balances.rows):
        names = ", ".join(sorted(balances.whose.users) + sorted(balances.whose.accounts))
        found = f"{balances.cluster}: found no budget or allocation"
        yield f"{found} for {names}; --all shows everybody's." if names else f"{found}."
        return
    tables: dict[str, list[Balance]] = {}
    for row in rows:
        tables.setdefault(_title(row), []).append(row)
    for title, some in tables.items():
        cells = [_cells(row) for row in some]
        yield Table(f"{balances.cluster}: {title}", _HEADER, cells, left=(0, 6))
    yield from (_who_used(row) for row in rows if row.users)
    yield from map(Paragraph, [*balances.notes, " ".join(_legend(rows))])
    yield ""


def _title(row: Balance) -> str:
    period = f", {row.first} to {row.last}" if row.first else ""
    return f"{_SOURCES[row.source]} of {row.unit}{period}"


def _holder(row: Balance) -> str:
    if row.qos:
        return f"QOS {row.qos}"
    return f"{row.user} in " * bool(row.user) + row.account + f" on {row.queue}" * bool(row.queue)


def _cells(row: Balance) -> list[str | None]:
    left = "-" * ((row.left or 0) < 0) + figure_text(row.left and abs(row.left))
    is_bound = row.used is not None and not row.complete
    return [
        _holder(row),
        figure_text(row.granted),
        ">" * is_bound + figure_text(row.used),
        figure_text(row.committed),
        "<" * is_bound + left,
        percent_text(row.pace),
        row.runs_out if row.outlook == "runs_out" else _OUTLOOKS[row.outlook][0],
    ]


def _who_used(row: Balance) -> Table:
    cells = [
        (part.user, part.account, figure_text(part.used), percent_text(part.used / row.used))
        for part in row.users or ()
        if row.used
    ]
    title = f"Who used {row.account}: {_title(row)}"
    return Table(title, ("user", "account", "used", "share"), cells, left=(0, 1))


def _legend(rows: list[Balance]) -> Iterator[str]:
    yield "Committed is what running jobs may still take."
    if any(row.pace is not None for row in rows):
        yield "A pace of 100% keeps step with the calendar."
    for outlook, (word, meaning) in _OUTLOOKS.items():
        if meaning and any(row.outlook == outlook for row in rows):
            yield f'"{word.capitalize()}": {meaning}.'
    if any(row.source != "scheduler" and not row.complete for row in rows):
        yield "Where jobs of the period may be missing, more may be used, and nothing is forecast."
