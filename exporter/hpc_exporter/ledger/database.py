"""What every part of the ledger needs of SQLite."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from hpc_collectors.errors import CollectionError

Database = sqlite3.Connection

_BUSY_SECONDS = 30
# Until a writer has changed this many, it keeps no reader waiting. A multiple of 256 means all.
_UNWRITTEN_PAGES = 4000
_CUT_SHORT = "a write was cut short, and you may not undo it; the daemon does when it starts"


class LedgerError(CollectionError):
    """The ledger cannot be read or written; nothing of the transaction was stored."""


@contextmanager
def connect(path: Path) -> Iterator[Database]:
    """Never creates the file, and opens it for reading only if no more is allowed."""
    uri = f"{path.absolute().as_uri()}?mode=rw"
    with closing(sqlite3.connect(uri, timeout=_BUSY_SECONDS, isolation_level=None, uri=True)) as db:
        try:
            db.execute("SELECT 1 FROM sqlite_master LIMIT 0")
        except UnicodeError:  # SQLite's message quotes the bytes
            raise sqlite3.DatabaseError("malformed database schema") from None
        except sqlite3.OperationalError as error:
            if "readonly" in str(error):  # a reading writes only to apply a journal
                raise sqlite3.OperationalError(_CUT_SHORT) from None
            raise
        db.execute(f"PRAGMA cache_spill = {_UNWRITTEN_PAGES}")
        db.execute("PRAGMA temp_store = MEMORY")
        yield db


def number(db: Database, query: str, *values: object) -> int:
    """The answer to a query for one number; 0 for NULL."""
    return int(db.execute(query, values).fetchone()[0] or 0)


def format_of(db: Database) -> int:
    return number(db, "PRAGMA user_version")


def bytes_used(db: Database) -> int:
    pages = number(db, "PRAGMA page_count") - number(db, "PRAGMA freelist_count")
    return pages * number(db, "PRAGMA page_size")


def is_damage(error: BaseException) -> bool:
    """Whether it is about the file's bytes, and not about a full disk, a lock or our own SQL."""
    return type(error) is sqlite3.DatabaseError or str(error) == "unsupported file format"


def check_pages(db: Database) -> None:
    """Reads the whole file, and raises as any query would that met the first fault."""
    (fault,) = db.execute("PRAGMA integrity_check(1)").fetchone()
    if fault != "ok":
        raise sqlite3.DatabaseError(fault.splitlines()[-1])


def text_or_bytes(stored: bytes) -> str | bytes:
    try:
        return stored.decode()
    except UnicodeError:
        return stored


@contextmanager
def reading_any_text(db: Database) -> Iterator[None]:
    """Text that is not UTF-8 comes as bytes meanwhile, and does not end its query."""
    db.text_factory = text_or_bytes
    try:
        yield
    finally:
        db.text_factory = str
