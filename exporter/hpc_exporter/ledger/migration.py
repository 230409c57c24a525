"""Brings a ledger of an earlier format up to date, inside the caller's transaction."""

import sqlite3

from hpc_exporter.ledger.schema import TABLES

_UNCHANGED_SINCE_1 = ("totals", "notices", "list_prices", "charged_rates", "waiting_runs")


def from_format_1(db: sqlite3.Connection, now: int) -> None:
    """Format 1 had no records of runs: only, for each consumer, the keys of the last day or so.

    Each consumer starts where its keys begin, and passes over the runs that they name.
    """
    db.execute("ALTER TABLE runs RENAME TO run_keys")
    db.execute("DROP INDEX runs_by_end")
    for table, statements in TABLES.items():
        if table not in _UNCHANGED_SINCE_1:
            for statement in statements:
                db.execute(statement)
    db.execute(
        "INSERT INTO consumers SELECT cluster, book, 0, floor, read_to, read_to FROM cursors"
    )
    db.execute(  # a key that ends in ? only marked a stub that was not yet counted
        """INSERT INTO counted_before SELECT cluster, book, run, ended
        FROM run_keys JOIN cursors ON cursor = id WHERE run NOT LIKE '%?'"""
    )
    # A tab's key was "job/submitted". Its run lies between that time and the tab's last change.
    tabs = db.execute("SELECT cluster, run, updated, charged, seconds, currency, closed FROM tabs")
    for cluster, key, updated, *charge in tabs.fetchall():
        job, _, submitted = key.rpartition("/")
        db.execute(
            "INSERT INTO charges VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (cluster, job, int(submitted or 0), updated + 1, *charge, updated),
        )
    db.execute("ALTER TABLE notices ADD COLUMN sent INTEGER")
    db.execute("UPDATE notices SET sent = ? WHERE delivered", (now,))
    for table in ("run_keys", "cursors", "tabs"):
        db.execute(f"DROP TABLE {table}")
