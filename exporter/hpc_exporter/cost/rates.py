"""The rate of a VM at any time, and what a stretch of time costs at it.

Rates that the counters have used are settled, and never change. For the time after them, rates
follow from the list prices that have been seen and from today's config.
"""

import math
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from hpc_collectors.azure.prices import Price
from hpc_collectors.azure.vm import Vm
from hpc_exporter.config.azure import Azure
from hpc_exporter.ledger.prices import RatePeriod, Sighting, StoredPrices
from hpc_exporter.ledger.store import Database

# How long after it was last seen a list price is taken to have held, when a later one is known.
TRUSTED_SECONDS = 86400


class Charge(Struct, gc=False):
    cost: float  # of one VM
    price: Price  # with the mean rate, if that changed meanwhile
    backdated: bool


class Timeline:
    def __init__(self, steps: Sequence[RatePeriod]) -> None:
        """The last step has no end."""
        self.steps = steps
        self._ends = [step.until for step in steps]

    @classmethod
    def continuing(cls, settled: Sequence[RatePeriod]) -> "Timeline":
        """The last of the settled rates goes on."""
        return cls([*settled[:-1], settled[-1]._replace(until=math.inf)])

    def charge(self, start: float, stop: float) -> Charge:
        index = bisect_right(self._ends, start)
        until, price, backdated = self.steps[index]
        if start <= stop <= until:
            return Charge(price.per_hour * (stop - start) / 3600, price, backdated)
        cost = price.per_hour * max(0, min(stop, until) - start) / 3600
        changed = False
        while until < stop:
            index += 1
            step = self.steps[index]
            cost += step.price.per_hour * (min(stop, step.until) - until) / 3600
            changed |= step.price.per_hour != price.per_hour
            until, backdated = step.until, backdated or step.backdated
        if changed:
            price = price._replace(per_hour=cost * 3600 / (stop - start))
        return Charge(cost, price, backdated)

    def until(self, moment: int) -> list[RatePeriod]:
        past = [step for step in self.steps if step.until < moment]
        return [*past, self.steps[len(past)]._replace(until=moment)]


class Terms:
    """What the config makes of list prices."""

    def __init__(self, config: Azure) -> None:
        self._factor = 1 - config.discount
        self._configured = {
            _folded(rate.vm): Price(rate.per_hour, "configured rate", "", "Virtual Machines")
            for rate in config.rates
        }

    def configured(self, vm: Vm) -> Price | None:
        return self._configured.get(_folded(vm))

    def discounted(self, price: Price) -> Price:
        return price._replace(per_hour=round(price.per_hour * self._factor, 12))

    def timeline(
        self, vm: Vm, settled: Sequence[RatePeriod], sightings: Sequence[Sighting]
    ) -> Timeline | None:
        price = self.configured(vm)
        open_steps = [RatePeriod(math.inf, price)] if price else list(self._steps(sightings))
        if not open_steps:
            return Timeline.continuing(settled) if settled else None
        steps = list(settled)
        for step in open_steps:
            if not steps or step.until > steps[-1].until:
                if steps and steps[-1][1:] == step[1:]:
                    steps.pop()
                steps.append(step)
        return Timeline(steps)

    def _steps(self, sightings: Sequence[Sighting]) -> Iterator[RatePeriod]:
        for sighting, following in zip(sightings, [*sightings[1:], None], strict=False):
            price = self.discounted(sighting.price)
            yield RatePeriod(sighting.since, price, backdated=True)
            trusted_to = sighting.seen + TRUSTED_SECONDS
            yield RatePeriod(min(following.since, trusted_to) if following else math.inf, price)


def settle_rates(
    db: Database, cluster: str, config: Azure, vms: Iterable[Vm], now: int
) -> dict[Vm, Timeline]:
    """Fixes the rates up to now, so that no later price or config changes what is charged."""
    prices, terms = StoredPrices(cluster, config.currency), Terms(config)
    settled, sightings = prices.settled(db), prices.sightings(db)
    timelines = {}
    for vm in vms:
        before = settled.get(vm, [])
        if timeline := terms.timeline(vm, before, sightings.get(vm, [])):
            timelines[vm] = timeline
            if not before or before[-1].until < now:
                prices.settle(db, vm, before, timeline.until(now))
    return timelines


def with_sighting(history: Sequence[Sighting], vm: Vm, price: Price, now: int) -> list[Sighting]:
    if history:
        last = history[-1]
        now = max(now, last.seen)  # the clock may have been set back
        if last.price == price and now - last.seen <= TRUSTED_SECONDS:
            return [*history[:-1], last._replace(seen=now)]
        now = max(now, last.since + 1)
    return [*history, Sighting(vm, now, now, price)]


def _folded(vm: Vm) -> Vm:
    return Vm(vm.region, vm.sku.lower(), vm.spot)
