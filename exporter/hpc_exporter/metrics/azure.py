"""Azure prices and costs."""

from functools import cache
from statistics import fmean

from hpc_collectors.azure.vm import Vm
from hpc_collectors.records import Job
from hpc_exporter.collection.collected import Collected
from hpc_exporter.config.azure import Azure
from hpc_exporter.cost import counter
from hpc_exporter.cost.counter import PRICE_LABELS, Costs, month_start, price_labels
from hpc_exporter.cost.crowding import loads_now
from hpc_exporter.cost.idle import count_vms
from hpc_exporter.cost.idle_counter import IDLE
from hpc_exporter.cost.placement import NO_PRICE, NOT_AZURE, REASONS, is_billing, place
from hpc_exporter.cost.rates import Terms
from hpc_exporter.cost.vm_sizes import VmSizes
from hpc_exporter.ledger.charges import Part
from hpc_exporter.ledger.totals import OWNER
from hpc_exporter.metrics.family import Built, Family, Group, sums
from hpc_exporter.view.snapshot import Snapshot, records

_RATES = "an estimate from list prices or configured rates"
_ESTIMATE = f"{_RATES}, without idle VMs"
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
VM_COST_PER_HOUR = Family(
    "hpc_azure_vm_cost_per_hour",
    IDLE.labels,
    f"What the VMs that are on or powering up burn now, busy or idle; {_RATES}",
)
IDLE_COST_PER_HOUR = Family(
    "hpc_azure_idle_cost_per_hour",
    IDLE.labels,
    "The part of hpc_azure_vm_cost_per_hour that no running job holds",
)
IDLE_COST = Family(
    f"hpc_{IDLE.name}_total",
    IDLE.labels,
    f"Cost of the part of VMs that no job held, while the exporter ran; {_RATES}",
    "counter",
)
BUDGET = Family(
    "hpc_azure_budget",
    ("account", "currency"),
    "What the account's jobs may cost in a UTC month, from `budgets` in the config",
    summable=False,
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


def _this_month(snapshot: Collected) -> Costs | None:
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
    sizes = snapshot.cost.node_sizes if snapshot.cost else _sizes_without_ledger(snapshot, config)

    @cache
    def per_hour(vm: Vm) -> float | None:
        rate = terms.configured(vm) or rates.get(vm)
        return rate[0] if rate else None

    unpriced = dict.fromkeys(REASONS, 0.0)
    running: list[tuple[Job, Part]] = []
    for job in filter(is_billing, records(snapshot.queue)):
        placed = place(job, config, sizes)
        if placed == NOT_AZURE:
            continue
        if isinstance(placed, str):
            unpriced[placed] += 1
        elif None in [per_hour(part.vm) for part in placed.parts]:
            unpriced[NO_PRICE] += 1
        else:
            running += [(job, part) for part in placed.parts]
    burn, loads = sums(), loads_now(part for _, part in running)
    for job, part in running:
        vms = part.vms(config.share)
        if loads and part.nodes:
            vms *= fmean(1 / loads.get(node, 1) for node in part.nodes)
        labels = (*price_labels(part.vm, config.currency), job.user, job.account, job.queue)
        burn[labels] += (per_hour(part.vm) or 0) * vms
    whole, idle = sums(), sums()
    counts = count_vms(records(snapshot.nodes), records(snapshot.queue), sizes, config)
    for (vm, queue), counted in counts.items():
        if (rate := per_hour(vm)) is not None:
            labels = (*price_labels(vm, config.currency), queue)
            whole[labels], idle[labels] = rate * counted.on, rate * counted.idle
    if costs := snapshot.read(_this_month):
        for reason, count in costs.unpriced.items():
            unpriced[reason] += count
    labelled = {price_labels(vm, config.currency): rate for vm, rate in rates.items()}
    return {
        PRICE: {labels: per_hour for labels, (per_hour, _) in labelled.items()},
        PRICE_TIMESTAMP: {labels: seen for labels, (_, seen) in labelled.items()},
        COST_PER_HOUR: burn,
        VM_COST_PER_HOUR: whole,
        IDLE_COST_PER_HOUR: idle,
        BUDGET: {(account, config.currency): most for account, most in config.budgets.items()},
        UNPRICED: {(reason,): n for reason, n in unpriced.items()} if snapshot.queue else {},
    }


def _sizes_without_ledger(snapshot: Snapshot, config: Azure) -> VmSizes:
    sizes = VmSizes()
    sizes.note_partitions(records(snapshot.nodes), config)
    for job in (*records(snapshot.history), *filter(is_billing, records(snapshot.queue))):
        sizes.note_comment(job)
    return sizes


def _stored(snapshot: Snapshot) -> Built:
    if (costs := snapshot.cost) is None:
        return {}
    built = {_COUNTERS[total]: samples for total, samples in costs.counters.items()}
    built[IDLE_COST] = costs.idle
    if snapshot.read(_this_month) and costs.month_to_date is not None:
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
        (
            PRICE,
            PRICE_TIMESTAMP,
            COST_PER_HOUR,
            VM_COST_PER_HOUR,
            IDLE_COST_PER_HOUR,
            UNPRICED,
            BUDGET,
        ),
        _live,
    ),
    Group(
        "Azure cost",
        (*_COUNTERS.values(), IDLE_COST, MONTH_TO_DATE),
        _stored,
        _caught_up,
    ),
)
