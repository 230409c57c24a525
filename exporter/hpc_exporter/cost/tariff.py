"""What a job costs. The counters, the metrics and every report get their prices from here."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import msgspec
from msgspec import Struct

from hpc_collectors.azure.vm import Vm
from hpc_collectors.records import Job
from hpc_exporter.analysis.efficiency import units_per_hour
from hpc_exporter.config.azure import Azure
from hpc_exporter.config.schema import ClusterConfig
from hpc_exporter.cost.crowding import within
from hpc_exporter.cost.placement import NO_PRICE, NOT_AZURE, Placement, billed_span, place
from hpc_exporter.cost.rates import ListPrices, Rates, Timeline, price_code
from hpc_exporter.cost.vm_sizes import VmSizes
from hpc_exporter.ledger.charges import Part
from hpc_exporter.ledger.fleet import Fleet, Overload, RulePeriod
from hpc_exporter.ledger.prices import StoredPrices
from hpc_exporter.ledger.store import Database

NEVER_STARTED = "never_started"


class Cost(Struct, frozen=True, gc=False):
    amount: float
    currency: str
    is_azure: bool  # else it is the price of its service units


class Unpriced(Struct, frozen=True, gc=False):
    reason: str  # of placement.REASONS, NOT_AZURE or NEVER_STARTED
    vm: Vm | None = None  # the size that has no price


class Bill(Struct, array_like=True, gc=False):
    """A run's cost on Azure, for each size of VM that it held."""

    currency: str
    amounts: list[tuple[Vm, float]]
    from_partition: bool = False
    cpus_guessed: bool = False

    @property
    def total(self) -> float:
        total = 0.0
        for _, amount in self.amounts:
            total += amount
        return total

    def matches(self, other: "Bill") -> bool:
        same_vms = dict(self.amounts).keys() == dict(other.amounts).keys()
        return same_vms and math.isclose(self.total, other.total)

    def encoded(self) -> bytes:
        """As the ledger keeps it with the run."""
        amounts = [(price_code(vm, self.currency), amount) for vm, amount in self.amounts]
        return msgspec.msgpack.encode((amounts, self.from_partition, self.cpus_guessed))


_decode_bill = msgspec.msgpack.Decoder(tuple[list[tuple[int, float]], bool, bool]).decode


@dataclass(frozen=True, eq=False, slots=True)
class Tariff:
    """It asks no server and writes nothing; `rates` may ask, when it meets a new size of VM."""

    cluster: ClusterConfig
    rates: Rates
    sizes: VmSizes = field(default_factory=VmSizes)
    rules: Sequence[RulePeriod] = ()  # the settled values of `share`; the config's follows them
    overloads: Mapping[str, Sequence[Overload]] = field(default_factory=dict)

    @property
    def azure(self) -> Azure:
        return self.rates.config

    def cost(self, job: Job, span: tuple[int, int]) -> Cost | Unpriced:
        """Of the part of a run within `span`: Azure's, or else that of its service units."""
        if job.started is None:
            return Unpriced(NEVER_STARTED)
        bill = self.bill(job, span) if self.cluster.azure else Unpriced(NOT_AZURE)
        if isinstance(bill, Bill):
            return Cost(bill.total, bill.currency, True)
        if job.elapsed is None or (rate := units_per_hour(job, self.cluster.queues)) is None:
            return bill
        start, stop = billed_span(job, span)
        return self.cost_of_units(rate * (stop - start) / 3600) or bill

    def cost_of_units(self, service_units: float) -> Cost | None:
        price = self.cluster.price_per_service_unit
        return Cost(service_units * price.amount, price.currency, False) if price else None

    def bill(self, job: Job, span: tuple[int, int]) -> Bill | Unpriced:
        """Azure's cost of the part within `span` of a run that has started."""
        if job.bill and (bill := self.settled(job, span)):
            return bill
        start, stop = billed_span(job, span)
        return self.price(self.place(job), start, start if job.booting else stop)

    def settled(self, job: Job, span: tuple[int, int]) -> Bill | None:
        """By the bill that is stored with a run, unless that is of no use with today's config."""
        config, vm_of = self.rates.config, self.rates.settled_vms
        try:
            amounts, from_partition, cpus_guessed = _decode_bill(job.bill)
            by_vm = []
            for code, amount in amounts:  # mostly one, for which a comprehension is slow
                by_vm.append((vm_of[code], amount))
        except (msgspec.DecodeError, KeyError):  # damaged, or in another currency
            return None
        if not config.covers(job.queue):
            return None
        bill = Bill(config.currency, by_vm, from_partition, cpus_guessed)
        (start, stop), elapsed = billed_span(job, span), job.elapsed or 0
        if stop - start == elapsed:
            return bill
        # A part of the run is priced by its own hours, if the parts then add up to the bill.
        placed = self.place(job)
        whole, part = self.price(placed, *billed_span(job)), self.price(placed, start, stop)
        if isinstance(whole, Bill) and isinstance(part, Bill) and whole.matches(bill):
            return part
        bill.amounts = [(vm, amount * (stop - start) / elapsed) for vm, amount in bill.amounts]
        return bill

    def place(self, job: Job) -> Placement | str:
        return place(job, self.rates.config, self.sizes)

    def price(self, placed: Placement | str, start: int, stop: int) -> Bill | Unpriced:
        """What it costs to hold those VMs from `start` to `stop`."""
        if isinstance(placed, str):
            return Unpriced(placed)
        amounts = []
        for part in placed.parts:
            if (timeline := self.rates[part.vm]) is None:
                return Unpriced(NO_PRICE, part.vm)
            amounts.append((part.vm, self._cost_of(part, timeline, start, stop)))
        return Bill(self.rates.config.currency, amounts, placed.from_partition, placed.cpus_guessed)

    def total(self, placed: Placement, start: int, stop: int) -> float:
        """The sum of `price`, for VMs that are known to have one."""
        bill = self.price(placed, start, stop)
        return bill.total if isinstance(bill, Bill) else 0

    def per_hour(self, part: Part, loads: Mapping[str, float]) -> float:
        """What a part whose VM has a price burns now; `loads` has the oversubscribed nodes."""
        vms = part.vms(self.azure.share)
        if loads and part.nodes:
            vms *= math.fsum(1 / loads.get(node, 1) for node in part.nodes) / len(part.nodes)
        return self.rates.known(part.vm).per_hour * vms

    def _cost_of(self, part: Part, timeline: Timeline, start: float, stop: float) -> float:
        cost = 0.0
        for until, rule in self.rules:
            if start < (end := stop if stop < until else until):
                cost += self._of_one_vm(part, timeline, start, end) * part.vms(rule)
                start = end
        if start < stop:
            cost += self._of_one_vm(part, timeline, start, stop) * part.vms(self.azure.share)
        return cost

    def _of_one_vm(self, part: Part, timeline: Timeline, start: float, stop: float) -> float:
        """Less what others paid while the nodes were oversubscribed, on average over those."""
        cost = timeline.charge(start, stop).cost
        if not self.overloads:
            return cost
        return cost - sum(
            timeline.charge(max(start, overload.start), min(stop, overload.stop)).cost
            * (1 - 1 / overload.load)
            / len(part.nodes)
            for node in part.nodes
            for overload in within(self.overloads.get(node, ()), start, stop)
        )


def stored_rates(db: Database, cluster: ClusterConfig, ask: ListPrices | None = None) -> Rates:
    """The settled rates, and after them the stored list prices, or those that `ask` gives."""
    config = cluster.azure or Azure()
    prices = StoredPrices(cluster.name, config.currency)
    return Rates(config, prices.settled(db), ask or prices.sightings(db).get)


def stored_tariff(db: Database, cluster: ClusterConfig, ask: ListPrices | None = None) -> Tariff:
    fleet, rates = Fleet(cluster.name), stored_rates(db, cluster, ask)
    return Tariff(cluster, rates, VmSizes(fleet.sizes(db)), fleet.rules(db), fleet.overloads(db))
