"""The table of what each cluster had to offer, for the time that the daemon watched it."""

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


def add(db: Database, cluster: str, span: Span, resources: Resources) -> None:
    """Leaves out time that is already there, as after the clock was set back."""
    query = f"SELECT since, until FROM capacity WHERE cluster = ? AND since < ? AND {_IS_SOUND}"
    latest = db.execute(f"{query} ORDER BY since DESC LIMIT 1", (cluster, span.end)).fetchone()
    since, until = latest or (0, 0)
    start = max(span.start, until)
    while start < span.end:
        end = min(span.end, start - start % _ROW_SECONDS + _ROW_SECONDS)
        if start != until or start % _ROW_SECONDS == 0:
            since = start
            query = "INSERT OR REPLACE INTO capacity (cluster, since) VALUES (?, ?)"
            db.execute(query, (cluster, since))
        sums = ", ".join(f"{name} = {name} + ?" for name in Resources._fields)
        db.execute(
            f"UPDATE capacity SET until = ?, {sums} WHERE cluster = ? AND since = ?",
            (end, *(count * (end - start) for count in resources), cluster, since),
        )
        start = until = end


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
