"""The collectors of a cluster with an `azure:` section."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from hpc_collectors.azure.vm import Vm
from hpc_collectors.records import Job, Listing, Node
from hpc_exporter.collection.collector import Source
from hpc_exporter.config.azure import Azure
from hpc_exporter.cost.counter import CostCounter, Costs
from hpc_exporter.cost.placement import place
from hpc_exporter.cost.price_list import PriceList
from hpc_exporter.ledger.prices import Sighting
from hpc_exporter.ledger.store import Database, LedgerError
from hpc_exporter.ledger.totals import RETIRE_AFTER_SECONDS, RETIRE_EVERY_SECONDS

# The month so far is withdrawn when it lacks more history than this, or than three polls.
_MOST_MISSING_SECONDS = 3600


@dataclass(eq=False)
class Prices(Listing[Sighting]):
    """The latest list prices."""

    wanted: set[Vm] = field(default_factory=set)  # those that were looked for, found or not


class PriceCollector:
    """Serves prices from memory while the ledger fails; the cost collector reports that."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._config = source.cluster.azure or Azure()
        self._counter = CostCounter(source.cluster.name, self._config)
        self._list = PriceList(source.cluster, self._config, lambda: source.closed)
        self._is_first = True

    def stored(self) -> Prices:
        with self._source.ledger.transaction(write=False) as db:
            self._list.load(db)
        return self._latest(set(), [])

    def collect(self, jobs: Iterable[Job]) -> Prices:
        wanted = self._vms_of(jobs) | {size.vm for size in self._config.partitions.values()}
        with suppress(LedgerError), self._source.ledger.transaction(write=False) as db:
            self._list.load(db)
            wanted.update(self._counter.charges.waiting_vms(db))
            if self._source.cluster.collectors.get("cost") is not False:
                wanted.update(self._vms_of(self._counter.consumer.upcoming(db)))
            if self._is_first:
                wanted.update(self._counter.in_other_currencies(db, self._source.now()))
        failures = self._list.refresh_all(wanted)
        self._is_first &= bool(failures)
        with suppress(LedgerError):
            self._list.save(self._source.ledger)
        return self._latest(wanted, failures)

    def _latest(self, wanted: set[Vm], failures: list[str]) -> Prices:
        """A size that Azure has retired, and nobody uses, must not look stale for ever."""
        latest = (history[-1] for history in self._list.sightings.values())
        oldest = self._source.now() - RETIRE_AFTER_SECONDS
        shown = [sighting for sighting in latest if sighting.seen > oldest or sighting.vm in wanted]
        return Prices(shown, failures=failures[:3], wanted=wanted)

    def _vms_of(self, jobs: Iterable[Job]) -> set[Vm]:
        placements = (place(job, self._config) for job in jobs if job.started)
        return {placed.vm for placed in placements if not isinstance(placed, str)}


class CostCollector:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._counter = CostCounter(source.cluster.name, source.cluster.azure or Azure())
        self._problems: Listing[Job] = Listing()
        self._pruned_at = 0
        self._is_in_one_currency = False

    def stored(self) -> Costs:
        has_history = self._source.cluster.collectors.get("history") is not False
        with self._source.ledger.transaction(write=False) as db:
            return self._read(db, self._source.now(), has_history)

    def collect(
        self,
        queue: Listing[Job] | None,
        nodes: Listing[Node] | None,
        prices: Prices | None,
        has_history: bool,
    ) -> Costs:
        """`prices` is None where that collector is off."""
        ledger, counter, now = self._source.ledger, self._counter, self._source.now()
        is_done = False
        while not is_done:
            with ledger.transaction() as db:
                is_done = counter.take_runs(db, self._problems, now)
        counter.charge(ledger, queue.records if queue else [], now)
        prunes = abs(now - self._pruned_at) >= RETIRE_EVERY_SECONDS
        with ledger.transaction() as db:
            is_in_one_currency = self._is_in_one_currency or counter.convert_month(db, now)
            if prunes:
                counter.prune(db, self._source.config.drop_labels, now)
            waiting = set(counter.charges.waiting_vms(db))
            all_asked_for = prices is None or waiting <= prices.wanted
            is_whole = all_asked_for and (not has_history or counter.consumer.note_if_whole(db))
            costs = self._read(db, now, has_history)
        self._is_in_one_currency = is_in_one_currency
        self._pruned_at = now if prunes else self._pruned_at
        held_up = bool(waiting and prices and prices.failures)
        return replace(costs, caught_up=is_whole and not held_up, problems=self._problems)

    def _read(self, db: Database, now: int, has_history: bool) -> Costs:
        """A backfill that is under way would show as fresh spending, and as too cheap a month."""
        costs, cluster = self._counter.read(db, now), self._source.cluster
        missing = self._counter.consumer.seconds_missing(db, costs.month, now) if has_history else 0
        if missing is None:
            return replace(costs, counters={}, month_to_date=None)
        poll = cluster.timer("history").interval or cluster.interval
        is_known = missing <= max(_MOST_MISSING_SECONDS, 3 * poll)
        return costs if is_known else replace(costs, month_to_date=None)
