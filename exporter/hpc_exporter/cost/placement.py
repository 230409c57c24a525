"""Which VMs a job is charged for, and how much of them."""

from collections.abc import Iterable, Sequence

from msgspec import Struct

from hpc_collectors.azure.vm import Host, Vm, parse_hosts_of_comment
from hpc_collectors.records import Job
from hpc_exporter.analysis.efficiency import gpu_count
from hpc_exporter.config.azure import Azure
from hpc_exporter.cost.vm_sizes import VmSizes
from hpc_exporter.ledger.charges import Part

NO_COMMENT, BAD_COMMENT = "no_comment", "bad_comment"
NO_ALLOCATION, NO_PRICE = "no_allocation", "no_price"
REASONS = {
    NO_COMMENT: "no AdminComment, and no VM size configured for the partition",
    BAD_COMMENT: "an AdminComment that describes none of its VMs, and no size for the partition",
    NO_ALLOCATION: "the scheduler gives no CPU count or no elapsed time",
    NO_PRICE: "no price is known for the VM size",
}
NOT_AZURE = "not_azure"  # outside `only_partitions`, which is no fault

# The comment comes some seconds after the start, and may name another VM than the partition's.
COMMENT_DELAY_SECONDS = 60


class Placement(Struct, array_like=True, frozen=True, gc=False):
    parts: tuple[Part, ...]
    from_partition: bool = False
    cpus_guessed: bool = False


def place(job: Job, config: Azure, known: VmSizes | None = None) -> Placement | str:
    """For a job that has started; a string is the reason why it cannot be priced."""
    if not config.covers(job.queue):
        return NOT_AZURE
    described, reason = _described(job)
    first = described[0] if described else config.host_of(job.queue)
    sizes: Sequence[tuple[Host, tuple[str, ...]]] = ((first, job.hosts),) if first else ()
    if len(job.hosts) > 1 and (known or len(described) > 1):
        sizes = (known or VmSizes()).grouped(job, described, first)
    if not sizes:
        return reason
    if not job.cpus or job.elapsed is None:
        return NO_ALLOCATION
    knows_nodes = not described or not described[0].name or described[0].name in job.hosts
    knows_nodes = knows_nodes and not _was_suspended(job)
    if job.nodes == 1 == len(job.hosts):
        parts: tuple[Part, ...] = (_part_of_one_node(job, job.cpus, sizes[0][0], knows_nodes),)
    else:
        parts = _parts(job, job.cpus, sizes, knows_nodes)
    return Placement(parts, not described, sizes[0][0].cpus_guessed)


def sizes_of_nodes(job: Job, config: Azure, known: VmSizes) -> list[tuple[Host, tuple[str, ...]]]:
    """All that `known` adds to the placement of a job on several nodes."""
    described, _ = _described(job)
    return known.grouped(job, described, described[0] if described else config.host_of(job.queue))


def described_vms(jobs: Iterable[Job], config: Azure) -> set[Vm]:
    """The sizes that the comments of these jobs name."""
    vms: set[Vm] = set()
    for comment in {job.admin_comment for job in jobs if job.started and config.covers(job.queue)}:
        try:
            hosts = parse_hosts_of_comment(comment)
        except ValueError:
            continue
        for host in hosts:
            vms.add(host.vm)
    return vms


def billed_span(job: Job, within: tuple[int, int] | None = None) -> tuple[int, int]:
    """The seconds that a run which has started is charged for, or those of them `within` a span.

    They are counted from its start, so that a suspension changes no earlier figure.
    """
    start = job.started or 0
    stop = start + (job.elapsed or 0)
    if within and (start < within[0] or stop > within[1]):
        start = max(start, within[0])
        stop = max(start, min(stop, within[1]))
    return start, stop


def is_billing(job: Job) -> bool:
    """Not while its nodes boot: the scheduler sets the start time anew once they are up."""
    return job.state == "running" and job.started is not None and not job.booting


def is_accruing(job: Job, placed: Placement) -> bool:
    """Whether a listed job may be charged already."""
    awaits_comment = placed.from_partition and (job.elapsed or 0) < COMMENT_DELAY_SECONDS
    return is_billing(job) and not awaits_comment


def _described(job: Job) -> tuple[tuple[Host, ...], str]:
    """The job's nodes in its comment, and the reason if there are none."""
    try:
        hosts = parse_hosts_of_comment(job.admin_comment)
    except ValueError:
        return (), BAD_COMMENT
    # The prolog can leave one part's comment on all parts of an array or a heterogeneous job.
    if hosts and job.hosts and (job.array_id or "+" in job.id) and hosts[0].name:
        if len(hosts) > 1 or hosts[0].name not in job.hosts:
            hosts = tuple(host for host in hosts if host.name in job.hosts)
        return hosts, BAD_COMMENT
    return hosts, NO_COMMENT


def _was_suspended(job: Job) -> bool:
    """The history does not say when, so whoever ran meanwhile would seem to share its nodes."""
    return job.ended is not None and job.ended > billed_span(job)[1] + 1


def _part_of_one_node(job: Job, cpus: int, size: Host, knows_node: bool) -> Part:
    """What `_parts` gives for the usual job, in a third of the time."""
    largest = load = cpus / size.cpus
    if load < 1:
        if job.memory and size.memory:
            largest = max(largest, min(1, job.memory / size.memory))
        if job.gpus and size.gpus:
            largest = max(largest, min(1, gpu_count(job) / size.gpus))
    return Part(size.vm, load, largest, job.hosts if knows_node and load <= 1 else (), load)


def _parts(
    job: Job, cpus: int, sizes: Sequence[tuple[Host, tuple[str, ...]]], knows_nodes: bool
) -> tuple[Part, ...]:
    """The scheduler gives only sums, so a job is taken to hold the same share of each node."""
    all_cpus = all_memory = all_gpus = 0
    has_memory = True
    for size, nodes in sizes:
        count = len(nodes) or job.nodes or 1
        all_cpus += count * size.cpus
        all_gpus += count * (size.gpus or 0)
        all_memory += count * (size.memory or 0)
        has_memory &= size.memory is not None
    # This runs for each job of a report, and min() and max() would double its time.
    of_memory = job.memory / all_memory if job.memory and has_memory else 0
    of_gpus = gpu_count(job) / all_gpus if job.gpus and all_gpus else 0
    parts = []
    for size, nodes in sizes:
        count = len(nodes) or job.nodes or 1
        by_cpus = cpus * count / all_cpus
        of_others = of_gpus if size.gpus and of_gpus > of_memory else of_memory
        by_others = count * of_others if of_others < 1 else count
        by_largest = by_others if by_others > by_cpus else by_cpus
        least_cpus = cpus - (all_cpus - size.cpus)
        least_load = (least_cpus if least_cpus > 1 else 1) / size.cpus
        # A job with more CPUs than its nodes have shows only that their size is wrong.
        shared = nodes if knows_nodes and least_load <= 1 else ()
        parts.append(Part(size.vm, by_cpus, by_largest, shared, least_load))
    return tuple(parts)
