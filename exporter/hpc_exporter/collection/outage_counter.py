"""Keeps the counters of outages up to date with the stored ones."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from hpc_collectors.records import Listing, Outage
from hpc_collectors.spans import Span
from hpc_exporter.analysis.outages import RECENT_SECONDS, Stay, stays
from hpc_exporter.config.schema import ClusterConfig
from hpc_exporter.ledger import outages, totals
from hpc_exporter.ledger.outages import COUNTED, LOGGED, SEEN
from hpc_exporter.ledger.store import Database
from hpc_exporter.ledger.totals import Labels, Total, Totals

BEGUN = Total("node_outages", ("planned",))
REPAIRS = Total("node_repair_seconds", ("le",))  # cumulative buckets, and their "sum"

# Part of the stored format: a bucket cannot be split afterwards.
_REPAIR_BUCKETS = (300, 900, 3600, 14400, 43200, 86400, 259200, 604800, 2419200)
_BOUNDS = (*(f"{bound}.0" for bound in _REPAIR_BUCKETS), "+Inf")


@dataclass(frozen=True)
class OutageCounts:
    """Empty until the past has been read, or that would look like a burst of outages."""

    totals: Totals = field(default_factory=dict)
    recent: Mapping[str, int] = field(default_factory=dict)  # faults, by node
    problems: Listing[Outage] = field(default_factory=Listing, compare=False)


class OutageCounter:
    """The log corrects what the polls saw, so an outage is new if it touches no counted one."""

    def __init__(self, cluster: ClusterConfig) -> None:
        self._cluster = cluster
        self._fault_ends: dict[str, list[int | None]] = {}
        self._changed_from: int | None = 0

    def note_change(self, since: int) -> None:
        """Outages that lasted until then, or longer, may have changed."""
        self._changed_from = min(since, since if self._changed_from is None else self._changed_from)

    def update(self, db: Database, now: int) -> None:
        if self._changed_from is None:
            return
        name, span = self._cluster.name, Span(now - RECENT_SECONDS, now + 1)
        added: dict[Total, dict[Labels, float]] = {
            BEGUN: {("false",): 0, ("true",): 0},
            REPAIRS: {(bound,): 0 for bound in (*_BOUNDS, "sum")},
        }
        known = outages.coverage(db, name)
        for node in outages.nodes_out_since(db, name, max(span.start, self._changed_from)):
            logged, seen, counted = (
                outages.rows_of(db, name, source, node) for source in (LOGGED, SEEN, COUNTED)
            )
            recorded = outages.Stored(known, logged, seen).within(span)
            its_stays = stays(recorded.outages, self._cluster.planned_reasons)
            outages.save(db, name, _count(its_stays, counted, added, now), COUNTED)
            self._fault_ends[node] = [stay.end for stay in its_stays if not stay.is_planned]
        totals.add(db, name, added, now)

    def counts(self, db: Database, now: int, problems: Listing[Outage]) -> OutageCounts:
        """Call it once `update` has been committed."""
        self._changed_from = None
        recent: dict[str, int] = defaultdict(int)
        for node, ends in self._fault_ends.items():
            for end in ends:
                if (end or now) > now - RECENT_SECONDS:
                    recent[node] += 1
        return OutageCounts(totals.read(db, self._cluster.name, (BEGUN, REPAIRS)), recent, problems)


def _count(
    some: Sequence[Stay], counted: list[Outage], added: dict[Total, dict[Labels, float]], now: int
) -> list[Outage]:
    """Adds what is new of one node's outages, and returns the notes of that to be stored."""
    notes = []
    for stay in some:
        earlier = [note for note in counted if _touch(note, stay, now)]
        if not earlier:
            added[BEGUN][("true" if stay.is_planned else "false",)] += 1
            earlier = [replace(stay.phases[0], end=None, reason="", reason_by="")]
            notes += earlier * (stay.end is None)
        lasting = [note for note in earlier if note.end is None]
        if lasting and stay.end is not None:
            for note in lasting:
                note.end = max(note.start, stay.end)
            notes += lasting
            if not stay.is_planned:
                _observe(added[REPAIRS], stay.end - stay.start)
    if all(stay.end for stay in some):  # the log may know nothing of what the polls showed
        notes += (replace(note, end=max(note.start, now)) for note in counted if note.end is None)
    return notes


def _touch(note: Outage, stay: Stay, now: int) -> bool:
    return note.start <= (stay.end or now) and stay.start <= (note.end or now)


def _observe(histogram: dict[Labels, float], seconds: int) -> None:
    histogram[("sum",)] += seconds
    for bound in _BOUNDS:
        histogram[(bound,)] += seconds <= float(bound)
