"""The collectors of a cluster with an `azure:` section."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace

from hpc_collectors.azure.vm import Vm
from hpc_collectors.records import Job, Listing, Node, Selection
from hpc_exporter.collection.collector import Source
from hpc_exporter.config.azure import Azure
from hpc_exporter.cost.counter import CostCounter, Costs
from hpc_exporter.cost.crowding import KnownLoads
from hpc_exporter.cost.idle import count_vms
from hpc_exporter.cost.idle_counter import IdleCounter
from hpc_exporter.cost.placement import described_vms
from hpc_exporter.cost.price_list import PriceList
from hpc_exporter.cost.survey import Survey
from hpc_exporter.cost.vm_sizes import VmSizes
from hpc_exporter.ledger import progress, runs
from hpc_exporter.ledger.prices import Sighting
from hpc_exporter.ledger.store import Database, LedgerError
from hpc_exporter.ledger.totals import RETIRE_AFTER_SECONDS, RETIRE_EVERY_SECONDS

# The month so far is withdrawn when it lacks more history than this, or than three polls.
# Idle VMs are not counted across a longer gap.
_MOST_MISSING_SECONDS = 3600
_LATE_RECORD_SECONDS = 900  # how far back each survey of the nodes looks again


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
        sizes = map(self._config.host_of, self._config.partitions)
        wanted = described_vms(jobs, self._config) | {size.vm for size in sizes if size}
        with suppress(LedgerError), self._source.ledger.transaction(write=False) as db:
            self._list.load(db)
            wanted.update(self._counter.charges.waiting_vms(db))
            if self._source.cluster.collectors.get("cost") is not False:
                wanted.update(described_vms(self._counter.consumer.upcoming(db), self._config))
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


class CostCollector:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._config = source.cluster.azure or Azure()
        self._counter = CostCounter(source.cluster.name, self._config)
        self._idle = IdleCounter(source.cluster.name, self._config, self._longest_gap("nodes"))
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
        jobs = queue.records if queue else []
        is_charging = self._survey(jobs, nodes.records if nodes else [], has_history, now)
        if is_charging:
            is_done = False
            while not is_done:
                with ledger.transaction() as db:
                    is_done = counter.take_runs(db, self._problems, now)
            counter.charge(ledger, jobs, now)
        prunes = abs(now - self._pruned_at) >= RETIRE_EVERY_SECONDS
        with ledger.transaction() as db:
            is_in_one_currency = self._is_in_one_currency or counter.convert_month(db, now)
            if nodes:
                counter.fleet.settle_rule(db, self._config.share, now)  # before any rate is
                vms = count_vms(nodes.records, jobs, counter.node_sizes, self._config)
                self._idle.add(db, vms, now)
            if prunes:
                self._idle.prune(db, self._source.config.drop_labels, now)
                counter.prune(db, self._source.config.drop_labels, now)
            waiting = set(counter.charges.waiting_vms(db))
            all_asked_for = is_charging and (prices is None or waiting <= prices.wanted)
            is_whole = all_asked_for and (not has_history or counter.consumer.note_if_whole(db))
            costs = self._read(db, now, has_history)
        self._is_in_one_currency = is_in_one_currency
        self._pruned_at = now if prunes else self._pruned_at
        held_up = bool(waiting and prices and prices.failures)
        return replace(costs, caught_up=is_whole and not held_up, problems=self._problems)

    def _survey(self, queue: list[Job], nodes: list[Node], has_history: bool, now: int) -> bool:
        """Stores what the latest runs show of the nodes.

        False during the first backfill, when a run's neighbours on its nodes may still be unread.
        """
        ledger, cluster, fleet = self._source.ledger, self._source.cluster.name, self._counter.fleet
        with ledger.transaction(write=False) as db:
            survey = Survey(self._config, VmSizes(fleet.sizes(db)), nodes)
            mark, read = self._counter.consumer.mark(db), progress.load(db, cluster)
            last_seq = runs.last_seq(db)
        finished: Iterable[Job] = ()
        since = min((job.started for job in queue if job.started), default=now)
        is_ready = not has_history
        if has_history and mark and read:
            is_ready = bool(mark.whole_at) or not read.missing(mark.since, read.read_to)
            if is_ready:
                start = max(mark.since, mark.whole_at - _LATE_RECORD_SECONDS)
                since = start if mark.whole_at else 0
                finished = runs.overlapping(ledger, cluster, start, now + 1, Selection(), last_seq)
        unfinished = survey.add_each_once(finished, queue, self._counter.known_loads.awaited)
        with ledger.transaction() as db:
            survey.save(db, fleet, since)
            lately = now - _LATE_RECORD_SECONDS
            crowded = fleet.overloads(db, lately) if has_history else {}
        self._counter.known_loads = KnownLoads(unfinished, crowded, lately)
        self._counter.node_sizes = survey.sizes
        return is_ready

    def _longest_gap(self, collector: str) -> float:
        cluster = self._source.cluster
        return max(
            _MOST_MISSING_SECONDS, 3 * (cluster.timer(collector).interval or cluster.interval)
        )

    def _read(self, db: Database, now: int, has_history: bool) -> Costs:
        """A backfill that is under way would show as fresh spending, and as too cheap a month."""
        costs = replace(self._counter.read(db, now), idle=self._idle.read(db))
        missing = self._counter.consumer.seconds_missing(db, costs.month, now) if has_history else 0
        if missing is None:
            return replace(costs, counters={}, month_to_date=None)
        is_known = missing <= self._longest_gap("history")
        return costs if is_known else replace(costs, month_to_date=None)
