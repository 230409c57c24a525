"""What `usage` is asked, and its answer: one cluster's runs and capacity over a range."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import partial
from typing import Any

from msgspec import Struct, field

from hpc_collectors import spans
from hpc_collectors.packed import unpacked
from hpc_collectors.records import Node
from hpc_collectors.spans import Span
from hpc_exporter.analysis.account_tree import AccountTree
from hpc_exporter.config.accounts import ROOT
from hpc_exporter.config.schema import ClusterConfig
from hpc_exporter.config.strict_yaml import not_one_of
from hpc_exporter.ledger.capacity import Resources, Watched
from hpc_exporter.ledger.runs import Hint
from hpc_exporter.render.text import count_text, percent_text
from hpc_exporter.reports.departments import DepartmentQuery
from hpc_exporter.reports.query import days, end_option, option, start_option, top_option
from hpc_exporter.reports.report import Document
from hpc_exporter.reports.usage.columns import COLUMNS
from hpc_exporter.reports.usage.digested import Summer
from hpc_exporter.reports.usage.tally import Row, Tally
from hpc_exporter.reports.usage.tree import tree_rows
from hpc_exporter.view.snapshot import records
from hpc_exporter.view.view import Runs, View

PLACES = 6  # of a figure; a second of one CPU still shows
PAGE_COLUMNS = ("account", "user", "queue")  # by which the page groups

Arranged = Callable[[Sequence[str], int | None], list[Row]]  # `Tally.rows`, or that as a tree


def _columns(text: str) -> list[str]:
    names = text.lower().replace(",", " ").split()
    for name in names or [text]:
        if name not in COLUMNS:
            raise ValueError(not_one_of("column", name, COLUMNS))
    return names


@dataclass(frozen=True, kw_only=True)
class Query(DepartmentQuery):
    start: date | None = start_option("the 1st of --end's month")
    end: date | None = end_option("last month's last; today with -s")
    by: tuple[str, ...] = option(
        (),
        f"a row for each {', '.join(COLUMNS)}; several with commas (default: account)",
        "COLUMNS",
        _columns,
    )
    tree: bool = option(False, "show every account with the total of all below it")
    top: int | None = top_option("rows by service units")
    for_page: bool = False  # also sums what the page shows

    @property
    def columns(self) -> list[str]:
        by = list(dict.fromkeys(self.by or ["account"]))
        if self.tree and "account" not in by:
            by.insert(by.index("user") if "user" in by else len(by), "account")
        return by


class Utilisation(Struct):
    """Parts of all CPU and GPU time there was, while that is known; None without GPUs."""

    watched_seconds: int
    cpu_allocated: float | None
    cpu_unavailable: float | None
    gpu_allocated: float | None
    gpu_unavailable: float | None
    mean_cpus: float = field(name="_mean_cpus")
    mean_gpus: float = field(name="_mean_gpus")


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
    arranged: Arranged = field(name="_arranged")
    lacks_runs: bool = field(name="_lacks_runs")
    nodes: list[Node] = field(name="_nodes")  # today's, if the page needs them


def build(view: View, query: Query) -> Usage:
    span, zone, cluster = _span(view, query), query.zone(view), view.now.cluster
    watched, by = view.watched(span), query.columns
    tally = Tally(
        view,
        span,
        zone,
        columns=(*by, *PAGE_COLUMNS) if query.for_page else by,
        watched=spans.joined(each.span for each in watched),
        for_page=query.for_page,
    )
    who = query.selected(view)
    summer = Summer(tally, unpacked(records(view.now.queue)))
    # On Azure each run has its own price.
    runs = view.runs(span, who, running=True, hint=Hint(summer=None if cluster.azure else summer))
    tally.add_all(runs)
    summer.finish()
    tally.price_sums()
    arranged = partial(tree_rows, tally, who.accounts) if query.tree else tally.rows
    rows = list(_rows(arranged, query, tally))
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
    if (sums := tally.total.sums).with_energy and sums.cpu_without_energy:
        part = percent_text(sums.cpu_without_energy / sums.cpu_held)
        cause = "it was not measured, and their queues have no watts"
        view.lacks(
            "unmeasured", f"the energy of jobs with {part} of the CPU hours is unknown: {cause}"
        )
    # Read only now, since no figure is too low for want of the tree.
    query.note_accounts_below(view)
    if query.for_page:
        tally.accounts()

    def moment(seconds: int) -> str:
        return datetime.fromtimestamp(seconds, zone).isoformat()

    total = tally.total.figures._asdict() | {"costs": _rounded(tally.total.sums.costs)}
    return Usage(
        start=moment(span.start),
        end=moment(span.end),
        by=by,
        rows=rows,
        total=None if tally.is_empty and problems else _rounded(total),
        utilisation=_utilisation(view, query, tally, watched, runs),
        gaps=[
            {"start": moment(g.start), "end": moment(g.end), "cause": g.cause} for g in runs.gaps
        ],
        problems=problems,
        tally=tally,
        gap_spans=[Span(gap.start, gap.end) for gap in runs.gaps],
        settings=cluster,
        arranged=arranged,
        nodes=records(view.now.nodes) if query.for_page and not query.in_words else [],
        lacks_runs=_may_lack_runs(view, query, runs, span.start),
    )


def _span(view: View, query: Query) -> Span:
    first, last, now, zone = query.start, query.end, int(view.now.now), query.zone(view)
    if first is None:
        today = datetime.fromtimestamp(now, zone).date()
        last = last or today.replace(day=1) - timedelta(days=1)
        first = min(last, today).replace(day=1)
    return days(first, last, now, zone)


def _rows(arranged: Arranged, query: Query, tally: Tally) -> Iterator[dict[str, Any]]:
    by = query.columns
    rows = arranged((*by, "currency"), None)
    if query.top:  # the same groups as in the table, each with all its currencies
        largest = {row.names for row in arranged(by, query.top)}
        rows = [row for row in rows if row.names[:-1] in largest]
    for row in rows:
        *names, currency = row.names
        cost = row.sums.costs.get(currency)
        cells: dict[str, Any] = dict(zip(by, names, strict=True))
        if query.tree:
            cells["parent"] = _parent(tally.accounts(), cells["account"])
        yield _rounded(
            cells
            | row.figures._asdict()
            | {"share": row.share, "cost": cost, "currency": None if cost is None else currency}
        )


def _parent(tree: AccountTree, account: str) -> str | None:
    return None if account == ROOT else (ROOT, *tree.path(account))[-2]


def _utilisation(
    view: View, query: Query, tally: Tally, watched: list[Watched], runs: Runs
) -> Utilisation | None:
    if not watched:
        view.lacks("unwatched", "there is no utilisation: no ledger has the cluster's size then")
        return None
    if _may_lack_runs(view, query, runs, watched[0].span.start):
        view.lacks("unwatched", "there is no utilisation, since jobs of that time may be missing")
        return None
    offered = Resources(*map(sum, zip(*(each.seconds for each in watched), strict=True)))
    held, seconds = tally.while_watched, spans.seconds(each.span for each in watched)

    def part(amount: float, whole: int) -> float | None:
        return round(amount / whole, PLACES) if whole else None

    return Utilisation(
        watched_seconds=seconds,
        cpu_allocated=part(held.cpu_held, offered.cpus),
        cpu_unavailable=part(offered.unavailable_cpus, offered.cpus),
        gpu_allocated=part(held.gpu_held, offered.gpus),
        gpu_unavailable=part(offered.unavailable_gpus, offered.gpus),
        mean_cpus=offered.cpus / seconds,
        mean_gpus=offered.gpus / seconds,
    )


def _may_lack_runs(view: View, query: Query, runs: Runs, since: int) -> bool:
    """A run that ended before `since` held nothing after it."""
    is_hidden = any(m.kind in ("hidden", "not_yours") for m in view.missing(query.selection))
    return not view.now.queue or is_hidden or any(gap.end > since for gap in runs.gaps)


def _rounded(record: dict[str, Any]) -> dict[str, Any]:
    return {k: round(v, PLACES) if isinstance(v, float) else v for k, v in record.items()}
