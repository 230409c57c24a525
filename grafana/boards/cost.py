from boards.layout import Board
from boards.panels import (
    AMOUNT,
    NOTABLE_IF_ANY,
    PERCENT,
    PLAIN,
    SECONDS,
    Column,
    Panel,
    graph,
    listing,
    number,
    ranking,
)
from boards.queries import in_range, or_zero, ratio, total

_ESTIMATE = "Figures are list-price estimates for jobs alone, without idle VMs."
_WHOLE_VMS = "Figures are list-price estimates."
_MONTH = total("hpc_azure_cost_month_to_date")
_DAYS_GONE = "(day_of_month() - 1 + time() % 86400 / 86400)"
_SPENT = in_range("hpc_azure_cost_total")
_WASTED = in_range("hpc_azure_wasted_cost_total")
_VMS = total("hpc_azure_vm_cost_per_hour")
_IDLE = total("hpc_azure_idle_cost_per_hour")
_ACCOUNT = "cluster, account"
_BUDGET = f"max by ({_ACCOUNT}) (hpc_azure_budget)"
_OF_BUDGET = f"{total('hpc_azure_cost_month_to_date', _ACCOUNT)} / {_BUDGET}"
# One user's or one queue's part would make a spent budget look safe.
_WHOLE_ACCOUNT = ("cluster", "account", "currency")
_PRICING = "hpc_azure_price_per_hour and on (cluster) hpc_queue_jobs"
_PRICE = "cluster, region, sku, spot"


def _spent_by(label: str, title: str) -> Panel:
    return ranking(
        f"Cost by {title}, $currency",
        f"In the time range. {_ESTIMATE}",
        label,
        total(_SPENT, label),
        AMOUNT,
    )


BOARD = Board(
    "hpc-azure-cost",
    "Azure cost",
    "Where did the money go in the time range? (list-price estimates)",
    [
        [
            number(
                "Used, $currency",
                "What jobs cost, less the unused part. Running jobs, and those whose CPU use is"
                f" unknown, count as used. {_WHOLE_VMS}",
                # The waste of a long job can have been paid for before the range.
                f"clamp_min({total(_SPENT)} - ({or_zero(total(_WASTED), _SPENT)}), 0)",
                AMOUNT,
                ((None, "green"),),
            ),
            number(
                "Allocated but unused, $currency",
                f"Cost times 1 - CPU efficiency, of jobs that ended in the range. {_WHOLE_VMS}",
                total(_WASTED),
                AMOUNT,
                ((None, "orange"),),
            ),
            number(
                "Idle, $currency",
                f"VMs, or parts of them, that were on while no job held them. {_WHOLE_VMS}",
                total(in_range("hpc_azure_idle_cost_total")),
                AMOUNT,
                ((None, "blue"),),
            ),
        ],
        [
            graph(
                "Whole VMs per hour, $currency",
                f"VMs that are on or powering up, by whether jobs hold them. {_WHOLE_VMS}",
                {"allocated": f"{_VMS} - {_IDLE}", "idle": _IDLE},
                AMOUNT,
                states=("allocated", "idle"),
            ),
            ranking(
                "Idle VMs by size, $currency",
                f"In the time range. {_WHOLE_VMS}",
                "sku",
                total(in_range("hpc_azure_idle_cost_total"), "sku"),
                AMOUNT,
            ),
        ],
        "What jobs cost",
        [
            number(
                "Per hour now, $currency",
                f"What running jobs burn. {_ESTIMATE}",
                or_zero(total("hpc_azure_cost_per_hour"), _PRICING),
                AMOUNT,
            ),
            number("Month to date, $currency", f"The month is UTC's. {_ESTIMATE}", _MONTH, AMOUNT),
            number(
                "Month at this pace, $currency",
                f"Month to date, stretched over the whole month. {_ESTIMATE}",
                f"{_MONTH} * days_in_month() / {_DAYS_GONE}",
                AMOUNT,
            ),
            number(
                "In the time range, $currency",
                f"Cost accrues while a job runs. {_ESTIMATE}",
                total(_SPENT),
                AMOUNT,
            ),
            number(
                "Spent on idle cores",
                f"Share of the cost of measured jobs that ended in the time range. {_ESTIMATE}",
                ratio(_WASTED, in_range("hpc_azure_measured_cost_total")),
                PERCENT,
            ),
            number(
                "Unpriced jobs",
                f"Running or ended this month, and missing from every cost here. {_ESTIMATE}",
                total("hpc_azure_unpriced_jobs"),
                steps=NOTABLE_IF_ANY,
            ),
        ],
        [
            listing(
                "Budgets of accounts this month, $currency",
                f"Those under `azure.budgets`. The month is UTC's. {_ESTIMATE}",
                Column("Budget", _BUDGET, AMOUNT),
                Column("Spent", _OF_BUDGET, PERCENT, _WHOLE_ACCOUNT),
                Column(
                    "At this pace",
                    f"{_OF_BUDGET} * scalar(days_in_month() / {_DAYS_GONE})",
                    PERCENT,
                    _WHOLE_ACCOUNT,
                ),
                sort_by="Spent",
            ),
        ],
        "Over time",
        [
            graph(
                "Cost per hour by VM size, $currency",
                f"What running jobs burn, with spot VMs apart. {_ESTIMATE}",
                {"{{sku}}, spot: {{spot}}": total("hpc_azure_cost_per_hour", "sku, spot")},
                AMOUNT,
                stacked=True,
            ),
            graph(
                "Month to date by queue, $currency",
                f"Starts again on the first of each month, in UTC. {_ESTIMATE}",
                {"{{queue}}": total("hpc_azure_cost_month_to_date", "queue")},
                AMOUNT,
                stacked=True,
            ),
        ],
        "Who and what, in the time range",
        [
            _spent_by("user", "user"),
            _spent_by("account", "account"),
            _spent_by("sku", "VM size"),
            ranking(
                "Idle cores by user, $currency",
                f"Cost times 1 - CPU efficiency, of jobs that ended in the time range. {_ESTIMATE}",
                "user",
                total(_WASTED, "user"),
                AMOUNT,
                colour="orange",
            ),
        ],
        "Prices",
        [
            listing(
                "Price of one VM, $currency",
                f"Rates from the config win over Azure's. {_ESTIMATE}",
                Column("Per hour", f"max by ({_PRICE}) (hpc_azure_price_per_hour)", PLAIN),
                Column(
                    "Age",
                    f"time() - min by ({_PRICE}) (hpc_azure_price_timestamp_seconds)",
                    SECONDS,
                ),
            ),
            graph(
                "Unpriced jobs by reason",
                f"Jobs whose VM size or price is unknown. {_ESTIMATE}",
                {"{{reason}}": total("hpc_azure_unpriced_jobs", "reason")},
                stacked=True,
            ),
        ],
    ],
    since="now-7d",
    refresh="15m",  # each refresh reads a week of samples
)
