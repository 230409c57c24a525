"""The report as one HTML page that needs no script and no other file."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import date, datetime
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

from hpc_exporter.render.html import render
from hpc_exporter.reports.usage import wording
from hpc_exporter.reports.usage.charts import Chart, Column, chart
from hpc_exporter.reports.usage.document import PAGE_COLUMNS, Query, Usage
from hpc_exporter.reports.usage.sums import Sums
from hpc_exporter.reports.usage.tally import Row, Tally

_USUAL_TOP = 10
# Each with the wait at which it ends.
_WAITS = {"under 1 min": 60, "1 to 10 min": 600, "10 to 60 min": 3600, "1 to 6 h": 6 * 3600}
_WAITS |= {"6 to 24 h": 86400, "a day or more": 1 << 62}


class Entry(NamedTuple):
    name: str
    row: Row
    value: float  # by which it is ranked
    is_rest: bool = False


def page(documents: Sequence[Usage], query: Query, is_demo: bool) -> str:
    """The query must have been `for_page`."""
    tally = documents[0].tally
    return render(
        "hpc_exporter.reports.usage",
        "page.html.j2",
        clusters=[_cluster(usage, query) for usage in documents],
        month=wording.month(tally),
        days=wording.days(tally),
        selected=query.in_words,
        is_demo=is_demo,
        made=f"{datetime.now(tally.zone):%F %H:%M}",
    )


def _cluster(usage: Usage, query: Query) -> dict[str, Any]:
    tally, top = usage.tally, query.top or _USUAL_TOP
    accounts, users, queues = (tally.rows([column]) for column in PAGE_COLUMNS)
    total, waited_in = tally.total.sums, [row for row in queues if row.sums.waits]
    # Many sites have no accounts, or just one.
    payer, payers = ("account", accounts) if len(accounts) > 1 else ("user", users)

    def ranked(rows: list[Row], value: Callable[[Sums], float]) -> list[Entry]:
        return _ranked(tally, rows, value, top)

    def cost_in(currency: str) -> list[Entry]:
        billed = [row for row in payers if currency in row.sums.costs]
        return ranked(billed, lambda sums: sums.costs[currency])

    def wasted(value: Callable[[Sums], float]) -> list[Entry]:
        return ranked([row for row in users if value(row.sums)], value)

    return {
        "report": usage,
        "user_count": len(users),
        "utilisation": wording.utilisation(usage, query),
        "cpu_per_day": _per_day(usage, tally.cpu_held),
        "gpu_per_day": _per_day(usage, tally.gpu_held) if total.gpu_held else None,
        "accounts": ranked(accounts, lambda sums: sums.units),
        "users": ranked(users, lambda sums: sums.units),
        "waits": _waits(total),
        "queues": _ranked(tally, waited_in, lambda sums: sums.jobs, top, shows_waits=True),
        "unused_cpu_hours": total.idle_cpu_hours,
        "unused_gpu_hours": total.idle_gpu_hours,
        "unused_cpus": wasted(lambda sums: sums.idle_cpu_hours or 0),
        "unused_gpus": wasted(lambda sums: sums.idle_gpu_hours or 0),
        "payer": payer,
        "costs": {currency: cost_in(currency) for currency in sorted(total.costs)},
        "cost_bases": {currency: wording.cost_basis(usage, currency) for currency in total.costs},
    }


def _ranked(
    tally: Tally,
    rows: list[Row],
    value: Callable[[Sums], float],
    top: int,
    shows_waits: bool = False,
) -> list[Entry]:
    """The largest, and then all the others as one."""
    entries = [Entry(row.names[0] or wording.NO_NAME, row, value(row.sums)) for row in rows]
    entries.sort(key=lambda entry: -entry.value)
    if others := entries[top:]:
        sums = Sums.of_groups([entry.row.sums for entry in others])
        if not shows_waits:  # their median takes a sort of nearly all runs
            del sums.waits[:]
        name = f"{len(others):,} more"
        entries[top:] = [Entry(name, tally.row_of((), [sums]), sum(e.value for e in others), True)]
    return entries


def _per_day(usage: Usage, seconds: Sequence[float]) -> Chart:
    columns, (start, end) = [], usage.tally.span
    pairs = zip(usage.tally.stretches, seconds, strict=True)
    for text, group in groupby(pairs, lambda pair: pair[0].day):
        stretches, held = zip(*group, strict=True)
        day = date.fromisoformat(text)
        is_whole = not any(
            gap.start < stretches[-1].span.end and gap.end > stretches[0].span.start
            for gap in usage.gap_spans
        )
        label = f"{day.day} {day:%b}" if end - start <= 366 * 86400 else text
        columns.append(Column(label, sum(held) / 3600, is_whole))
    return chart(columns)


def _waits(total: Sums) -> list[Column]:
    counts = Counter(map(partial(bisect_right, list(_WAITS.values())), total.waits))
    return [Column(name, counts[place]) for place, name in enumerate(_WAITS)]
