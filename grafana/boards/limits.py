from boards.layout import Board
from boards.panels import (
    AMOUNT,
    DATE,
    NOTABLE_IF_ANY,
    PERCENT,
    PLAIN,
    Column,
    graph,
    listing,
    number,
)
from boards.queries import beside, or_zero, ratio, total

_HOLDER = "cluster, account, user, qos, queue, resource"
_BUDGET = f"max by ({_HOLDER}) (hpc_budget_seconds)"
_BUDGET_USED = f"max by ({_HOLDER}) (hpc_budget_used_seconds)"
_SPENT = f"{_BUDGET_USED} / ({_BUDGET} > 0)"
_GRANT = "cluster, account, resource"
_ALLOCATION_USED = f"max by ({_GRANT}) (hpc_allocation_used_ratio)"
_ALLOCATION_ELAPSED = f"max by ({_GRANT}) (hpc_allocation_elapsed_ratio)"
_ALLOCATED = "Needs `allocations` in the config."
_LICENSE = "cluster, license"
_RESERVATION = "cluster, reservation"
_START = "hpc_reservation_start_timestamp_seconds"
_RESERVATIONS = f"group by ({_RESERVATION}, kind) ({_START})"
_FOR_USE = f'hpc_reservation_cpus{{state="idle"}} and on ({_RESERVATION}) {_START}{{kind="use"}}'
_QUEUE = "cluster, queue"
_QUEUE_STATES = f"group by ({_QUEUE}, state) (hpc_queue_state)"
_WHERE_SET = "Needs a site that has them."
_LICENSED = "Needs Slurm, or PBS with `licenses` in the config."


def _seats(title: str, state: str) -> Column:
    return Column(title, total(f'hpc_licenses{{state="{state}"}}', _LICENSE))


def _of_reservation(values: str) -> str:
    return beside(values, _RESERVATIONS, _RESERVATION)


def _of_account(family: str) -> str:
    return f"max by (cluster, account) ({family})"


BOARD = Board(
    "hpc-limits",
    "Limits, licences and reservations",
    "What holds jobs back, apart from a full cluster?",
    [
        [
            number(
                "Limits reached",
                f"Limits of which nothing is left, those set to 0 included. {_WHERE_SET}",
                "sum(floor(clamp_max(hpc_limit_used_ratio, 1)))",
                steps=NOTABLE_IF_ANY,
            ),
            number(
                "Fullest budget",
                "The largest share spent of any budget, such as GrpTRESMins. Slurm only.",
                f"max({_SPENT})",
                PERCENT,
                ((None, "green"), (0.9, "orange"), (1, "red")),
            ),
            number(
                "Licences used up",
                f"Those without a free seat. {_LICENSED}",
                'sum(hpc_licenses{state="free"} == bool 0)',
                steps=NOTABLE_IF_ANY,
            ),
            number(
                "Idle reserved CPUs",
                f"In active reservations, other than those for maintenance. {_WHERE_SET}",
                or_zero(total(_FOR_USE), _START),
            ),
            number(
                "Jobs in closed queues",
                "Pending jobs that may run in a queue that starts none; a job counts in each.",
                or_zero(
                    total(
                        f"hpc_queue_candidate_jobs and on ({_QUEUE})"
                        ' hpc_queue_state{state=~"down|inactive"}'
                    ),
                    'hpc_collector_up{collector="queue_states"} == 1'
                    " and on (cluster) hpc_queue_candidate_jobs",
                ),
                steps=NOTABLE_IF_ANY,
            ),
        ],
        "Allocations",
        [
            graph(
                "Burn-down of allocations",
                "The share that is left of each, and of its period. One that falls faster than its"
                f" period runs out early. {_ALLOCATED}",
                {
                    "{{cluster}} {{account}} {{resource}}": f"clamp_min(1 - {_ALLOCATION_USED}, 0)",
                    "{{cluster}} {{account}} {{resource}}, period": f"1 - {_ALLOCATION_ELAPSED}",
                },
                PERCENT,
            ),
            listing(
                "Allocations in force",
                f"With all accounts below. Use is missing while a part is unread. {_ALLOCATED}",
                Column("Period passed", _ALLOCATION_ELAPSED, PERCENT),
                Column("Used", _ALLOCATION_USED, PERCENT),
                Column(
                    "Runs out",
                    f"1000 * max by ({_GRANT}) (hpc_allocation_runs_out_timestamp_seconds)",
                    DATE,
                ),
                sort_by="Used",
            ),
        ],
        "Limits and budgets",
        [
            listing(
                "Limits",
                "Under the scheduler's own names. Selecting a user also keeps the limits that"
                f" name no user, and likewise for an account or a queue. {_WHERE_SET}",
                Column("Used", f"max by ({_HOLDER}, limit) (hpc_limit_used_ratio)", PERCENT),
            ),
            listing(
                "Budgets",
                "In hours of the resource, such as CPU hours. Use can decay. Slurm only.",
                Column("Hours", f"{_BUDGET} / 3600", AMOUNT),
                Column("Hours spent", f"{_BUDGET_USED} / 3600", AMOUNT),
                Column("Spent", _SPENT, PERCENT),
                sort_by="Spent",
            ),
        ],
        [
            graph(
                "Pending jobs by reason",
                "In Slurm's words for every scheduler. `hpc-exporter why` explains a single job.",
                {"{{reason}}": total("hpc_queue_pending_jobs", "reason")},
                stacked=True,
            ),
            listing(
                "Shares of accounts",
                "Under Fair Tree, among those that have the same parent. Slurm only.",
                Column("Due", _of_account("hpc_account_shares_ratio"), PERCENT),
                Column("Used", _of_account("hpc_account_usage_ratio"), PERCENT),
                Column("Factor", _of_account("hpc_account_fairshare_ratio"), PLAIN),
                Column("LevelFS", _of_account("hpc_account_level_fairshare"), PLAIN),
            ),
        ],
        "Licences",
        [
            listing(
                "Seats",
                f"Wanted is what all pending jobs ask for. {_LICENSED}",
                _seats("Free", "free"),
                _seats("Used", "used"),
                _seats("Reserved", "reserved"),
                Column(
                    "Wanted",
                    total("hpc_licenses_wanted", _LICENSE) + f" and on ({_LICENSE}) hpc_licenses",
                ),
                lowest_first=True,
            ),
            graph(
                "Seats taken",
                f"Used or reserved, of each licence's total. {_LICENSED}",
                {
                    "{{cluster}} {{license}}": ratio(
                        'hpc_licenses{state!="free"}', "hpc_licenses", _LICENSE
                    )
                },
                PERCENT,
            ),
        ],
        "Reservations and queues",
        [
            listing(
                "Reservations",
                f"The CPUs and their use are shown while one is active. {_WHERE_SET}",
                Column("Start", f"1000 * max by ({_RESERVATION}, kind) ({_START})", DATE),
                Column(
                    "End",
                    f"1000 * max by ({_RESERVATION}, kind) (hpc_reservation_end_timestamp_seconds)",
                    DATE,
                ),
                Column("Nodes", total("hpc_reservation_nodes", f"{_RESERVATION}, kind")),
                Column("CPUs", _of_reservation(total("hpc_reservation_cpus", _RESERVATION))),
                Column(
                    "In use",
                    _of_reservation(
                        ratio(
                            'hpc_reservation_cpus{state="allocated"}',
                            "hpc_reservation_cpus",
                            _RESERVATION,
                        )
                    ),
                    PERCENT,
                ),
                lowest_first=True,
            ),
        ],
        [
            listing(
                "States of queues",
                "With the pending jobs that may run in each; a job can wait in several."
                " Needs a scheduler that tells: OAR names just the stopped queues that have jobs.",
                Column(
                    "Pending",
                    beside(total("hpc_queue_candidate_jobs", _QUEUE), _QUEUE_STATES, _QUEUE),
                ),
            ),
            listing(
                "Jobs by QOS",
                "Active jobs. Slurm only.",
                Column("Jobs", total("hpc_qos_jobs", "cluster, qos")),
                Column("Running", total('hpc_qos_jobs{state="running"}', "cluster, qos")),
            ),
        ],
    ],
)
