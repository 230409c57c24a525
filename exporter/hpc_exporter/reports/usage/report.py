"""Reads one cluster's runs and capacity over a range, and notes what is missing from them."""

import logging
import time
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from hpc_collectors import spans
from hpc_collectors.errors import CollectionError, NotApplicable
from hpc_collectors.records import Job, Listing, Selection
from hpc_collectors.spans import Span
from hpc_exporter.collection.cluster import Cluster
from hpc_exporter.collection.run_reader import Gap
from hpc_exporter.config.schema import ClusterConfig
from hpc_exporter.ledger import capacity
from hpc_exporter.ledger.capacity import Resources, Watched
from hpc_exporter.ledger.store import Ledger, LedgerError
from hpc_exporter.render.text import count_text
from hpc_exporter.reports.cost.run_cost import RunCosts
from hpc_exporter.reports.usage.running import started_jobs, with_running
from hpc_exporter.reports.usage.sums import Figures, Sums, ratio
from hpc_exporter.reports.usage.tally import PERIODS, Names, Stretch, Tally

log = logging.getLogger(__name__)


class Question(NamedTuple):
    span: Span
    zone: tzinfo
    selection: Selection
    columns: Sequence[str]  # all that the answer may be grouped by
    per_day: bool = False  # whether the use of each day is wanted, even if `day` is no column


class Utilisation(NamedTuple):
    """Parts of all CPU and GPU time there was while the daemon watched; None without GPUs."""

    watched_seconds: int
    cpu_allocated: float | None
    cpu_unavailable: float | None
    gpu_allocated: float | None
    gpu_unavailable: float | None


class Row(NamedTuple):
    names: Names
    sums: Sums
    figures: Figures
    share: float | None  # of all service units


@dataclass
class Report:
    cluster: ClusterConfig
    question: Question
    tally: Tally
    utilisation: Utilisation | None
    gaps: list[Gap]
    problems: list[str]  # whatever makes the figures too low, the gaps included
    failed: bool  # trying again may give more

    @cached_property
    def total(self) -> Row:
        sums = self.tally.grouped(())[()]
        return Row((), sums, Figures.of(sums), 1.0 if sums.unit_seconds else None)

    @property
    def is_blank(self) -> bool:
        """No run was found, but there may have been some: the total is unknown, and not 0."""
        return self.tally.is_empty and bool(self.problems)

    def row_of(self, names: Names, sums: Sums) -> Row:
        figures = Figures.of(sums)
        return Row(
            names, sums, figures, ratio(figures.service_units, self.total.figures.service_units)
        )

    def rows(self, columns: Sequence[str], top: int | None = None) -> list[Row]:
        """The largest first, within each day or month."""
        rows = [self.row_of(*group) for group in self.tally.grouped(columns).items()]
        rows.sort(key=lambda row: (-row.sums.unit_seconds, -row.sums.cpu_held, row.names))
        periods = [place for place, column in enumerate(columns) if column in PERIODS]
        return sorted(rows[:top], key=lambda row: [row.names[place] for place in periods])


def make_report(
    cluster: Cluster, ledger: Ledger, question: Question, on_progress: Callable[[float], None]
) -> Report:
    watched = _watched(ledger, cluster.name, question.span)
    costs = RunCosts(cluster.config, ledger)
    stretches = _stretches(question, spans.joined(each.span for each in watched))
    tally = Tally(cluster.config, stretches, question.columns, costs.of)
    listed_at = int(time.time())
    try:
        queue = cluster.scheduler(cluster.config.timer("queue").timeout).queue()
    except (CollectionError, NotApplicable) as error:
        queue = Listing[Job](failures=[str(error)])
    failures = [f"jobs that are still running may be missing: {text}" for text in queue.failures]
    running = started_jobs(queue.records, question.selection)
    queue.records = []  # those that wait may be a million
    reader = cluster.runs(*question.span, question.selection)
    reader.on_progress = on_progress
    for job in with_running(reader, running, listed_at):
        tally.add(job)
    # A run that ended before the daemon began to watch held nothing in the watched time.
    is_whole = watched and not failures and all(g.end <= watched[0].span.start for g in reader.gaps)
    failures += (f"no current price for {failure}" for failure in costs.failures)
    reader.problems.add_skips_of(queue)
    return Report(
        cluster=cluster.config,
        question=question,
        tally=tally,
        utilisation=_utilisation(tally, watched) if is_whole else None,
        gaps=reader.gaps,
        problems=[
            *map(str, reader.gaps),
            *failures,
            *_left_out(cluster.config, tally, reader.problems),
        ],
        failed=bool(failures) or any(gap.is_failure for gap in reader.gaps),
    )


def _left_out(cluster: ClusterConfig, tally: Tally, unread: Listing[Job]) -> list[str]:
    notes = []
    if skipped := unread.skipped.total():
        notes.append(
            f"{count_text(skipped, 'record')} could not be read, first: {unread.first_problem}"
        )
    if tally.unsized:
        jobs = count_text(tally.unsized, "job")
        notes.append(f"the hours leave out {jobs} without a known size or run time")
    if tally.unpriced and (cluster.azure or cluster.price_per_service_unit):
        notes.append(f"the cost leaves out {count_text(tally.unpriced, 'job')} without a price")
    return notes


def _watched(ledger: Ledger, cluster: str, span: Span) -> list[Watched]:
    try:
        if ledger.is_readable:
            with ledger.transaction(write=False) as db:
                return capacity.within(db, cluster, span)
    except LedgerError as error:
        log.warning("the cluster's capacity is unknown: %s", error)
    return []


def _stretches(question: Question, watched: list[Span]) -> list[Stretch]:
    """The range, cut where the daemon began or ceased to watch, and where a period ends."""
    (start, end), zone = question.span, question.zone
    turns = [moment for span in watched for moment in span]
    edges = {start, end, *turns}
    midnight = datetime.fromtimestamp(start, zone).replace(hour=0, minute=0, second=0, fold=0)
    by_day, by_month = question.per_day or "day" in question.columns, "month" in question.columns
    while (midnight := midnight + timedelta(days=1)).timestamp() < end:
        if by_day or (by_month and midnight.day == 1):
            edges.add(int(midnight.timestamp()))
    return [
        Stretch(
            start=since,
            end=until,
            day=datetime.fromtimestamp(since, zone).date().isoformat(),
            is_watched=bisect_right(turns, since) % 2 == 1,
        )
        for since, until in pairwise(sorted(edges))
    ]


def _utilisation(tally: Tally, watched: list[Watched]) -> Utilisation:
    offered = Resources(*map(sum, zip(*(each.seconds for each in watched), strict=True)))
    places = [place for place, stretch in enumerate(tally.stretches) if stretch.is_watched]
    return Utilisation(
        watched_seconds=spans.seconds(each.span for each in watched),
        cpu_allocated=ratio(sum(tally.cpu_held[place] for place in places), offered.cpus),
        cpu_unavailable=ratio(offered.unavailable_cpus, offered.cpus),
        gpu_allocated=ratio(sum(tally.gpu_held[place] for place in places), offered.gpus),
        gpu_unavailable=ratio(offered.unavailable_gpus, offered.gpus),
    )
