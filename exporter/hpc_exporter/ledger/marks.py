"""Small records of where the ledger's bookkeeping stands, each under a name."""

import logging
from typing import TypeVar

import msgspec

from hpc_exporter.ledger.store import Database

log = logging.getLogger(__name__)

Mark = TypeVar("Mark")


def load(db: Database, name: str, kind: type[Mark]) -> Mark | None:
    """None if it is missing or damaged."""
    row = db.execute("SELECT CAST(value AS BLOB) FROM marks WHERE name = ?", (name,)).fetchone()
    try:
        return msgspec.json.decode(row[0] or b"", type=kind) if row else None
    except ValueError as error:
        log.warning("passing over the ledger's damaged mark `%s`: %s", name, error)
        return None


def save(db: Database, name: str, mark: object) -> None:
    db.execute("INSERT OR REPLACE INTO marks VALUES (?, ?)", (name, msgspec.json.encode(mark)))


def remove(db: Database, name: str) -> None:
    db.execute("DELETE FROM marks WHERE name = ?", (name,))
