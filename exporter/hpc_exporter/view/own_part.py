"""The part of the collectors' data that one person may see."""

import dataclasses
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from msgspec.structs import replace

from hpc_collectors.budgets import Budgets
from hpc_collectors.policies import AccountShare, Limit, Reservation
from hpc_collectors.records import Job, Listing, Node, Share, Usage
from hpc_exporter.analysis.balance import Balance
from hpc_exporter.collection.active_jobs import ActiveJobs
from hpc_exporter.collection.collected import Collected
from hpc_exporter.collection.gpu_metrics import MeasuredGpus
from hpc_exporter.cost.figures import Costs
from hpc_exporter.view.anonymity import WITHHELD
from hpc_exporter.view.discretion import Discretion
from hpc_exporter.view.rights import Rights, once_for_each, picked
from hpc_exporter.view.snapshot import records

Some = TypeVar("Some", bound=Listing[Any])

# These name nobody, but for what a listing says of its problems.
FOR_ALL = ("info", "queue_states", "licenses", "account_tree", "runs", "suspects", "prices")


class OwnData(Mapping[str, Any]):
    """Each collector's data is cut down by the method of its name, when it is first read.

    That of a collector with no method here is absent, so a new one shows nothing by mistake.
    """

    def __init__(self, whole: Collected, rights: Rights, discretion: Discretion) -> None:
        self._whole, self._rights, self._discretion = whole, rights, discretion
        self.read: dict[str, Any] = {}

    def collected(self) -> Collected:
        """A tool's message may quote any user or job, so none is passed on."""
        whole, user = self._whole, self._rights.user
        health = {
            name: dataclasses.replace(
                each,
                last_error=each.last_error and WITHHELD,
                first_problem=each.first_problem and WITHHELD,
            )
            for name, each in whole.health.items()
        }
        off = {name: self._discretion.text(why) for name, why in whole.not_applicable.items()}
        accounts = {
            name: replace(each, leads=(user,) * (user in each.leads)) if each.leads else each
            for name, each in whole.cluster.accounts.items()
        }
        cluster = replace(whole.cluster, accounts=accounts)
        return dataclasses.replace(
            whole, cluster=cluster, data=self, health=health, not_applicable=off
        )

    def __getitem__(self, name: str) -> Any:
        if name not in self.read:
            cut: Callable[[Any], Any] | None = getattr(self, f"_{name}", None)
            if not (cut or name in FOR_ALL) or (data := self._whole.data[name]) is None:
                raise KeyError(name)
            self.read[name] = (
                cut(data) if cut else _with(data) if isinstance(data, Listing) else data
            )
        return self.read[name]

    def __iter__(self) -> Iterator[str]:
        return (name for name in self._whole.data if name in self)

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def _queue(self, listing: Listing[Job]) -> Listing[Job]:
        own = self._history(listing)
        return dataclasses.replace(own, left=()) if isinstance(own, ActiveJobs) else own

    def _history(self, listing: Listing[Job]) -> Listing[Job]:
        return _with(listing, list(map(self._discretion.job, picked(listing, self._rights.sees))))

    def _usage(self, listing: Listing[Usage]) -> Listing[Usage]:
        by_run = _by_run(listing)
        return _with(listing, [by_run[run] for run in self._running() if run in by_run])

    def _gpu_metrics(self, measured: MeasuredGpus) -> MeasuredGpus:
        tallies = {run: measured.tallies[run] for run in self._running() if run in measured.tallies}
        return dataclasses.replace(_with(measured, self._queue(measured).records), tallies=tallies)

    def _nodes(self, listing: Listing[Node]) -> Listing[Node]:
        def shown(node: Node) -> Node:
            if not (node.reason or node.reason_by or node.parts):
                return node
            return replace(
                node,
                reason=self._discretion.remark(node.reason),
                reason_by=node.reason_by if self._rights.led else "",
                parts=tuple(map(shown, node.parts)),
            )

        return _with(listing, list(map(shown, listing.records)))

    def _reservations(self, listing: Listing[Reservation]) -> Listing[Reservation]:
        """Slurm names one after its first user."""
        told = self._discretion.without_names
        return _with(listing, [replace(each, name=told(each.name)) for each in listing.records])

    def _fairshare(self, listing: Listing[Share]) -> Listing[Share]:
        return _with(listing, picked(listing, self._rights.sees))

    def _limits(self, listing: Listing[Limit]) -> Listing[Limit]:
        limits = picked(listing, self._binds)
        return _with(listing, [each for each in limits if each.bounds or self._is_told(each.qos)])

    def _account_shares(self, listing: Listing[AccountShare]) -> Listing[AccountShare]:
        return _with(listing, [s for s in listing.records if self._rights.has_part_in(s.account)])

    def _allocations(self, listing: Listing[Balance]) -> Listing[Balance]:
        return _with(listing, [b for b in listing.records if self._rights.has_part_in(b.account)])

    def _cost(self, costs: Costs) -> Costs:
        """Only the sizes of the VMs, by which their own jobs are priced."""
        return dataclasses.replace(
            costs,
            counters={},
            month_to_date=None,
            unpriced={},
            placed_jobs=None,
            problems=Listing(),
        )

    def _budgets(self, found: Budgets) -> Budgets:
        sees = self._rights.sees
        members = [member for member in found.members if sees(member.user, member.account)]
        allowed = {owner: names for owner, names in found.allowed_qos.items() if sees(*owner)}
        usable = {"", *(queue.qos for queue in records(self._whole.queue_states))}
        usable.update(*allowed.values())
        budgets = [
            budget
            for budget in picked(found, self._binds)
            if budget.qos in usable or (found.failures and self._is_told(budget.qos))
        ]
        return dataclasses.replace(_with(found, budgets), members=members, allowed_qos=allowed)

    def _running(self) -> list[str]:
        return [job.run for job in records(self.get("queue")) if job.state == "running"]

    def _binds(self, user: str, account: str) -> bool:
        if user:
            return self._rights.sees(user, account)
        return not account or self._rights.has_part_in(account)

    def _is_told(self, qos: str) -> bool:
        """A QOS may be called after the one person who has it."""
        return self._discretion.without_names(qos) == qos


def _with(listing: Some, kept: list[Any] | None = None) -> Some:
    return dataclasses.replace(
        listing,
        records=listing.records if kept is None else kept,
        first_problem=listing.first_problem and WITHHELD,
        failures=[WITHHELD for _ in listing.failures],
    )


@once_for_each
def _by_run(listing: Listing[Usage]) -> dict[str, Usage]:
    return {usage.run: usage for usage in listing.records}
