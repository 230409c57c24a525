"""What `usage` is asked, and its answer: one cluster's runs and capacity over a range."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from typing import Any

from msgspec import Struct, field

from hpc_collectors import spans
from hpc_collectors.spans import Span
from hpc_exporter.config.schema import ClusterConfig
from hpc_exporter.config.strict_yaml import not_one_of
from hpc_exporter.ledger.capacity import Resources, Watched
from hpc_exporter.render.text import count_text
from hpc_exporter.reports.query import DaysQuery, days, end_option, option, start_option, top_option
from hpc_exporter.reports.report import Document
from hpc_exporter.reports.usage.sums import ratio
from hpc_exporter.reports.usage.tally import OWNERS, PERIODS, Tally
from hpc_exporter.view.view import Runs, View

PLACES = 6  # of a figure; a second of one CPU still shows
PAGE_COLUMNS = ("account", "user", "queue")  # by which the page groups

_COLUMNS = (*OWNERS, *PERIODS)


def _columns(text: str) -> list[str]:
    names = text.lower().replace(",", " ").split()
    for name in names or [text]:
        if name not in _COLUMNS:
            raise ValueError(not_one_of("column", name, _COLUMNS))
    return names


@dataclass(frozen=True, kw_only=True)
class Query(DaysQuery):
    start: date | None = start_option("the 1st of --end's month")
    end: date | None = end_option("last month's last; today with -s")
    by: tuple[str, ...] = option(
        (),
        f"a row for each {', '.join(_COLUMNS)}; several with commas (default: account)",
        "COLUMNS",
        _columns,
    )
    top: int | None = top_option("rows by service units")
    for_page: bool = False  # also sums what the page shows

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(self.by or ["account"]))


class Utilisation(Struct):
    """Parts of all CPU and GPU time there was while the daemon watched; None without GPUs."""

    watched_seconds: int
    cpu_allocated: float | None
    cpu_unavailable: float | None
    gpu_allocated: float | None
    gpu_unavailable: float | None


class Usage(Document, kw_only=True):
    start: str
    end: str
    by: list[str]
    # A row has one currency, so a group with costs in two has two rows, each with its own jobs.
    rows: list[dict[str, Any]]
    total: dict[str, Any] | None  # None if no run was found, though there may have been some
    utilisation: Utilisation | None
    gaps: list[dict[str, str]]
    problems: list[str]  # whatever makes the figures too low, the gaps included
    tally: Tally = field(name="_tally")
    gap_spans: list[Span] = field(name="_gap_spans")
    settings: ClusterConfig = field(name="_settings")


def build(view: View, query: Query) -> Usage:
    span, zone, cluster = _span(view, query), query.zone(view), view.now.cluster
    watched, by = view.watched(span), query.columns
    tally = Tally(
        view.tariff,
        span,
        zone,
        columns=(*by, *PAGE_COLUMNS) if query.for_page else by,
        watched=spans.joined(each.span for each in watched),
        per_day=query.for_page,
    )
    runs = view.runs(span, query.selection, running=True)
    tally.add_all(runs)
    if tally.unsized:
        jobs = count_text(tally.unsized, "job")
        view.lacks("unreadable", f"the hours leave out {jobs} without a known size or run time")
    if tally.unpriced:
        jobs = count_text(tally.unpriced, "job")
        view.lacks("unpriced", f"the cost leaves out {jobs} without a price")
    missing = view.missing(query.selection)
    problems = [each.text for each in missing if each.hides_runs or each.kind == "unpriced"]
    if not (cluster.azure or cluster.price_per_service_unit):
        cause = "the config has neither `price_per_service_unit` nor `azure`"
        view.lacks("unpriced", f"there is no cost: {cause}")
    view.lacks_gpu_use(tally.without_gpu_use)

    def moment(seconds: int) -> str:
        return datetime.fromtimestamp(seconds, zone).isoformat()

    total = tally.total.figures._asdict() | {"costs": _rounded(tally.total.sums.costs)}
    return Usage(
        start=moment(span.start),
        end=moment(span.end),
        by=by,
        rows=list(_rows(tally, query)),
        total=None if tally.is_empty and problems else _rounded(total),
        utilisation=_utilisation(view, query, tally, watched, runs),
        gaps=[
            {"start": moment(g.start), "end": moment(g.end), "cause": g.cause} for g in runs.gaps
        ],
        problems=problems,
        tally=tally,
        gap_spans=[Span(gap.start, gap.end) for gap in runs.gaps],
        settings=cluster,
    )


def _span(view: View, query: Query) -> Span:
    first, last, now, zone = query.start, query.end, int(view.now.now), query.zone(view)
    if first is None:
        today = datetime.fromtimestamp(now, zone).date()
        last = last or today.replace(day=1) - timedelta(days=1)
        first = min(last, today).replace(day=1)
    return days(first, last, now, zone)


def _rows(tally: Tally, query: Query) -> Iterator[dict[str, Any]]:
    by = query.columns
    rows = tally.rows((*by, "currency"))
    if query.top:  # the same groups as in the table, each with all its currencies
        largest = {row.names for row in tally.rows(by, query.top)}
        rows = [row for row in rows if row.names[:-1] in largest]
    for row in rows:
        *names, currency = row.names
        cost = row.sums.costs.get(currency)
        yield _rounded(
            dict(zip(by, names, strict=True))
            | row.figures._asdict()
            | {"share": row.share, "cost": cost, "currency": None if cost is None else currency}
        )


def _utilisation(
    view: View, query: Query, tally: Tally, watched: list[Watched], runs: Runs
) -> Utilisation | None:
    if not watched:
        view.lacks("unwatched", "there is no utilisation: no ledger has the cluster's size then")
        return None
    # A run that ended before the daemon began to watch held nothing in the watched time.
    is_hidden = any(missing.kind == "hidden" for missing in view.missing(query.selection))
    if not view.now.queue or is_hidden or any(g.end > watched[0].span.start for g in runs.gaps):
        view.lacks("unwatched", "there is no utilisation, since jobs of that time may be missing")
        return None
    offered = Resources(*map(sum, zip(*(each.seconds for each in watched), strict=True)))
    places = [place for place, stretch in enumerate(tally.stretches) if stretch.is_watched]
    parts = (
        ratio(sum(tally.cpu_held[place] for place in places), offered.cpus),
        ratio(offered.unavailable_cpus, offered.cpus),
        ratio(sum(tally.gpu_held[place] for place in places), offered.gpus),
        ratio(offered.unavailable_gpus, offered.gpus),
    )
    seconds = spans.seconds(each.span for each in watched)
    return Utilisation(seconds, *(part and round(part, PLACES) for part in parts))


def _rounded(record: dict[str, Any]) -> dict[str, Any]:
    return {k: round(v, PLACES) if isinstance(v, float) else v for k, v in record.items()}
