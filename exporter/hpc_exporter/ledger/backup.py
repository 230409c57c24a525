"""A whole, checked copy of a ledger that may be in use."""

import os
import sqlite3
from pathlib import Path

from hpc_exporter.ledger import checkup
from hpc_exporter.ledger.database import LedgerError, check_pages, connect, format_of, is_damage
from hpc_exporter.ledger.store import Ledger
from hpc_exporter.whole_file import whole_file


def back_up(ledger: Ledger, target: Path) -> list[str]:
    """Returns what is wrong with single rows, which are copied as they are.

    Only a copy whose pages are sound becomes `target`. If that is new, only its owner may read it.
    """
    with whole_file(target) as draft:
        draft.chmod(0o600)
        try:
            # The check is made on the copy, so that the daemon waits only for the copying.
            with connect(draft) as copy:
                copy.execute("PRAGMA journal_mode = OFF")
                copy.execute("PRAGMA synchronous = OFF")
                with ledger.transaction(write=False) as db:
                    format_of(db)  # takes the lock, or gives up; `backup` would wait for ever
                    _copy(db, copy, target)
                check_pages(copy)
        except sqlite3.DatabaseError as error:
            if is_damage(error):
                raise ledger.damaged(error) from None
            raise LedgerError(f"cannot write {target}: {error}") from None
        return list(checkup.damaged_rows(Ledger(draft.parent, name=draft.name, converts=False)))


def _copy(db: sqlite3.Connection, copy: sqlite3.Connection, target: Path) -> None:
    try:
        db.backup(copy)
    except sqlite3.OperationalError as error:
        raise LedgerError(f"cannot copy the ledger to {target}: {error}") from None


def is_part_of(ledger: Ledger, file: Path) -> bool:
    own = ledger.path.resolve()
    names = (own, Path(f"{own}-journal"), Path(f"{own}-wal"))
    return file.resolve() in names or (os.path.exists(file) and file.samefile(own))
