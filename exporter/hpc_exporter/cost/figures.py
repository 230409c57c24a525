"""The stored sums of money, and what the metrics show of them."""

import calendar
import time
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import lru_cache

from hpc_collectors.azure.vm import Vm
from hpc_collectors.records import Job, Listing
from hpc_exporter.cost.placed_jobs import PlacedJobs
from hpc_exporter.cost.rates import Rates, Timeline
from hpc_exporter.cost.vm_sizes import VmSizes
from hpc_exporter.ledger.prices import StoredPrices
from hpc_exporter.ledger.store import Database
from hpc_exporter.ledger.totals import OWNER, Labels, Total, Totals

PRICE_LABELS = ("region", "sku", "spot", "currency")
COST = Total("azure_cost", (*PRICE_LABELS, *OWNER))
WASTED = Total("azure_wasted_cost", ("currency", *OWNER))
MEASURED = Total("azure_measured_cost", ("currency", *OWNER))
IDLE = Total("azure_idle_cost", (*PRICE_LABELS, "queue"))
MONTHLY = Total("azure_monthly_cost", ("month", *COST.labels))
UNPLACED = Total("azure_unplaced_jobs", ("month", "reason"))
TOTALS = (COST, WASTED, MEASURED, IDLE, MONTHLY, UNPLACED)


@dataclass(frozen=True, eq=False)
class Costs:
    """The stored cost of a cluster. What is still being read in is left out."""

    counters: Totals
    month: int  # its first second
    month_to_date: Mapping[Labels, float] | None
    unpriced: Mapping[str, float]  # runs that ended in that month, by reason
    vm_sizes: VmSizes
    caught_up: bool  # any series that appears from now on is a new one
    problems: Listing[Job]
    placed_jobs: PlacedJobs | None = None  # of the listing that was last charged


def month_start(moment: float) -> int:
    return _month_of_day(moment // 86400)


def price_labels(vm: Vm, currency: str) -> Labels:
    return vm.region, vm.sku, "true" if vm.spot else "false", currency


def of_month(series: Mapping[Labels, float], month: int) -> dict[Labels, float]:
    wanted = str(month)
    return {labels[1:]: value for labels, value in series.items() if labels[0] == wanted}


def in_other_currencies(series: Iterable[Labels], currency: str) -> dict[Labels, Vm]:
    """The series of COST from before `currency` was changed, each with its VM."""
    return {s: Vm(s[0], s[1], s[2] == "true") for s in series if s[3] != currency}


def in_one_currency(
    db: Database, prices: StoredPrices, rates: Rates, month: int, sums: Mapping[Labels, float]
) -> Mapping[Labels, float]:
    """Converts a month's sums by the ratio of each VM's two rates, or a budget would start anew."""
    if not (foreign := in_other_currencies(sums, prices.currency)):
        return sums
    converted = defaultdict(float, sums)
    old_rates = {c: prices._replace(currency=c).settled(db) for c in {s[3] for s in foreign}}
    for labels, vm in foreign.items():
        if (timeline := rates[vm]) and (before := old_rates[labels[3]].get(vm)):
            until = max(month + 1, before[-1].until)
            was, now = (each.charge(month, until).cost for each in (Timeline(before), timeline))
            amount = converted.pop(labels)
            todays = (*price_labels(vm, prices.currency), *labels[4:])
            converted[todays] += was and amount * now / was
    return converted


@lru_cache(maxsize=1024)
def _month_of_day(day: float) -> int:
    return calendar.timegm((*time.gmtime(day * 86400)[:2], 1, 0, 0, 0))
