"""A job whose nodes are out of service, reserved, kept for a higher partition, or too full."""

from collections.abc import Sequence

from hpc_collectors.node_parts import outage_text
from hpc_collectors.slurm.reservations import Booking
from hpc_collectors.slurm.why import words
from hpc_collectors.slurm.why.fit import Fit, Need, suited, without
from hpc_collectors.slurm.why.inquiry import Inquiry
from hpc_collectors.slurm.why.obstacle import UNTIL_JOBS_END, UNTIL_SOMEONE_ACTS, Obstacle, Remedy
from hpc_collectors.slurm.why.windows import runs_into

_MOST_NODES_NAMED = 5


def out_of_service(inquiry: Inquiry) -> Obstacle | None:
    """Names nodes only where the job cannot do without them."""
    fit, cluster = Fit(inquiry), inquiry.cluster
    needed = cluster.out_of_service.intersection(inquiry.wish.required_hosts)
    remedies: tuple[Remedy, ...] = ()
    if needed:
        out = [node for node in cluster.nodes if node.name in needed]
        cause = f"It asks for {words.listed([node.name for node in out])}, out of service."
        if (anywhere := Fit(inquiry, anywhere=True)).holds(anywhere.in_service):
            remedies = (_take_other_nodes(inquiry),)
    elif fit.sees_all_nodes and fit.holds(fit.nodes) and not fit.holds(fit.in_service):
        out = [node for node in fit.nodes if node.name in cluster.out_of_service]
        cause = (
            "It needs nodes that are out of service."
            f" Of the {words.counted(len(fit.nodes), 'node')} that it could use,"
            f" {len(fit.in_service):,} {'is' if len(fit.in_service) == 1 else 'are'} in service."
        )
    else:
        return None
    details = tuple(map(outage_text, out[:_MOST_NODES_NAMED]))
    return Obstacle(cause, details, remedies, until=UNTIL_SOMEONE_ACTS)


def _take_other_nodes(inquiry: Inquiry) -> Remedy:
    if inquiry.job.array_id or inquiry.components[1:]:  # scontrol refuses to change their nodes
        return Remedy("To let it take other nodes, submit it again without --nodelist.")
    return Remedy("To let it take other nodes", "update JobId={} ReqNodeList=")


def reserved(inquiry: Inquiry) -> Obstacle | None:
    """The first reservation that leaves too few nodes for the job, if it started now."""
    wanted, bookings = inquiry.wish.shortest_time, _bookings_of_nodes(inquiry)
    if not bookings:
        return None
    fit = Fit(inquiry)
    if fit.sees_all_nodes and (booking := _last_straw(fit, bookings, now=False)):
        return runs_into(inquiry, booking, wanted)
    if booking := _last_straw(fit, bookings, now=True):
        found = runs_into(inquiry, booking, wanted)
        others = "The nodes that it leaves have no room for the job now."
        return found._replace(details=(*found.details, others), until=UNTIL_JOBS_END)
    # Other nodes seem to be left, but Slurm has found that they will not do.
    hosts = {node.name for node in fit.in_service}
    works = [b for b in bookings if "MAINT" in b.flags and hosts.intersection(b.reservation.hosts)]
    if len(works) == 1 and inquiry.job.reason == "ReservedForMaintenance":
        return runs_into(inquiry, works[0], wanted)
    return None


def _bookings_of_nodes(inquiry: Inquiry) -> list[Booking]:
    """Those that would keep the job off whole nodes."""
    if inquiry.wish.reservations:
        return []
    # A magnetic one takes in any job that may use it.
    is_shut_out = inquiry.job.reason in ("ReqNodeNotAvail", "ReservedForMaintenance")
    sizes = {node.name: sum(node.cpus or ()) for node in inquiry.cluster.nodes}

    def has_whole_nodes(booking: Booking) -> bool:
        cpus, hosts = booking.reservation.cpus, booking.reservation.hosts
        # 22.05 does not always list the cores. Specialised ones are not in the total.
        is_part = booking.cores or (cpus and 2 * cpus <= sum(sizes.get(h, 0) for h in hosts))
        return bool(hosts) and (not is_part or inquiry.takes_whole_nodes)

    return [
        booking
        for booking in inquiry.bookings_within(inquiry.wish.shortest_time)
        if has_whole_nodes(booking) and (is_shut_out or "MAGNETIC" not in booking.flags)
    ]


def _last_straw(fit: Fit, bookings: Sequence[Booking], *, now: bool) -> Booking | None:
    left = fit.in_service
    for booking in bookings if fit.holds(left, now=now) else ():
        left = without(left, booking.reservation.hosts)
        if not fit.holds(left, now=now):
            return booking
    return None


def kept_for_higher_tier(inquiry: Inquiry) -> Obstacle | None:
    """While a job waits in a partition, Slurm gives its nodes to no job of a lower tier."""
    if not inquiry.partitions or inquiry.wish.reservations:
        return None
    fit, own = Fit(inquiry), max(inquiry.partitions, key=lambda partition: partition.tier)
    kept: set[str] = set()
    names, details = [], []
    for partition in inquiry.cluster.partitions:
        shared = [node.name for node in fit.in_service if partition.name in node.queues]
        if partition.tier > own.tier and shared:
            rivals = inquiry.rivals_in(partition.name)
            if count := sum(rival.tasks for rival in rivals or () if rival.can_start):
                kept.update(shared)
                names.append(partition.name)
                details.append(
                    f"Partition {partition.name} has PriorityTier {partition.tier}, above the"
                    f" {own.tier} of {own.name}, and {words.counted(count, 'job')} waiting."
                    f" The two share {words.listed(shared)}."
                )
    left = without(fit.in_service, kept)
    if not any(
        fit.holds(fit.in_service, now=n) and not fit.holds(left, now=n) for n in (False, True)
    ):
        return None
    cause = f"Nodes that it needs are kept for jobs in {words.listed(names)}, which go first."
    return Obstacle(cause, tuple(details))


def shortages(inquiry: Inquiry) -> dict[str, str]:
    """By each resource of which too little is free, the figures in words."""
    if inquiry.wish.reservations:  # what is free in a reservation shows as unavailable
        return {}
    fit = Fit(inquiry)
    nodes = fit.in_service
    if not fit.sees_all_nodes or not fit.holds(nodes) or fit.holds(nodes, now=True):
        return {}
    short = [need for need in fit.needs if not fit.holds(nodes, now=True, needs=[need])]
    # Or each is free somewhere, but not where the others are.
    short = short or [n for n in fit.needs if fit.holds(nodes, now=True, needs=_others(fit, n))]
    return {need.resource: _shortage(fit, need) for need in short}


def _others(fit: Fit, need: Need) -> list[Need]:
    return [other for other in fit.needs if other is not need]


def _shortage(fit: Fit, need: Need) -> str:
    otherwise = suited(fit.in_service, _others(fit, need), now=True)
    nodes = otherwise or fit.in_service
    roomy = suited(nodes, [need], now=True)
    full = fit.required - {node.name for node in suited(fit.in_service, [need], now=True)}
    each = words.amount(need.each, need.resource)
    free = f"{words.counted(len(roomy), 'node')} with that free"
    if need.is_whole:
        wanted = f"all the {words.kind(need.resource)} of {words.counted(fit.least, 'node')}"
    elif fit.most > 1 and full:
        wanted, free = f"{each} on each of its nodes", f"less on {words.listed(sorted(full))}"
    elif fit.most > 1 and len(roomy) < fit.least and (roomy or need.each > 1):
        wanted = f"{each} on each of {words.counted(fit.least, 'node')}"
    else:
        where = "one node" if fit.most == 1 else f"up to {fit.most:,} nodes"
        wanted = f"{words.amount(need.total, need.resource)} on {where}"
        most = fit.room(nodes if fit.most == 1 else roomy, need, now=True)
        free = f"at most {words.amount(most, need.resource)} free"
    short = f"It is short of {words.kind(need.resource)}: it needs {wanted}"
    if not otherwise:
        return f"{short}, and finds {free}."
    count = words.counted(len(otherwise), "node")
    return f"{short}. It would otherwise fit on {count}, where it finds {free}."
