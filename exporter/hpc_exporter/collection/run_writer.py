"""The one writer of a cluster's finished runs: the recent ones first, then whatever is missing."""

import time
from collections.abc import Sequence
from contextlib import suppress

from hpc_collectors import spans
from hpc_collectors.errors import CollectionError, Unreadable
from hpc_collectors.records import Job, Listing
from hpc_collectors.spans import Span
from hpc_collectors.windows import UNREADABLE, Windows
from hpc_exporter.collection.collector import Source
from hpc_exporter.collection.recent_runs import RecentRuns
from hpc_exporter.cost.figures import month_start
from hpc_exporter.ledger import gpu_tallies, progress, retention, runs
from hpc_exporter.ledger.consumers import COST, FINISHED, Consumer
from hpc_exporter.ledger.progress import Progress
from hpc_exporter.ledger.store import Database, LedgerError

STUB_SECONDS = 600  # for this long a stub may still become a whole record

_FIRST_CATCH_UP_SECONDS = 10  # a small site's backfill is in before the daemon calls itself ready
_FAILURES_IN_A_ROW = 3
_LATE_GPU_MEAN_SECONDS = 60  # jobstats' epilog writes its summary some seconds after a job's end
_HISTORY_KEPT_LASTS_SECONDS = 3600


class RunWriter:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._cluster = source.cluster.name
        self._windows: Windows | None = None
        self._history_kept: int | None = None
        self._history_kept_at = 0
        self._history_has_gpu_means = False

    def collect(self, recent: RecentRuns | None, clear_at: int | None) -> Listing[Span]:
        """Returns the stretches that have never been read.

        `recent` is None while the history collector fails. `clear_at` is when the scheduler last
        had no records on their way, if that is known.
        """
        source, now = self._source, self._source.now()
        outcome: Listing[Span] = Listing()
        deadline = time.monotonic() + self._catch_up_seconds()
        with source.ledger.transaction() as db:
            read = self._plan(db, min(now, recent.polled.end) if recent else now, clear_at)
            retention.prune(db, now, source.config.keep_runs, source.config.max_ledger_size)
        windows = self._windows = self._windows or Windows(read.width)
        done = []
        if recent:
            fresh = [job for job in recent.records if (job.ended or 0) >= recent.polled.start]
            read = self._store(recent.polled, fresh, outcome)
            done.append(recent.polled)
        # While the history collector fails, that says so, and one try here is load enough.
        most_failures, failures = _FAILURES_IN_A_ROW if recent else 1, 0
        while time.monotonic() < deadline and failures < most_failures:
            urgent = (part for span in read.to_read() for part in spans.without([span], done)[::-1])
            if (span := next(urgent, None)) is None:
                break
            try:
                history = source.scheduler.history
                for window, found in windows.read_history(span, history, newest_first=True):
                    if found.skipped[UNREADABLE] and not recent:  # it may be all that is unreadable
                        raise Unreadable(found.first_problem)
                    outcome.add_skips_of(found)
                    read, failures = self._store(window, found.records, outcome), 0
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
        outcome.records = read.unread
        return outcome

    def _catch_up_seconds(self) -> float:
        """Half of each cycle: the scheduler gets a rest, and new runs are not kept waiting."""
        if self._source.catch_up_seconds is not None:
            return self._source.catch_up_seconds
        cluster = self._source.cluster
        half = (cluster.timer("history").interval or cluster.interval) / 2
        return half if self._windows else max(half, _FIRST_CATCH_UP_SECONDS)

    def _plan(self, db: Database, now: int, clear_at: int | None) -> Progress:
        cluster = self._source.cluster
        first_starts = {FINISHED: now - int(cluster.backfill)}
        if cluster.azure and cluster.collectors.get("cost") is not False:
            first_starts[COST] = month_start(now)
        since = min(
            Consumer(self._cluster, name).register(db, first, now)
            for name, first in first_starts.items()
        )
        read = progress.load(db, self._cluster) or Progress.at(now)
        read.follow_clock(now)
        read.extend(since, now)
        read.plan_rereading(now, clear_at)
        progress.save(db, self._cluster, read)
        return read

    def _store(self, window: Span, jobs: Sequence[Job], problems: Listing[Span]) -> Progress:
        """The runs, and that their window has been read, in one transaction."""
        now = self._source.now()
        remembered_from = self._remembered_from(now)
        self._history_has_gpu_means |= any(job.gpu_used for job in jobs)
        with self._source.ledger.transaction() as db:
            read = self._progress(db)
            read.mark_read(window, remembered_from)
            whole, stub_ends = [], []
            for job in jobs:
                if job.ended is None or job.ended < read.kept_from:
                    continue
                if job.provisional and not runs.contains(db, self._cluster, job):
                    if now - read.stubs.setdefault(job.run, now) < STUB_SECONDS:
                        stub_ends.append(job.ended)
                        continue
                    del read.stubs[job.run]
                elif self._awaits_gpu_mean(job, now):
                    stub_ends.append(job.ended)
                    continue
                whole.append(gpu_tallies.settle(db, self._cluster, job))
            runs.add(db, self._cluster, whole, problems)
            if stub_ends:
                read.read_again(min(stub_ends), max(stub_ends) + 1)
            if not read.reread:  # no stub is left to wait for
                read.stubs = {}
            read.width = self._windows.width if self._windows else read.width
            progress.save(db, self._cluster, read)
        return read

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

    def _remembered_from(self, now: int) -> int:
        if abs(now - self._history_kept_at) > _HISTORY_KEPT_LASTS_SECONDS:
            self._history_kept_at = now
            with suppress(CollectionError):  # it only makes the reports' gaps more exact
                self._history_kept = self._source.scheduler.history_kept()
        return 0 if self._history_kept is None else now - self._history_kept
