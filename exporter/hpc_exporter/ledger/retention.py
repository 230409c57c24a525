"""Drops the oldest runs, of all clusters in the file, by `keep_runs` and `max_ledger_size`."""

from hpc_exporter.ledger import progress, runs
from hpc_exporter.ledger.progress import Progress
from hpc_exporter.ledger.store import Database

_IN_USE_SECONDS = 7 * 86400  # a consumer that was turned off before that holds no run back
_RUNS_PER_STEP = 50_000  # keeps a transaction short
_STEP_WHEN_FULL_SECONDS = 86400


def prune(db: Database, now: int, keep_seconds: float, max_bytes: int) -> None:
    """Never drops a run that is yet to be counted, or that could then be counted again."""
    clusters = progress.load_all(db)
    cutoff = now - int(keep_seconds)
    if runs.bytes_counted(db) > max_bytes:
        ends = (_nth_end(db, cluster, 0, now) for cluster in clusters)
        oldest = min((end for end in ends if end is not None), default=cutoff)
        cutoff = max(cutoff, oldest + _STEP_WHEN_FULL_SECONDS)
    for cluster, read in clusters.items():
        if cutoff > read.kept_from:
            _prune_cluster(db, cluster, read, cutoff, now)


def _prune_cluster(db: Database, cluster: str, read: Progress, cutoff: int, now: int) -> None:
    (seq,) = db.execute(
        "SELECT min(seq) FROM consumers WHERE cluster = ? AND seen > ?",
        (cluster, now - _IN_USE_SECONDS),
    ).fetchone()
    if seq is not None:
        query = "SELECT min(ended) FROM runs NOT INDEXED WHERE seq > ? AND cluster = ?"
        (uncounted,) = db.execute(query, (seq, cluster)).fetchone()
        cutoff = min(cutoff, read.needed_from, uncounted or cutoff)
    if (too_many_at := _nth_end(db, cluster, _RUNS_PER_STEP, cutoff)) is not None:
        cutoff = too_many_at + 1
    if cutoff <= read.kept_from:
        return
    runs.drop_before(db, cluster, cutoff)
    db.execute("DELETE FROM counted_before WHERE cluster = ? AND ended < ?", (cluster, cutoff))
    # A consumer that is added later may have this stretch read again; the others must pass it by.
    db.execute("UPDATE consumers SET since = max(since, ?) WHERE cluster = ?", (cutoff, cluster))
    read.narrow(cutoff, read.read_to)
    read.read_to = max(read.read_to, cutoff)
    progress.save(db, cluster, read)


def _nth_end(db: Database, cluster: str, place: int, before: int) -> int | None:
    query = "SELECT ended FROM runs WHERE cluster = ? AND ended < ? ORDER BY ended LIMIT 1 OFFSET ?"
    row = db.execute(query, (cluster, before, place)).fetchone()
    return int(row[0]) if row else None
