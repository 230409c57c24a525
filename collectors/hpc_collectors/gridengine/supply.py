"""Sets what a waiting job asks for against what queues, quotas and hosts allow.

Whatever is not known is taken to allow the job, so Grid Engine refuses what is refused here.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase

from hpc_collectors.gridengine import quotas, requests, values
from hpc_collectors.gridengine.hosts import Host, QueueSlots
from hpc_collectors.gridengine.jobs import Options
from hpc_collectors.gridengine.policies import limit_names
from hpc_collectors.gridengine.site import Attributes, Resource, Site
from hpc_collectors.policies import Limit
from hpc_collectors.records import Job, Node
from hpc_collectors.units import clock_text

_PLAIN_PATTERN = re.compile(r"[\w.*?-]+")
_QUEUE_LIMIT = re.compile(r"[hs]_(rt|cpu|vmem|data|rss|stack|core|fsize)")


class Need:
    """The least with which a job would start."""

    def __init__(self, job: Job, options: Options, site: Site) -> None:
        self._job, self._site, self._asked = job, site, options.asked
        self._amounts = dict(options.asked.resources)
        self._places = [place.partition("@")[::2] for place in options.places or ("*",)]
        ranges = re.findall(r"(?:^|,)(\d{1,9})", options.asked.slot_range)
        self._slots = min(map(int, ranges), default=1)
        pattern = options.asked.environment
        self._environments = [name for name in site.environments if _may_match(name, pattern)]
        self._one_host = self._slots == 1 or all(
            site.environments[name].one_host for name in self._environments
        )
        self._refusals = {
            queue: self._refusal(queue, settings)
            for queue, settings in site.queues.items()
            if any(_may_match(queue, pattern) for pattern, _ in self._places)
        }
        self._queues = [queue for queue, refusal in self._refusals.items() if not refusal]

    def refusal_by_queues(self) -> str | None:
        if self._queues or not self._refusals:
            return None
        told = [f"{queue} {refusal}" for queue, refusal in self._refusals.items()]
        return f"No queue that it may use takes it: {'; '.join(some(told))}."

    def rules(self, shown: str) -> list[quotas.Rule]:
        subject = quotas.Subject(
            users=[self._job.user],
            projects=[self._job.account] if self._job.account else [],
            pes=self._environments,
            queues=self._queues,
            one_host=self._one_host,
            one_slot=self._slots == 1,
        )
        return list(quotas.rules_for(subject, shown))

    def refusal_by_quota(self, rules: Sequence[quotas.Rule]) -> str | None:
        for rule in rules:
            for resource, needed, most in self._against(rule.limits):
                if needed > most:
                    return (
                        f"It needs {_amount(resource, needed)}, and the quota {rule.name}"
                        f" allows {_amount(resource, most)}."
                    )
        return None

    def full_quota(self, rules: Sequence[quotas.Rule], limits: Sequence[Limit]) -> str | None:
        """`limits` are the owner's."""
        names = limit_names(self._site)
        mine = (each for each in limits if each.account in ("", self._job.account))
        used = {(each.name, each.resource): each.used for each in mine}
        for rule in (each for each in rules if each.has_one_count):
            for resource, needed, most in self._against(rule.limits):
                in_use = used.get((rule.name, names.get(resource.name, resource.name)))
                if in_use and in_use + needed > most:
                    return (
                        f"It needs {_amount(resource, needed)}. The quota {rule.name} allows"
                        f" {_amount(resource, most)}, and qquota shows"
                        f" {_amount(resource, in_use)} in use."
                    )
        return None

    def lack_of_hosts(self, hosts: Sequence[Host], sizes: Mapping[str, Attributes]) -> str | None:
        """That no host is large enough, even when empty. A cloud may yet add one that is."""
        if self._fits(hosts, sizes):
            return None
        lacks = Counter(
            min(room, key=room.__getitem__) for host in hosts if (room := self._room(host, sizes))
        )
        if not lacks:
            return "None of the queues that take it has a host for it at present."
        wants = (_amount(r, self._total(r) or 0) for r in map(self._site.resource.get, lacks) if r)
        where = "on one host" if self._one_host else "in all"
        return (
            "Even when empty, the hosts that it may use are too small:"
            f" it needs {' and '.join(wants) or f'slots={self._slots}'} {where}."
        )

    def closed_hosts(self, hosts: Sequence[Host], sizes: Mapping[str, Attributes]) -> str | None:
        still_open = [
            host._replace(queues=tuple(each for each in host.queues if not each.is_closed))
            for host in hosts
        ]
        if self._fits(still_open, sizes):
            return None
        closed = [
            f"{each.queue}@{host.name} ({each.why_closed})"
            for host in hosts
            if self._slots_on(host, sizes) >= (self._slots if self._one_host else 1)
            for each in self._instances(host)
            if each.is_closed
        ]
        return f"It needs a host that takes no jobs at present: {', '.join(some(closed))}."

    def shortage(
        self, hosts: Sequence[Host], sizes: Mapping[str, Attributes], nodes: Sequence[Node]
    ) -> str | None:
        """What running jobs leave too little of, on the hosts that would do for it when empty."""
        by_name = {node.name: node for node in nodes}
        least = self._slots if self._one_host else 1
        usable = [
            (host, by_name[host.name])
            for host in hosts
            if host.name in by_name and self._slots_on(host, sizes) >= least
            if not all(each.is_closed for each in self._instances(host))
        ]
        if not self._one_host:
            free = sum(self._free_slots(*each) for each in usable)
            sentence = f"It needs {self._slots} slots, and its hosts have {free} free."
            return sentence if free < self._slots else None
        lacks = Counter(tuple(self._lacks(*each)) for each in usable)
        if not lacks or () in lacks:
            return None
        parts = (
            f"{count} {'lacks' if count == 1 else 'lack'} {'only ' * (len(lack) == 1)}"
            + " and ".join(lack)
            for lack, count in sorted(lacks.items(), key=lambda each: len(each[0]))
        )
        return f"Other jobs hold what it needs. Of the hosts that could run it, {'; '.join(parts)}."

    def _lacks(self, host: Host, node: Node) -> Iterator[str]:
        if self._job.whole_nodes and node.cpus and node.cpus.allocated:
            yield "exclusive use"
            return
        if self._free_slots(host, node) < self._slots:
            yield f"free slots (it needs {self._slots})"
        gpus = node.gpus[0][1] if node.gpus else None
        for word, resource, has in (
            ("memory", self._site.memory, node.memory),
            ("GPUs", self._site.gpu, gpus),
        ):
            if resource and has and (needed := self._total(resource) or 0) > has.idle:
                yield f"free {word} (it needs {_amount(resource, needed)})"

    def _free_slots(self, host: Host, node: Node) -> int:
        return min(
            sum(each.free for each in self._instances(host)), node.cpus.idle if node.cpus else 0
        )

    def _refusal(self, queue: str, settings: Attributes) -> str | None:
        if self._asked.environment:
            offered = set(re.findall(r"[\w.+-]+", settings.get("pe_list", "")))
            if offered and self._environments and offered.isdisjoint(self._environments):
                return f"has no parallel environment {self._asked.environment}"
        elif (settings.get("qtype"), settings.get("ckpt_list")) == ("NONE", "NONE"):
            return "takes only parallel jobs"
        for name in sorted(self._amounts.keys() - self._site.queue_resources(queue)):
            resource, value = self._site.resource.get(name), values.finite(self._amounts[name])
            is_a_limit = resource and resource.relation == "<=" and _QUEUE_LIMIT.fullmatch(name)
            most = self._site.queue_most(queue, name) if is_a_limit else math.inf
            if resource and value and value > most:
                return f"allows {_amount(resource, most)}, not {_amount(resource, value)}"
        return None

    def _total(self, resource: Resource) -> float | None:
        """As quotas and hosts count it."""
        if resource.name == "slots":
            return self._slots
        each = resource.each(self._amounts)
        return each * self._slots if each and resource.consumable == "YES" else each

    def _against(self, limits: Mapping[str, str]) -> Iterator[tuple[Resource, float, float]]:
        """Each resource that the job needs and that has a limit here, with both amounts."""
        for resource in self._site.resources:
            most = values.finite(limits.get(resource.name, limits.get(resource.shortcut)))
            if most is not None and resource.relation == "<=" and (needed := self._total(resource)):
                yield resource, needed, most

    def _instances(self, host: Host) -> list[QueueSlots]:
        def is_wanted(queue: str) -> bool:
            places = [where for pattern, where in self._places if _may_match(queue, pattern)]
            return any(_may_be(host.name, where) for where in places)

        if not _may_be(host.name, self._amounts.get("hostname", "")):
            return []
        return [
            each for each in host.queues if each.queue in self._queues and is_wanted(each.queue)
        ]

    def _room(self, host: Host, sizes: Mapping[str, Attributes]) -> dict[str, float]:
        """For how many of the job's slots the empty host has room, by each resource."""
        if not (instances := self._instances(host)):
            return {}
        size = dict(sizes.get(host.name, {}))
        if (gpu := self._site.gpu) and gpu.name not in size and self._hosts_own_the_gpus(sizes):
            size[gpu.name] = "0"
        room: dict[str, float] = {"slots": sum(each.total for each in instances)}
        for resource, needed, most in self._against(size):
            if resource.consumable == "YES":
                slots = most * self._slots // needed
            else:  # what counts per job is taken from the first host alone
                slots = 0 if needed > most and self._one_host else math.inf
            room[resource.name] = min(slots, room.get(resource.name, math.inf))
        return room

    def _hosts_own_the_gpus(self, sizes: Mapping[str, Attributes]) -> bool:
        """Whether a host that lists none has none: the cluster or a queue could have them too."""
        name = self._site.gpu.name if self._site.gpu else ""
        return (
            name not in sizes.get("global", {})
            and not any(name in self._site.queue_resources(queue) for queue in self._queues)
            and any(name in size for size in sizes.values())
        )

    def _slots_on(self, host: Host, sizes: Mapping[str, Attributes]) -> float:
        return min(self._room(host, sizes).values(), default=0)

    def _fits(self, hosts: Sequence[Host], sizes: Mapping[str, Attributes]) -> bool:
        rooms = [self._slots_on(host, sizes) for host in hosts]
        return (max(rooms, default=0) if self._one_host else sum(rooms)) >= self._slots


def some(texts: Sequence[str], most: int = 5) -> list[str]:
    distinct = list(dict.fromkeys(texts))
    more = len(distinct) - most
    return [*distinct[:most], f"and {more:,} more"] if more > 0 else distinct


def _may_match(name: str, pattern: str) -> bool:
    """Grid Engine also takes expressions such as `a*|!b`, which may match anything here."""
    is_plain = _PLAIN_PATTERN.fullmatch(pattern)
    return fnmatchcase(name.lower(), pattern.lower()) if is_plain else bool(pattern)


def _may_be(host: str, pattern: str) -> bool:
    """Either may be without its domain."""
    return not pattern or _may_match(host.partition(".")[0], pattern.partition(".")[0] or "*")


def _amount(resource: Resource, value: float) -> str:
    """As `-l` takes it."""
    if resource.kind == "TIME":
        return f"{resource.name}={clock_text(math.ceil(value))}"
    if resource.kind == "MEMORY" and value >= 1 << 20:
        return f"{resource.name}={requests.size_text(math.ceil(value / (1 << 20)))}"
    return f"{resource.name}={value:.10g}"
