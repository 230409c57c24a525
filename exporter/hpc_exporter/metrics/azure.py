"""Azure prices and costs."""

from functools import cache, partial

from hpc_exporter.cost import figures
from hpc_exporter.cost.figures import IDLE, PRICE_LABELS, price_labels
from hpc_exporter.cost.rates import configured_rate
from hpc_exporter.ledger.totals import OWNER
from hpc_exporter.metrics.family import Built, Family, Group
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
    figures.COST.labels,
    f"Cost of jobs since the first of the UTC month; {_ESTIMATE}",
)
_COUNTERS = {
    total: Family(f"hpc_{total.name}_total", total.labels, f"{text}; {_ESTIMATE}", "counter")
    for total, text in {
        figures.COST: "Cost of jobs, which accrues while they run",
        figures.WASTED: f"Cost times the idle share of CPUs, of {_KNOWN}",
        figures.MEASURED: f"Whole cost of {_KNOWN}",
    }.items()
} | {IDLE: IDLE_COST}


def _live(snapshot: Snapshot) -> Built:
    if (config := snapshot.cluster.azure) is None:
        return {}
    tariff, now, currency = snapshot.todays_tariff, snapshot.burn, config.currency
    labels = cache(partial(price_labels, currency=currency))
    seen = {s.vm: s.seen for s in records(snapshot.prices) if not configured_rate(config, s.vm)}
    seen |= {rate.vm: int(snapshot.now) for rate in config.rates}
    return {
        PRICE: {labels(vm): tariff.rates.known(vm).per_hour for vm in seen},
        PRICE_TIMESTAMP: {labels(vm): moment for vm, moment in seen.items()},
        COST_PER_HOUR: {(*labels(vm), *o): n for (vm, o), n in now.jobs.items()},
        VM_COST_PER_HOUR: {(*labels(vm), q): n for (vm, q), n in now.vms.items()},
        IDLE_COST_PER_HOUR: {(*labels(vm), q): n for (vm, q), n in now.idle.items()},
        BUDGET: {(account, currency): most for account, most in config.budgets.items()},
        UNPRICED: {(why,): n for why, n in now.unpriced.items() if snapshot.queue},
    }


def _stored(snapshot: Snapshot) -> Built:
    if (costs := snapshot.cost) is None:
        return {}
    built = {_COUNTERS[total]: samples for total, samples in costs.counters.items()}
    if snapshot.this_months_cost and costs.month_to_date is not None:
        every_series = dict.fromkeys(costs.counters[figures.COST], 0)
        built[MONTH_TO_DATE] = {**every_series, **costs.month_to_date}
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
        (*_COUNTERS.values(), MONTH_TO_DATE),
        _stored,
        _caught_up,
    ),
)
