"""What is known of one cluster at one moment. Metrics, reports and the page all read this."""

from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

from hpc_collectors.records import Job, Listing, Node, Record
from hpc_exporter.analysis import leaderboard, waste
from hpc_exporter.analysis.node_sizes import memory_per_cpu
from hpc_exporter.collection.collected import Collected


class _NodeIndex(NamedTuple):
    by_name: dict[str, Node]
    memory_per_cpu: dict[str, float]  # by queue


_NODE_INDEXES: WeakKeyDictionary[Listing[Node], _NodeIndex] = WeakKeyDictionary()


class Snapshot(Collected):
    """The collectors' data, with what follows from it."""

    @cached_property
    def running(self) -> list[Job]:
        """With what they have used, whichever collector measured it."""
        jobs = [job for job in records(self.queue) if job.state == "running"]
        if used := {usage.run: usage for usage in records(self.usage)}:
            jobs = [u.applied_to(job) if (u := used.get(job.run)) else job for job in jobs]
        if self.gpu_metrics and (tallies := self.gpu_metrics.tallies):
            jobs = [t.applied_to(j) if j.gpus and (t := tallies.get(j.run)) else j for j in jobs]
        return jobs

    @cached_property
    def waste_policy(self) -> waste.Policy:
        queues = self.cluster.queues
        nodes = _index(self.nodes) if self.nodes else _NodeIndex({}, {})
        configured = {name: q.memory_per_cpu for name, q in queues.items() if q.memory_per_cpu}
        return waste.Policy(
            waste=self.config.waste,
            queues=queues,
            memory_per_cpu={**nodes.memory_per_cpu, **configured},
            nodes=nodes.by_name,
            scheduler=self.cluster.scheduler,
        )

    @property
    def findings(self) -> list[waste.Finding]:
        """About running jobs."""
        return self._judged[0]

    @property
    def rule_faults(self) -> waste.Faults:
        """The rules that raised while they judged the running jobs, each with its exception."""
        return self._judged[1]

    @cached_property
    def _judged(self) -> tuple[list[waste.Finding], waste.Faults]:
        faults: waste.Faults = {}
        return list(waste.findings(self.running, self.waste_policy, faults)), faults

    @property
    def known_queues(self) -> set[str]:
        """Empty ones too."""
        known = {queue.name for queue in records(self.queue_states)}
        return known.union(*(listing.queues for listing in (self.queue, self.nodes) if listing))

    @property
    def leaderboard(self) -> dict[tuple[str, ...], float]:
        if self.queue is None:  # ended jobs alone would pass for all of them
            return {}
        since = leaderboard.top_of_hour(self.now)
        return leaderboard.leaderboard(records(self.queue), records(self.history), since)


def records(listing: Listing[Record] | None) -> list[Record]:
    return listing.records if listing else []


def _index(nodes: Listing[Node]) -> _NodeIndex:
    """Once for each listing, since the daemon takes a snapshot every second."""
    if nodes not in _NODE_INDEXES:
        by_name = {node.name: node for node in nodes.records}
        _NODE_INDEXES[nodes] = _NodeIndex(by_name, memory_per_cpu(nodes.records))
    return _NODE_INDEXES[nodes]
