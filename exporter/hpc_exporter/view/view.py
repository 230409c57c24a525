"""The one way from a report to a cluster's data."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from hpc_collectors import spans
from hpc_collectors.budgets import Budgets
from hpc_collectors.errors import CollectionError, NotApplicable, UnknownJob
from hpc_collectors.packed import unpacked
from hpc_collectors.policies import Explanation
from hpc_collectors.records import WAITING_STATES, HiddenJobs, Job, Listing, Selection
from hpc_collectors.scheduler import Part, Scheduler, in_own_words
from hpc_collectors.spans import Span
from hpc_exporter.analysis.same_run import is_under_way, with_unfinished
from hpc_exporter.collection.collected import Collected
from hpc_exporter.collection.collector import Source
from hpc_exporter.collection.gpu_metrics import MeasuredGpus
from hpc_exporter.collection.gpu_use import TallyKeeper
from hpc_exporter.collection.run_reader import Gap, RunReader
from hpc_exporter.cost.on_demand import OnDemand
from hpc_exporter.cost.tariff import Tariff
from hpc_exporter.ledger import progress, runs
from hpc_exporter.ledger.capacity import Watched
from hpc_exporter.ledger.outages import Recorded
from hpc_exporter.ledger.runs import Hint
from hpc_exporter.ledger.store import Ledger, LedgerError
from hpc_exporter.render.text import count_text
from hpc_exporter.view import capacity, from_timers
from hpc_exporter.view.known_job import known_job
from hpc_exporter.view.lost_runs import lost_runs_note
from hpc_exporter.view.missing import Kind, Missing
from hpc_exporter.view.outages import Lacks, read_outages
from hpc_exporter.view.snapshot import Snapshot, records

_GAP_KINDS: dict[str, Kind] = {
    "failed": "failed",
    "hidden": "hidden",
    "damaged": "unreadable",
    "unread": "unread",
}
# Without them it is merely not capped, or names no node.
_ONLY_FOR_ADVICE = ("queue_states", "limits", "suspects")


class View:
    """One cluster as one answer sees it. It keeps an account of what it could not give.

    A command's View has a scheduler, and its snapshot collects what is read. The daemon's has the
    latest snapshot and the ledger, and asks nobody but its `explainer`.
    That of a user or a lead is in restricted.py.
    """

    sees_all = True

    def __init__(
        self,
        collected: Collected,
        ledger: Ledger,
        scheduler: Scheduler | None = None,
        asker: str | None = None,
    ) -> None:
        self.now = Snapshot.of(collected)
        self._collected = collected
        self.name = collected.cluster.name
        self.asker = asker  # whose jobs "my own" are; None for everybody's
        self.ledger = ledger
        self.on_progress: Callable[[float], None] = lambda fraction: None
        self.scheduler = scheduler
        self.explainer: Callable[[Job], Explanation] | None = None  # the daemon's
        self.prices = OnDemand(collected.cluster, ledger)  # no report calls its `save`
        self._lacks: dict[Missing, None] = {}
        self._jobs: dict[str, list[Job]] = {}
        self._gpu_readers: dict[frozenset[str], Callable[[Collected], MeasuredGpus]] = {}

    @property
    def has_history(self) -> bool:
        is_offered = self.scheduler is None or "history" in self.scheduler.collectors
        return is_offered and self.now.cluster.collectors.get("history") is not False

    @property
    def tariff(self) -> Tariff:
        return self.prices.tariff

    def runs(
        self, span: Span, who: Selection, *, running: bool = False, hint: Hint | None = None
    ) -> "Runs":
        """The runs that reach into a span: the finished ones, and if asked the active ones too."""
        listed = unpacked(records(self.now.queue)) if running else ()
        active = [job for job in listed if is_under_way(job) and who.matches(job)]
        requeued = [job for job in listed if job.lost_runs and who.matches(job)]
        reader = RunReader(self.name, self.scheduler, self.ledger, span, who, hint)
        reader.on_progress = self.on_progress
        return Runs(self, reader, active, span, requeued)

    def counted_runs(self, span: Span, who: Selection, *, running: bool = False) -> "Runs":
        """For sums that are the same whoever asks: `runs`, with others' too, `as_counted`."""
        return self.runs(span, who, running=running)

    def as_counted(self, job: Job) -> Job:
        """Without its names and ids, unless the asker may see it."""
        return job

    def sees(self, user: str, account: str) -> bool:
        """Whether the asker may see that user's jobs in that account."""
        return True

    def has_part_in(self, account: str) -> bool:
        """Whether the asker may see that account's balances."""
        return True

    def stored_from(self, span: Span) -> int:
        """Where the ledger's runs begin within a span; at its end if it has none."""
        read = None
        try:
            if self.ledger.is_readable:
                with self.ledger.transaction(write=False) as db:
                    read = progress.load(db, self.name)
        except LedgerError as error:
            self.lacks("no_ledger", f"the ledger is not used: {error}")
        held = spans.without([span], read.missing(*span)) if read else []
        return held[0].start if held else span.end

    def job(self, job_id: str, *, live: bool = False) -> list[Job]:
        """Every run of every task or part of a job; raises UnknownJob if nobody knows it.

        With `live` the scheduler is asked again, and the ledger does not cover for its failure.
        """
        if live or job_id not in self._jobs:
            self._jobs[job_id] = self._look_up(job_id, live)
            ended = (job for job in self._jobs[job_id] if job.ended is not None)
            if note := lost_runs_note(self.ledger, self.name, ended):
                self.lacks("forgotten", note)
        return self._jobs[job_id]

    def with_gpu_use(self, jobs: list[Job]) -> list[Job]:
        """What `job` gave, with the GPU use that `now.running` has, but with no listing."""
        running = [job for job in jobs if job.gpus and job.state == "running" and not job.booting]
        if not running or not self.scheduler:  # the daemon's `job` has it already
            return jobs
        config, cluster = self.now.config, self.now.cluster
        source = Source(config, cluster, self.scheduler.tools, None)
        tallies = {r: t for r, t in TallyKeeper(source, "polls").of(running).items() if t.seconds}
        if cluster.gpu_metrics and cluster.collectors.get("gpu_metrics") is not False:
            key = frozenset(job.run for job in running)  # a reader goes on where it left off
            read = self._gpu_readers.setdefault(key, Collected.gpu_metrics.make(source))
            listed = Collected(config, cluster, 0, {"queue": Listing(running)}, ages={"queue": 0})
            try:
                tallies |= read(listed).tallies
            except CollectionError as error:
                self.lacks("unmeasured", f"gpu_metrics failed: {error}")
        return [t.applied_to(job) if (t := tallies.get(job.run)) else job for job in jobs]

    def explain(self, job: Job) -> Explanation:
        """Why a job waits; in the scheduler's own words, if no more can be found out."""
        try:
            return (self.explainer or self._asked().explain)(job)
        except (CollectionError, NotApplicable) as error:
            return replace(in_own_words(job), details=(f"Could not find out more: {error}",))

    def watched(self, span: Span) -> list[Watched]:
        """What the cluster had to offer, for as much of the span as that is known."""
        seen = capacity.stored(self.ledger, self.name, span)
        if not self.scheduler:
            return seen
        now, stored_from = int(self.now.now), self.stored_from(span)
        return capacity.merged(
            capacity.logged(self.scheduler, span, now, stored_from, self.lacks), seen
        )

    def outages(self, span: Span, lacks: Lacks | None = None) -> Recorded:
        """The nodes' outages that overlap a span, and for which of its time they are known."""
        return read_outages(self.now, self.ledger, self.scheduler, span, lacks or self.lacks)

    def budgets(self, user: str = "") -> Budgets:
        """The scheduler's own; none, if it does not say."""
        try:
            if self.now.cluster.collectors.get("limits") is False:
                raise NotApplicable("the config turns the limits collector off")
            found = (
                self.scheduler.budgets(user)
                if self.scheduler
                else from_timers.budgets(self._collected)
            )
        except (CollectionError, NotApplicable) as error:
            kind: Kind = "off" if isinstance(error, NotApplicable) else "failed"
            self.lacks(kind, f"the scheduler's own budgets are unknown: {error}")
            return Budgets()
        if found.hidden:
            self.lacks("off", f"some budgets may be missing: {found.hidden}")
        for failure in found.failures:
            self.lacks("failed", f"the terms of QOS are unknown, and who may use each: {failure}")
        self.lacks_records(found)
        return found

    def lacks(self, kind: Kind, text: str, *, is_failure: bool = False) -> None:
        """Notes something that the answer leaves out, and why."""
        self._lacks[Missing(kind, text, is_failure or kind == "failed")] = None

    def lacks_records(self, problems: Listing[Any]) -> None:
        if skipped := problems.skipped.total():
            self.lacks("unreadable", _unreadable(skipped, problems.first_problem))

    def lacks_history(self, span: Span, who: Selection) -> None:
        """For a report that has itself asked the scheduler for this span, and for active jobs."""
        self._note_if_hidden("history", who, "active" if span.start == span.end else "")
        with suppress(CollectionError):
            if span.start < span.end and (kept := self._asked().history_kept()) is not None:
                for gone in spans.within([span], 0, int(self.now.now) - kept):
                    cause = "neither the scheduler nor the ledger has them"
                    self.lacks("forgotten", str(Gap(*gone, cause, "forgotten")))

    def lacks_gpu_use(self, jobs: int) -> None:
        if jobs:
            cause = "the scheduler gave no mean, and the config has no `gpu_metrics`"
            if self.now.cluster.gpu_metrics:
                cause = "no mean came from Prometheus or the scheduler"
            self.lacks(
                "unmeasured", f"the GPU use of {count_text(jobs, 'job')} is unknown: {cause}"
            )

    def missing(self, who: Selection) -> list[Missing]:
        """All that was lacking in what has been read, for an answer about these jobs."""
        health_of_read, off = self.now.health, self.now.not_applicable
        if self.scheduler is None:
            health_of_read, off = from_timers.state_of_read(self.now)
        for name, health in health_of_read.items():
            if not health.up:
                kind: Kind = "unmeasured" if name in _ONLY_FOR_ADVICE else "failed"
                self.lacks(kind, f"{name} failed: {health.last_error}")
            elif skipped := sum(health.skipped.values()):
                self.lacks("unreadable", _unreadable(skipped, health.first_problem))
            if health.up and name in ("queue", "history"):
                self._note_if_hidden("queue" if name == "queue" else "history", who)
        for name, why in off.items():
            if name not in _ONLY_FOR_ADVICE and not any(why in m.text for m in self._lacks):
                self.lacks("off", f"{name} is off: {why}")
        if self.prices.ledger_problem:
            self.lacks("no_ledger", f"the ledger is not used: {self.prices.ledger_problem}")
        for failure in self.prices.failures:
            self.lacks("unpriced", f"no current price for {failure}", is_failure=True)
        return list(self._lacks)

    def _note_if_hidden(self, part: Part, who: Selection, jobs: str = "") -> None:
        with suppress(CollectionError):
            if (hidden := self._hidden_jobs(part)) and who.users != {hidden.seen_user}:
                jobs = jobs or ("active" if part == "queue" else "ended")
                self.lacks("hidden", f"other users' {jobs} jobs may be missing: {hidden.why}")

    def _hidden_jobs(self, part: Part) -> HiddenJobs | None:
        if self.scheduler:
            return self.scheduler.hidden_jobs(part)
        return from_timers.hidden_jobs(self._collected, self.ledger, part)

    def _look_up(self, job_id: str, live: bool) -> list[Job]:
        stored: list[Job] = []
        problems: Listing[Job] = Listing()
        try:
            if self.ledger.is_readable:
                stored = runs.of_job(self.ledger, self.name, job_id, problems)
        except LedgerError as error:
            self.lacks("no_ledger", f"the ledger is not used: {error}")
        if skipped := problems.skipped.total():
            self.lacks("unreadable", _unreadable(skipped, problems.first_problem))
        if self.scheduler is None:
            if self._collected.queue is None:
                self.lacks("failed", f"only the finished runs of job {job_id} are known")
            return known_job(self._collected, stored, job_id)
        try:
            known = self.scheduler.runs_of(job_id)
        except (CollectionError, NotApplicable) as error:
            is_unknown = isinstance(error, UnknownJob)
            if not stored or (live and not is_unknown):
                raise
            if not is_unknown:
                self.lacks("failed", f"only the ledger's runs of job {job_id} are known: {error}")
            return stored
        return _joined(stored, known)

    def _asked(self) -> Scheduler:
        if self.scheduler is None:
            raise NotApplicable("the daemon asks the scheduler only on its timers")
        return self.scheduler


class Runs:
    """A stream of runs, each once. After the last, `gaps` says whose ends nobody could tell."""

    def __init__(
        self, view: View, reader: RunReader, active: list[Job], span: Span, requeued: list[Job]
    ) -> None:
        """`requeued` are listed jobs with `lost_runs`, whether they run or wait."""
        self._view, self._reader, self._active = view, reader, active
        self._span, self._requeued = span, requeued

    @property
    def gaps(self) -> list[Gap]:
        return self._reader.gaps

    @property
    def problems(self) -> Listing[Job]:
        return self._reader.problems

    @property
    def has_failed(self) -> bool:
        """Whether some could not be read, which may be the largest."""
        return any(gap.is_failure for gap in self.gaps)

    def __iter__(self) -> Iterator[Job]:
        requeued = {job.raw_id: job for job in self._requeued}
        for job in with_unfinished(self._reader, self._active) if self._active else self._reader:
            if job.lost_runs:
                requeued[job.raw_id] = job
            yield job
        lacks = self._view.lacks
        within = (job for job in requeued.values() if _may_have_run_in(self._span, job))
        if note := lost_runs_note(self._view.ledger, self._view.name, within):
            lacks("forgotten", note)
        if self._reader.ledger_problem:
            lacks("no_ledger", f"the ledger is not used: {self._reader.ledger_problem}")
        for gap in self.gaps:
            lacks(_GAP_KINDS.get(gap.kind, "forgotten"), str(gap), is_failure=gap.is_failure)
        self._view.lacks_records(self.problems)


def _may_have_run_in(span: Span, job: Job) -> bool:
    """Its earlier runs lie between its submission and its last start, or its last requeue."""
    until = job.started or job.eligible or job.ended or span.end
    return (job.submitted or 0) < span.end and until >= span.start


def _joined(stored: list[Job], known: list[Job]) -> list[Job]:
    """A stored run wins, as in any other report, unless it is of an older job with the same id."""
    since = min((job.submitted or job.started or 0 for job in known), default=0)
    users = {job.user for job in known}
    ours = {(j.id, j.run): j for j in stored if j.user in users and (j.ended or 0) >= since}
    newer = [
        j if j.state in WAITING_STATES else ours.pop((j.id, j.run), j).with_files_of(j)
        for j in known
    ]
    return [*ours.values(), *newer]


def _unreadable(count: int, first: str) -> str:
    return f"{count_text(count, 'record')} could not be read, first: {first}"
