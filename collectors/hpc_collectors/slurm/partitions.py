"""Partitions from scontrol: their states, and what they allow a job."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from hpc_collectors.policies import QueueState
from hpc_collectors.records import Listing
from hpc_collectors.slurm.access import refusal_means_hidden
from hpc_collectors.slurm.one_liners import parse_records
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


def queue_states(run: Runner) -> Listing[QueueState]:
    partitions = read_partitions(run)
    listing = Listing([QueueState(name=p.name, state=p.state) for p in partitions.records])
    listing.add_skips_of(partitions)
    return listing


def read_partitions(run: Runner) -> Listing[Partition]:
    with refusal_means_hidden("the partitions"):
        return run("scontrol", ["-a", "-o", "show", "partition"], parse_partitions)


def parse_partitions(chunks: Iterable[bytes]) -> Listing[Partition]:
    return parse_records(chunks, "PartitionName", "No partitions", _partition)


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
    )
