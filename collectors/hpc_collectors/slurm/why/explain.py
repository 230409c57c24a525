"""Puts together why a job waits: all that is in its way, led by what will last longest."""

from collections.abc import Callable, Sequence
from itertools import chain

from hpc_collectors.policies import Explanation
from hpc_collectors.records import Job
from hpc_collectors.scheduler import Scheduler
from hpc_collectors.slurm.runner import Runner
from hpc_collectors.slurm.why import commands, holds, nodes, partition, place, seats, windows, words
from hpc_collectors.slurm.why.cluster import COMPETING, Cluster
from hpc_collectors.slurm.why.inquiry import Inquiry
from hpc_collectors.slurm.why.limits import explain_limits
from hpc_collectors.slurm.why.obstacle import UNTIL_SOMEONE_ACTS, Obstacle, Remedy

# Gives None where the figures do not bear it out.
Probe = Callable[[Inquiry], Obstacle | None]
# Each obstacle, with the components that it stands before.
Found = dict[Obstacle, list[Inquiry]]

_NODES: tuple[Probe, ...] = (nodes.out_of_service, nodes.reserved, nodes.kept_for_higher_tier)
# What each of Slurm's reasons may stand for.
_PROBES: dict[str, tuple[Probe, ...]] = {
    "JobHeldUser": (holds.held,),
    "JobLaunchFailure": (holds.held,),
    "ReservationDeleted": (holds.held,),
    "BeginTime": (holds.deferred,),
    "JobArrayTaskLimit": (holds.throttled,),
    "Dependency": (holds.dependent,),
    "DependencyNeverSatisfied": (holds.dependent,),
    "Licenses": (seats.short_of_licenses,),
    "PartitionDown": (partition.closed,),
    "PartitionInactive": (partition.closed,),
    "PartitionTimeLimit": (partition.too_long,),
    "PartitionNodeLimit": (partition.wrong_size, nodes.out_of_service),
    "PartitionConfig": (partition.wrong_size,),
    "Reservation": (windows.awaits_own, nodes.reserved),
    "ReservedForMaintenance": (nodes.reserved,),
    "ReqNodeNotAvail": _NODES,
    **dict.fromkeys(COMPETING, _NODES),
}
# Slurm names one obstacle. These may stand behind it.
_ALWAYS: tuple[Probe, ...] = (
    holds.dependent,
    holds.deferred,
    partition.closed,
    partition.too_long,
    seats.short_of_licenses,
    windows.awaits_own,
    nodes.out_of_service,
    nodes.reserved,
)


def _for_an_administrator(cause: str) -> Obstacle:
    return Obstacle(cause, remedies=(Remedy("Ask an administrator."),), until=UNTIL_SOMEONE_ACTS)


def _refused(cause: str) -> Obstacle:
    remedy = Remedy("Cancel it, and submit it again with a request that the cluster allows.")
    return Obstacle(cause, remedies=(remedy,), never=True)


# Reasons that have no figures.
_PLAIN = {
    "JobHeldAdmin": _for_an_administrator("It is held, and only an administrator may release it."),
    "JobHoldMaxRequeue": _for_an_administrator(
        "It is held after too many failed launches, and only an administrator may release it."
    ),
    "InvalidAccount": _for_an_administrator("Its account is not valid for its owner."),
    "InvalidQOS": _for_an_administrator("Its QOS is not valid for its owner."),
    "BadConstraints": _refused("No nodes can meet its constraints."),
    "AccountNotAllowed": _refused("Its partition does not allow its account."),
    "QOSNotAllowed": _refused("Its partition does not allow its QOS."),
    "ReservedForMaintenance": Obstacle(
        "Nodes that it needs are reserved for maintenance within its time limit."
    ),
    "DependencyNeverSatisfied": Obstacle(
        "It has a dependency that can no longer be met.", never=True
    ),
}


def explain(job: Job, scheduler: Scheduler, run: Runner) -> Explanation:
    """Of a component of a heterogeneous job, it explains the whole job."""
    cluster = Cluster(scheduler, run)
    inquiries = Inquiry.of_components(job, cluster)
    found = _all_obstacles(inquiries) or {Obstacle(_said(job)): inquiries}
    ranked = sorted(found, key=lambda obstacle: obstacle.endurance, reverse=True)
    first, *others = ranked
    # What would only shorten the wait is of no use to a job that can never start.
    useful = [obstacle for obstacle in ranked if obstacle.never or not first.never]
    remedies = [(i, remedy) for each in useful for remedy in each.remedies for i in found[each]]
    advice = tuple(dict.fromkeys(commands.worded(remedies)))

    def cause(obstacle: Obstacle) -> str:
        ids = [inquiry.job.id for inquiry in found[obstacle]]
        label = f"Component{'s' * bool(ids[1:])} {words.listed(ids)}: "
        return label * (len(ids) < len(inquiries)) + obstacle.cause

    said = _said(found[first][0].job)
    details = (
        *first.details,
        *chain.from_iterable((f"Also: {cause(each)}", *each.details) for each in others),
        *dict.fromkeys(cluster.unknown),
        *(() if first.cause == said else (said,)),
    )
    return Explanation(
        cause=cause(first),
        details=details,
        remedies=advice,
        expected_start=_forecast(inquiries, first),
        never_starts=first.never,
    )


def _all_obstacles(inquiries: Sequence[Inquiry]) -> Found:
    met = [(obstacle, inquiry) for inquiry in inquiries for obstacle in _obstacles(inquiry)]
    # A job that cannot start has no place in the queue.
    if not any(obstacle.is_open_ended for obstacle, _ in met):
        met += _turns(inquiries)
    found: Found = {}
    for obstacle, inquiry in met:
        found.setdefault(obstacle, []).append(inquiry)
    return found


def _obstacles(inquiry: Inquiry) -> list[Obstacle]:
    """Those that Slurm's reason stands for come first."""
    reason = inquiry.job.reason
    probes = _PROBES.get(reason, ())
    named = [found for probe in probes if (found := probe(inquiry))]
    if not named and (plain := _PLAIN.get(reason)):
        is_of_one_choice = inquiry.has_choices and reason.endswith("NotAllowed")
        named = [Obstacle(plain.cause) if is_of_one_choice else plain]
    behind = (found for probe in _ALWAYS if probe not in probes and (found := probe(inquiry)))
    met = [*named, *explain_limits(inquiry), *behind]
    if reason != "DependencyNeverSatisfied" and any(o.never for o in met) and inquiry.has_siblings:
        return [_only_here(obstacle) if obstacle.never else obstacle for obstacle in met]
    return met


def _only_here(obstacle: Obstacle) -> Obstacle:
    details = (*obstacle.details, "Another cluster of its federation may still run it.")
    return obstacle._replace(details=details, never=False, until=UNTIL_SOMEONE_ACTS)


def _turns(inquiries: Sequence[Inquiry]) -> list[tuple[Obstacle, Inquiry]]:
    """Of each component that finds no room, or else of one."""
    ready = [i for i in inquiries if i.job.reason in (*COMPETING, "ReqNodeNotAvail")]
    short = {inquiry: lacks for inquiry in ready if (lacks := nodes.shortages(inquiry))}
    if not short and all(inquiry.job.reason in COMPETING for inquiry in inquiries):
        short = {max(inquiries, key=lambda inquiry: inquiry.job.reason != "None"): {}}
    return [(place.awaits_turn(inquiry, lacks), inquiry) for inquiry, lacks in short.items()]


def _said(job: Job) -> str:
    return f"Slurm says: {job.reason_text or job.reason}"


def _forecast(inquiries: Sequence[Inquiry], longest: Obstacle) -> int | None:
    """Slurm's own, unless it is past, or overlooks a hold or, as in 22.05, a reservation."""
    forecast = max(inquiry.wish.forecast or 0 for inquiry in inquiries)
    is_held = not all(inquiry.wish.priority for inquiry in inquiries)
    is_possible = forecast > inquiries[0].cluster.now and forecast >= longest.until
    return forecast if is_possible and not is_held and not longest.never else None
