"""A job that its partition will not start: that is closed, or allows less than the job asks."""

import math

from hpc_collectors.slurm import site
from hpc_collectors.slurm.partitions import Partition
from hpc_collectors.slurm.values import NOT_ELIGIBLE
from hpc_collectors.slurm.why import words
from hpc_collectors.slurm.why.inquiry import Inquiry
from hpc_collectors.slurm.why.obstacle import UNTIL_SOMEONE_ACTS, Obstacle, Remedy


def closed(inquiry: Inquiry) -> Obstacle | None:
    shut = [p for p in inquiry.partitions if p.state in ("down", "inactive")]
    is_named = inquiry.job.reason in ("PartitionDown", "PartitionInactive")
    all_are_shut = len(shut) == len(inquiry.partitions)
    if not shut or not (all_are_shut or is_named):
        return None
    states = words.listed([f"{partition.name} is {partition.state}" for partition in shut])
    found = Obstacle(f"Partition {states}, and so starts no jobs.")
    remedy = Remedy("Ask an administrator when it opens, or submit it again to another partition.")
    return found._replace(remedies=(remedy,), until=UNTIL_SOMEONE_ACTS) if all_are_shut else found


def too_long(inquiry: Inquiry) -> Obstacle | None:
    wanted, reason = inquiry.wish.shortest_time, inquiry.job.reason
    is_named = reason == "PartitionTimeLimit"
    limits = {p.name: p.max_time or math.inf for p in inquiry.partitions}
    if not limits or max(limits.values()) >= (wanted or (math.inf if is_named else 0)):
        return None
    # Slurm tests this first, as soon as a job is eligible. Any other reason shows that it passed.
    is_untested = reason in NOT_ELIGIBLE or reason.startswith("Partition")
    if not is_named and (not is_untested or inquiry.time_may_be_exempt):
        return None
    if _qos_may_override(inquiry, "PartitionTimeLimit", is_named):
        return None
    return Obstacle(
        cause=f"{inquiry.time_wanted(wanted)} is longer than its partition allows.",
        details=tuple(f"MaxTime of partition {p} is {words.clock(t)}." for p, t in limits.items()),
        remedies=(inquiry.shorten(max(limits.values())),),
        never=True,
    )


def wrong_size(inquiry: Inquiry) -> Obstacle | None:
    """Slurm gives the same reasons while nodes are down, so only the figures prove a `never`."""
    misfits = [_misfit(inquiry, partition) for partition in inquiry.partitions]
    if not misfits or not all(misfits):
        return _range_too_wide(inquiry)
    return Obstacle(
        cause="What it asks for does not fit its partition.",
        details=tuple(misfits),
        remedies=(Remedy("Submit it again with a request that fits, or to another partition."),),
        never=True,
    )


def _range_too_wide(inquiry: Inquiry) -> Obstacle | None:
    """Slurm refuses -N 1-4 under MaxNodes=2. Not every release shows whether a job gave a range."""
    if inquiry.job.reason != "PartitionNodeLimit" or len(inquiry.partitions) != 1:
        return None
    (partition,) = inquiry.partitions
    if not partition.max_nodes or inquiry.most_nodes <= partition.max_nodes:
        return None
    most = partition.max_nodes
    return Obstacle(
        cause=f"It may take up to {inquiry.most_nodes:,} nodes, more than its partition allows.",
        details=(f"MaxNodes of partition {partition.name} is {most:,}.",),
        remedies=(Remedy(f"If it gave a range of nodes, submit it again with at most {most:,}."),),
    )


def _misfit(inquiry: Inquiry, partition: Partition) -> str:
    job, name, count = inquiry.job, partition.name, inquiry.job.nodes or 1
    asks = f"It asks for {words.amount(count, 'node')}"
    is_too_wide = partition.max_nodes is not None and count > partition.max_nodes
    if is_too_wide and not _qos_may_override(inquiry, "PartitionMaxNodes"):
        return f"{asks}; MaxNodes of partition {name} is {partition.max_nodes:,}."
    is_too_narrow = job.reason == "PartitionNodeLimit" and count < (partition.min_nodes or 0)
    if is_too_narrow and not _qos_may_override(inquiry, "PartitionMinNodes"):
        return f"{asks}; MinNodes of partition {name} is {partition.min_nodes:,}."
    for resource, wanted, total in (
        ("node", count, partition.total_nodes),
        ("cpu", job.cpus or 0, partition.total_cpus),
    ):
        if total and wanted > total:
            return (
                f"It asks for {words.amount(wanted, resource)};"
                f" partition {name} has {words.amount(total, resource)} in all."
            )
    return ""


def _qos_may_override(inquiry: Inquiry, flag: str, is_named: bool = False) -> bool:
    """Whether a QOS of the job may have the flag that lifts this limit of a partition."""
    names, cluster = inquiry.wish.qos_names, inquiry.cluster
    if (is_named and not names[1:]) or not site.has_accounting(cluster.settings):
        return False
    return any(not terms or flag in terms.flags for terms in map(cluster.qos_terms.get, names))
