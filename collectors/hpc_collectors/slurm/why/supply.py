"""A job that lacks what it asked for: licences, its partition, its reservation or nodes."""

from hpc_collectors.policies import Explanation, Reservation
from hpc_collectors.records import Listing, Node
from hpc_collectors.slurm import site
from hpc_collectors.slurm.licenses import licenses
from hpc_collectors.slurm.why import words
from hpc_collectors.slurm.why.inquiry import Inquiry
from hpc_collectors.units import local_time

_FAULTY = ("down", "drained", "draining")
_OUT = (*_FAULTY, "maintenance")
_MOST_NODES_NAMED = 5
# For the owner to type the command, and for backfill, which plans in whole minutes.
_SLACK_SECONDS = 180


def short_of_licenses(inquiry: Inquiry) -> Explanation | None:
    job = inquiry.job
    if not job.licenses:
        return None
    listing = inquiry.ask("the licences", lambda: licenses(inquiry.run)) or Listing()
    known = {license.name: license for license in listing.records}
    short, details, remedies, never = [], [], [], False
    for name, wanted in job.licenses:
        if not (seats := known.get(name)):
            continue
        total = seats.used + seats.reserved + seats.free
        # The reserved seats may be its own reservation's.
        if wanted > seats.free + (seats.reserved if job.reservation else 0):
            short.append(name)
            never |= wanted > total
            if most := total if wanted > total else seats.free:
                remedies.append(f"Submit it again with at most {most:,} of {name}.")
        elif job.reason != "Licenses":
            continue
        details.append(
            f"It asks for {wanted:,} of {name}. Of {total:,} in all, {seats.free:,} free,"
            f" {seats.used:,} in use and {seats.reserved:,} reserved."
        )
    if not short and job.reason != "Licenses":
        return None
    cause = f"Too few licences of {words.listed(short)} are free."
    return Explanation(
        cause=cause if short else "Slurm says that it waits for licences.",
        details=tuple(details),
        remedies=tuple(remedies),
        never_starts=never,
    )


def partition_closed(inquiry: Inquiry) -> Explanation | None:
    closed = [p for p in inquiry.partitions if p.state in ("down", "inactive")]
    if not closed:
        return None
    states = words.listed([f"{partition.name} is {partition.state}" for partition in closed])
    return Explanation(
        cause=f"Partition {states}, and so starts no jobs.",
        remedies=(inquiry.advise("To move it to another", "update JobId={} Partition=NAME"),),
    )


def too_long_for_partition(inquiry: Inquiry) -> Explanation | None:
    wanted, partitions = inquiry.wish.shortest_time, inquiry.partitions
    limits = {p.name: p.max_time for p in partitions if wanted and (p.max_time or wanted) < wanted}
    if not wanted or not limits or len(limits) < len(partitions):
        return None
    if inquiry.job.reason != "PartitionTimeLimit" and site.has_accounting(inquiry.settings):
        terms = inquiry.qos_terms.get(inquiry.job.qos)
        if not terms or "PartitionTimeLimit" in terms.flags:  # such a QOS may pass the limit
            return None
    return Explanation(
        cause=f"{inquiry.time_wanted} is longer than its partition allows.",
        details=tuple(
            f"MaxTime of partition {name} is {words.clock(limit or 0)}."
            for name, limit in limits.items()
        ),
        remedies=(inquiry.shorten(max(limit or 0 for limit in limits.values())),),
        never_starts=True,
    )


def wrong_size_for_partition(inquiry: Inquiry) -> Explanation | None:
    """Slurm gives the same reasons while nodes are down, so only the figures prove a `never`."""
    misfits = [_misfit(inquiry, queue) for queue in inquiry.queues]
    if not all(misfits):
        return None
    return Explanation(
        cause="What it asks for does not fit its partition.",
        details=tuple(misfits),
        remedies=("Submit it again with a request that fits, or to another partition.",),
        never_starts=True,
    )


def _misfit(inquiry: Inquiry, queue: str) -> str:
    job, count = inquiry.job, inquiry.job.nodes or 1
    asks = f"It asks for {words.amount(count, 'node')}"
    for partition in (p for p in inquiry.partitions if p.name == queue):
        if partition.max_nodes is not None and count > partition.max_nodes:
            return f"{asks}; MaxNodes of partition {queue} is {partition.max_nodes:,}."
        if job.reason == "PartitionNodeLimit" and count < (partition.min_nodes or 0):
            return f"{asks}; MinNodes of partition {queue} is {partition.min_nodes:,}."
    nodes = [node for node in inquiry.nodes if queue in node.queues]
    for resource, wanted, sizes in (
        ("node", count, [1] * len(nodes)),
        ("cpu", job.cpus, [sum(node.cpus) if node.cpus else None for node in nodes]),
        ("mem", job.memory, [sum(node.memory) if node.memory else None for node in nodes]),
    ):
        total = sum(size or 0 for size in sizes)
        if nodes and None not in sizes and (wanted or 0) > total:
            return (
                f"It asks for {words.amount(wanted or 0, resource)};"
                f" partition {queue} has {words.amount(total, resource)} in all."
            )
    return ""


def awaits_reservation(inquiry: Inquiry) -> Explanation | None:
    name = inquiry.job.reservation
    own = next((r for r in inquiry.reservations if r.name == name), None)
    if not own or own.start <= inquiry.now:
        return None
    return Explanation(
        cause=f"It runs in reservation {name}, which begins at {local_time(own.start)}.",
        remedies=(inquiry.advise("To run it outside", "update JobId={} ReservationName="),),
    )


def maintenance_in_the_way(inquiry: Inquiry) -> Reservation | None:
    """The first maintenance that leaves too few nodes for the job, if it started now."""
    job, wish = inquiry.job, inquiry.wish
    end = inquiry.now + wish.shortest_time if wish.shortest_time else float("inf")
    windows = [
        r
        for r in inquiry.reservations
        if r.kind == "maintenance" and r.start < end and inquiry.now < (r.end or float("inf"))
    ]
    if not windows or job.reservation:
        return None
    left = {node.name for node in inquiry.nodes if node.state not in _FAULTY}
    touching = []
    for window in sorted(windows, key=lambda r: r.start):
        takes_required = not set(wish.required_hosts).isdisjoint(window.hosts)
        if takes_required or not left.isdisjoint(window.hosts):
            touching.append(window)
            left.difference_update(window.hosts)
            if takes_required or len(left) < (job.nodes or 1):
                return window
    # Other nodes are left, but Slurm has found that they will not do.
    return touching[0] if len(touching) == 1 and job.reason == "ReservedForMaintenance" else None


def runs_into_maintenance(inquiry: Inquiry) -> Explanation | None:
    window = maintenance_in_the_way(inquiry)
    if not window:
        return None
    until = f" until {local_time(window.end)}" if window.end else ""
    span = f"Reservation {window.name} is from {local_time(window.start)}{until}."
    if window.start <= inquiry.now:
        return Explanation(cause="Its nodes are under maintenance.", details=(span,))
    gap = window.start - inquiry.now
    fitting = (gap - _SLACK_SECONDS) // 60 * 60
    return Explanation(
        cause=f"{inquiry.time_wanted} runs into the maintenance {window.name}.",
        details=(span, f"That leaves {words.clock(gap // 60 * 60)} for a job that starts now."),
        remedies=(inquiry.shorten(fitting),) if fitting > 0 else (),
    )


def nodes_out(inquiry: Inquiry) -> Explanation | None:
    """Names nodes only where the job cannot do without them."""
    required = inquiry.wish.required_hosts
    out = [node for node in inquiry.nodes if node.state in _OUT]
    needed = [node for node in out if node.name in required]
    if needed:
        cause = f"It asks for {words.listed([node.name for node in needed])}, out of service."
    elif out and len(inquiry.nodes) - len(out) < (inquiry.job.nodes or 1):
        cause = (
            f"It asks for {words.amount(inquiry.job.nodes or 1, 'node')}, and its partition has"
            f" {len(inquiry.nodes) - len(out):,} in service."
        )
    else:
        return None
    return Explanation(
        cause=cause,
        details=tuple(map(_outage, (needed or out)[:_MOST_NODES_NAMED])),
        remedies=(inquiry.advise("To let it take other nodes", "update JobId={} ReqNodeList="),)
        if needed
        else (),
    )


def _outage(node: Node) -> str:
    since = f" since {local_time(node.unavailable_since)}" if node.unavailable_since else ""
    return f"{node.name} is {node.state}{since}" + (f": {node.reason}" if node.reason else ".")
