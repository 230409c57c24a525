"""Makes a sound ledger of all that can still be read in a damaged one."""

import logging
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from hpc_collectors import spans
from hpc_collectors.spans import Span
from hpc_exporter.ledger import losses, migration
from hpc_exporter.ledger.database import Database, number
from hpc_exporter.ledger.new_file import new_file, progress_log
from hpc_exporter.ledger.pages import Pages
from hpc_exporter.ledger.record import DamagedRecord, job_of
from hpc_exporter.ledger.run_row import RunRows
from hpc_exporter.ledger.schema import TABLES

log = logging.getLogger(__name__)

_NEAR_SECONDS = 60  # lost runs that ended within this time are asked for together


def salvage(path: Path, why: str) -> str:
    """Replaces the file, keeps the damaged one beside it, and says what was carried over."""
    stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
    kept = Path(f"{path}.damaged-{stamp}-{path.stat().st_ino}")
    # Closing the file gives up this process's locks on it, so that comes last.
    with path.open("rb") as file, new_file(path, kept, path.stat().st_size) as db:
        log.critical("%s is DAMAGED (%s); carrying over what can be read", path, why)
        outcome = _Salvage(Pages(file), db).run()
    message = f"{path} was DAMAGED ({why}), and is kept as {kept.name}. {outcome}"
    log.critical("%s", message)
    return message


class _Salvage:
    def __init__(self, pages: Pages, db: Database) -> None:
        self._pages, self._db = pages, db
        self._roots = pages.roots()
        self._harmed: set[str] = set()  # the tables and indexes that could not be read whole
        self._tell: Callable[[float], None] = progress_log("repairing the ledger")

    def run(self) -> str:
        db, version = self._db, 1 if "cursors" in self._roots else 2
        migration.copy_tables(db, version, self._rows_of)
        if version > 1:
            self._copy_runs()
        migration.finish(db, 0, self._pages.bytes)
        db.execute("UPDATE meters SET keeper = ''")  # tabs that it remembers may be lost
        outcome = f"{number(db, 'SELECT count(*) FROM runs'):,} runs were carried over"
        if "runs" in self._harmed and self._note_losses():
            outcome += "; the scheduler will be asked for those that were lost"
        if "totals" in self._harmed and not number(db, "SELECT count(*) FROM totals"):
            outcome += ". The counters start anew"
            for those in ("consumers", "charges", "marks WHERE name LIKE 'consumer %'"):
                db.execute(f"DELETE FROM {those}")
        if harmed := sorted(self._harmed & TABLES.keys() & self._roots.keys() - {"runs"}):
            outcome += f". Rows were lost of: {', '.join(harmed)}"
        return outcome

    def _tree(self, name: str) -> Iterator[tuple[int | None, list[Any]]]:
        faults = self._pages.faults
        for row in self._pages.tree(self._roots.get(name, 0)):
            self._tell(self._pages.visited / self._pages.count)
            yield row
        if self._pages.faults > faults:
            self._harmed.add(name)

    def _rows_of(self, table: str, new_name: str) -> Iterator[list[Any]]:
        """A table without rowids stores its key first; one with them leaves its key out."""
        columns = self._db.execute(f"PRAGMA table_info({new_name})").fetchall()
        stored = [column[0] for column in sorted(columns, key=lambda c: c[5] or len(columns) + 1)]
        for rowid, values in self._tree(table):
            if rowid is None:
                yield [value for _, value in sorted(zip(stored, values, strict=False))]
            else:
                yield [rowid, *values[1:]] if any(column[5] for column in columns) else values

    def _copy_runs(self) -> None:
        rows = RunRows(self._db)
        for seq, values in chain(self._tree("runs"), self._strays()):
            try:
                _, cluster, *_, record = values
                if not (isinstance(cluster, str) and seq and 0 < seq < 1 << 48):
                    raise DamagedRecord
                # A page that was freed may hold an older copy.
                if not number(self._db, "SELECT count(*) FROM runs WHERE seq = ?", seq):
                    rows.put(cluster, job_of(record), seq)
            except (ValueError, OverflowError):
                self._harmed.add("runs")

    def _strays(self) -> Iterator[tuple[int | None, list[Any]]]:
        for row in self._pages.strays() if "runs" in self._harmed else ():
            self._tell(self._pages.visited / self._pages.count)
            yield row

    def _note_losses(self) -> bool:
        """The index of ends tells which runs are gone. Without it, any may be."""
        db, lost = self._db, defaultdict[str, set[int]](set)
        for _, values in self._tree("runs_by_end"):
            match values:
                case [str(cluster), int(ended), int(seq)]:
                    query = "SELECT count(*) FROM runs WHERE seq = ? AND cluster = ?"
                    if not number(db, query, seq, cluster):
                        lost[cluster].add(ended)
        ends = {cluster: _stretches(moments) for cluster, moments in lost.items()}
        if "runs_by_end" in self._harmed:
            query = "SELECT cluster FROM progress UNION SELECT cluster FROM runs"
            ends = {cluster: [Span(0, int(time.time()))] for (cluster,) in db.execute(query)}
        for cluster, stretches in ends.items():
            for stretch in stretches:
                losses.note(db, cluster, stretch)
        return bool(ends)


def _stretches(moments: set[int]) -> list[Span]:
    wide = spans.joined([Span(moment, moment + _NEAR_SECONDS) for moment in moments])
    return [Span(start, end - _NEAR_SECONDS + 1) for start, end in wide]
