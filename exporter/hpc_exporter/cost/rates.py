"""The rate of a VM at any time, and what a stretch of time costs at it.

Rates that the counters have used are settled, and never change. For the time after them, rates
follow from the list prices that have been seen and from today's config.
"""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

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
        """The last step goes on for ever."""
        self.steps = [*steps[:-1], steps[-1]._replace(until=math.inf)]
        self._ends = [step.until for step in self.steps]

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


class Rates(dict[Vm, Timeline | None]):
    """Each VM's timeline, worked out when it is first looked up; None where it has no price."""

    def __init__(
        self,
        config: Azure,
        settled: Mapping[Vm, Sequence[RatePeriod]],
        list_prices: Callable[[Vm], Sequence[Sighting] | None],
    ) -> None:
        self._config = config
        self._settled = settled
        self._list_prices = list_prices

    def __missing__(self, vm: Vm) -> Timeline | None:
        steps = list(self._settled.get(vm, ()))
        for step in self._open_steps(vm):
            if not steps or step.until > steps[-1].until:
                if steps and steps[-1][1:] == step[1:]:
                    steps.pop()
                steps.append(step)
        self[vm] = Timeline(steps) if steps else None
        return self[vm]

    def settle(self, db: Database, prices: StoredPrices, moment: int) -> None:
        """Fixes the rates that were looked up, so that no later price or config changes them."""
        for vm, timeline in self.items():
            before = self._settled.get(vm, ())
            if timeline and (not before or before[-1].until < moment):
                prices.settle(db, vm, before, timeline.until(moment))

    def _open_steps(self, vm: Vm) -> Iterator[RatePeriod]:
        if price := configured_rate(self._config, vm):
            yield RatePeriod(math.inf, price)
            return
        sightings = self._list_prices(vm) or ()
        for sighting, following in zip(sightings, [*sightings[1:], None], strict=False):
            rate = round(sighting.price.per_hour * (1 - self._config.discount), 12)
            price = sighting.price._replace(per_hour=rate)
            yield RatePeriod(sighting.since, price, backdated=True)
            trusted_to = sighting.seen + TRUSTED_SECONDS
            yield RatePeriod(min(following.since, trusted_to) if following else math.inf, price)


def configured_rate(config: Azure, vm: Vm) -> Price | None:
    for rate in config.rates:
        if (rate.vm.region, rate.vm.sku.lower(), rate.spot) == (vm.region, vm.sku.lower(), vm.spot):
            return Price(rate.per_hour, "configured rate", "", "Virtual Machines")
    return None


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
