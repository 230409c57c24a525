"""Which association and QOS limits bind a job, by Slurm's order of precedence."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from typing import NamedTuple

from hpc_collectors.records import Job
from hpc_collectors.slurm.assoc_mgr import Amount, Holder
from hpc_collectors.slurm.why.inquiry import Inquiry

# These count waiting jobs, and hold none back from starting.
_NOT_ON_STARTS = ("Submit", "Accrue")


class Binding(NamedTuple):
    """A limit on one job, in the units of `records`."""

    name: str
    resource: str
    value: float
    used: float | None  # None for a limit on each job alone
    promised: float  # of a budget, what running jobs may still take
    qos: str  # empty for an association's limit
    place: str  # where it is set, in words


class Bindings(NamedTuple):
    by_choice: list[list[Binding]]  # for each pair of partition and QOS in which the job waits
    complete: bool  # no limit is hidden from us


def bindings_of(inquiry: Inquiry) -> Bindings:
    job, cluster = inquiry.job, inquiry.cluster
    queue_qos = {partition.name: partition.qos for partition in inquiry.partitions}
    holders = [
        h for h in cluster.holders_for(job.user) if not h.qos or h.account in ("", job.account)
    ]
    sees_accounts = any(not holder.user and not holder.qos for holder in holders)
    if holders and not sees_accounts:
        cluster.unknown.append("Slurm does not show you the limits of accounts.")
    by_choice = []
    for queue, qos in product(inquiry.queues, inquiry.wish.qos_names):
        order = [name for name in dict.fromkeys((queue_qos.get(queue), qos)) if name]
        terms = cluster.qos_terms.get(qos) if order[1:] else None
        if terms and "OverPartQOS" in terms.flags:
            order.reverse()
        of_qos = _of_qos(holders, order)
        taken = {(binding.name, binding.resource) for binding in of_qos}
        if taken & {("MaxJobsPA", ""), ("MaxJobsPU", "")}:
            taken.add(("MaxJobs", ""))
        inherited = _of_associations(_lineage(holders, job, queue))
        by_choice.append([*of_qos, *(b for b in inherited if (b.name, b.resource) not in taken)])
    return Bindings(by_choice, complete=sees_accounts and bool(queue_qos))


def owner_has_a_part(inquiry: Inquiry, limit: Binding) -> bool:
    """Whether running jobs of the job's own user count against a limit that is in use."""
    job = inquiry.job
    if limit.name.endswith("PU") or (limit.name == "MaxJobs"):
        return True

    def runs_some(qos: str) -> bool:
        """Under this QOS, or without one in the job's account."""
        names = ("MaxTRESPU", "MaxJobsPU") if qos else ("GrpTRES", "GrpJobs")
        own = (h for h in inquiry.cluster.holders_for(job.user) if h.user and h.qos == qos)
        return any(
            amount.used and amount.name in names and amount.resource == limit.resource
            for holder in own
            if qos or holder.account == job.account
            for amount in holder.amounts(unset_too=True)
        )

    with suppress(ValueError):
        return runs_some(limit.qos) and (not limit.name.endswith("PA") or runs_some(""))
    return False


def _of_qos(holders: Sequence[Holder], order: Sequence[str]) -> list[Binding]:
    first: dict[tuple[str, str], Binding] = {}
    for qos in order:
        for holder in (holder for holder in holders if holder.qos == qos):
            each = " for each user" if holder.user else " for each account" * bool(holder.account)
            for binding in _bindings(holder, f"QOS {qos}{each}"):
                first.setdefault((binding.name, binding.resource), binding)
    return list(first.values())


def _lineage(holders: Sequence[Holder], job: Job, queue: str) -> list[Holder]:
    """The job's own association, then its accounts up to the root."""
    own = {h.queue: h for h in holders if h.user and not h.qos and h.account == job.account}
    accounts = {h.account: h for h in holders if not h.user and not h.qos}
    lineage = [association] if (association := own.get(queue) or own.get("")) else []
    name = job.account
    while account := accounts.pop(name, None):
        lineage.append(account)
        name = account.parent
    return lineage


def _of_associations(lineage: Sequence[Holder]) -> Iterator[Binding]:
    # A Max limit on an account binds only as the copy that each user below it has.
    defaults: dict[tuple[str, str], tuple[float | None, str]] = {}
    for account in reversed([holder for holder in lineage if not holder.user]):
        for amount in account.amounts():
            if amount.name.startswith("Max"):
                defaults[amount.name, amount.resource] = (amount.value, account.account)
    for holder in lineage:
        place = f"user {holder.user} in " * bool(holder.user) + f"account {holder.account}"
        for binding in _bindings(holder, place):
            value, account_name = defaults.get((binding.name, binding.resource), (None, ""))
            if value is None or (holder.user and value != binding.value):
                yield binding
            elif holder.user:
                yield binding._replace(place=f"account {account_name} for each user")


def _bindings(holder: Holder, place: str) -> Iterator[Binding]:
    for amount in holder.amounts():
        if amount.value is not None and not any(word in amount.name for word in _NOT_ON_STARTS):
            yield Binding(
                name=amount.name,
                resource=amount.resource,
                value=amount.value,
                used=amount.used,
                promised=_promised(holder, amount),
                qos=holder.qos,
                place=place,
            )


def _promised(holder: Holder, budget: Amount) -> float:
    if budget.name != "GrpTRESMins":
        return 0
    try:
        return holder.committed(budget.resource) or 0
    except ValueError:  # then the budget is judged by its use alone
        return 0
