"""What is closed, used up or set aside on one cluster. Each list has the most pressing first."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from hpc_collectors.node_parts import with_parts_in_trouble
from hpc_collectors.policies import Limit, QueueState
from hpc_collectors.records import Node
from hpc_exporter.analysis.demand import reserved_cpus, wanted_licenses
from hpc_exporter.analysis.nodes import folded, grouped, in_trouble
from hpc_exporter.analysis.suspects import Suspect
from hpc_exporter.cost.figures import COST
from hpc_exporter.render.text import number_text
from hpc_exporter.view.anonymity import shown_limits
from hpc_exporter.view.snapshot import Snapshot, records

_NEARLY_SPENT = 0.9
_RANGES_NAMED = 60  # characters


class Outage(NamedTuple):
    """Nodes that are out in the same way."""

    names: str
    nodes: int
    state: str
    reason: str
    age: float | None  # of the latest to go


class Allowance(NamedTuple):
    holder: str
    name: str
    spent: float  # 1 is all


class ScarceLicense(NamedTuple):
    name: str
    free: int
    seats: int
    wanted: float | None


class Booking(NamedTuple):
    """A reservation that has not ended."""

    name: str
    is_maintenance: bool
    starts_in: float
    ends_in: float | None
    nodes: int
    cpus: dict[str, int]  # by state, while it is active


class Notices:
    """Under `drop_labels` it leaves out whatever may name a user or an account."""

    def __init__(self, snapshot: Snapshot, has_all_jobs: bool) -> None:
        self._all_jobs = snapshot.queue if has_all_jobs else None
        self._snapshot = snapshot
        self._is_anonymous = bool(snapshot.config.drop_labels)

    def suspects(self) -> tuple[Suspect, ...]:
        return verdicts.suspects if (verdicts := self._snapshot.suspects) else ()

    def outages(self) -> list[Outage]:
        def reason(node: Node) -> str:
            return "" if self._is_anonymous else node.reason

        def likeness(node: Node) -> object:
            since = node.unavailable_since
            return node.state, reason(node), None if since is None else since // 3600

        outages = []
        listed = with_parts_in_trouble(records(self._snapshot.nodes))
        for nodes in grouped(filter(in_trouble, listed), likeness):
            names = folded(node.name for node in nodes)
            if nodes[1:] and len(names) > _RANGES_NAMED:
                names = f"{nodes[0].name} and {len(nodes) - 1:,} more"
            since = max(node.unavailable_since or 0 for node in nodes)
            age = self._snapshot.now - since if since else None
            outages.append(Outage(names, len(nodes), nodes[0].state, reason(nodes[0]), age))
        return sorted(outages, key=lambda o: (math.inf if o.age is None else o.age, o.names))

    def closed_queues(self) -> list[QueueState]:
        closed = (queue for queue in records(self._snapshot.queue_states) if queue.state != "up")
        return sorted(closed, key=lambda queue: queue.name)

    def budgets(self) -> list[Allowance]:
        of_accounts = () if self._is_anonymous else (*self._allocations(), *self._azure_budgets())
        return _nearly_spent([*self._limits(is_budget=True), *of_accounts])

    def limits(self) -> list[Allowance]:
        return _nearly_spent(self._limits(is_budget=False))

    def scarce_licenses(self) -> list[ScarceLicense]:
        wanted = wanted_licenses(records(self._all_jobs))
        licenses = (
            ScarceLicense(s.name, s.free, s.used + s.reserved + s.free, wanted.get(s.name))
            for s in records(self._snapshot.licenses)
        )
        scarce = (
            each
            for each in licenses
            if (each.seats or each.wanted) and each.seats - each.free >= _NEARLY_SPENT * each.seats
        )
        return sorted(scarce, key=lambda each: (each.free, -(each.wanted or 0), each.name))

    def bookings(self) -> list[Booking]:
        now = self._snapshot.now
        active = [r for r in records(self._snapshot.reservations) if r.start <= now]
        cpus = reserved_cpus(active, self._all_jobs.records) if self._all_jobs else {}
        bookings = (
            Booking(
                # Slurm names a reservation after its first user or account.
                name="" if self._is_anonymous else reservation.name,
                is_maintenance=reservation.kind == "maintenance",
                starts_in=reservation.start - now,
                ends_in=None if reservation.end is None else reservation.end - now,
                nodes=len(reservation.hosts),
                cpus=cpus.get(reservation.name, {}),
            )
            for reservation in records(self._snapshot.reservations)
            if reservation.end is None or reservation.end > now
        )
        return sorted(bookings, key=lambda b: (not b.is_maintenance, b.starts_in, b.name))

    def _limits(self, is_budget: bool) -> Iterator[Allowance]:
        return (
            Allowance(_holder(limit), f"{limit.name} {limit.resource}", limit.used / limit.value)
            for limit in shown_limits(self._snapshot)
            if limit.is_budget == is_budget
            and limit.value  # a limit of 0 is a ban, and no news
            and not (self._is_anonymous and (limit.user or limit.account))
        )

    def _allocations(self) -> Iterator[Allowance]:
        for balance in records(self._snapshot.allocations):
            if balance.used and balance.granted:
                unit = (
                    balance.resource.replace("_", " ").replace("cpu", "CPU").replace("gpu", "GPU")
                )
                name = f"{number_text(balance.granted)} {unit}"
                yield Allowance(f"account {balance.account}", name, balance.used / balance.granted)

    def _azure_budgets(self) -> Iterator[Allowance]:
        azure, costs = self._snapshot.cluster.azure, self._snapshot.this_months_cost
        if not (azure and costs and costs.month_to_date):
            return
        spent: dict[str, float] = defaultdict(float)
        for labels, cost in costs.month_to_date.items():
            spent[labels[COST.labels.index("account")]] += cost
        for account, most in azure.budgets.items():
            name = f"{most:,.10g} {azure.currency} on Azure this month"
            yield Allowance(f"account {account}", name, spent[account] / most)


def _nearly_spent(allowances: Iterable[Allowance]) -> list[Allowance]:
    nearly = (allowance for allowance in allowances if allowance.spent >= _NEARLY_SPENT)
    return sorted(nearly, key=lambda allowance: (-allowance.spent, allowance))


def _holder(limit: Limit) -> str:
    parts = {"user": limit.user, "account": limit.account, "QOS": limit.qos, "queue": limit.queue}
    return ", ".join(f"{kind} {name}" for kind, name in parts.items() if name) or "the cluster"
