"""The table of the nodes' outages: those in the scheduler's own log, and those that we saw."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from hpc_collectors import spans
from hpc_collectors.records import Node, Outage
from hpc_collectors.spans import Span
from hpc_exporter.ledger import marks
from hpc_exporter.ledger.clock import Moment
from hpc_exporter.ledger.store import Database

# The column `logged` says whose row it is: the polls', the log's, or a note of the counters.
SEEN, LOGGED, COUNTED = range(3)
STATES = ("down", "drained", "maintenance")
SPLIT_SECONDS = 5  # a scheduler may end one event a moment before it begins the next
LATE_SECONDS = 3600  # an event may wait this long for the scheduler's database

_OPEN = 1 << 40
_TEXTS = ("node", "state", "reason", "reason_by")


class Coverage(msgspec.Struct, forbid_unknown_fields=True):
    """For which times a cluster's outages are known."""

    logged: list[Span] = []  # the scheduler's log has been read
    log_from: Moment = _OPEN  # before this it may have lost events, or not have been kept
    seen: list[Span] = []  # the nodes were watched
    seen_at: Moment = 0

    @property
    def by_log(self) -> list[Span]:
        return spans.within(self.logged, self.log_from, _OPEN)

    def unread(self, span: Span, now: int) -> list[Span]:
        """Where the log may have events that are not stored."""
        settled = min(now, self.logged[-1].end) - LATE_SECONDS if self.logged else 0
        return spans.without([span], spans.within(self.logged, 0, settled))


class Recorded(NamedTuple):
    # Each is one stay out of service, as the phases in which its state or reason differed.
    outages: list[list[Outage]]
    watched: list[Span]  # outside these, outages may be missing


@dataclass
class Stored:
    """Both records of a cluster's outages, before they are made one."""

    known: Coverage = field(default_factory=Coverage)
    logged: list[Outage] = field(default_factory=list)
    seen: list[Outage] = field(default_factory=list)

    def within(self, span: Span) -> Recorded:
        """The outages that overlap this span, uncut, by node and then by time.

        The scheduler's log goes before what we saw. One that has no end lasted at the last look.
        """
        by_log = self.known.by_log
        phases = [replace(phase) for phase in self.logged]
        # The minutes since the log was read are told by what we saw, in which all is a little late.
        log_end = max((each.end for each in by_log), default=0)
        for seen in self.seen:
            for start, end in spans.without([Span(seen.start, seen.end or _OPEN)], by_log):
                phases.append(replace(seen, start=start, end=None if end == _OPEN else end))
        for phase in phases:
            if phase.end is None and phase.start < log_end < self.known.seen_at:
                phase.end = log_end
        phases.sort(key=lambda phase: (phase.node, phase.start))
        outages = [
            outage
            for _, its_phases in groupby(phases, lambda phase: phase.node)
            for outage in _joined(its_phases)
            if outage[0].start < span.end and (outage[-1].end or _OPEN) > span.start
        ]
        return Recorded(outages, spans.within(by_log + self.known.seen, *span))


def load(db: Database, cluster: str) -> Stored:
    return Stored(coverage(db, cluster), _load(db, cluster, LOGGED), _load(db, cluster, SEEN))


def rows_of(db: Database, cluster: str, source: int, node: str) -> list[Outage]:
    return _load(db, cluster, source, "node = ?", node)


def nodes_out_since(db: Database, cluster: str, since: int) -> list[str]:
    query = "SELECT DISTINCT CAST(node AS BLOB) FROM outages WHERE cluster = ? AND node NOT NULL"
    rows = db.execute(f"{query} AND coalesce(until, {_OPEN}) >= ?", (cluster, since))
    return [node.decode(errors="replace") for (node,) in rows]


def of_node(node: Node, start: int) -> Outage:
    why = {"state": node.state, "reason": node.reason, "reason_by": node.reason_by}
    return Outage(node=node.name, start=start, end=None, **why)


def coverage(db: Database, cluster: str) -> Coverage:
    return marks.load(db, f"outages {cluster}", Coverage) or Coverage()


def save_coverage(db: Database, cluster: str, known: Coverage) -> None:
    marks.save(db, f"outages {cluster}", known)


def lasting(db: Database, cluster: str, source: int) -> list[Outage]:
    return _load(db, cluster, source, "until IS NULL")


def last_end(db: Database, cluster: str, node: str) -> int:
    """Of the node's outages that we saw."""
    query = f"SELECT max(until) FROM outages WHERE cluster = ? AND logged = {SEEN} AND node = ?"
    return int(db.execute(f"{query} AND until < {_OPEN}", (cluster, node)).fetchone()[0] or 0)


def save(db: Database, cluster: str, outages: Iterable[Outage], source: int) -> None:
    """Each replaces the node's outage that began in the same second."""
    db.executemany(
        "INSERT OR REPLACE INTO outages VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        (
            (cluster, source, each.start, each.end, *(_text(each, name) for name in _TEXTS))
            for each in sorted(outages, key=lambda each: each.end or _OPEN)
        ),
    )


def set_back(db: Database, cluster: str, after: int, seconds: int) -> None:
    """Moves the times after this one that were seen by a clock that was so much ahead."""
    for column in ("since", "until"):
        query = f"UPDATE OR REPLACE outages SET {column} = {column} - ? WHERE {column} > ?"
        db.execute(f"{query} AND cluster = ? AND logged != {LOGGED}", (seconds, after, cluster))


def drop_before(db: Database, cluster: str, cutoff: int) -> None:
    db.execute("DELETE FROM outages WHERE cluster = ? AND until < ?", (cluster, cutoff))
    known = coverage(db, cluster)
    known.logged, known.seen = (spans.within(s, cutoff, _OPEN) for s in (known.logged, known.seen))
    save_coverage(db, cluster, known)


def _text(outage: Outage, name: str) -> str:
    text: str = getattr(outage, name)
    return text.encode(errors="replace").decode()


def _load(db: Database, cluster: str, source: int, where: str = "1", *values: str) -> list[Outage]:
    """Damaged rows are passed over."""
    texts = ", ".join(f"CAST({name} AS BLOB)" for name in _TEXTS)
    query = f"""SELECT since, until, {texts} FROM outages WHERE cluster = ? AND logged = {source}
        AND {where}
        AND typeof(since) = 'integer' AND coalesce(until, since) BETWEEN since AND {_OPEN}"""
    found = []
    for start, end, *stored in db.execute(query, (cluster, *values)):
        with suppress(UnicodeError, AttributeError):
            node, state, reason, by = (text.decode() for text in stored)
            outage = Outage(node=node, start=start, end=end, state=state, reason=reason)
            found.append(replace(outage, reason_by=by))
    return found


def _joined(phases: Iterable[Outage]) -> list[list[Outage]]:
    """One node's, in order."""
    outages: list[list[Outage]] = []
    for phase in phases:
        last = outages[-1][-1] if outages else None
        if last is None or phase.start > (last.end or _OPEN) + SPLIT_SECONDS:
            outages.append([phase])
        elif (last.state, last.reason) == (phase.state, phase.reason):
            last.end = phase.end and max(phase.end, last.end or 0)
        else:
            last.end = phase.start
            outages[-1].append(phase)
    return outages
