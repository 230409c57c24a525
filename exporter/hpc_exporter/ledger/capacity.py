"""The table of what each cluster had to offer, by its scheduler's log or as the daemon saw."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hpc_collectors.spans import Span
from hpc_exporter.ledger.store import Database

# No row crosses a quarter of an hour, so none crosses midnight in any time zone.
_ROW_SECONDS = 900


class Resources(NamedTuple):
    """Those of all nodes, and the part of them that is out of service."""

    cpus: int
    gpus: int
    unavailable_cpus: int
    unavailable_gpus: int


class Watched(NamedTuple):
    span: Span
    seconds: Resources  # each, times the seconds for which it was there


_IS_SOUND = f"until - since BETWEEN 1 AND {_ROW_SECONDS}" + "".join(
    f" AND typeof({name}) = 'integer' AND {name} >= 0"
    for name in ("since", "until", *Resources._fields)
)


def row_start(moment: int) -> int:
    return moment - moment % _ROW_SECONDS


def row_after(moment: int) -> int:
    """Where the next row begins."""
    return row_start(moment) + _ROW_SECONDS


def in_rows(span: Span) -> Iterator[Span]:
    for start in range(row_start(span.start), span.end, _ROW_SECONDS):
        if (
            part := Span(max(start, span.start), min(start + _ROW_SECONDS, span.end))
        ).end > part.start:
            yield part


def add(db: Database, cluster: str, span: Span, resources: Resources) -> None:
    """Leaves out time that is already there, as after the clock was set back."""
    query = f"SELECT since, until FROM capacity WHERE cluster = ? AND since < ? AND {_IS_SOUND}"
    latest = db.execute(f"{query} ORDER BY since DESC LIMIT 1", (cluster, span.end)).fetchone()
    since, until = latest or (0, 0)
    for start, end in in_rows(Span(max(span.start, until), span.end)):
        if start != until or start % _ROW_SECONDS == 0:
            since = start
            query = "INSERT OR REPLACE INTO capacity (cluster, since) VALUES (?, ?)"
            db.execute(query, (cluster, since))
        sums = ", ".join(f"{name} = {name} + ?" for name in Resources._fields)
        db.execute(
            f"UPDATE capacity SET until = ?, {sums} WHERE cluster = ? AND since = ?",
            (end, *(count * (end - start) for count in resources), cluster, since),
        )
        until = end


def replace(db: Database, cluster: str, rows: Sequence[Watched]) -> None:
    """They take the place of all that is stored of their quarters of an hour."""
    query = (
        f"DELETE FROM capacity WHERE cluster = ?1 AND since >= ?2 AND since < ?2 + {_ROW_SECONDS}"
    )
    db.executemany(query, ((cluster, row_start(row.span.start)) for row in rows))
    values = ((cluster, *row.span, *row.seconds) for row in rows)
    db.executemany("INSERT INTO capacity VALUES (?, ?, ?, ?, ?, ?, ?)", values)


def has_any_before(db: Database, cluster: str, cutoff: int) -> bool:
    query = "SELECT 1 FROM capacity WHERE cluster = ? AND since < ? AND until <= ?"
    return bool(db.execute(query, (cluster, cutoff, cutoff)).fetchone())


def drop_before(db: Database, cluster: str, cutoff: int) -> None:
    query = "DELETE FROM capacity WHERE cluster = ? AND since < ? AND until <= ?"
    db.execute(query, (cluster, cutoff, cutoff))


def within(db: Database, cluster: str, span: Span) -> list[Watched]:
    """The stretches that lie wholly in this span, in order."""
    rows = db.execute(
        f"SELECT since, until, {', '.join(Resources._fields)} FROM capacity"
        f" WHERE cluster = ? AND since >= ? AND until <= ? AND {_IS_SOUND} ORDER BY since",
        (cluster, *span),
    )
    return [Watched(Span(since, until), Resources(*seconds)) for since, until, *seconds in rows]
