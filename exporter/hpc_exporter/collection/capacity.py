"""Records how large a cluster is, so that `usage` can say how much of it was in use."""

from collections.abc import Sequence

from hpc_collectors.records import Listing, Node
from hpc_collectors.spans import Span
from hpc_exporter.collection.collector import Source
from hpc_exporter.config.schema import ClusterConfig
from hpc_exporter.ledger import capacity
from hpc_exporter.ledger.capacity import Resources


class CapacityRecorder:
    """Time counts as watched between two good node listings in a row."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._seen_at: int | None = None
        self._longest_step = longest_step(source.cluster)

    def collect(self, nodes: Listing[Node] | None) -> None:
        """`nodes` is None while their collector fails, which that one reports."""
        source, now, before = self._source, self._source.now(), self._seen_at
        resources = _resources(nodes.records if nodes else ())
        self._seen_at = now if resources.cpus else None
        if resources.cpus and before is not None and 0 < now - before <= self._longest_step:
            with source.ledger.transaction() as db:
                capacity.add(db, source.cluster.name, Span(before, now), resources)


def longest_step(cluster: ClusterConfig) -> float:
    """Between two node listings. Any longer, and the machine slept or the clock leapt."""
    timer = cluster.timer("nodes")
    return 2 * (timer.interval or cluster.interval) + (timer.timeout or cluster.timeout)


def _resources(nodes: Sequence[Node]) -> Resources:
    cpus = [node.cpus for node in nodes if node.cpus]
    gpus = [of_type for node in nodes for _, of_type in node.gpus]
    return Resources(
        cpus=sum(map(sum, cpus)),
        gpus=sum(map(sum, gpus)),
        unavailable_cpus=sum(part.unavailable for part in cpus),
        unavailable_gpus=sum(part.unavailable for part in gpus),
    )
