"""Earlier formats: how they are converted, and how they are read without that."""

import logging
import sqlite3
import time
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

from hpc_exporter.ledger import digests, losses, run_row
from hpc_exporter.ledger.database import Database, bytes_used, format_of, number, reading_any_text
from hpc_exporter.ledger.new_file import fill, new_file, progress_log
from hpc_exporter.ledger.record import DamagedRecord, job_of
from hpc_exporter.ledger.run_row import Columns, RunRows
from hpc_exporter.ledger.schema import FORMAT_VERSION, TABLES

log = logging.getLogger(__name__)

RowsOf = Callable[[str, str], Iterable[Sequence[Any]]]  # from an old table's name, and its new one

_MADE_ANEW = ("runs", "nodes", "run_nodes", "digests", "patrols")
_FORMAT_1_TABLES = {
    "runs": "(cursor, run, ended, PRIMARY KEY (cursor, run))",
    "cursors": "(id INTEGER PRIMARY KEY, cluster, book, floor, read_to, settled_to, swept_to)",
    "tabs": """(
        cluster, run, charged, seconds, currency, closed, updated, PRIMARY KEY (cluster, run))""",
}
# Format 1 kept no time of sending. `waste --send` does not convert it, and works on this copy.
_NOTICES_OF_FORMAT_1 = """
    CREATE TEMP TABLE notices (
        cluster, run, rule, delivered, updated, sent, PRIMARY KEY (cluster, run, rule));
    INSERT INTO temp.notices SELECT *, nullif(delivered * updated, 0) FROM main.notices"""


def tables_in(db: Database) -> set[str]:
    return {name for (name,) in db.execute("SELECT name FROM sqlite_master WHERE type = 'table'")}


def convert(old: Database, path: Path) -> None:
    """`old` is the file at `path`, in a transaction that keeps other writers off."""
    version, tables, began = format_of(old), tables_in(old), time.monotonic()
    kept = Path(f"{path}.format-{version}")

    def rows_of(table: str, _: str) -> Iterable[Sequence[Any]]:
        return old.execute(f"SELECT * FROM {table}") if table in tables else ()

    with reading_any_text(old), new_file(path, kept, bytes_used(old)) as db:
        log.info("converting %s from format %d to %d", path, version, FORMAT_VERSION)
        tell = progress_log("converting the ledger")
        copy_tables(db, version, rows_of)
        last_seq = 0
        if version > 1:
            _convert_runs(old, db, tell)
            last_seq = number(old, "SELECT max(seq + 0) FROM sqlite_sequence")
        finish(db, last_seq, bytes_used(old))
    seconds = time.monotonic() - began
    log.info("converted the ledger in %.0f s; the old file is kept as %s", seconds, kept.name)


def _convert_runs(old: Database, db: Database, tell: Callable[[float], None]) -> None:
    total, damaged, rows = number(old, "SELECT count(*) FROM runs"), 0, RunRows(db)
    clusters = {name for (name,) in old.execute("SELECT DISTINCT cluster FROM runs")}  # by an index
    for done, row in enumerate(old.execute("SELECT * FROM runs ORDER BY seq")):
        seq, cluster, run, started, ended, user, account, queue, record = row
        if cluster not in clusters:
            raise sqlite3.DatabaseError(f"run {seq} differs from its index")
        try:
            rows.put(cluster, job_of(record), seq)
        except (DamagedRecord, OverflowError):  # it keeps its place, in case it is read again
            columns = Columns(run_row.key(str(run)), None, started, ended, user, account, queue, "")
            rows.put_as_it_is(cluster, columns, record, seq)
            losses.note_run(db, cluster, ended)
            damaged += 1
        tell(done / total)
    if damaged:
        log.error("%d of the ledger's runs are damaged, and will be read again", damaged)


def copy_tables(db: Database, version: int, rows_of: RowsOf) -> None:
    """Fills a new file with all but the runs."""
    for table in TABLES:
        if table not in _MADE_ANEW:
            fill(db, table, rows_of(table, table))
    if version == 1:
        for table, columns in _FORMAT_1_TABLES.items():
            db.execute(f"CREATE TEMP TABLE old_{table} {columns}")
            fill(db, f"old_{table}", rows_of(table, f"old_{table}"))
        _from_format_1(db, int(time.time()))
    db.create_function("run_key", 1, lambda run: run_row.key(run.decode(errors="replace")))
    db.execute(
        """UPDATE OR IGNORE counted_before SET run = run_key(CAST(run AS BLOB))
        WHERE typeof(run) = 'text'"""
    )


def finish(db: Database, last_seq: int, old_bytes: int) -> None:
    """Makes the digests, and notes how far the sequence numbers have got and the file has grown."""
    for (cluster,) in db.execute("SELECT DISTINCT cluster FROM digests").fetchall():
        digests.renew(db, cluster, 1 << 62, progress_log("making the ledger's digests"))
    used = ("SELECT max(seq) FROM runs", "SELECT max(seq) FROM consumers WHERE seq < 1 << 48")
    last_seq = max(last_seq, *(number(db, query) for query in used))
    db.execute("DELETE FROM sqlite_sequence")
    db.execute("INSERT INTO sqlite_sequence VALUES ('runs', ?)", (last_seq,))
    if not number(db, "SELECT count(*) FROM growth"):
        growth = "INSERT INTO growth SELECT ?, count(*), ? FROM runs"
        db.execute(growth, (last_seq, bytes_used(db) - old_bytes))


def _from_format_1(db: Database, now: int) -> None:
    """Format 1 had no records of runs: only, for each consumer, the keys of the last day or so.

    Each consumer starts where its keys begin, and passes over the runs that they name.
    """
    db.execute(
        """INSERT OR IGNORE INTO consumers (cluster, name, seq, since, whole_at, seen)
        SELECT cluster, book, 0, floor, read_to, read_to FROM old_cursors"""
    )
    db.execute(  # a key that ends in ? only marked a stub that was not yet counted
        """INSERT OR IGNORE INTO counted_before SELECT cluster, book, run, ended
        FROM old_runs JOIN old_cursors ON cursor = id WHERE run NOT LIKE '%?'"""
    )
    # A tab's key was "job/submitted". Its run lies between that time and the tab's last change.
    db.execute(
        """INSERT OR IGNORE INTO charges
            (cluster, job, started, until, amount, seconds, currency, settled, updated)
        SELECT cluster, substr(run, 1, slash - 1), CAST(substr(run, slash + 1) AS INTEGER),
            updated + 1, charged, seconds, currency, closed, updated
        FROM (SELECT *, length(rtrim(run, '0123456789')) AS slash FROM old_tabs)"""
    )
    db.execute("UPDATE notices SET sent = ? WHERE delivered", (now,))


def read_as_it_is(db: Database, version: int, tables: set[str]) -> None:
    """Shows this connection the tables that the file lacks, as empty ones."""
    for table in TABLES.keys() - (tables - {"runs"} if version == 1 else tables):
        db.execute(TABLES[table][0].replace("CREATE TABLE", "CREATE TEMP TABLE"))
    if version == 1:
        for statement in _NOTICES_OF_FORMAT_1.split(";"):
            db.execute(statement)


def write_as_it_is(db: Database) -> None:
    """Ends a writing transaction on a file that `read_as_it_is` was given."""
    if format_of(db) == 1:
        db.execute("DELETE FROM main.notices")
        db.execute(
            "INSERT INTO main.notices SELECT cluster, run, rule, delivered, updated FROM notices"
        )
