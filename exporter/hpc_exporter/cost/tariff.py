"""What a job costs. The counters, the metrics and every report get their prices from here."""

import math
from collections.abc import Mapping, Sequence

from msgspec import Struct

from hpc_collectors.azure.vm import Vm
from hpc_collectors.records import Job
from hpc_exporter.analysis.efficiency import units_per_hour
from hpc_exporter.config.azure import Azure
from hpc_exporter.config.schema import ClusterConfig
from hpc_exporter.cost.crowding import within
from hpc_exporter.cost.placement import NO_PRICE, NOT_AZURE, Placement, billed_span, place
from hpc_exporter.cost.rates import Rates, Timeline
from hpc_exporter.cost.vm_sizes import VmSizes
from hpc_exporter.ledger.charges import Part
from hpc_exporter.ledger.fleet import Overload, RulePeriod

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


class Tariff:
    """It asks no server and writes nothing; `rates` may, when it meets a new size of VM."""

    def __init__(
        self,
        cluster: ClusterConfig,
        rates: Rates | None = None,
        sizes: VmSizes | None = None,
        rules: Sequence[RulePeriod] = (),
        overloads: Mapping[str, Sequence[Overload]] | None = None,
    ) -> None:
        """`rules` are the values of `share` that are settled; the config's holds after them."""
        self.cluster = cluster
        self.azure = cluster.azure or Azure()
        self.rates = Rates(self.azure, {}, lambda vm: ()) if rates is None else rates
        self.sizes = sizes or VmSizes()
        self.rules = [*rules, RulePeriod(math.inf, self.azure.share)]
        self.overloads = overloads or {}

    def cost(self, job: Job, span: tuple[int, int]) -> Cost | Unpriced:
        """Of the part of a run within `span`: Azure's, or else that of its service units."""
        if job.started is None:
            return Unpriced(NEVER_STARTED)
        bill = self.bill(job, span) if self.cluster.azure else Unpriced(NOT_AZURE)
        if isinstance(bill, Bill):
            return Cost(bill.total, bill.currency, True)
        price = self.cluster.price_per_service_unit
        if not price or job.elapsed is None:
            return bill
        if (units := units_per_hour(job, self.cluster.queues)) is None:
            return bill
        start, stop = billed_span(job, span)
        return Cost(units * (stop - start) / 3600 * price.amount, price.currency, False)

    def bill(self, job: Job, span: tuple[int, int]) -> Bill | Unpriced:
        """Azure's cost of the part within `span` of a run that has started."""
        start, stop = billed_span(job, span)
        return self.price(self.place(job), start, start if job.booting else stop)

    def place(self, job: Job) -> Placement | str:
        return place(job, self.azure, self.sizes)

    def price(self, placed: Placement | str, start: int, stop: int) -> Bill | Unpriced:
        """What it costs to hold those VMs from `start` to `stop`."""
        if isinstance(placed, str):
            return Unpriced(placed)
        amounts = []
        for part in placed.parts:
            if (timeline := self.rates[part.vm]) is None:
                return Unpriced(NO_PRICE, part.vm)
            amounts.append((part.vm, self._cost_of(part, timeline, start, stop)))
        return Bill(self.azure.currency, amounts, placed.from_partition, placed.cpus_guessed)

    def _cost_of(self, part: Part, timeline: Timeline, start: float, stop: float) -> float:
        cost = 0.0
        for until, rule in self.rules:
            if start < (end := stop if stop < until else until):
                whole = timeline.charge(start, end).cost
                if self.overloads:
                    whole -= self._paid_by_others(part, timeline, start, end)
                cost += whole * part.vms(rule)
                start = end
        return cost

    def _paid_by_others(self, part: Part, timeline: Timeline, start: float, stop: float) -> float:
        """Of one VM's cost, on average over the nodes."""
        return sum(
            timeline.charge(max(start, overload.start), min(stop, overload.stop)).cost
            * (1 - 1 / overload.load)
            / len(part.nodes)
            for node in part.nodes
            for overload in within(self.overloads.get(node, ()), start, stop)
        )
