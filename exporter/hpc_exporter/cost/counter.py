"""The cost counters. A run is charged what it has cost so far, less what it has been charged."""

import calendar
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from hpc_collectors.azure.vm import Vm
from hpc_collectors.records import Job, Listing
from hpc_exporter.analysis.efficiency import cpu_use
from hpc_exporter.config.azure import Azure
from hpc_exporter.cost.crowding import KnownLoads
from hpc_exporter.cost.placement import (
    COMMENT_DELAY_SECONDS,
    NO_PRICE,
    NOT_AZURE,
    billed_span,
    is_billing,
    place,
)
from hpc_exporter.cost.rates import Timeline, settle_rates
from hpc_exporter.cost.shares import Shares
from hpc_exporter.cost.vm_sizes import VmSizes
from hpc_exporter.ledger import consumers, totals
from hpc_exporter.ledger.charges import SETTLED_KEPT_SECONDS, Charged, Charges, FinishedRun, Part
from hpc_exporter.ledger.fleet import Fleet
from hpc_exporter.ledger.prices import StoredPrices
from hpc_exporter.ledger.store import Database, Ledger
from hpc_exporter.ledger.totals import OWNER, Labels, Total

PRICE_LABELS = ("region", "sku", "spot", "currency")
COST = Total("azure_cost", (*PRICE_LABELS, *OWNER))
WASTED = Total("azure_wasted_cost", ("currency", *OWNER))
MEASURED = Total("azure_measured_cost", ("currency", *OWNER))
COUNTERS = (COST, WASTED, MEASURED)
_MONTHLY = Total("azure_monthly_cost", ("month", *COST.labels))
_UNPLACED = Total("azure_unplaced_jobs", ("month", "reason"))
_TOTALS = (*COUNTERS, _MONTHLY, _UNPLACED)

_RUNS_PER_TRANSACTION = 10_000


def month_start(moment: float) -> int:
    return calendar.timegm((*time.gmtime(moment)[:2], 1, 0, 0, 0))


def price_labels(vm: Vm, currency: str) -> Labels:
    return vm.region, vm.sku, "true" if vm.spot else "false", currency


@dataclass(frozen=True, eq=False)
class Costs:
    """The stored cost of a cluster. What is still being read in is left out."""

    counters: totals.Totals
    month: int  # its first second
    month_to_date: Mapping[Labels, float] | None
    unpriced: Mapping[str, float]  # runs that ended in that month, by reason
    caught_up: bool = False  # any series that appears from now on is a new one
    problems: Listing[Job] = field(default_factory=Listing)
    idle: Mapping[Labels, float] = field(default_factory=dict)
    node_sizes: VmSizes = field(default_factory=VmSizes)


class CostCounter:
    """Charges one cluster's jobs. A finished run waits in the ledger until its VMs have prices."""

    def __init__(self, cluster: str, config: Azure) -> None:
        self.consumer = consumers.Consumer(cluster, consumers.COST)
        self.charges = Charges(cluster)
        self.fleet = Fleet(cluster)
        self.node_sizes = VmSizes()  # to be brought up to date before runs are taken
        self.known_loads = KnownLoads()  # and these before they are charged
        self._cluster = cluster
        self._config = config
        self._mirror = totals.Mirror(cluster, _TOTALS)

    def take_runs(self, db: Database, problems: Listing[Job], now: int) -> bool:
        """Puts newly stored runs in line for their charge. True if none is left."""
        waiting = []
        unplaced: dict[Labels, float] = defaultdict(float)

        def line_up(job: Job) -> None:
            if job.started is None or job.ended is None:
                return
            placed = place(job, self._config, self.node_sizes)
            if isinstance(placed, str):
                if placed != NOT_AZURE:
                    unplaced[str(month_start(job.ended)), placed] += 1
                return
            use = cpu_use(job)
            run = FinishedRun(
                key=f"{job.raw_id}/{job.submitted or ''}",
                owner=_owner(job),
                span=billed_span(job),
                ended=job.ended,
                vms=sum(part.by_cpus for part in placed.parts),
                efficiency=use and use.ratio,
                parts=placed.parts,
            )
            waiting.append((placed.parts[0].vm, run))

        is_done = self.consumer.take(db, line_up, problems)
        self.charges.add_waiting(db, waiting)
        totals.add(db, self._cluster, {_UNPLACED: unplaced}, now)
        return is_done

    def charge(self, ledger: Ledger, queue: Sequence[Job], now: int) -> None:
        """Settles the finished runs that have a price, then brings the running ones up to date."""
        started = [(job, self._billable(job)) for job in queue if job.started is not None]
        running_vms = {part.vm for _, parts in started for part in parts}
        listed = {job.raw_id for job, _ in started}
        is_done = False
        while not is_done:
            with ledger.transaction() as db:
                rules = self.fleet.settle_rule(db, self._config.share, now)
                waiting_vms = self.charges.waiting_vms(db)
                timelines = self._settle_rates(db, {*running_vms, *waiting_vms}, now)
                runs: list[FinishedRun] = []
                for vm in timelines.keys() & waiting_vms:
                    runs += self.charges.take_waiting(db, vm, _RUNS_PER_TRANSACTION - len(runs))
                if others := {part.vm for run in runs for part in run.parts} - timelines.keys():
                    timelines |= self._settle_rates(db, others, now)
                starts = [run.span[0] for run in runs] + [job.started or 0 for job, _ in started]
                overloads = self.fleet.overloads(db, min(starts, default=now))
                shares = Shares(rules, self._config.share, overloads)
                added = _Additions(self._config.currency, timelines, shares, month_start(now))
                ready = self._put_back_early_runs(db, runs)
                self._settle(db, added, ready, listed, now)
                if is_done := len(runs) < _RUNS_PER_TRANSACTION or not ready:
                    self._accrue(db, added, started, now)
                totals.add(db, self._cluster, added.amounts(), now)

    def in_other_currencies(self, db: Database, now: int) -> dict[Vm, dict[Labels, float]]:
        """This month's sums from before `currency` was changed, by their VM."""
        found: dict[Vm, dict[Labels, float]] = defaultdict(dict)
        for labels, amount in totals.read(db, self._cluster, [_MONTHLY])[_MONTHLY].items():
            month, region, sku, spot, currency, *_ = labels
            if month == str(month_start(now)) and currency != self._config.currency:
                found[Vm(region, sku, spot == "true")][labels] = amount
        return found

    def convert_month(self, db: Database, now: int) -> bool:
        """Moves the month so far into today's currency, by the ratio of each VM's two rates.

        A budget would else start afresh. True once nothing is left in another currency.
        """
        old = self.in_other_currencies(db, now)
        timelines, month = self._settle_rates(db, set(old), now), month_start(now)
        for vm, timeline in timelines.items():
            converted: dict[Labels, float] = defaultdict(float)
            for (_, _, _, _, currency, *owner), amount in old[vm].items():
                before = StoredPrices(self._cluster, currency).settled(db)[vm]
                until = max(month + 1, before[-1].until)
                was = Timeline.continuing(before).charge(month, until).cost
                labels = (str(month), *price_labels(vm, self._config.currency), *owner)
                converted[labels] += was and amount * timeline.charge(month, until).cost / was
            totals.remove(db, self._cluster, _MONTHLY, old[vm])
            totals.add(db, self._cluster, {_MONTHLY: converted}, now)
        return len(timelines) == len(old)

    def prune(self, db: Database, dropped_labels: Collection[str], now: int) -> None:
        self.charges.prune(db, now)
        self.fleet.prune(db, now)
        totals.retire(db, self._cluster, _TOTALS, dropped_labels, now)

    def read(self, db: Database, now: int) -> Costs:
        stored = dict(self._mirror.read(db, now))
        month = month_start(now)
        wanted = str(month)
        monthly, unplaced = (
            {labels[1:]: value for labels, value in series.items() if labels[0] == wanted}
            for series in (stored.pop(_MONTHLY), stored.pop(_UNPLACED))
        )
        priced = StoredPrices(self._cluster, self._config.currency).settled(db)
        unpriced = {reason: count for (reason,), count in unplaced.items()}
        unpriced[NO_PRICE] = sum(
            self.charges.count_waiting(db, vm, month)
            for vm in self.charges.waiting_vms(db)
            if vm not in priced
        )
        return Costs(stored, month, monthly, unpriced, node_sizes=self.node_sizes)

    def _billable(self, job: Job) -> tuple[Part, ...]:
        placed = place(job, self._config, self.node_sizes)
        if isinstance(placed, str) or not is_billing(job):
            return ()
        too_early = placed.from_partition and (job.elapsed or 0) < COMMENT_DELAY_SECONDS
        return () if too_early else placed.parts

    def _settle_rates(self, db: Database, vms: set[Vm], now: int) -> dict[Vm, Timeline]:
        return settle_rates(db, self._cluster, self._config, vms, now)

    def _put_back_early_runs(self, db: Database, runs: Iterable[FinishedRun]) -> list[FinishedRun]:
        """Those whose neighbours' ends are unknown wait. Returns the others."""
        ready = []
        for run in runs:
            if self.known_loads.cut(run.span, run.parts)[1] < run.span[1]:
                self.charges.add_waiting(db, [(run.parts[0].vm, run)])
            else:
                ready.append(run)
        return ready

    def _settle(
        self,
        db: Database,
        added: "_Additions",
        runs: Sequence[FinishedRun],
        listed: Collection[str],
        now: int,
    ) -> None:
        currency = self._config.currency
        for run in runs:
            if vm := added.without_price(run.parts):
                self.charges.add_waiting(db, [(vm, run)])
                continue
            before = self.charges.find(db, run.job, run.span[0], run.ended)
            cost, charged = added.charge(run.parts, run.owner, run.span, before)
            if run.efficiency is not None:
                labels = (currency, *run.owner)
                added.measured[labels] += cost
                added.wasted[labels] += cost * max(0, 1 - run.efficiency)
            if before.amount or run.job in listed or run.ended > now - SETTLED_KEPT_SECONDS:
                until = max(before.until, run.ended)
                after = Charged(run.job, before.started, until, charged - cost, 0, currency, True)
                self.charges.save(db, [after], now)

    def _accrue(
        self,
        db: Database,
        added: "_Additions",
        started: Sequence[tuple[Job, tuple[Part, ...]]],
        now: int,
    ) -> None:
        charges, currency = [], self._config.currency
        still_open = self.charges.open(db)
        for job, parts in started:
            start, stop = span = billed_span(job)
            charged = still_open.get(job.raw_id)
            if charged is None or charged.started != start:
                charged = self.charges.find(db, job.raw_id, start, stop)
            if parts and not charged.settled and not added.without_price(parts):
                known = self.known_loads.cut(span, parts)
                _, amount = added.charge(parts, _owner(job), known, charged)
                until, seconds = max(stop, charged.until), max(known[1] - start, charged.seconds)
                charged = Charged(charged.job, charged.started, until, amount, seconds, currency)
            if charged.currency or charged.settled:  # it must last while the job is listed
                charges.append(charged)
        self.charges.save(db, charges, now)


class _Additions:
    """What one transaction adds to the counters."""

    def __init__(
        self, currency: str, timelines: Mapping[Vm, Timeline], shares: Shares, month: int
    ) -> None:
        self._due: dict[tuple[Vm, Labels], list[float]] = defaultdict(lambda: [0.0, 0.0])
        self.measured: dict[Labels, float] = defaultdict(float)
        self.wasted: dict[Labels, float] = defaultdict(float)
        self._timelines = timelines
        self._shares = shares
        self._currency = currency
        self._month = month

    def amounts(self) -> totals.Totals:
        cost, monthly, month = {}, {}, str(self._month)
        for (vm, owner), (due, this_month) in self._due.items():
            labels = (*price_labels(vm, self._currency), *owner)
            month_labels = (month, *labels)
            cost[labels], monthly[month_labels] = due, this_month
        return {COST: cost, _MONTHLY: monthly, MEASURED: self.measured, WASTED: self.wasted}

    def without_price(self, parts: Sequence[Part]) -> Vm | None:
        for part in parts:
            if part.vm not in self._timelines:
                return part.vm
        return None

    def charge(
        self, parts: Sequence[Part], owner: Labels, span: tuple[int, int], before: Charged
    ) -> tuple[float, float]:
        """Adds what `before` lacks. Returns the span's cost, and all that is then charged."""
        started, stop = span
        by_part = self._costs(parts, started, stop)
        whole, charged = sum(by_part), before.amount
        if charged and before.currency != self._currency:
            charged = sum(self._costs(parts, started, started + before.seconds))
        due = this_month = max(0, whole - charged)
        if started < self._month:
            this_month = min(due, sum(self._costs(parts, self._month, stop)))
        for part, cost in zip(parts, by_part, strict=True):
            weight = cost / whole if whole else 0
            sums = self._due[part.vm, owner]
            sums[0] += due * weight
            sums[1] += this_month * weight
        return whole, charged + due

    def _costs(self, parts: Sequence[Part], start: int, stop: int) -> list[float]:
        return [self._shares.cost(p, self._timelines[p.vm], start, stop) for p in parts]


def _owner(job: Job) -> tuple[str, str, str]:
    return job.user, job.account, job.queue
