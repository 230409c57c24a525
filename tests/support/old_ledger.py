"""Ledgers of any size in the format of release 0.2.0."""

import json
import shutil
import sqlite3
from contextlib import closing

from msgspec import msgpack
from msgspec.structs import astuple

from tests.support.replay import FIXTURES

FORMAT_2 = FIXTURES / "ledger" / "format-2.sqlite"
_FIELDS = 48  # that a Job had then


def write_format_2(folder, jobs, start, end, counted_to=0):
    """The cluster `c`, read from `start` to `end`. It has no totals yet."""
    folder.mkdir(parents=True, exist_ok=True)
    path = shutil.copyfile(FORMAT_2, folder / "ledger.sqlite")
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("PRAGMA cache_size = -50000")
        for (table,) in db.execute(
            "SELECT name FROM sqlite_master WHERE type = 'table'"
        ).fetchall():
            db.execute(f"DELETE FROM {table}")
        db.executemany("INSERT INTO runs VALUES (NULL, 'c', ?, ?, ?, ?, ?, ?, ?)", map(_row, jobs))
        read = {"kept_from": start, "read_to": end, "clear_at": end, "swept_at": end}
        db.execute("INSERT INTO progress VALUES ('c', ?)", [json.dumps(read).encode()])
        counted = "INSERT INTO consumers SELECT 'c', 'finished', count(*), ?, ?, ? FROM runs"
        db.execute(f"{counted} WHERE ended <= ?", (start, end, end, counted_to))
    return path


def _row(job):
    record = msgpack.encode(astuple(job)[:_FIELDS])
    return job.run, job.started, job.ended, job.user, job.account, job.queue, record
