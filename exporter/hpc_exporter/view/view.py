"""The one way from a report to a cluster's data."""

from collections.abc import Callable, Iterator
from contextlib import suppress

from msgspec.structs import replace

from hpc_collectors import spans
from hpc_collectors.errors import CollectionError, NotApplicable, UnknownJob
from hpc_collectors.policies import Explanation
from hpc_collectors.records import WAITING_STATES, Job, Listing, Selection
from hpc_collectors.scheduler import Part, Scheduler
from hpc_collectors.spans import Span
from hpc_exporter.analysis.same_run import with_unfinished
from hpc_exporter.collection.collected import Collected
from hpc_exporter.collection.collector import Source
from hpc_exporter.collection.gpu_metrics import MeasuredGpus
from hpc_exporter.collection.gpu_use import TallyKeeper
from hpc_exporter.collection.run_reader import Gap, RunReader
from hpc_exporter.cost.on_demand import OnDemand
from hpc_exporter.cost.tariff import Tariff
from hpc_exporter.ledger import capacity, progress, runs
from hpc_exporter.ledger.store import Ledger, LedgerError
from hpc_exporter.render.text import count_text
from hpc_exporter.view.missing import Kind, Missing
from hpc_exporter.view.snapshot import Snapshot, records

_GAP_KINDS: dict[str, Kind] = {"failed": "failed", "hidden": "hidden", "damaged": "unreadable"}


class View:
    """One cluster as one answer sees it. It keeps an account of what it could not give.

    A command's View has a scheduler, and its snapshot collects what is read. The daemon's has the
    latest snapshot and the ledger, and asks nobody.
    """

    def __init__(
        self,
        collected: Collected,
        ledger: Ledger,
        scheduler: Scheduler | None = None,
        asker: str | None = None,
    ) -> None:
        self.now = Snapshot.of(collected)
        self.name = collected.cluster.name
        self.asker = asker  # whose jobs "my own" are; None for everybody's
        self.ledger = ledger
        self.on_progress: Callable[[float], None] = lambda fraction: None
        self.scheduler = scheduler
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

    def runs(self, span: Span, who: Selection, *, running: bool = False) -> "Runs":
        """The runs that reach into a span: the finished ones, and if asked the active ones too."""
        # A job whose nodes still boot is left out, since its start will be set anew.
        active = [
            job
            for job in (records(self.now.queue) if running else ())
            if job.started is not None and job.state not in WAITING_STATES and not job.booting
            if who.matches(job)
        ]
        reader = RunReader(self.name, self.scheduler, self.ledger, span, who)
        reader.on_progress = self.on_progress
        return Runs(self, reader, active)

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
        return self._jobs[job_id]

    def with_gpu_use(self, jobs: list[Job]) -> list[Job]:
        """What `job` gave, with the GPU use that `now.running` has, but with no listing."""
        running = [job for job in jobs if job.gpus and job.state == "running" and not job.booting]
        if not running:
            return jobs
        config, cluster = self.now.config, self.now.cluster
        source = Source(config, cluster, self._asked().tools, None)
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
            return self._asked().explain(job)
        except (CollectionError, NotApplicable) as error:
            own_words = Scheduler.explain(self._asked(), job)
            return replace(own_words, details=(f"Could not find out more: {error}",))

    def watched(self, span: Span) -> list[capacity.Watched]:
        """What the cluster had to offer, for as much of the span as the daemon saw."""
        if self.ledger.is_readable:
            with suppress(LedgerError), self.ledger.transaction(write=False) as db:
                return capacity.within(db, self.name, span)
        return []

    def lacks(self, kind: Kind, text: str, *, is_failure: bool = False) -> None:
        """Notes something that the answer leaves out, and why."""
        self._lacks[Missing(kind, text, is_failure or kind == "failed")] = None

    def lacks_records(self, problems: Listing[Job]) -> None:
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
        for name, health in self.now.health.items() if self.scheduler else ():
            if not health.up:
                self.lacks("failed", f"{name} failed: {health.last_error}")
            elif skipped := sum(health.skipped.values()):
                self.lacks("unreadable", _unreadable(skipped, health.first_problem))
            if health.up and name in ("queue", "history"):
                self._note_if_hidden("queue" if name == "queue" else "history", who)
        for name, why in self.now.not_applicable.items() if self.scheduler else ():
            if not any(why in missing.text for missing in self._lacks):
                self.lacks("off", f"{name} is off: {why}")
        if self.prices.ledger_problem:
            self.lacks("no_ledger", f"the ledger is not used: {self.prices.ledger_problem}")
        for failure in self.prices.failures:
            self.lacks("unpriced", f"no current price for {failure}", is_failure=True)
        return list(self._lacks)

    def _note_if_hidden(self, part: Part, who: Selection, jobs: str = "") -> None:
        with suppress(CollectionError):
            if (hidden := self._asked().hidden_jobs(part)) and who.users != {hidden.seen_user}:
                jobs = jobs or ("active" if part == "queue" else "ended")
                self.lacks("hidden", f"other users' {jobs} jobs may be missing: {hidden.why}")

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
        try:
            known = self._asked().runs_of(job_id)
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

    def __init__(self, view: View, reader: RunReader, active: list[Job]) -> None:
        self._view, self._reader, self._active = view, reader, active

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
        yield from with_unfinished(self._reader, self._active) if self._active else self._reader
        lacks = self._view.lacks
        if self._reader.ledger_problem:
            lacks("no_ledger", f"the ledger is not used: {self._reader.ledger_problem}")
        for gap in self.gaps:
            lacks(_GAP_KINDS.get(gap.kind, "forgotten"), str(gap), is_failure=gap.is_failure)
        self._view.lacks_records(self.problems)


def _joined(stored: list[Job], known: list[Job]) -> list[Job]:
    """A stored run wins, as in any other report, unless it is of an older job with the same id."""
    since = min((job.submitted or job.started or 0 for job in known), default=0)
    users = {job.user for job in known}
    ours = {(j.id, j.run): j for j in stored if j.user in users and (j.ended or 0) >= since}
    newer = [j if j.state in WAITING_STATES else ours.pop((j.id, j.run), j) for j in known]
    return [*ours.values(), *newer]


def _unreadable(count: int, first: str) -> str:
    return f"{count_text(count, 'record')} could not be read, first: {first}"
