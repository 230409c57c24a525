"""Keeps the counters of finished jobs up to date with the stored runs."""

from dataclasses import dataclass, field

from hpc_collectors.records import Job, Listing
from hpc_exporter.collection.collector import Source
from hpc_exporter.ledger import finished, totals
from hpc_exporter.ledger.consumers import FINISHED, Consumer


@dataclass(frozen=True, eq=False)
class Counters:
    totals: totals.Totals
    caught_up: bool  # any series that appears from now on is a new one
    problems: Listing[Job] = field(default_factory=Listing)


class CounterCollector:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._consumer = Consumer(source.cluster.name, FINISHED)
        self._problems: Listing[Job] = Listing()
        self._mirror = totals.Mirror(source.cluster.name, finished.TOTALS)
        self._retired_at = 0

    def stored(self) -> Counters:
        return self._read(caught_up=False)

    def collect(self) -> Counters:
        cluster, now = self._source.cluster.name, self._source.now()
        is_done = is_whole = False
        while not is_done:
            with self._source.ledger.transaction() as db:
                tally = finished.Tally(self._source.cluster)
                is_done = self._consumer.take(db, tally.count, self._problems)
                totals.add(db, cluster, added := tally.amounts(), self._source.now())
                is_whole = is_done and self._consumer.note_if_whole(db)
            self._mirror.note(added)
        if abs(now - self._retired_at) >= totals.RETIRE_EVERY_SECONDS:
            with self._source.ledger.transaction() as db:
                self._mirror.retire(db, self._source.config.drop_labels, now)
            self._retired_at = now
        return self._read(is_whole)

    def _read(self, caught_up: bool) -> Counters:
        with self._source.ledger.transaction(write=False) as db:
            stored = self._mirror.read(db, self._source.now())
        return Counters(stored, caught_up, self._problems)
