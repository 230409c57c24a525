"""The one writer of a cluster's finished runs: the recent ones first, then whatever is missing."""

import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from hpc_collectors import spans
from hpc_collectors.errors import CollectionError, Unreadable
from hpc_collectors.packed_runs import Pack, packs_of
from hpc_collectors.records import Job, Listing
from hpc_collectors.spans import Span
from hpc_collectors.windows import UNREADABLE, Windows
from hpc_exporter.collection import history_plan
from hpc_exporter.collection.collector import Source
from hpc_exporter.collection.recent_runs import RecentRuns
from hpc_exporter.collection.run_reader import Gap, known_gaps
from hpc_exporter.collection.sight import Lookout
from hpc_exporter.ledger import consumers, gpu_tallies, losses, progress, runs
from hpc_exporter.ledger.progress import Progress
from hpc_exporter.ledger.retention import Retention
from hpc_exporter.ledger.store import Database, LedgerError

log = logging.getLogger(__name__)

STUB_SECONDS = 600  # for this long a stub may still become a whole record

_FIRST_CATCH_UP_SECONDS = 10  # a small site's backfill is in before the daemon calls itself ready
_FAILURES_IN_A_ROW = 3
_LATE_GPU_MEAN_SECONDS = 60  # jobstats' epilog writes its summary some seconds after a job's end
_REFILL_SECONDS = 2  # of each poll


@dataclass(eq=False)
class Backlog(Listing[Span]):
    """Its records are the stretches that have never been read."""

    gaps: list[Gap] = field(default_factory=list)  # those that were read, and yet lack runs
    stored_to: int = 0  # the time of the history collector's poll that it stored


class RunWriter:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._cluster = source.cluster.name
        self._retention = Retention(source.config.keep_runs, source.config.max_ledger_size)
        self._lookout = Lookout(source.scheduler)
        self._windows: Windows | None = None
        self._is_blind = False  # the scheduler has failed in this poll to say what it shows
        self._logged: set[tuple[int, str]] | None = None  # the gaps' starts and kinds
        self._history_has_gpu_means = False
        self._asked_at = 0  # a stub's age is that at its reading; the clock may have leapt since

    def collect(self, recent: RecentRuns | None, clear_at: int | None) -> Backlog:
        """`recent` is None while the history collector fails.

        `clear_at` is when the scheduler last had no records on their way, if that is known.
        """
        source, now, outcome = self._source, self._source.now(), Backlog()
        deadline = time.monotonic() + self._catch_up_seconds()
        self._is_blind = False
        with source.ledger.transaction() as db:
            read_to = min(now, recent.polled.end) if recent else now
            lost = losses.take(db, self._cluster, outcome)
            just_read = recent.records if recent else ()
            read = history_plan.follow_time(db, source.cluster, read_to, just_read, lost)
            read.follow_source(source.scheduler.history_source)
            read.plan_rereading(read_to, clear_at)
            progress.save(db, self._cluster, read)
            self._retention.prune(db, now)
        if self._logged is None:  # what is still hidden is worth a line at each start
            self._logged = {(g.start, g.kind) for g in known_gaps(read) if g.kind == "forgotten"}
        windows = self._windows = self._windows or Windows(read.width)
        done = []
        if recent:
            fresh, self._asked_at = recent.just_read(), recent.polled.end
            read = self._store(recent.polled, fresh, recent.packs, outcome, is_latest=True)
            outcome.stored_to = recent.polled.end
            done.append(recent.polled)
        # While the history collector fails, that says so, and one try here is load enough.
        most_failures, failures = _FAILURES_IN_A_ROW if recent else 1, 0
        is_refilling, self._asked_at = False, now
        while time.monotonic() < deadline and failures < most_failures:
            spare = read.refill[::-1] if recent and not read.failed else []
            urgent = _first_not_done(read.to_read(), done)
            if (span := urgent or _first_not_done(spare, done)) is None:
                break
            if not urgent and not is_refilling:
                deadline, is_refilling = min(deadline, time.monotonic() + _REFILL_SECONDS), True
            try:
                history = source.scheduler.packed_history
                for window, found in windows.read_history(span, history, newest_first=True):
                    if found.skipped[UNREADABLE] and not recent:  # it may be all that is unreadable
                        raise Unreadable(found.first_problem)
                    outcome.add_skips_of(found)
                    read, failures = self._store(window, found.records, packs_of(found), outcome), 0
                    done.append(window)
                    if time.monotonic() >= deadline:
                        break
            except LedgerError:
                raise
            except CollectionError as error:
                failures += 1
                done.append(windows.failed or span)
                if recent:
                    read = self._postpone(done[-1])
                    outcome.failures = [f"reading older history: {error}"]
        outcome.records = spans.within(read.unread, read.kept_from, read.read_to)
        outcome.gaps = known_gaps(read)
        if not spans.without(outcome.records, read.failed):  # until then the gaps still grow
            self._log_gaps(outcome.gaps)
        return outcome

    def _log_gaps(self, gaps: Sequence[Gap]) -> None:
        for gap in gaps:
            if (gap.start, gap.kind) not in (self._logged or ()):
                log.warning("%s: %s", self._cluster, gap)
        self._logged = {(gap.start, gap.kind) for gap in gaps}

    def _catch_up_seconds(self) -> float:
        """Half of each cycle: the scheduler gets a rest, and new runs are not kept waiting."""
        if self._source.catch_up_seconds is not None:
            return self._source.catch_up_seconds
        cluster = self._source.cluster
        half = (cluster.timer("history").interval or cluster.interval) / 2
        return half if self._windows else max(half, _FIRST_CATCH_UP_SECONDS)

    def _store(
        self,
        window: Span,
        jobs: Sequence[Job],
        packs: Sequence[Pack],
        problems: Listing[Span],
        *,
        is_latest: bool = False,
    ) -> Progress:
        """The window is marked as read in the transaction that stores the last of its runs."""
        sight = None if self._is_blind else self._lookout.sight(self._source.now())
        self._is_blind = sight is None
        ends, has_new = {job.ended or 0 for job in jobs}, False
        for pack in packs:  # each by itself, so that nobody waits long for the ledger
            bare = [job for job in pack.jobs() if (job.ended or 0) >= window.start]
            ends.update(job.ended or 0 for job in bare)
            with self._source.ledger.transaction() as db:
                read = self._progress(db)
                has_new |= self._add(db, read, window, self._sort_out(db, read, bare)[0], problems)
        with self._source.ledger.transaction() as db:
            read = self._progress(db)
            whole, stub_ends = self._sort_out(db, read, jobs)
            has_new |= self._add(db, read, window, whole, problems)
            if sight:
                history_plan.follow_sight(db, self._cluster, read, sight)
                history_plan.note_remembered(read, window, ends, sight)
            history_plan.note_reading(
                read, window, sight, is_latest=is_latest, has_new_runs=has_new
            )
            if stub_ends:
                read.read_again(min(stub_ends), max(stub_ends) + 1)
            if not read.reread:  # no stub is left to wait for
                read.stubs = {}
            read.width = self._windows.width if self._windows else read.width
            progress.save(db, self._cluster, read)
        return read

    def _add(
        self, db: Database, read: Progress, window: Span, jobs: list[Job], problems: Listing[Span]
    ) -> bool:
        """Whether any of them was new."""
        last_seq = runs.last_seq(db)
        runs.add(db, self._cluster, jobs, problems)
        for lost in spans.within(read.lost, window.start, window.end + 1):
            consumers.pass_over(db, self._cluster, last_seq, lost)
        return runs.last_seq(db) > last_seq

    def _sort_out(
        self, db: Database, read: Progress, jobs: Sequence[Job]
    ) -> tuple[list[Job], list[int]]:
        """The runs that are ready to be stored, and the ends of those that may yet change."""
        now, whole, stub_ends = self._source.now(), [], []
        self._history_has_gpu_means |= any(job.gpu_used for job in jobs)
        for job in jobs:
            if job.ended is None or job.ended < read.kept_from:
                continue
            if job.provisional and not runs.contains(db, self._cluster, job):
                first_seen = read.stubs.setdefault(job.run, self._asked_at)
                if abs(self._asked_at - first_seen) < STUB_SECONDS:
                    stub_ends.append(job.ended)
                    continue
                del read.stubs[job.run]
            elif self._awaits_gpu_mean(job, now):
                stub_ends.append(job.ended)
                continue
            whole.append(gpu_tallies.settle(db, self._cluster, job))
        return whole, stub_ends

    def _awaits_gpu_mean(self, job: Job, now: int) -> bool:
        if not (self._history_has_gpu_means and job.gpus and job.started) or job.gpu_used:
            return False
        return 0 <= now - (job.ended or 0) < _LATE_GPU_MEAN_SECONDS

    def _postpone(self, window: Span) -> Progress:
        with self._source.ledger.transaction() as db:
            read = self._progress(db)
            read.failed = spans.joined(read.failed, [window])
            progress.save(db, self._cluster, read)
        return read

    def _progress(self, db: Database) -> Progress:
        if (read := progress.load(db, self._cluster)) is None:
            raise LedgerError("the ledger was replaced during a collection")
        return read


def _first_not_done(wanted: Sequence[Span], done: Sequence[Span]) -> Span | None:
    return next((part for span in wanted for part in spans.without([span], done)[::-1]), None)
