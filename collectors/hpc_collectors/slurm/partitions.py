"""Partitions from scontrol: their states, and what they allow a job."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from hpc_collectors.policies import QueueState
from hpc_collectors.records import Listing
from hpc_collectors.slurm.access import refusal_means_hidden
from hpc_collectors.slurm.one_liners import parse_records
from hpc_collectors.slurm.resources import MIB
from hpc_collectors.slurm.runner import Runner
from hpc_collectors.slurm.values import NO_VALUE, parse_limit, parse_optional_count
from hpc_collectors.units import parse_size

_STATES = {"UP": "up", "DOWN": "down", "DRAIN": "draining", "INACTIVE": "inactive"}


class Partition(NamedTuple):
    name: str
    state: str  # as in a QueueState
    qos: str
    max_time: int | None
    min_nodes: int | None
    max_nodes: int | None
    max_memory_per_node: int | None
    max_memory_per_cpu: int | None
    tier: int  # jobs of a higher one are offered shared nodes first
    gives_whole_nodes: bool
    total_nodes: int | None  # with those that sinfo does not list
    total_cpus: int | None
    shares_cpus: bool = False  # every job's, so that one with all of a node's is not alone on it


def queue_states(run: Runner, settings: Mapping[str, str]) -> Listing[QueueState]:
    partitions = read_partitions(run)
    listing = Listing([_queue_state(partition, settings) for partition in partitions.records])
    listing.add_skips_of(partitions)
    return listing


def read_partitions(run: Runner) -> Listing[Partition]:
    with refusal_means_hidden("the partitions"):
        return run("scontrol", ["-a", "-o", "show", "partition"], parse_partitions)


def parse_partitions(chunks: Iterable[bytes]) -> Listing[Partition]:
    return parse_records(chunks, "PartitionName", "No partitions", _partition)


def _queue_state(partition: Partition, settings: Mapping[str, str]) -> QueueState:
    per_node, per_cpu = partition.max_memory_per_node, partition.max_memory_per_cpu
    if not (per_node or per_cpu):  # then the cluster's holds
        per_node, per_cpu = (_memory(settings.get(f"MaxMemPer{k}", "")) for k in ("Node", "CPU"))
    return QueueState(
        name=partition.name,
        state=partition.state,
        max_time=partition.max_time,
        max_memory_per_node=per_node,
        max_memory_per_cpu=per_cpu,
        qos=partition.qos,
    )


def _memory(text: str) -> int | None:
    return (parse_optional_count(text) or 0) * MIB or None


def _partition(fields: Mapping[str, str]) -> Partition:
    if fields["State"] not in _STATES:
        raise ValueError(f"{fields['State']!r} is not a state")
    return Partition(
        name=fields["PartitionName"],
        state=_STATES[fields["State"]],
        qos="" if fields["QoS"] in NO_VALUE else fields["QoS"],
        max_time=parse_limit(fields["MaxTime"]),
        min_nodes=parse_optional_count(fields["MinNodes"]),
        max_nodes=None if fields["MaxNodes"] in NO_VALUE else parse_size(fields["MaxNodes"]),
        max_memory_per_node=_memory(fields.get("MaxMemPerNode", "")),
        max_memory_per_cpu=_memory(fields.get("MaxMemPerCPU", "")),
        tier=parse_optional_count(fields.get("PriorityTier", "")) or 0,
        gives_whole_nodes=fields.get("OverSubscribe") == "EXCLUSIVE"
        or fields.get("Exclusive") == "NODE",
        total_nodes=parse_optional_count(fields.get("TotalNodes", "")),
        total_cpus=parse_optional_count(fields.get("TotalCPUs", "")),
        shares_cpus=fields.get("OverSubscribe", "").startswith("FORCE")
        and fields["OverSubscribe"] != "FORCE:1",
    )
