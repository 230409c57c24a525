"""What is known of one cluster at one moment. Metrics, reports and the page all read this."""

from functools import cached_property
from weakref import WeakKeyDictionary

from hpc_collectors.records import Job, Listing, Node, Record
from hpc_exporter.analysis import leaderboard, waste
from hpc_exporter.collection.collected import Collected

_NODE_SHARES: WeakKeyDictionary[Listing[Node], dict[str, float]] = WeakKeyDictionary()


class Snapshot(Collected):
    """The collectors' data, with what follows from it."""

    @cached_property
    def running(self) -> list[Job]:
        """With what they have used, whichever collector measured it."""
        jobs = [job for job in records(self.queue) if job.state == "running"]
        if used := {usage.run: usage for usage in records(self.usage)}:
            return [u.applied_to(job) if (u := used.get(job.run)) else job for job in jobs]
        return jobs

    @cached_property
    def waste_policy(self) -> waste.Policy:
        queues = self.cluster.queues
        of_nodes = _memory_per_cpu(self.nodes) if self.nodes else {}
        configured = {name: q.memory_per_cpu for name, q in queues.items() if q.memory_per_cpu}
        return waste.Policy(self.config.waste, queues, {**of_nodes, **configured})

    @cached_property
    def findings(self) -> list[waste.Finding]:
        return list(waste.findings(self.running, self.waste_policy))

    @property
    def leaderboard(self) -> dict[tuple[str, ...], float]:
        if self.queue is None:  # ended jobs alone would pass for all of them
            return {}
        since = leaderboard.top_of_hour(self.now)
        return leaderboard.leaderboard(records(self.queue), records(self.history), since)


def records(listing: Listing[Record] | None) -> list[Record]:
    return listing.records if listing else []


def _memory_per_cpu(nodes: Listing[Node]) -> dict[str, float]:
    """Once for each listing, since the daemon takes a snapshot every second."""
    if nodes not in _NODE_SHARES:
        _NODE_SHARES[nodes] = waste.memory_per_cpu(nodes.records)
    return _NODE_SHARES[nodes]
