"""The collectors of a cluster with an `azure:` section: one for prices, and one for cost."""

import time
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from msgspec.structs import replace

from hpc_collectors.azure.vm import Vm
from hpc_collectors.records import Job, Listing, Node
from hpc_exporter.config.azure import Azure
from hpc_exporter.config.schema import ClusterConfig
from hpc_exporter.cost import figures
from hpc_exporter.cost.counter import CostCounter
from hpc_exporter.cost.figures import Costs, month_start
from hpc_exporter.cost.idle import count_vms
from hpc_exporter.cost.meter import Meter
from hpc_exporter.cost.placed_jobs import started_jobs
from hpc_exporter.cost.placement import NO_PRICE, described_vms
from hpc_exporter.cost.price_list import PriceList
from hpc_exporter.cost.surveyor import Surveyed, Surveyor
from hpc_exporter.cost.tariff import stored_rates
from hpc_exporter.cost.vm_sizes import VmSizes
from hpc_exporter.ledger import clock, consumers, totals
from hpc_exporter.ledger.charges import Charges
from hpc_exporter.ledger.fleet import Fleet
from hpc_exporter.ledger.prices import Sighting, StoredPrices
from hpc_exporter.ledger.store import Database, Ledger, LedgerError

# The month so far is withdrawn when it lacks more history than this, or than three polls.
# Idle VMs are not counted across a longer gap.
_MOST_MISSING_SECONDS = 3600


@dataclass(eq=False)
class Prices(Listing[Sighting]):
    """The latest list prices."""

    wanted: set[Vm] = field(default_factory=set)  # those that were looked for, found or not


class PriceCollector:
    """Serves prices from memory while the ledger fails; the cost collector reports that."""

    def __init__(
        self, cluster: ClusterConfig, ledger: Ledger | None, stopping: Callable[[], bool]
    ) -> None:
        self._cluster = cluster
        self._config = cluster.azure or Azure()
        self._ledger = ledger
        self._list = PriceList(cluster, stopping)
        self._is_first = True

    def stored(self) -> Prices:
        if self._ledger:
            with self._ledger.transaction(write=False) as db:
                self._list.load(db)
        return self._latest(set(), [])

    def collect(self, jobs: Iterable[Job]) -> Prices:
        wanted = described_vms(jobs, self._config)
        wanted.update(s.vm for q, s in self._config.partitions.items() if self._config.covers(q))
        if self._ledger:
            with suppress(LedgerError), self._ledger.transaction(write=False) as db:
                self._list.load(db)
                wanted.update(self._wanted_by_counters(db))
        failures = self._list.refresh_all(wanted)
        self._is_first &= bool(failures)
        self._list.save(self._ledger)
        return self._latest(wanted, failures)

    def _wanted_by_counters(self, db: Database) -> Iterable[Vm]:
        name = self._cluster.name
        yield from Charges(name).waiting(db)
        if self._cluster.collectors.get("cost") is not False:
            upcoming = consumers.Consumer(name, consumers.COST).upcoming(db)
            yield from described_vms(upcoming, self._config)
        if self._is_first:
            monthly = totals.read(db, name, [figures.MONTHLY])[figures.MONTHLY]
            sums = figures.of_month(monthly, month_start(time.time()))
            yield from figures.in_other_currencies(sums, self._config.currency).values()

    def _latest(self, wanted: set[Vm], failures: list[str]) -> Prices:
        """A size that Azure has retired, and nobody uses, must not look stale for ever."""
        latest = (history[-1] for history in self._list.sightings.values())
        oldest = time.time() - totals.RETIRE_AFTER_SECONDS
        shown = [sighting for sighting in latest if sighting.seen > oldest or sighting.vm in wanted]
        return Prices(shown, failures=failures[:3], wanted=wanted)


class CostCollector:
    """A cycle surveys the nodes (surveyor.py), charges (counter.py), and reads the sums."""

    def __init__(self, cluster: ClusterConfig, ledger: Ledger, dropped: Collection[str]) -> None:
        self._cluster = cluster
        self._config = cluster.azure or Azure()
        self._ledger = ledger
        self._dropped_labels = dropped
        self._consumer = consumers.Consumer(cluster.name, consumers.COST)
        self._charges, self._fleet = Charges(cluster.name), Fleet(cluster.name)
        self._mirror = totals.Mirror(cluster.name, figures.TOTALS)
        self._problems: Listing[Job] = Listing()
        self._surveyor = Surveyor(cluster.name, self._config, ledger)
        self._meter = Meter(cluster.name)
        self._pruned_at = 0

    def stored(self) -> Costs:
        has_history = self._cluster.collectors.get("history") is not False
        with self._ledger.transaction(write=False) as db:
            return self._read(db, int(time.time()), has_history, None, caught_up=False)

    def collect(
        self, queue: Sequence[Job], nodes: Sequence[Node], prices: Prices | None, has_history: bool
    ) -> Costs:
        """`prices` is None where that collector is off."""
        now = int(time.time())
        with self._ledger.transaction() as db:
            trusted, believed = clock.trusted(db, now), _believed(db, now, queue)
            if not self._meter.is_kept(db):
                self._surveyor.forget(db)
        listed = started_jobs(queue)
        if believed < now:  # squeue takes a job's age from this clock, and no counter can go back
            listed = {key: _as_at(believed, job) for key, job in listed.items()}
        surveyed = self._surveyor.survey(listed, nodes, has_history, believed)
        is_done, may_charge = False, surveyed.may_charge
        while not is_done:
            with self._ledger.transaction() as db:
                counter = CostCounter(db, self._cluster, surveyed, self._meter, believed)
                is_done = not may_charge or counter.charge_finished(self._problems)
                if is_done and may_charge:
                    counter.charge_running(listed)
                if is_done and nodes:
                    vms = count_vms(nodes, surveyed.placed, surveyed.sizes)
                    counter.charge_idle(vms, now, self._longest_gap("nodes"))
                added = counter.save()
            self._mirror.note(*added)
        with self._ledger.transaction() as db:
            self._prune(db, now, trusted)
            waiting = set(self._charges.waiting(db))
            all_asked_for = may_charge and (prices is None or waiting <= prices.wanted)
            is_whole = all_asked_for and (not has_history or self._consumer.note_if_whole(db))
            held_up = bool(waiting and prices and prices.failures)
            return self._read(db, now, has_history, surveyed, is_whole and not held_up)

    def _prune(self, db: Database, now: int, trusted: int) -> None:
        if abs(now - self._pruned_at) >= totals.RETIRE_EVERY_SECONDS:
            self._charges.prune(db, trusted)
            self._fleet.prune(db, trusted)
            self._mirror.retire(db, self._dropped_labels, now)
            self._pruned_at = now

    def _read(
        self, db: Database, now: int, has_history: bool, surveyed: Surveyed | None, caught_up: bool
    ) -> Costs:
        """A backfill that is under way would show as fresh spending, and as too cheap a month."""
        counters, month = dict(self._mirror.read(db, now)), month_start(now)
        monthly = figures.of_month(counters.pop(figures.MONTHLY), month)
        unplaced = figures.of_month(counters.pop(figures.UNPLACED), month)
        rates = stored_rates(db, self._cluster)
        unpriced = {reason: count for (reason,), count in unplaced.items()}
        waiting = self._charges.waiting(db, month)
        unpriced[NO_PRICE] = sum(count for vm, count in waiting.items() if not rates[vm])
        missing = self._consumer.seconds_missing(db, month, now) if has_history else 0
        month_to_date = None
        if missing is None:
            counters = {figures.IDLE: counters[figures.IDLE]}
        elif missing <= self._longest_gap("history"):
            prices = StoredPrices(self._cluster.name, self._config.currency)
            month_to_date = figures.in_one_currency(db, prices, rates, month, monthly)
        sizes, placed = (surveyed.sizes, surveyed.placed) if surveyed else (VmSizes(), None)
        return Costs(
            counters, month, month_to_date, unpriced, sizes, caught_up, self._problems, placed
        )

    def _longest_gap(self, collector: str) -> float:
        interval = self._cluster.timer(collector).interval or self._cluster.interval
        return max(_MOST_MISSING_SECONDS, 3 * interval)


def _believed(db: Database, now: int, queue: Iterable[Job]) -> int:
    """`now`, unless it leaps past all earlier readings and the scheduler's own dates."""
    readings = clock.readings(db, now)
    latest = max([readings.last, *readings.doubted[:-1]])
    if now - latest > clock.LEAP_SECONDS:
        latest = max([latest, *(job.started or job.submitted or 0 for job in queue)])
    return now if now - latest <= clock.LEAP_SECONDS else latest


def _as_at(moment: int, job: Job) -> Job:
    return replace(job, elapsed=job.elapsed and min(job.elapsed, moment - (job.started or 0)))
