"""How a site has set Grid Engine up, as far as that changes what a job's figures mean."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

from hpc_collectors import streams
from hpc_collectors.errors import CommandFailed, Unreadable
from hpc_collectors.gridengine import values
from hpc_collectors.gridengine.client import Client

Attributes = dict[str, str]

_ATTRIBUTE = re.compile(r"^(\w+)[ \t]+(.*)", re.MULTILINE)
_NAME = re.compile(r"^\w\S*$", re.MULTILINE)
_CONTINUATION = re.compile(r"\\\n\s*")
_RESOURCE = re.compile(
    r"^(?P<name>[^#\s]\S*) +(?P<shortcut>\S+) +(?P<kind>[A-Z]+) +(?P<relation>\S+) +"
    r"(?:YES|NO|FORCED) +(?P<consumable>[A-Z]+) +(?P<default>\S+)",
    re.MULTILINE,
)
_NONE_DEFINED = re.compile(
    r"^no .* defined|No resource quota set found|No cluster queue or queue instance matches", re.M
)
_UNRESOLVED_HOST = re.compile(r'''(?:can't resolve hostname|resolving host) "([^"]+)"''')
_CAPACITY = re.compile(r"([\w.-]+)=([^,\s(]+)")
_HOSTS_PER_CALL = 500
# Grid Engine multiplies these limits by the job's slots, even if they are not consumable.
SLOT_LIMITS = tuple(f"{kind}_{name}" for kind in "hs" for name in ("vmem", "data", "rss", "cpu"))


class Resource(NamedTuple):
    """A line of `qconf -sc`."""

    name: str
    shortcut: str
    consumable: str  # NO, YES (per slot), JOB or HOST
    default: str
    kind: str  # MEMORY, TIME, INT and so on
    relation: str  # `<=` for an amount, EXCL for the right to be alone

    @property
    def per_slot(self) -> bool:
        return self.consumable == "YES" or (self.consumable == "NO" and self.name in SLOT_LIMITS)

    def each(self, asked: Mapping[str, str]) -> float | None:
        """What a job with these requests has of it, for each slot if it counts per slot."""
        return values.finite(
            asked.get(self.name, None if self.consumable == "NO" else self.default)
        )


class ParallelEnvironment(NamedTuple):
    one_host: bool
    any_size: bool  # its allocation rule is not a fixed number of slots per host
    sees_tasks: bool  # Grid Engine starts, and so measures, the processes on other hosts
    one_record: bool  # their use is added to the job's own accounting record


@dataclass(frozen=True, eq=False)
class Site:
    version: str
    memory: Resource | None
    gpu: Resource | None
    resources: Sequence[Resource]
    environments: Mapping[str, ParallelEnvironment]
    queues: Mapping[str, Attributes]
    configuration: Attributes
    # Names that jobs had and it lacks: they are gone, or newer than this reading.
    lacking: set[str] = field(default_factory=set)

    def environment(self, name: str) -> ParallelEnvironment | None:
        if name and name not in self.environments:
            self.lacking.add(name)
        return self.environments.get(name)

    @cached_property
    def resource(self) -> Mapping[str, Resource]:
        return {each.name: each for each in self.resources}

    @cached_property
    def fingerprint(self) -> int:
        """The same for two readings, unless the set-up has changed."""
        return hash(repr(replace(self, lacking=set())))

    def note_queue(self, name: str) -> None:
        if name not in self.queues:
            self.lacking.add(name)

    def reports_reserved_use(self, where: str) -> bool:
        """Whether what jobs reserve passes for their use: in `ACCT`, or in qstat (`SHARETREE`)."""
        flags = self.configuration.get("execd_params", "").upper().replace(",", " ").split()
        return any(f"{where}_RESERVED_USAGE{value}" in flags for value in ("", "=TRUE", "=1"))

    @cached_property
    def lists_reserved_use(self) -> bool:
        return self.reports_reserved_use("SHARETREE")

    @property
    def keeps_accounts(self) -> bool:
        return "accounting=false" not in self.configuration.get("reporting_params", "").lower()

    def queue_limits(self, queue: str, name: str) -> frozenset[float | None]:
        """The queue's values of a limit, of which its hosts may have several; None is no limit."""
        return _limits(self.queues.get(queue, {}).get(name, ""))

    def queue_most(self, queue: str, *names: str) -> float:
        """The most that any host of the queue allows under all of these limits; may be infinite."""
        limits = (self.queue_limits(queue, name) for name in names)
        return min(max(math.inf if each is None else each for each in found) for found in limits)

    def queue_resources(self, queue: str) -> set[str]:
        """The resources that the queue has of its own, on any of its hosts."""
        text = self.queues.get(queue, {}).get("complex_values", "")
        return {name for name, _ in _CAPACITY.findall(text)}


@lru_cache(maxsize=1024)  # each job asks for several
def _limits(text: str) -> frozenset[float | None]:
    return frozenset(values.finite(part.rpartition("=")[2].strip("] ")) for part in text.split(","))


def read_site(client: Client) -> Site:
    version = client.version()
    resources = client.run("qconf", ["-sc"], parse_resources)
    by_name = {name: each for each in resources for name in (each.shortcut, each.name)}
    names = _NAME.findall(qconf(client, "-spl"))
    shown = qconf(client, *(word for name in names for word in ("-sp", name))) if names else ""
    return Site(
        version=version,
        memory=by_name.get(client.settings.memory_resource),
        gpu=by_name.get(client.settings.gpu_resource),
        resources=resources,
        environments={each["pe_name"]: _environment(each) for each in objects(shown, "pe_name")},
        queues={each["qname"]: each for each in objects(qconf(client, "-sq", "*"), "qname")},
        configuration=attributes(qconf(client, "-sconf")),
    )


def read_capacities(client: Client, hosts: Sequence[str]) -> dict[str, Attributes]:
    """Each host's `complex_values`. qhost tells only what is left of them, and rounds that."""
    found: dict[str, Attributes] = {host: {} for host in hosts}
    waiting = list(hosts)
    while batch := waiting[:_HOSTS_PER_CALL]:
        try:
            shown = qconf(client, *(word for host in batch for word in ("-se", host)))
        except CommandFailed as error:
            # A retired host that has left the DNS must not hide all the others.
            if not (retired := set(_UNRESOLVED_HOST.findall(error.stderr)).intersection(batch)):
                raise
            waiting = [host for host in waiting if host not in retired]
            continue
        for host in objects(shown, "hostname"):
            found[host["hostname"]] = dict(_CAPACITY.findall(host.get("complex_values", "")))
        del waiting[: len(batch)]
    return found


def parse_resources(chunks: Iterable[bytes]) -> list[Resource]:
    found = [Resource(**match.groupdict()) for match in _RESOURCE.finditer(streams.text(chunks))]
    if not found:
        raise Unreadable("-sc lists no resources")
    return found


def joined(text: str) -> str:
    """qconf breaks long lines."""
    return _CONTINUATION.sub("", text)


def attributes(text: str) -> Attributes:
    return {key: value.strip() for key, value in _ATTRIBUTE.findall(joined(text))}


def objects(text: str, first_key: str) -> Iterator[Attributes]:
    """qconf prints one object after another, with nothing between them."""
    for part in re.split(rf"^(?={first_key}[ \t])", text, flags=re.MULTILINE)[1:]:
        yield attributes(part)


def _environment(shown: Attributes) -> ParallelEnvironment:
    rule = shown.get("allocation_rule", "")
    return ParallelEnvironment(
        one_host=rule == "$pe_slots",
        any_size=rule.startswith("$"),
        sees_tasks=shown.get("control_slaves") == "TRUE",
        one_record=shown.get("accounting_summary") == "TRUE",
    )


def qconf(client: Client, *args: str) -> str:
    try:
        return client.run("qconf", args, streams.text)
    except CommandFailed as error:
        if _NONE_DEFINED.search(error.stderr):  # an empty list is an error to qconf
            return ""
        raise
