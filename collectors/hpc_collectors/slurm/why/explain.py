"""Puts together why a job waits: what Slurm's reason stands for, and what else is in its way."""

from collections.abc import Callable
from itertools import chain

from hpc_collectors.policies import Explanation
from hpc_collectors.records import Job
from hpc_collectors.scheduler import Scheduler
from hpc_collectors.slurm.runner import Runner
from hpc_collectors.slurm.why import holds, place, supply
from hpc_collectors.slurm.why.inquiry import Inquiry
from hpc_collectors.slurm.why.limits import explain_limits, named_limit

# Gives None where the figures do not bear it out.
Probe = Callable[[Inquiry], Explanation | None]

_ASK = ("Ask an administrator.",)
_RESUBMIT = ("Cancel it, and submit it again with a request that the cluster allows.",)

_PROBES: dict[str, tuple[Probe, ...]] = {
    "JobHeldUser": (holds.held_by_owner,),
    "BeginTime": (holds.deferred,),
    "JobArrayTaskLimit": (holds.throttled,),
    "Dependency": (holds.dependent,),
    "DependencyNeverSatisfied": (holds.dependent,),
    "Licenses": (supply.short_of_licenses,),
    "PartitionDown": (supply.partition_closed,),
    "PartitionInactive": (supply.partition_closed,),
    "PartitionTimeLimit": (supply.too_long_for_partition,),
    "PartitionNodeLimit": (supply.wrong_size_for_partition, supply.nodes_out),
    "PartitionConfig": (supply.wrong_size_for_partition,),
    "Reservation": (supply.awaits_reservation,),
    "ReqNodeNotAvail": (supply.runs_into_maintenance, supply.nodes_out),
    "ReservedForMaintenance": (supply.runs_into_maintenance,),
    "Priority": (place.awaits_turn, supply.nodes_out),
    "Resources": (place.awaits_turn, supply.nodes_out),
    "None": (place.awaits_turn,),
}
# Slurm names one obstacle. These may stand behind it.
_ALWAYS: tuple[Probe, ...] = (
    supply.too_long_for_partition,
    supply.short_of_licenses,
    supply.runs_into_maintenance,
)
# Reasons that have no figures.
_PLAIN = {
    "JobHeldAdmin": Explanation(
        cause="It is held, and only an administrator may release it.", remedies=_ASK
    ),
    "ReservedForMaintenance": Explanation(
        cause="Nodes that it needs are reserved for maintenance within its time limit."
    ),
    "BadConstraints": Explanation(
        cause="No nodes can meet its constraints.", remedies=_RESUBMIT, never_starts=True
    ),
    "DependencyNeverSatisfied": Explanation(
        cause="It has a dependency that can no longer be met.", never_starts=True
    ),
    "InvalidAccount": Explanation(cause="Its account is not valid for its owner.", remedies=_ASK),
    "InvalidQOS": Explanation(cause="Its QOS is not valid for its owner.", remedies=_ASK),
    "AccountNotAllowed": Explanation(
        cause="Its partition does not allow its account.", remedies=_RESUBMIT, never_starts=True
    ),
    "QOSNotAllowed": Explanation(
        cause="Its partition does not allow its QOS.", remedies=_RESUBMIT, never_starts=True
    ),
}


def explain(job: Job, scheduler: Scheduler, run: Runner) -> Explanation:
    inquiry = Inquiry(job, scheduler, run)
    probes = _PROBES.get(job.reason, ())
    causes = [found for probe in probes if (found := probe(inquiry))]
    limits = explain_limits(inquiry)
    if named_limit(job.reason):
        causes, limits = limits, []
    said = f"Slurm says: {job.reason_text or job.reason}"
    first, *others = (
        *(causes or [_PLAIN.get(job.reason, Explanation(cause=said))]),
        *limits,
        *(found for probe in _ALWAYS if probe not in probes and (found := probe(inquiry))),
    )
    parts = (first, *others)
    never = any(part.never_starts for part in parts)
    if never and len(inquiry.queues) > 1 and job.reason.endswith("NotAllowed"):
        never = False  # the reason is that of one partition
    details = (
        *first.details,
        *chain.from_iterable((f"Also: {part.cause}", *part.details) for part in others),
        *inquiry.unknown,
        *(() if first.cause == said else (said,)),
    )
    # What would only shorten the wait is of no use to a job that can never start.
    remedies = (r for part in parts if part.never_starts or not never for r in part.remedies)
    return Explanation(
        cause=first.cause,
        details=details,
        remedies=tuple(dict.fromkeys(remedies)),
        expected_start=None if never else _forecast(inquiry),
        never_starts=never,
    )


def _forecast(inquiry: Inquiry) -> int | None:
    """Slurm's own, unless it is past or, as in 22.05, overlooks a maintenance."""
    forecast = inquiry.wish.forecast
    if forecast is None or forecast <= inquiry.now:
        return None
    window = supply.maintenance_in_the_way(inquiry)
    return None if window and forecast < (window.end or float("inf")) else forecast
