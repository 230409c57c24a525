"""What is closed, used up or set aside on one cluster. Each list has the most pressing first."""

import math
from collections.abc import Iterable
from typing import NamedTuple

from hpc_collectors.policies import Limit, QueueState
from hpc_collectors.records import Node
from hpc_exporter.analysis.demand import reserved_cpus, wanted_licenses
from hpc_exporter.analysis.nodes import folded, grouped, in_trouble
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


class ExhaustedLicense(NamedTuple):
    name: str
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

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._is_anonymous = bool(snapshot.config.drop_labels)

    def outages(self) -> list[Outage]:
        def reason(node: Node) -> str:
            return "" if self._is_anonymous else node.reason

        def likeness(node: Node) -> object:
            since = node.unavailable_since
            return node.state, reason(node), None if since is None else since // 3600

        outages = []
        for nodes in grouped(filter(in_trouble, records(self._snapshot.nodes)), likeness):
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
        return self._nearly_spent(is_budget=True)

    def limits(self) -> list[Allowance]:
        return self._nearly_spent(is_budget=False)

    def exhausted_licenses(self) -> list[ExhaustedLicense]:
        wanted = wanted_licenses(records(self._snapshot.queue))
        exhausted = (
            ExhaustedLicense(seats.name, seats.used + seats.reserved, wanted.get(seats.name))
            for seats in records(self._snapshot.licenses)
            if not seats.free and (seats.used or seats.reserved or wanted.get(seats.name))
        )
        return sorted(exhausted, key=lambda license: (-(license.wanted or 0), license.name))

    def bookings(self) -> list[Booking]:
        now = self._snapshot.now
        active = [r for r in records(self._snapshot.reservations) if r.start <= now]
        cpus = reserved_cpus(active, self._snapshot.queue.records) if self._snapshot.queue else {}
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

    def _nearly_spent(self, is_budget: bool) -> list[Allowance]:
        allowances = (
            Allowance(_holder(limit), f"{limit.name} {limit.resource}", limit.used / limit.value)
            for limit in shown_limits(self._snapshot)
            if limit.is_budget == is_budget
            and limit.value  # a limit of 0 is a ban, and no news
            and limit.used / limit.value >= _NEARLY_SPENT
            and not (self._is_anonymous and (limit.user or limit.account))
        )
        return _most_spent_first(allowances)


def _most_spent_first(allowances: Iterable[Allowance]) -> list[Allowance]:
    return sorted(allowances, key=lambda allowance: (-allowance.spent, allowance))


def _holder(limit: Limit) -> str:
    parts = {"user": limit.user, "account": limit.account, "QOS": limit.qos, "queue": limit.queue}
    return ", ".join(f"{kind} {name}" for kind, name in parts.items() if name) or "the cluster"
