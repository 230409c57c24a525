"""Turns oarnodes' resources into nodes, and into a map of what each resource is."""

from collections import Counter, defaultdict
from collections.abc import Container, Iterable
from dataclasses import dataclass, field
from functools import cache
from sys import intern

from msgspec import UNSET, Struct, UnsetType, defstruct

from hpc_collectors.records import Capacity, Listing, Node

_FLAGS = ("YES", "NO", "yes", "no")
_NO_GPU_ID = frozenset((UNSET, None, "", *_FLAGS))
_ALLOCATED, _IDLE, _UNAVAILABLE = range(3)  # in the order of Capacity's fields


class Resource(Struct, gc=False):
    """One row of OAR's resources table: usually a core."""

    state: str
    network_address: str | None = None
    id: int | None = None  # OAR 3, whose list has no keys
    type: str | None = "default"
    drain: str | None = None
    available_upto: int | None = None
    jobs: str | int | None = None
    gpu: int | str | UnsetType | None = UNSET


@cache
def resource_type(gpu_property: str) -> type[Resource]:
    """A Resource whose `gpu` is read from the site's own property."""
    return defstruct(  # type: ignore[return-value]
        "Resource",
        [("gpu", Resource.__annotations__["gpu"], UNSET)],
        bases=(Resource,),
        rename={"gpu": gpu_property},
    )


@dataclass
class ResourceMap:
    """What each resource is, by its id."""

    # Sites number their GPUs either throughout, or anew on each node.
    gpus: dict[int, tuple[str | None, object]] = field(default_factory=dict)
    host_of_core: dict[int, str] = field(default_factory=dict)
    cores_of_host: Counter[str] = field(default_factory=Counter)
    hosts_by_plain_cores: Counter[int] = field(default_factory=Counter)  # those tied to no GPU
    other_types: set[int] = field(default_factory=set)  # disks, subnets, licences and such
    highest_id: int = 0
    has_gpu_property: bool = False
    gpu_is_flag: bool = False

    def cores_among(self, ids: Iterable[int]) -> set[int]:
        """A resource that has since been removed is taken for a core."""
        return set(ids) - self.other_types

    def gpus_among(self, ids: Iterable[int]) -> set[object]:
        return set(filter(None, map(self.gpus.get, ids)))

    def has_without_gpus(self, cores: int, nodes: int) -> bool:
        """Whether so many nodes could hold these cores, and no GPU with them."""
        sizes = self.hosts_by_plain_cores.items()
        return sum(hosts for each, hosts in sizes if each * nodes >= cores) >= nodes

    def are_whole_nodes(self, cores: set[int]) -> bool:
        size = 0
        for host in set(map(self.host_of_core.get, cores)):
            if host is None:
                return False
            size += self.cores_of_host[host]
        return size == len(cores) > 0


def read_resource_map(resources: Iterable[tuple[str, Resource]]) -> ResourceMap:
    found = ResourceMap()
    plain: Counter[str] = Counter()
    for key, resource in resources:
        id_ = int(key) if key.isdecimal() and len(key) < 19 else resource.id or 0
        found.highest_id = max(found.highest_id, id_)
        found.has_gpu_property |= resource.gpu is not UNSET
        found.gpu_is_flag |= resource.gpu in _FLAGS
        if resource.gpu not in _NO_GPU_ID:
            found.gpus[id_] = (resource.network_address, resource.gpu)
        if resource.type != "default":
            found.other_types.add(id_)
        elif host := resource.network_address:
            found.host_of_core[id_] = intern(host)
            found.cores_of_host[host] += 1
            plain[host] += resource.gpu is None
    found.hosts_by_plain_cores.update(plain.values())
    return found


class _Host:
    __slots__ = ("cpus", "faults", "gpus", "in_service")

    def __init__(self) -> None:
        self.cpus = [0, 0, 0]
        self.gpus: dict[object, int] = {}
        self.faults: tuple[str, ...] = ()
        self.in_service = False  # some resource takes new jobs, now or once it is free

    def add(self, resource: Resource, busy: bool, now: int) -> None:
        fault = _fault(resource, now)
        if not fault:
            self.in_service = True
        elif fault not in self.faults:
            self.faults += (fault,)
        use = _ALLOCATED if busy else _UNAVAILABLE if fault else _IDLE
        self.cpus[use] += 1
        gpu = resource.gpu
        if gpu not in _NO_GPU_ID:
            self.gpus[gpu] = min(use, self.gpus.get(gpu, use))

    def node(self, name: str) -> Node:
        cpus = Capacity(*self.cpus)
        if self.in_service:
            state = "idle" if not cpus.allocated else "mixed" if cpus.idle else "allocated"
        elif "drain" in self.faults:
            state = "draining" if cpus.allocated else "drained"
        elif "standby" in self.faults:
            state = "powered_down"
        else:
            state = "unknown" if self.faults == ("unknown",) else "down"
        uses = list(self.gpus.values())
        gpus = (("", Capacity(*map(uses.count, range(3)))),) if uses else ()
        reason = "" if self.in_service else ", ".join(sorted(self.faults))
        return Node(name=name, state=state, cpus=cpus, gpus=gpus, reason=reason)


def means_standby(state: str, resource: Resource, now: int) -> bool:
    """Whether the resource is off only until OAR needs it."""
    can_be_woken = (resource.available_upto or 0) >= now
    return state == "Absent (standby)" or (state == "Absent" and can_be_woken)


def _fault(resource: Resource, now: int) -> str:
    state = resource.state
    if state == "Alive" or means_standby(state, resource, now):
        return "drain" if resource.drain == "YES" else "" if state == "Alive" else "standby"
    return state if state in ("Absent", "Suspected", "Dead") else "unknown"


def faults_by_host(resources: Iterable[tuple[str, Resource]], now: int) -> dict[str, Counter[str]]:
    """Each node's cores by why they take no jobs; under "" are those that do, if need be woken."""
    found: dict[str, Counter[str]] = defaultdict(Counter)
    for _, resource in resources:
        if resource.network_address and resource.type == "default":
            found[resource.network_address][_fault(resource, now).replace("standby", "")] += 1
    return found


def read_nodes(
    resources: Iterable[tuple[str, Resource]],
    listing: Listing[Node],
    now: int,
    busy_ids: Container[int | None] = (),
) -> Listing[Node]:
    """`busy_ids` is for OAR 3, which does not list a resource's jobs."""
    hosts: dict[str, _Host] = {}
    for _, resource in resources:
        name = resource.network_address
        if name and resource.type == "default":  # others are licences, disks, subnets and such
            host = hosts.get(name) or hosts.setdefault(name, _Host())
            host.add(resource, bool(resource.jobs) or resource.id in busy_ids, now)
    for name, host in hosts.items():
        listing.add(host.node(name))
    return listing.checked()
