"""Drops the oldest runs, of all clusters in the file, by `keep_runs` and `max_ledger_size`.

Either may be a slip, so a new limit is announced a week before it drops anything.
"""

import logging

import msgspec

from hpc_exporter.ledger import capacity, clock, marks, outages, progress, runs
from hpc_exporter.ledger.store import Database

log = logging.getLogger(__name__)

_DAY = 86400
_NOTICE_SECONDS = 7 * _DAY
_LARGE_SECONDS = 8 * _DAY  # more than a weekly `once` drops at a time
_IN_USE_SECONDS = 7 * _DAY  # a consumer that was turned off before that holds no run back
_RUNS_PER_STEP = 50_000  # keeps a transaction short
_STEP_WHEN_FULL_SECONDS = _DAY


class _Notice(msgspec.Struct, forbid_unknown_fields=True):
    keep_seconds: int
    max_bytes: int
    given: clock.Moment
    has_dropped: bool = False


class Retention:
    def __init__(self, keep_seconds: float, max_bytes: int) -> None:
        self._keep_seconds, self._max_bytes = int(keep_seconds), int(max_bytes)
        self._said = ""

    def prune(self, db: Database, now: int) -> None:
        """Never drops a run that is yet to be counted, or that could then be counted again."""
        trusted = clock.trusted(db, now)
        query = "SELECT CAST(cluster AS BLOB) FROM progress"
        clusters = [(name or b"").decode(errors="replace") for (name,) in db.execute(query)]
        oldest, due = _oldest_end(db, clusters, now), now - self._keep_seconds
        is_old = oldest < due or any(capacity.has_any_before(db, name, due) for name in clusters)
        notice = self._notice(db, is_old, self._is_full(db), now)
        if not notice or trusted < notice.given + _NOTICE_SECONDS:
            return
        aged = trusted - self._keep_seconds
        if aged - oldest > _LARGE_SECONDS and not self._said.startswith("dropping"):
            self._say(f"dropping the runs that ended before {clock.date(aged)} UTC")
        for cluster in clusters:
            capacity.drop_before(db, cluster, aged)
            outages.drop_before(db, cluster, aged)
        dropped = sum(_prune_cluster(db, cluster, aged, trusted) for cluster in clusters)
        while dropped < _RUNS_PER_STEP and self._is_full(db):
            cutoff = min(trusted, _oldest_end(db, clusters, now) + _STEP_WHEN_FULL_SECONDS)
            if not (more := sum(_prune_cluster(db, name, cutoff, trusted) for name in clusters)):
                break
            dropped += more
        notice.has_dropped = True
        marks.save(db, "retention", notice)

    def _is_full(self, db: Database) -> bool:
        return runs.bytes_counted(db) > self._max_bytes

    def _notice(self, db: Database, is_old: bool, is_full: bool, now: int) -> _Notice | None:
        """The notice for these limits, if anything is to be dropped. Gives it if need be."""
        notice = marks.load(db, "retention", _Notice)
        if not (is_old or is_full):
            if notice and not notice.has_dropped:  # the limit, or the clock, has been put right
                marks.remove(db, "retention")
            return None
        given = clock.stamp(db, now)
        if (
            notice is None
            or self._keep_seconds < notice.keep_seconds
            or self._max_bytes < notice.max_bytes
            or given < notice.given
        ):
            notice = _Notice(self._keep_seconds, self._max_bytes, given)
        # A limit that was raised, and is lowered again, needs a new notice.
        notice.keep_seconds, notice.max_bytes = self._keep_seconds, self._max_bytes
        marks.save(db, "retention", notice)
        if now < (start := notice.given + _NOTICE_SECONDS):
            what = f"has records older than `keep_runs` ({self._keep_seconds / _DAY:g} days)"
            if is_full:
                what = f"is larger than `max_ledger_size` ({self._max_bytes:,} bytes)"
            self._say(
                f"the ledger {what}; unless that is raised, the oldest runs will be deleted from"
                f" {clock.date(start)} UTC on"
            )
        return notice

    def _say(self, text: str) -> None:
        if text != self._said:
            log.warning("%s", text)
        self._said = text


def _oldest_end(db: Database, clusters: list[str], now: int) -> int:
    ends = (progress.first_end(db, cluster) for cluster in clusters)
    return min((end for end in ends if end is not None), default=now)


def _prune_cluster(db: Database, cluster: str, cutoff: int, now: int) -> int:
    """Returns how many runs it dropped."""
    if (read := progress.load(db, cluster)) is None or cutoff <= read.kept_from:
        return 0
    (seq,) = db.execute(
        "SELECT min(seq) FROM consumers WHERE cluster = ? AND seen > ?",
        (cluster, now - _IN_USE_SECONDS),
    ).fetchone()
    if seq is not None:
        uncounted = progress.first_end_after(db, cluster, seq)
        cutoff = min(cutoff, read.needed_from, uncounted or cutoff)
    query = "SELECT ended FROM runs WHERE cluster = ? AND ended < ? ORDER BY ended LIMIT 1 OFFSET ?"
    if too_many_at := db.execute(query, (cluster, cutoff, _RUNS_PER_STEP)).fetchone():
        cutoff = too_many_at[0] + 1
    if cutoff <= read.kept_from:
        return 0
    dropped = runs.drop_before(db, cluster, cutoff)
    db.execute("DELETE FROM counted_before WHERE cluster = ? AND ended < ?", (cluster, cutoff))
    # A consumer that is added later may have this stretch read again; the others must pass it by.
    db.execute("UPDATE consumers SET since = max(since, ?) WHERE cluster = ?", (cutoff, cluster))
    read.drop_before(cutoff)
    progress.save(db, cluster, read)
    return dropped
