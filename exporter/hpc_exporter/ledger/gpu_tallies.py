"""What has been seen of each running job's GPUs, until its run is stored with the mean."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Literal

import msgspec
from msgspec.structs import replace

from hpc_collectors.records import Job
from hpc_exporter.analysis.gpu_tally import GpuTally
from hpc_exporter.ledger import clock
from hpc_exporter.ledger.store import Database

Origin = Literal["prometheus", "polls"]

_BEST_FIRST: tuple[Origin, ...] = ("prometheus", "polls")
_KEEP_SECONDS = 30 * 86400  # for a run that is suspended, or whose end is read late

_decode = msgspec.json.Decoder(GpuTally).decode


def load(db: Database, cluster: str, origin: Origin, runs: Iterable[str]) -> dict[str, GpuTally]:
    """A damaged one is left out, and so starts anew."""
    query = (
        "SELECT CAST(tally AS BLOB) FROM gpu_tallies WHERE cluster = ? AND run = ? AND origin = ?"
    )
    tallies = {}
    for run in runs:
        if row := db.execute(query, (cluster, run, origin)).fetchone():
            with suppress(ValueError):
                tallies[run] = _decode(row[0] or b"")
    return tallies


def save(
    db: Database, cluster: str, origin: Origin, tallies: Mapping[str, GpuTally], now: int
) -> None:
    stamp, oldest = clock.stamp(db, now), clock.trusted(db, now) - _KEEP_SECONDS
    db.executemany(
        "INSERT OR REPLACE INTO gpu_tallies VALUES (?, ?, ?, ?, ?)",
        ((cluster, run, origin, stamp, msgspec.json.encode(t)) for run, t in tallies.items()),
    )
    db.execute("DELETE FROM gpu_tallies WHERE updated < ?", (oldest,))


def settle(db: Database, cluster: str, job: Job) -> Job:
    """A run that has ended, with its mean unless the scheduler gave one. Its tallies go."""
    if not job.gpus:
        return job
    stored = [t for origin in _BEST_FIRST for t in load(db, cluster, origin, [job.run]).values()]
    if not stored:
        return job
    db.execute("DELETE FROM gpu_tallies WHERE cluster = ? AND run = ?", (cluster, job.run))
    means = (tally.used_by(job, job.elapsed) for tally in stored)
    used = next((mean for mean in means if mean is not None), None)
    # The scheduler's 0 comes from samples, between which Prometheus may have seen some use.
    return job if job.gpu_used or used is None else replace(job, gpu_used=used)
