"""Azure prices and costs."""

from hpc_collectors.azure.vm import Vm
from hpc_exporter.collection.snapshot import Snapshot, records
from hpc_exporter.config.azure import Azure
from hpc_exporter.cost import counter
from hpc_exporter.cost.counter import PRICE_LABELS, Costs, month_start, price_labels
from hpc_exporter.cost.placement import NO_PRICE, REASONS, is_billing, place
from hpc_exporter.cost.rates import Terms
from hpc_exporter.ledger.totals import OWNER
from hpc_exporter.metrics.family import Built, Family, Group, sums

_ESTIMATE = "an estimate from list prices or configured rates, without idle VMs"
_KNOWN = "finished jobs whose CPU use is known"

PRICE = Family(
    "hpc_azure_price_per_hour",
    PRICE_LABELS,
    "Hourly rate of one VM: its configured rate, else its list price less the discount",
    summable=False,
)
PRICE_TIMESTAMP = Family(
    "hpc_azure_price_timestamp_seconds",
    PRICE_LABELS,
    "When Azure last gave that price; a configured rate is always current",
    summable=False,
)
COST_PER_HOUR = Family(
    "hpc_azure_cost_per_hour",
    (*PRICE_LABELS, *OWNER),
    f"What running jobs burn now; {_ESTIMATE}",
)
UNPRICED = Family(
    "hpc_azure_unpriced_jobs",
    ("reason",),
    "Jobs left out of the cost: those running, and those that ended in this UTC month",
)
MONTH_TO_DATE = Family(
    "hpc_azure_cost_month_to_date",
    counter.COST.labels,
    f"Cost of jobs since the first of the UTC month; {_ESTIMATE}",
)
_COUNTERS = {
    total: Family(f"hpc_{total.name}_total", total.labels, f"{text}; {_ESTIMATE}", "counter")
    for total, text in {
        counter.COST: "Cost of jobs, which accrues while they run",
        counter.WASTED: f"Cost times the idle share of CPUs, of {_KNOWN}",
        counter.MEASURED: f"Whole cost of {_KNOWN}",
    }.items()
}


def _this_month(snapshot: Snapshot) -> Costs | None:
    """A ledger that fails over the turn of the month leaves the new one unknown."""
    costs = snapshot.cost
    return costs if costs and costs.month == month_start(snapshot.now) else None


def _rates(snapshot: Snapshot, config: Azure, terms: Terms) -> dict[Vm, tuple[float, int]]:
    """Each VM's rate, and when it was last seen."""
    sightings = records(snapshot.prices)
    listed = {
        sighting.vm: (terms.discounted(sighting.price).per_hour, sighting.seen)
        for sighting in sightings
        if not terms.configured(sighting.vm)
    }
    return listed | {rate.vm: (rate.per_hour, int(snapshot.now)) for rate in config.rates}


def _live(snapshot: Snapshot) -> Built:
    """Needs no ledger, so that a full disk does not hide what is being spent."""
    if (config := snapshot.cluster.azure) is None:
        return {}
    terms = Terms(config)
    rates = _rates(snapshot, config, terms)
    burn = sums()
    unpriced = dict.fromkeys(REASONS, 0.0)
    for job in filter(is_billing, records(snapshot.queue)):
        placed = place(job, config)
        if isinstance(placed, str):
            unpriced[placed] += 1
        elif rate := terms.configured(placed.vm) or rates.get(placed.vm):
            labels = (*price_labels(placed.vm, config.currency), job.user, job.account, job.queue)
            burn[labels] += rate[0] * placed.vms
        else:
            unpriced[NO_PRICE] += 1
    if costs := _this_month(snapshot):
        for reason, count in costs.unpriced.items():
            unpriced[reason] += count
    labelled = {price_labels(vm, config.currency): rate for vm, rate in rates.items()}
    return {
        PRICE: {labels: per_hour for labels, (per_hour, _) in labelled.items()},
        PRICE_TIMESTAMP: {labels: seen for labels, (_, seen) in labelled.items()},
        COST_PER_HOUR: burn,
        UNPRICED: {(reason,): n for reason, n in unpriced.items()} if snapshot.queue else {},
    }


def _live_inputs(snapshot: Snapshot) -> object:
    return snapshot.cluster.azure and (
        snapshot.queue,
        snapshot.prices,
        _this_month(snapshot),
    )


def _stored(snapshot: Snapshot) -> Built:
    if (costs := snapshot.cost) is None:
        return {}
    built = {_COUNTERS[total]: samples for total, samples in costs.counters.items()}
    if _this_month(snapshot) and costs.month_to_date is not None:
        built[MONTH_TO_DATE] = {
            **dict.fromkeys(costs.counters[counter.COST], 0),
            **costs.month_to_date,
        }
    return built


def _caught_up(snapshot: Snapshot) -> bool:
    return snapshot.cost is not None and snapshot.cost.caught_up


GROUPS = (
    Group(
        "Azure prices and running jobs",
        (PRICE, PRICE_TIMESTAMP, COST_PER_HOUR, UNPRICED),
        _live_inputs,
        _live,
    ),
    Group(
        "Azure cost",
        (*_COUNTERS.values(), MONTH_TO_DATE),
        lambda snapshot: (snapshot.cost, _this_month(snapshot)),
        _stored,
        _caught_up,
    ),
)
