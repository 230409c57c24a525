"""The rate of a VM at any time, and what a stretch of time costs at it.

Rates that the counters have used are settled, and never change. For the time after them, rates
follow from the list prices that have been seen and from today's config.
"""

import math
import zlib
from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import cast

from msgspec import Struct

from hpc_collectors.azure.prices import Price
from hpc_collectors.azure.vm import Vm
from hpc_exporter.config.azure import Azure
from hpc_exporter.ledger.prices import RatePeriod, Sighting, StoredPrices, vm_key
from hpc_exporter.ledger.store import Database

# How long after it was last seen a list price is taken to have held, when a later one is known.
TRUSTED_SECONDS = 86400

ListPrices = Callable[[Vm], Sequence[Sighting] | None]


class Charge(Struct, gc=False):
    cost: float  # of one VM
    price: Price  # with the mean rate, if that changed meanwhile
    backdated: bool


class Timeline:
    def __init__(self, steps: Sequence[RatePeriod]) -> None:
        """The last step goes on for ever."""
        self.steps = [*steps[:-1], steps[-1]._replace(until=math.inf)]
        self.per_hour = steps[-1].price.per_hour  # from now on
        self._ends = [step.until for step in self.steps]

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


class Rates(dict[Vm, Timeline | None]):
    """Each VM's timeline, worked out when it is first looked up; None where it has no price."""

    def __init__(
        self,
        config: Azure,
        settled: Mapping[Vm, Sequence[RatePeriod]],
        list_prices: ListPrices,
    ) -> None:
        self.config = config
        self.settled_vms = {price_code(vm, config.currency): vm for vm in settled}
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

    def known(self, vm: Vm) -> Timeline:
        """Of a VM that has a price, such as one on a bill."""
        return cast(Timeline, self[vm])

    def settle(self, db: Database, prices: StoredPrices, moment: int) -> None:
        """Fixes the rates that were looked up, so that no later price or config changes them."""
        for vm, timeline in self.items():
            before = self._settled.get(vm, ())
            if timeline and (not before or before[-1].until < moment):
                prices.settle(db, vm, timeline.until(moment))

    def _open_steps(self, vm: Vm) -> Iterator[RatePeriod]:
        if price := configured_rate(self.config, vm):
            yield RatePeriod(math.inf, price)
            return
        sightings = self._list_prices(vm) or ()
        for sighting, following in zip(sightings, [*sightings[1:], None], strict=False):
            rate = round(sighting.price.per_hour * (1 - self.config.discount), 12)
            price = sighting.price._replace(per_hour=rate)
            yield RatePeriod(sighting.since, price, backdated=True)
            trusted_to = sighting.seen + TRUSTED_SECONDS
            yield RatePeriod(min(following.since, trusted_to) if following else math.inf, price)


def price_code(vm: Vm, currency: str) -> int:
    """Stands for both in a run's stored bill, in a tenth of the bytes."""
    return zlib.crc32(f"{vm_key(vm)}/{currency}".encode())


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
