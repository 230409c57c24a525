"""The report as one HTML page that needs no script and no other file."""

import math
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import date, datetime
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

from hpc_exporter.collection.run_reader import Gap
from hpc_exporter.render.html import render
from hpc_exporter.reports.usage import wording
from hpc_exporter.reports.usage.charts import Chart, Column, chart
from hpc_exporter.reports.usage.document import PAGE_COLUMNS, Query, Usage
from hpc_exporter.reports.usage.fullness import Fullness, Pool, offered
from hpc_exporter.reports.usage.sums import Sums
from hpc_exporter.reports.usage.tally import Row, Tally

_USUAL_TOP = 10
_SAME_SIZE = 0.02  # a cluster that changed by less needs no warning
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
        root=None,
        clusters=[_cluster(usage, query) for usage in documents],
        month=wording.month(tally),
        days=wording.days(tally),
        selected=query.in_words,
        is_demo=is_demo,
        made=f"{datetime.now(tally.zone):%F %H:%M}",
    )


def _cluster(usage: Usage, query: Query) -> dict[str, Any]:
    tally, top = usage.tally, query.top or _USUAL_TOP
    assert tally.loads
    accounts, users, queues = (tally.rows([c], None, c == "queue") for c in PAGE_COLUMNS)
    total, waited_in = tally.total.sums, [row for row in queues if row.sums.waits]
    # Many sites have no accounts, or just one.
    payer, payers = ("account", accounts) if len(accounts) > 1 else ("user", users)
    departments = tally.rows(["department"], with_waits=False)
    has_tree = {row.names for row in departments} != {row.names for row in accounts}
    shows_departments = (has_tree or "department" in usage.by) and not query.tree
    tree = usage.arranged(["account"], query.top) if query.tree else []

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
        "cpu_per_day": _per_day(usage, tally.loads.cpu_held),
        "gpu_per_day": _per_day(usage, tally.loads.gpu_held) if total.gpu_held else None,
        "left_out": _left_out(usage),
        "absent": [
            each.text
            for each in usage.missing
            if each.kind in ("unwatched", "unpriced") and each.text not in usage.problems
        ],
        "tree": [Entry(row.names[0] or wording.NO_NAME, row, row.sums.units) for row in tree],
        "departments": ranked(departments, lambda sums: sums.units) if shows_departments else [],
        "accounts": ranked(accounts, lambda sums: sums.units),
        "users": ranked(users, lambda sums: sums.units),
        "waits": _waits(total),
        "queues": _ranked(tally, waited_in, lambda sums: sums.jobs, top, shows_waits=True),
        "unused_cpu_hours": total.idle_cpu_hours,
        "unused_gpu_hours": total.idle_gpu_hours,
        "unused_cpus": wasted(lambda sums: sums.idle_cpu_hours or 0),
        "unused_gpus": wasted(lambda sums: sums.idle_gpu_hours or 0),
        "energy": wording.energy(usage),
        "energies": ranked(
            [row for row in payers if row.sums.joules], lambda sums: sums.joules or 0
        ),
        "purchase": None if query.in_words else _purchase(usage, queues, top),
        "payer": payer,
        "costs": {currency: cost_in(currency) for currency in sorted(total.costs)},
        "cost_bases": {currency: wording.cost_basis(usage, currency) for currency in total.costs},
    }


def _left_out(usage: Usage) -> list[str]:
    """Gaps are cut to the range: of a later one, only jobs that ran past its end matter."""
    tally, texts = usage.tally, []
    for (start, end), gap in zip(usage.gap_spans, usage.gaps, strict=True):
        first, last = (
            f"{datetime.fromtimestamp(moment, tally.zone):%F %H:%M}"
            for moment in (start, min(end, tally.span.end))
        )
        jobs = f"jobs that ended from {first} to {last}"
        if start >= tally.span.end:
            jobs = f"jobs that still ran at {last}"
        elif end > tally.span.end:
            jobs += ", or still ran then,"
        texts.append(f"{jobs} may be missing: {gap['cause']}")
    of_gaps = tuple(str(Gap(*span, "", "forgotten")) for span in usage.gap_spans)
    texts += (problem for problem in usage.problems if not problem.startswith(of_gaps))
    texts += (each.text for each in usage.missing if each.kind in ("accounts_below", "not_yours"))
    return list(dict.fromkeys(texts))


def _purchase(usage: Usage, queues: list[Row], top: int) -> dict[str, Any]:
    tally, nodes, seen = usage.tally, usage.nodes, usage.utilisation
    assert tally.loads
    seconds = 0 if usage.lacks_runs else tally.span.end - tally.span.start
    fullness = Fullness(tally.loads, nodes, seconds)
    tables = {
        "Queue": list(fullness.of_queues({row.names[0]: row.sums for row in queues})),
        "GPU type": list(fullness.of_gpu_types()),
    }

    def lines(pools: list[Pool]) -> list[tuple[Pool, float | None, float | None]]:
        pools.sort(key=lambda pool: (-pool.fullest[0], -len(pool.waits), pool.name))
        waited = ((pool, pool.waits.percentiles(50, 90)) for pool in pools[:top])
        return [(pool, median, p90) for pool, (median, p90) in waited]

    then = {"CPUs": seen.mean_cpus, "GPUs": seen.mean_gpus} if seen and nodes else {}
    sizes = [(name, mean, offered(nodes, name)) for name, mean in then.items() if mean]
    return {
        "tables": [(what, lines(pools), len(pools)) for what, pools in tables.items() if pools],
        "has_gpus": bool(tables["GPU type"]),
        "resized": [size for size in sizes if not math.isclose(*size[1:], rel_tol=_SAME_SIZE)],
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
        row = tally.row_of((), [entry.row.sums for entry in others], shows_waits)
        name = f"{len(others):,} more"
        entries[top:] = [Entry(name, row, sum(e.value for e in others), True)]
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
