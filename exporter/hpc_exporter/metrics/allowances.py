"""What accounts, users and QOS are allowed, and how much of it they use."""

from hpc_collectors.policies import Limit
from hpc_exporter.ledger.totals import Labels
from hpc_exporter.metrics.family import Built, Family, Group
from hpc_exporter.view.anonymity import shown_limits
from hpc_exporter.view.snapshot import Snapshot, records

_HOLDER = ("account", "user", "qos", "queue")
_BY_ACCOUNT = ("account",)
_AMONG = "under Fair Tree, among the accounts and users that have the same parent"

# Nothing here can be summed, but `_limits` leaves no series that has a value in a dropped label.
USED = Family(
    "hpc_limit_used_ratio",
    (*_HOLDER, "limit", "resource"),
    "Use over value of each limit that is set, and 1 for a limit of 0;"
    " labels that do not apply are empty",
)
BUDGET = Family(
    "hpc_budget_seconds",
    (*_HOLDER, "resource"),
    "An allocation such as GrpTRESMins: the resource (memory in bytes) times seconds",
)
BUDGET_USED = Family(
    "hpc_budget_used_seconds",
    (*_HOLDER, "resource"),
    "The part of a budget that is spent; it falls as use decays or is reset",
)
SHARES = Family(
    "hpc_account_shares_ratio", _BY_ACCOUNT, f"The part that is due; {_AMONG}", summable=False
)
USAGE = Family(
    "hpc_account_usage_ratio", _BY_ACCOUNT, f"The part of recent use; {_AMONG}", summable=False
)
FACTOR = Family(
    "hpc_account_fairshare_ratio",
    _BY_ACCOUNT,
    "Fair-share factor; higher goes first; absent under Fair Tree",
    summable=False,
)
LEVEL = Family(
    "hpc_account_level_fairshare",
    _BY_ACCOUNT,
    "Fair Tree's LevelFS, shares over use: under 1 if overserved, +Inf without any use",
    summable=False,
)
PARENT = Family(
    "hpc_account_info", ("account", "parent"), "1, with the account above it", summable=False
)

_GRANT = ("account", "resource")
ALLOCATION_USED = Family(
    "hpc_allocation_used_ratio",
    _GRANT,
    "Use over the config's allocation that is in force; absent while its period lacks runs",
    summable=False,
)
ALLOCATION_ELAPSED = Family(
    "hpc_allocation_elapsed_ratio", _GRANT, "The part of its period that has passed", summable=False
)
ALLOCATION_RUNS_OUT = Family(
    "hpc_allocation_runs_out_timestamp_seconds",
    _GRANT,
    "When it is used up at the recent pace, or now if it is; absent if its period ends first, or"
    " without a forecast",
    summable=False,
)


def _used_ratio(limit: Limit) -> float:
    return limit.used / limit.value if limit.value else 1


def _limits(snapshot: Snapshot) -> Built:
    used: dict[Labels, float] = {}
    budgets: dict[Labels, Limit] = {}
    # Of two limits with the same labels, the tighter one comes last and stays.
    for limit in sorted(shown_limits(snapshot), key=_used_ratio):
        holder = (limit.account, limit.user, limit.qos, limit.queue)
        key, budget_key = (*holder, limit.name, limit.resource), (*holder, limit.resource)
        used[key] = _used_ratio(limit)
        if limit.is_budget:
            budgets[budget_key] = limit
    return {
        USED: dict(sorted(used.items())),
        BUDGET: {key: budgets[key].value for key in sorted(budgets)},
        BUDGET_USED: {key: budgets[key].used for key in sorted(budgets)},
    }


def _shares(snapshot: Snapshot) -> Built:
    built: dict[Family, dict[Labels, float]] = {
        family: {} for family in (SHARES, USAGE, FACTOR, LEVEL, PARENT)
    }
    for share in records(snapshot.account_shares):
        for family, value in (
            (SHARES, share.shares),
            (USAGE, share.usage),
            (FACTOR, share.factor),
            (LEVEL, share.level_factor),
        ):
            if value is not None:
                built[family][(share.account,)] = value
        if share.parent:
            built[PARENT][share.account, share.parent] = 1
    return built


def _allocations(snapshot: Snapshot) -> Built:
    rows = {(each.account, each.resource): each for each in records(snapshot.allocations)}
    known = {key: row for key, row in rows.items() if row.complete}
    return {
        ALLOCATION_USED: {k: r.used / r.granted for k, r in known.items() if r.used is not None},
        ALLOCATION_ELAPSED: {key: row.elapsed or 0 for key, row in rows.items()},
        ALLOCATION_RUNS_OUT: {key: row.runs_out_at for key, row in rows.items() if row.runs_out_at},
    }


_TITLE = "Limits, budgets and shares"
GROUPS = (
    Group(_TITLE, (USED, BUDGET, BUDGET_USED), _limits),
    Group(_TITLE, (SHARES, USAGE, FACTOR, LEVEL, PARENT), _shares),
    Group(_TITLE, (ALLOCATION_USED, ALLOCATION_ELAPSED, ALLOCATION_RUNS_OUT), _allocations),
)
