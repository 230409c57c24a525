"""The daemon's survey: each cycle looks only at the nodes on which something has happened."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import NamedTuple

from hpc_collectors.records import Job, Node, Selection
from hpc_exporter.analysis.same_run import with_unfinished
from hpc_exporter.config.azure import Azure
from hpc_exporter.cost.crowding import KnownLoads
from hpc_exporter.cost.meter import moment_of
from hpc_exporter.cost.placed_jobs import PlacedJobs
from hpc_exporter.cost.placement import is_billing, place
from hpc_exporter.cost.survey import Survey
from hpc_exporter.cost.vm_sizes import VmSizes
from hpc_exporter.ledger import consumers, progress, runs
from hpc_exporter.ledger.fleet import Fleet
from hpc_exporter.ledger.store import Database, Ledger

_LATE_RECORD_SECONDS = 900  # how far back each survey looks again
_started = attrgetter("started")


class Surveyed(NamedTuple):
    """All that a cycle knows of the nodes before it charges."""

    sizes: VmSizes
    placed: PlacedJobs
    known_loads: KnownLoads
    moment: int = 0  # of the listing
    first_start: int = 0  # of its jobs
    may_charge: bool = False  # not during the first backfill, when neighbours may still be unread
    runs: Collection[str] = ()  # the recent finished ones, which show nothing more by themselves


class Surveyor:
    def __init__(self, cluster: str, config: Azure, ledger: Ledger) -> None:
        self._cluster, self._config, self._ledger = cluster, config, ledger
        self._last = Surveyed(VmSizes(), PlacedJobs(config), KnownLoads((), (), 0))

    def forget(self, db: Database) -> None:
        """For when the ledger may hold what it has not stored. It then looks at all nodes."""
        sizes = VmSizes(Fleet(self._cluster).sizes(db))
        self._last = Surveyed(sizes, PlacedJobs(self._config), self._last.known_loads)

    def survey(
        self, listed: Mapping[str, Job], nodes: Sequence[Node], has_history: bool, now: int
    ) -> Surveyed:
        """Stores what the latest runs and the listed jobs show of the nodes."""
        ledger, name, fleet = self._ledger, self._cluster, Fleet(self._cluster)
        lately, moment = now - _LATE_RECORD_SECONDS, moment_of(listed.values(), now)
        survey = Survey(self._config, self._last.sizes, nodes)
        with ledger.transaction(write=False) as db:
            mark, read = consumers.Consumer(name, consumers.COST).mark(db), progress.load(db, name)
            last_seq, was_crowded = runs.last_seq(db), fleet.overloads(db, lately)
            charged_to = int(max((period.until for period in fleet.rules(db)), default=now))
        finished: Iterable[Job] = ()
        since = first_start = min(filter(None, map(_started, listed.values())), default=now)
        may_charge = not has_history
        if has_history and mark and read:
            may_charge = bool(mark.whole_at) or not read.missing(mark.since, read.read_to)
            if may_charge:
                start = max(mark.since, min(charged_to, mark.whole_at) - _LATE_RECORD_SECONDS)
                since = start if mark.whole_at else 0
                finished = runs.overlapping(ledger, name, start, 1 << 40, Selection(), last_seq)
        visit, recent = _Visit(survey, self._last, listed, was_crowded), set()
        for run in finished:
            visit.add_finished(run)
            if lately <= (run.ended or 0) <= moment:
                recent.add(run.run)
        placed, unfinished = visit.add_listed()
        with ledger.transaction() as db:
            fleet.save_sizes(db, survey.sizes.changed)
            overloads = survey.occupancy.overloads(fleet.overloads(db, since), since, moment)
            fleet.save_overloads(db, overloads, since)
            crowded = fleet.overloads(db, lately) if has_history else {}
        known_loads = KnownLoads(unfinished, crowded, lately)
        self._last = Surveyed(
            survey.sizes, placed, known_loads, moment, first_start, may_charge, recent
        )
        return self._last


class _Visit:
    """Adds to a survey all runs of the nodes that have a new run or size, or are crowded."""

    def __init__(
        self, survey: Survey, last: Surveyed, listed: Mapping[str, Job], crowded: Iterable[str]
    ) -> None:
        self._survey, self._last, self._listed = survey, last, listed
        # Runs without a record, as they were last seen running.
        self._awaited = {job.raw_id: job for job in last.known_loads.awaited}
        self._nodes = set(crowded).union(*(job.hosts for job in self._awaited.values()))
        self._known_runs: list[Job] = []
        self._runs_of_listed: list[Job] = []

    def add_finished(self, run: Job) -> None:
        if run.raw_id in self._listed or run.raw_id in self._awaited:
            self._runs_of_listed.append(run)
        if run.run in self._last.runs:
            self._known_runs.append(run)
        elif run.started is not None:
            self._survey.add(run)
            self._nodes.update(run.hosts)

    def add_listed(self) -> tuple[PlacedJobs, list[Job]]:
        """Returns the listed jobs with their places, and these nodes' runs that have no record."""
        survey, listed, nodes, before = self._survey, self._listed, self._nodes, self._last.placed
        placed = before.after(listed, survey.sizes)
        new = (job for key, job in placed.jobs.items() if job is not before.jobs.get(key))
        nodes.update(placed.crowded, survey.sizes.changed, *(j.hosts for j in new))
        for run in self._known_runs:
            if not nodes.isdisjoint(run.hosts):
                survey.add(run)
        there = [job for job in listed.values() if not nodes.isdisjoint(job.hosts)]
        for job in there:
            survey.sizes.note_comment(job)
        if survey.sizes.changed:  # only jobs on several nodes can then be placed otherwise
            placed = placed.after(listed, survey.sizes)
        last_seen = self._awaited | {job.raw_id: job for job in there if is_billing(job)}
        left = with_unfinished(self._runs_of_listed, last_seen.values())
        unfinished = [job for job in left if job.ended is None]
        for job in unfinished:
            if listed.get(job.raw_id) is job:
                survey.occupancy.add(job, placed.jobs[job.raw_id].placed)
            else:
                survey.occupancy.add(job, place(job, placed.config, survey.sizes))
        return placed, unfinished
