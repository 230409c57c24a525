"""The report as one HTML page that needs no script and no other file."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Sequence
from datetime import date, datetime
from functools import partial
from itertools import groupby
from typing import Any, NamedTuple

from jinja2 import Environment, PackageLoader, StrictUndefined

from hpc_exporter import __version__
from hpc_exporter.render.text import printable
from hpc_exporter.reports.usage import wording
from hpc_exporter.reports.usage.charts import Chart, Column, chart
from hpc_exporter.reports.usage.report import Report, Row
from hpc_exporter.reports.usage.sums import Sums

COLUMNS = ("account", "user", "queue")  # by which the page groups

_USUAL_TOP = 10
# Each with the wait at which it ends.
_WAITS = {"under 1 min": 60, "1 to 10 min": 600, "10 to 60 min": 3600, "1 to 6 h": 6 * 3600}
_WAITS |= {"6 to 24 h": 86400, "a day or more": 1 << 62}


class Entry(NamedTuple):
    name: str
    row: Row
    value: float  # by which it is ranked
    is_rest: bool = False


def render(reports: Sequence[Report], top: int | None, is_demo: bool) -> str:
    environment = Environment(
        loader=PackageLoader(__package__, "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    for show in (wording.amount, wording.percent, wording.money, wording.duration, printable):
        environment.filters[show.__name__] = show
    question = reports[0].question
    return environment.get_template("page.html.j2").render(
        clusters=[_cluster(report, top or _USUAL_TOP) for report in reports],
        month=wording.month(question),
        days=wording.days(question),
        selected=wording.selected(question.selection),
        is_demo=is_demo,
        made=f"{datetime.now(question.zone):%F %H:%M} by hpc-exporter {__version__}",
    )


def _cluster(report: Report, top: int) -> dict[str, Any]:
    accounts, users, queues = (report.rows([column]) for column in COLUMNS)
    total, waited_in = report.total.sums, [row for row in queues if row.sums.waits]
    # Many sites have no accounts, or just one.
    payer, payers = ("account", accounts) if len(accounts) > 1 else ("user", users)

    def ranked(rows: list[Row], value: Callable[[Sums], float]) -> list[Entry]:
        return _ranked(report, rows, value, top)

    def cost_in(currency: str) -> list[Entry]:
        billed = [row for row in payers if currency in row.sums.costs]
        return ranked(billed, lambda sums: sums.costs[currency])

    def wasted(value: Callable[[Sums], float]) -> list[Entry]:
        return ranked([row for row in users if value(row.sums)], value)

    return {
        "report": report,
        "user_count": len(users),
        "utilisation": wording.utilisation(report),
        "cpu_per_day": _per_day(report, report.tally.cpu_held),
        "gpu_per_day": _per_day(report, report.tally.gpu_held) if total.gpu_held else None,
        "accounts": ranked(accounts, lambda sums: sums.unit_seconds),
        "users": ranked(users, lambda sums: sums.unit_seconds),
        "waits": _waits(total),
        "queues": _ranked(report, waited_in, lambda sums: sums.jobs, top, shows_waits=True),
        "unused_cpu_hours": _unused_cpu_hours(total),
        "unused_gpu_hours": _unused_gpu_hours(total),
        "unused_cpus": wasted(_unused_cpu_hours),
        "unused_gpus": wasted(_unused_gpu_hours),
        "payer": payer,
        "costs": {currency: cost_in(currency) for currency in sorted(total.costs)},
        "cost_bases": {currency: wording.cost_basis(report, currency) for currency in total.costs},
    }


def _ranked(
    report: Report,
    rows: list[Row],
    value: Callable[[Sums], float],
    top: int,
    shows_waits: bool = False,
) -> list[Entry]:
    """The largest, and then all the others as one."""
    entries = [Entry(row.names[0] or wording.NO_NAME, row, value(row.sums)) for row in rows]
    entries.sort(key=lambda entry: -entry.value)
    if others := entries[top:]:
        sums = Sums()
        for entry in others:
            sums.add(entry.row.sums)
        if not shows_waits:  # their median takes a sort of nearly all runs
            del sums.waits[:]
        name = f"{len(others):,} more"
        entries[top:] = [Entry(name, report.row_of((), sums), sum(e.value for e in others), True)]
    return entries


def _unused_cpu_hours(sums: Sums) -> float:
    return max(0, sums.cpu_measured - sums.cpu_used) / 3600


def _unused_gpu_hours(sums: Sums) -> float:
    return max(0, sums.gpu_measured - sums.gpu_used) / 3600


def _per_day(report: Report, seconds: Sequence[float]) -> Chart:
    columns, (start, end) = [], report.question.span
    pairs = zip(report.tally.stretches, seconds, strict=True)
    for text, group in groupby(pairs, lambda pair: pair[0].day):
        stretches, held = zip(*group, strict=True)
        day = date.fromisoformat(text)
        is_whole = not any(
            gap.start < stretches[-1].end and gap.end > stretches[0].start for gap in report.gaps
        )
        label = f"{day.day} {day:%b}" if end - start <= 366 * 86400 else text
        columns.append(Column(label, sum(held) / 3600, is_whole))
    return chart(columns)


def _waits(total: Sums) -> list[Column]:
    counts = Counter(map(partial(bisect_right, list(_WAITS.values())), total.waits))
    return [Column(name, counts[place]) for place, name in enumerate(_WAITS)]
