"""Tests a ledger: its pages, its runs and its other rows."""

import logging
from collections.abc import Iterator
from functools import partial
from typing import Any

import msgspec

from hpc_exporter.analysis.gpu_tally import GpuTally
from hpc_exporter.ledger import losses
from hpc_exporter.ledger.charges import FinishedRun
from hpc_exporter.ledger.database import (
    Database,
    LedgerError,
    check_pages,
    format_of,
    number,
    text_or_bytes,
)
from hpc_exporter.ledger.fleet import SizePeriod
from hpc_exporter.ledger.progress import Progress
from hpc_exporter.ledger.schema import TABLES
from hpc_exporter.ledger.store import Ledger
from hpc_exporter.ledger.totals import Labels
from hpc_exporter.render.text import count_text

log = logging.getLogger(__name__)

_JSON: dict[tuple[str, str], Any] = {
    ("progress", "marks"): Progress,
    ("totals", "labels"): Labels,
    ("gpu_tallies", "tally"): GpuTally,
    ("node_sizes", "sizes"): list[SizePeriod],
    ("waiting_runs", "run"): FinishedRun,
}
# Runs have their own test, and a damaged digest is passed over.
# Even a damaged row of the last two keeps a run from counting twice.
_LEFT_ALONE = ("runs", "run_nodes", "digests", "counted_before", "charges")
_WITHOUT_NULLS = ("progress", "consumers", "totals", "capacity")
_NUMBER = ("integer", "real")
_KINDS = {"INTEGER": _NUMBER, "REAL": _NUMBER, "TEXT": ("text",), "BLOB": ("blob", "text")}


def problems(ledger: Ledger) -> list[str]:
    """What is wrong with the file, if there is one. Changes nothing."""
    if not ledger.path.exists():
        return []
    reader = Ledger(ledger.path.parent, converts=False, name=ledger.path.name)
    try:
        with reader.transaction(write=False) as db:
            check_pages(db)
        return list(damaged_rows(reader))
    except LedgerError as error:
        return [str(error)]


def damaged_rows(ledger: Ledger) -> Iterator[str]:
    runs, after = 0, -1 << 63
    while True:
        with ledger.transaction(write=False) as db:
            found, last = losses.faults(db, after)
        runs += len(found)
        if last is None:
            break
        after = last
    if runs:
        yield (
            f"the ledger has {count_text(runs, 'damaged run')}; `hpc-exporter once --repair` reads"
            " again what the scheduler still has, and gives up the rest"
        )
    with ledger.transaction(write=False) as db:
        counts = _bad_rows(db) if format_of(db) > 1 else {}
    for table, rows in counts.items():
        yield (
            f"the ledger's table `{table}` has {count_text(rows, 'damaged row')};"
            " `hpc-exporter once --repair` removes what cannot be read"
        )


def repair(ledger: Ledger) -> None:
    """Leaves nothing for `problems` to find. The old file is kept, unless it is sound."""
    if not problems(ledger):
        log.warning("%s needs no repair", ledger.path)
        return
    ledger.salvage()
    with ledger.transaction() as db:
        for table, rows in _bad_rows(db).items():
            log.error("removing %s of the table `%s`", count_text(rows, "damaged row"), table)
            db.execute(f"DELETE {_bad_rows_of(db, table)}")


def _bad_rows(db: Database) -> dict[str, int]:
    tables = (table for table in TABLES if table not in _LEFT_ALONE)
    found = {table: number(db, f"SELECT count(*) {_bad_rows_of(db, table)}") for table in tables}
    return {table: rows for table, rows in found.items() if rows}


def _bad_rows_of(db: Database, table: str) -> str:
    """FROM and WHERE for the rows with a value that is not of its column's type."""
    tests = []
    for _, name, kind, *_ in db.execute(f"PRAGMA table_info({table})").fetchall():
        kinds = _KINDS[kind] + (() if table in _WITHOUT_NULLS else ("null",))
        tests.append(f'typeof("{name}") IN ({", ".join(map(repr, kinds))})')
        if kind == "TEXT" or (table, name) in _JSON:
            db.create_function(f"reads_{name}", 1, partial(_reads, _JSON.get((table, name))))
            tests.append(f'reads_{name}(CAST("{name}" AS BLOB))')
    return f"FROM {table} WHERE NOT ({' AND '.join(tests)})"


def _reads(json_type: Any, stored: bytes | None) -> bool:
    try:
        if json_type:
            msgspec.json.decode(stored or b"", type=json_type)
    except (msgspec.DecodeError, UnicodeError):
        return False
    return isinstance(text_or_bytes(stored or b""), str)
