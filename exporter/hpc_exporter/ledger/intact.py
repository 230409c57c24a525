"""Reads a table so that a damaged row costs only itself."""

import logging
import sys
from contextlib import suppress
from functools import lru_cache
from typing import Annotated, Any

import msgspec

from hpc_exporter.ledger.database import Database, reading_any_text

log = logging.getLogger(__name__)

Amount = Annotated[float, msgspec.Meta(ge=0, le=sys.float_info.max)]


def intact_rows(db: Database, kind: Any, query: str, *values: object) -> list[Any]:
    """The rows of the answer that have the types of `kind`."""
    rows, intact = any_rows(db, query, *values), []
    with suppress(msgspec.ValidationError):
        return msgspec.convert(rows, list[kind])
    for row in rows:
        try:
            intact.append(msgspec.convert(row, kind))
        except msgspec.ValidationError:
            warn_of_damage(repr(row))
    return intact


def any_rows(db: Database, query: str, *values: object) -> list[Any]:
    with reading_any_text(db):
        return db.execute(query, values).fetchall()


@lru_cache(maxsize=1024)  # each once, and not in every cycle
def warn_of_damage(row: str) -> None:
    log.warning("skipping a damaged row of the ledger: %.200s", row)
