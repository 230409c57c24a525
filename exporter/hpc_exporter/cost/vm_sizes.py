"""The VM size of each node, as far as jobs' comments and `partitions` have shown it."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from operator import attrgetter

from hpc_collectors.azure.vm import Host, Vm, parse_hosts_of_comment
from hpc_collectors.records import Job, Node
from hpc_exporter.config.azure import Azure
from hpc_exporter.ledger.fleet import SizePeriod

_FROM_THE_CONFIG = 0  # the `since` of such a size, so that any comment wins over it
_since = attrgetter("since")


class VmSizes:
    """A node's name may stand for another size later, so each has a history."""

    def __init__(self, histories: Mapping[str, Sequence[SizePeriod]] | None = None) -> None:
        self.histories = dict(histories or {})
        self.changed: dict[str, Sequence[SizePeriod]] = {}
        self._only_size = {node: _only_size(past) for node, past in self.histories.items()}

    def copy(self) -> "VmSizes":
        """In which nothing counts as changed."""
        other = VmSizes()
        other.histories, other._only_size = self.histories.copy(), self._only_size.copy()
        return other

    def note_comment(self, job: Job) -> None:
        try:
            hosts = parse_hosts_of_comment(job.admin_comment)
        except ValueError:
            return
        for host in hosts:
            if job.started and host.name in job.hosts:
                self._note(host.name, job.started, host)

    def note_partitions(self, nodes: Iterable[Node], config: Azure) -> None:
        for node in nodes if config.partitions else ():
            if host := _configured(node, config):
                self._note(node.name, _FROM_THE_CONFIG, host)

    def are_all(self, vm: Vm, nodes: Iterable[str]) -> bool:
        """Whether none of these nodes is known ever to have had another size."""
        for node in nodes:  # noqa: SIM110 - all() takes twice as long
            if self._only_size.get(node, vm) != vm:
                return False
        return True

    def grouped(
        self, job: Job, described: Sequence[Host], usual: Host | None
    ) -> list[tuple[Host, tuple[str, ...]]]:
        """A job's nodes by their size; `usual` stands in for unknown ones, else there are none."""
        if len(described) == 1 and self.are_all(described[0].vm, job.hosts):
            return [(described[0], job.hosts)]
        own = {host.name: host for host in described}
        # What the first node no longer is, the others probably no longer are.
        outdated = {p.host.vm for p in self.histories.get(usual.name, ())} if usual else ()
        groups: dict[Vm, tuple[Host, list[str]]] = {}
        for node in job.hosts:
            if (host := own.get(node)) is None:
                host = self._during(node, job)
                if host is None or host.vm in outdated:
                    host = usual
            if host is None:
                return []
            groups.setdefault(host.vm, (host, []))[1].append(node)
        return [(host, tuple(nodes)) for host, nodes in groups.values()]

    def of_nodes(self, nodes: Iterable[Node], config: Azure) -> list[tuple[Node, Host]]:
        """Azure's nodes with today's sizes. One that has never shown its size is like its twins."""
        sized, unknown = [], []
        is_covered = cache(lambda queues: any(map(config.covers, queues)))
        twins: dict[object, dict[Vm, Host]] = defaultdict(dict)
        for node in nodes:
            if not is_covered(node.queues):
                continue
            if host := self._described(node) or _configured(node, config):
                sized.append((node, host))
            else:
                unknown.append(node)
        wanted = {node.queues for node in unknown}
        for node, host in sized:
            if node.queues in wanted:
                twins[_shape(node)][host.vm] = host
        for node in unknown:
            if len(alike := twins[_shape(node)]) == 1:
                sized += ((node, host) for host in alike.values())
        return sized

    def _described(self, node: Node) -> Host | None:
        """By its latest comment, unless the node has since got another number of CPUs."""
        history = self.histories.get(node.name)
        if not history or history[-1].since == _FROM_THE_CONFIG:
            return None
        host = history[-1].host
        return host if host.cpus_guessed or host.cpus == sum(node.cpus or ()) else None

    def _during(self, node: str, job: Job) -> Host | None:
        """What is first seen after a job's end does not count, since the job is charged by then."""
        history = self.histories.get(node, [])
        last_second = (job.started or 0) + max(0, (job.elapsed or 0) - 1)
        place = bisect_right(history, last_second, key=_since)
        return history[place - 1].host if place else None

    def _note(self, node: str, since: int, host: Host) -> None:
        history = self.histories.get(node, ())
        if history and history[-1].host == host and history[-1].since <= since:
            return
        place = bisect_right(history, since, key=_since)
        if place and history[place - 1].host == host:
            return
        first = place - 1 if place and history[place - 1].since == since else place
        stop = place + 1 if place < len(history) and history[place].host == host else place
        history = [*history[:first], SizePeriod(since, host), *history[stop:]]
        self.histories[node] = self.changed[node] = history
        self._only_size[node] = _only_size(history)


def _only_size(history: Sequence[SizePeriod]) -> Vm | None:
    vms = {period.host.vm for period in history}
    return vms.pop() if len(vms) == 1 else None


def _configured(node: Node, config: Azure) -> Host | None:
    """Where its partitions name several sizes, its number of CPUs may tell them apart."""
    hosts = {host for queue in node.queues if (host := config.host_of(queue))}
    if len(hosts) > 1:
        hosts = {host for host in hosts if host.cpus == sum(node.cpus or ())}
    return max(hosts, key=repr) if len({host.vm for host in hosts}) == 1 else None


def _shape(node: Node) -> object:
    gpus = sum(sum(capacity) for _, capacity in node.gpus)
    return node.queues, sum(node.cpus or ()), sum(node.memory or ()), gpus
