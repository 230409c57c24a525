"""Makes a large site's ledger quickly: python -m tests.bench.years FOLDER [RUNS]

It goes on where an earlier try was stopped.
"""

import sys
import time
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from hpc_exporter.ledger import progress, runs
from hpc_exporter.ledger.run_row import RunRows
from hpc_exporter.ledger.store import Ledger
from tests.support.site_runs import DAY, FIRST_ID, site_run

CLUSTER, RUNS_A_DAY = "bench", 25_000
KINDS, BATCH = 30_000, 250_000  # the runs repeat, with new ids and times, since that is quicker


def site_runs(first, count, began):
    kinds = [site_run(number, 0) for number in range(KINDS)]
    for number in range(first, count):
        kind, ended = kinds[number % KINDS], began + number * DAY // RUNS_A_DAY + 1
        raw_id, task = str(FIRST_ID + number), number % 150
        array_id = kind.array_id and str(FIRST_ID + number - task + 49)
        yield replace(
            kind,
            id=f"{array_id}_{task}" if array_id else raw_id,
            raw_id=raw_id,
            array_id=array_id,
            submitted=kind.submitted + ended,
            eligible=kind.eligible + ended,
            started=kind.started + ended,
            ended=ended,
        )


def fill(folder, count):
    """Returns the ledger, and how far it has been read. All but the last day has been counted."""
    ledger = Ledger(folder)
    with ledger.transaction() as db:
        stored, read = runs.last_seq(db), progress.load(db, CLUSTER)
        if read is None:
            now = int(time.time())
            read = progress.Progress.at(now)
            read.kept_from = now - count * DAY // RUNS_A_DAY
            progress.save(db, CLUSTER, read)
            counted = (CLUSTER, max(0, count - RUNS_A_DAY), read.kept_from, now, now)
            db.execute("INSERT INTO consumers VALUES (?, 'finished', ?, ?, ?, ?)", counted)
    jobs = site_runs(stored, count, read.kept_from)
    for done in range(stored, count, BATCH):
        print(f"\r{done:,} of {count:,} runs are stored", end="", file=sys.stderr, flush=True)
        with ledger.transaction() as db:
            db.execute("PRAGMA cache_size = -500000")
            db.execute("PRAGMA cache_spill = OFF")
            rows = RunRows(db)
            for job in islice(jobs, BATCH):
                rows.put(CLUSTER, job)
    return ledger, read


if __name__ == "__main__":
    fill(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 10_000_000)
