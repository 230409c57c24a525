"""Parses `qhost -xml -q`, and makes nodes and the states of queues from it."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from hpc_collectors.gridengine import markup, requests, values
from hpc_collectors.gridengine.jobs import Instance, Occupancy, Seat
from hpc_collectors.gridengine.site import Attributes, Resource, Site
from hpc_collectors.policies import QueueState
from hpc_collectors.records import Capacity, Listing, Node
from hpc_collectors.units import parse_count

_HOST_NAME = re.compile(r"""<host name=["']([^"']+)""")
_QUEUE = re.compile(r"""<queue name=["']([^"']+)(.*?)</queue>""", re.DOTALL)
# The state letters of a queue instance that takes no jobs, the gravest first.
_CLOSED = {
    "u": "the execution daemon does not answer",
    "E": "queue in error state",
    "c": "queue configuration is ambiguous",
    "o": "queue is orphaned",
    "d": "queue disabled",
    "s": "queue suspended",
    "D": "queue disabled by its calendar",
    "C": "queue suspended by its calendar",
}
_PLANNED = "DC"
# Overloaded, or giving way to a busier queue: it takes no jobs either, but nothing is wrong.
_BUSY = "aAS"


class QueueSlots(NamedTuple):
    queue: str
    letters: str
    total: int
    used: int
    reserved: int

    @property
    def is_closed(self) -> bool:
        return any(letter in _CLOSED for letter in self.letters)

    @property
    def why_closed(self) -> str:
        return next(reason for letter, reason in _CLOSED.items() if letter in self.letters)

    @property
    def free(self) -> int:
        is_open = not self.is_closed and not any(letter in _BUSY for letter in self.letters)
        return max(0, self.total - self.used) if is_open else 0


class Host(NamedTuple):
    name: str
    processors: int | None
    load: float | None
    queues: tuple[QueueSlots, ...]


def parse_hosts(chunks: Iterable[bytes]) -> Listing[Host]:
    listing: Listing[Host] = Listing()
    for piece in markup.pieces(chunks, "host", "qhost"):
        if (name := _HOST_NAME.search(piece)) and name[1] != "global":
            try:
                listing.add(_host(name[1], piece))
            except (KeyError, ValueError) as error:
                listing.skip("malformed", f"host {name[1]}: {error!r}")
    return listing.checked()


def queue_states(hosts: Listing[Host], site: Site) -> Listing[QueueState]:
    """A queue always takes jobs. It starts them as long as one of its instances is open."""
    is_up = dict.fromkeys(site.queues, False)
    for host in hosts.records:
        for slots in host.queues:
            is_up[slots.queue] = is_up.get(slots.queue, False) or not slots.is_closed
    return Listing([_queue_state(name, up, site) for name, up in is_up.items()], set(is_up))


def _queue_state(name: str, is_up: bool, site: Site) -> QueueState:
    def most(*limits: str) -> int | None:
        found = site.queue_most(name, *limits)
        return None if found == math.inf else int(found)

    state = QueueState(name=name, state="up" if is_up else "down")
    state.max_time = most(*requests.TIME_LIMITS)
    if site.memory and (kind := re.fullmatch(r"[hs]_(\w+)", site.memory.name)):
        memory = most(f"h_{kind[1]}", f"s_{kind[1]}")
        if site.memory.per_slot:
            state.max_memory_per_cpu = memory
        else:
            state.max_memory_per_node = memory
    return state


def nodes(
    hosts: Listing[Host], capacities: Mapping[str, Attributes], occupancy: Occupancy, site: Site
) -> Listing[Node]:
    seats, instances = defaultdict(list), defaultdict(list)
    for seat in occupancy.seats:
        seats[seat.instance.host].append(seat)
    for instance in occupancy.instances:
        instances[instance.host].append(instance)
    listing: Listing[Node] = Listing(queues=set(site.queues))
    listing.add_skips_of(hosts)
    for host in hosts.records:
        name = host.name
        listing.add(_node(host, capacities.get(name, {}), instances[name], seats[name], site))
    return listing


def _host(name: str, text: str) -> Host:
    figures = markup.named(text, "hostvalue")
    processors = values.finite(figures.get("num_proc"))
    queues = []
    for queue, body in _QUEUE.findall(text):
        fields = markup.named(body, "queuevalue")
        queues.append(
            QueueSlots(
                queue=queue,
                letters=fields.get("state_string", ""),
                total=parse_count(fields["slots"]),
                used=parse_count(fields["slots_used"]),
                reserved=parse_count(fields.get("slots_resv", "0")),
            )
        )
    load = values.finite(figures.get("load_avg"))
    if load is None and (each := values.finite(figures.get("np_load_avg"))) is not None:
        load = each * processors if processors else None
    return Host(name, int(processors) if processors else None, load, tuple(queues))


def _node(
    host: Host,
    capacity: Attributes,
    instances: Sequence[Instance],
    seats: Sequence[Seat],
    site: Site,
) -> Node:
    total, used = _slots(host, capacity), sum(slots.used for slots in host.queues)
    in_reservations = sum(seat.slots for seat in seats if seat.job.reservation)
    set_aside = max(0, sum(slots.reserved for slots in host.queues) - in_reservations)
    if is_taken := any(seat.job.whole_nodes for seat in seats):
        used = max(used, total)
    taken = {seat.instance.queue for seat in seats if seat.is_alone}
    free = sum(slots.free for slots in host.queues if slots.queue not in taken)
    idle = max(0, min(total - used, free) - set_aside)
    usable = any(not slots.is_closed for slots in host.queues)
    reason = ""
    if not usable:
        state, reason = _why_out(host, instances, used)
    elif used:
        state = "allocated" if used >= total else "mixed"
    else:
        state = "reserved" if set_aside and not idle else "idle"
    usable = usable and state != "reserved"
    memory = gpus = None
    if site.memory and (most := values.finite(capacity.get(site.memory.name))):
        held = sum(_part(site.memory, seat, seat.job.memory or 0) for seat in _once(seats))
        memory = Capacity.of(int(most), int(most) if is_taken else held, usable)
    if site.gpu:
        held = sum(_part(site.gpu, s, sum(n for _, n in s.job.gpus)) for s in _once(seats))
        most = values.finite(capacity.get(site.gpu.name))
        left = [each.gpus_left for each in instances if each.gpus_left is not None]
        if most is None and left:
            most = max(left) + held
        gpus = Capacity.of(int(most), int(most) if is_taken else held, usable) if most else None
    return Node(
        name=host.name,
        state=state,
        queues=tuple(slots.queue for slots in host.queues),
        cpus=Capacity(used, idle, max(0, total - used - idle)) if total or used else None,
        memory=memory,
        gpus=(("", gpus),) if gpus else (),
        reason=reason,
        load=host.load,
    )


def _slots(host: Host, capacity: Attributes) -> int:
    """Queues share their host, so their slots may add up to more than it has."""
    if not host.queues:
        return host.processors or 0
    totals = [slots.total for slots in host.queues]
    most = values.finite(capacity.get("slots"))
    return min(sum(totals), max(host.processors or 0, *totals) if most is None else int(most))


def _why_out(host: Host, instances: Sequence[Instance], used: int) -> tuple[str, str]:
    if not host.queues:
        return "down" if host.load is None else "drained", "in no queue"
    letter = next(each for each in _CLOSED if any(each in q.letters for q in host.queues))
    reason = _CLOSED[letter]
    if letter == "E":
        reason = next((each.message for each in instances if "QERROR" in each.message), reason)
    if letter == "u":
        return "down", reason
    return "maintenance" if letter in _PLANNED else "draining" if used else "drained", reason


def _once(seats: Sequence[Seat]) -> list[Seat]:
    """One seat for each job on a host, though the job may be in several of its queues."""
    merged: dict[str, Seat] = {}
    for seat in seats:
        before = merged[seat.job.id].slots if seat.job.id in merged else 0
        merged[seat.job.id] = seat._replace(slots=before + seat.slots)
    return list(merged.values())


def _part(resource: Resource, seat: Seat, whole: int) -> int:
    """How much of what a job holds of a resource is on this host."""
    job = seat.job
    if resource.consumable == "JOB":
        return whole if seat.instance.host == job.hosts[0] else 0
    if resource.consumable == "HOST":
        return whole // len(job.hosts)
    return whole * seat.slots // (job.cpus or 1)
