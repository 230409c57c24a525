"""What `runs` is asked, and its answer: a stream of one cluster's finished runs."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from fnmatch import translate
from itertools import chain

from hpc_collectors.records import FINAL_STATES, Job
from hpc_collectors.slurm.hostlist import expand_hosts
from hpc_collectors.spans import Span
from hpc_exporter import limits
from hpc_exporter.ledger.runs import Hint
from hpc_exporter.render.stream import Stream, batches
from hpc_exporter.render.text import count_text
from hpc_exporter.reports.departments import DepartmentQuery
from hpc_exporter.reports.query import names_option, option
from hpc_exporter.reports.report import Document
from hpc_exporter.reports.runs.anonymous import Pseudonyms, without_names
from hpc_exporter.reports.runs.row import Run, row_maker
from hpc_exporter.view.missing import Missing
from hpc_exporter.view.view import View

_RUNS_AT_ONCE = 128  # one step for many runs in turn is a tenth faster than all steps for each


def _nodes(text: str) -> tuple[str, ...]:
    if nodes := expand_hosts(text.replace(" ", ""), limits.MAX_NAMES):
        return nodes
    raise ValueError("expected a name")


@dataclass(frozen=True, kw_only=True)
class Query(DepartmentQuery):
    state: tuple[str, ...] = names_option("state", FINAL_STATES)
    name: tuple[str, ...] = names_option("job name, in which * is any text")
    node: tuple[str, ...] = option(
        (), "only runs on these nodes, such as n[01-04],n7", "NAME", _nodes
    )
    anonymous: bool = option(False, "replace names and leave out paths, for a trace to share")
    pseudonyms: Pseudonyms = field(default_factory=Pseudonyms)  # the same in every cluster


class Runs(Document):
    start: str
    end: str
    runs: Stream[Run]


def build(view: View, query: Query) -> Runs:
    span, zone = query.last_week(view), query.zone(view)
    start, end = (datetime.fromtimestamp(moment, zone).isoformat() for moment in span)
    return Runs(start, end, Stream(Run, chain.from_iterable(_rows(view, query, span))))


def missing(view: View, query: Query) -> list[Missing]:
    lacks = view.missing(query.selection)
    return without_names(lacks) if query.anonymous else lacks


def _rows(view: View, query: Query, span: Span) -> Iterator[Iterable[Run]]:
    """Of the runs that ended in the span, so that none is in the rows of two months."""
    row_of, end, unpriced = row_maker(view.tariff, query.zone(view)), span.end, 0
    for jobs in batches(_wanted(view, query, span), _RUNS_AT_ONCE):
        rows = [row_of(job) for job in jobs if (job.ended or 0) < end]
        unpriced += len([row for row in rows if row.cost is None and row.started])
        yield map(query.pseudonyms.hide, rows) if query.anonymous else rows
    cluster = view.now.cluster
    if unpriced and (cluster.azure or cluster.price_per_service_unit):
        view.lacks("unpriced", f"there is no price for {count_text(unpriced, 'run')}")


def _wanted(view: View, query: Query, span: Span) -> Iterable[Job]:
    query.note_accounts_below(view)
    jobs: Iterable[Job] = view.runs(span, query.selected(view), hint=Hint(query.state, query.node))
    if states := set(query.state):
        jobs = (job for job in jobs if job.state in states)
    if nodes := set(query.node):
        jobs = (job for job in jobs if not nodes.isdisjoint(job.hosts))
    if query.name:
        pattern = "|".join(translate(re.sub(r"[?[]", r"[\g<0>]", name)) for name in query.name)
        is_named = re.compile(pattern).match
        jobs = (job for job in jobs if is_named(job.name))
    return jobs
