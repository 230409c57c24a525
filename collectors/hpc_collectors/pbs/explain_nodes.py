"""Whether a PBS job waits for vnodes that are out of service or reserved."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress

from hpc_collectors.errors import CollectionError
from hpc_collectors.node_parts import has_resources, outage_text
from hpc_collectors.pbs import values
from hpc_collectors.pbs.attributes import Attributes
from hpc_collectors.pbs.client import Client
from hpc_collectors.pbs.nodes import OUT_OF_SERVICE, read_vnode
from hpc_collectors.pbs.queues import Placement
from hpc_collectors.policies import Explanation, Reservation
from hpc_collectors.records import Job, Node
from hpc_collectors.units import local_time

_OFFERED = "resources_available."
_NAMES = ("host", "vnode")
_OUT = set(OUT_OF_SERVICE) - {"powered_down"}  # PBS wakes those for a job
_LEAST_TIME = "Resource_List.min_walltime"
_MOST_NAMED = 5

Queues = dict[str, Attributes]


class _Fit:
    """The vnodes of a job's queue, as if they were empty."""

    def __init__(self, client: Client, job: Job, own: Attributes, queues: Queues) -> None:
        placement = Placement({name: queues[name] for name in [own["queue"]] if name in queues})
        self.nodes: dict[str, Node] = {}
        vnodes = {}
        with suppress(CollectionError):  # some sites keep pbsnodes from their users
            for name, vnode in client.vnodes().items():
                with suppress(ValueError):
                    node = read_vnode(name, vnode, placement, client.zone)
                    if job.queue in node.queues and has_resources(node):
                        self.nodes[name], vnodes[name] = node, vnode
        self._place = own.get("Resource_List.place", "").split(":")
        self._kinds = []
        for count, chunk in _chunks(own.get("Resource_List.select", ""), vnodes.values()):
            matching = {name: vnode for name, vnode in vnodes.items() if _matches(vnode, chunk)}
            room = _room_by_host(matching.values(), chunk)
            self._kinds.append(
                (count, chunk, {n: v for n, v in matching.items() if room[_host(v)]})
            )
        self.names_nodes = any(key in chunk for _, chunk, _ in self._kinds for key in _NAMES)

    def usable_of(self, reservation: Reservation) -> set[str]:
        """The vnodes on its hosts that the job could use."""
        hosts = set(reservation.hosts)
        usable = (name for _, _, vnodes in self._kinds for name in vnodes)
        return {name for name in usable if name.partition("[")[0] in hosts}

    def needs(self, names: Collection[str]) -> list[str]:
        """Those of these vnodes that it could use, if it cannot do without them."""
        needed: dict[str, None] = {}
        for count, chunk, vnodes in self._kinds:
            others = [vnode for name, vnode in vnodes.items() if name not in names]
            if (
                _room(others, chunk, self._place)
                < count
                <= _room(vnodes.values(), chunk, self._place)
            ):
                needed |= dict.fromkeys(name for name in vnodes if name in names)
        return list(needed)


def in_the_way(
    found: Explanation, client: Client, job: Job, own: Attributes, queues: Queues, now: int
) -> None:
    """Outages and maintenance are named if the other vnodes could not hold the job when empty."""
    fit = _Fit(client, job, own, queues)
    out = {name for name, node in fit.nodes.items() if node.state in _OUT}
    if needed := fit.needs(out):
        found.cause = "It needs nodes that are out of service."
        found.details += tuple(outage_text(fit.nodes[name]) for name in needed[:_MOST_NAMED])
        if len(needed) > _MOST_NAMED:
            found.details += (f"{len(needed) - _MOST_NAMED:,} more are out too.",)
        if fit.names_nodes:
            found.remedies += ("To let it take other nodes, submit it again without naming any.",)
    is_blamed = "reservation" in job.reason_text
    if not (is_blamed or client.has_reservations):
        return
    # A job that shrinks to fit needs only its least time.
    least = own.get(_LEAST_TIME)
    end = now + ((values.duration(least) if least else job.time_limit) or math.inf)
    booked = [
        each
        for each in sorted(client.reservations().records, key=lambda each: each.start)
        if each.start < end and (fit.usable_of(each) or not fit.nodes)
    ]
    works = [each for each in booked if each.kind == "maintenance"]
    begun = [each for each in works if each.start <= now]
    if fit.needs(out.union(*map(fit.usable_of, begun))):
        for each in begun:
            until = f" until {local_time(each.end)}" if each.end else ""
            found.details += (f"Maintenance {each.name} holds nodes that it needs{until}.",)
    elif is_blamed or fit.needs(out.union(*map(fit.usable_of, works))):
        coming = [each for each in (booked if is_blamed else works) if each.start > now]
        _runs_into(found, job, own, queues, coming, now)


def _runs_into(
    found: Explanation,
    job: Job,
    own: Attributes,
    queues: Queues,
    coming: list[Reservation],
    now: int,
) -> None:
    """PBS does not say which reservation is in the way, so these are details and not the cause."""
    why = "within the job's time limit"
    if not job.time_limit:
        why = "and the job has no walltime to end before it"
    # The nearest, which a walltime must clear, and the nearest maintenance.
    named = [*coming[:1], *[each for each in coming if each.kind == "maintenance"][:1]]
    for each in {each.name: each for each in named}.values():
        kind = "Maintenance" if each.kind == "maintenance" else "Reservation"
        found.details += (f"{kind} {each.name} begins at {local_time(each.start)}, {why}.",)
    left = coming[0].start - now if coming else 0
    # Time passes until the owner has acted and the scheduler has looked again.
    fits = (left - max(60, min(left // 10, 900))) // 60 * 60
    floors = (
        queues.get(own["queue"], {}).get("resources_min.walltime"),
        own.get("Resource_List.soft_walltime"),
    )
    if fits >= max(values.duration(text or "1") for text in floors) and not found.never_starts:
        option = f"{'min_walltime' if _LEAST_TIME in own else 'walltime'}={values.clock_text(fits)}"
        found.remedies += (
            f"If it can do with a walltime that ends before {coming[0].name}, run:"
            f" qalter -l {option} '{job.array_id or job.id}'",
        )


def _chunks(select: str, vnodes: Iterable[Attributes]) -> Iterator[tuple[int, Attributes]]:
    """How many of each kind, and what one asks of a vnode. `mpiprocs` is nothing that they have."""
    offered = {key.removeprefix(_OFFERED) for v in vnodes for key in v if key.startswith(_OFFERED)}
    for text in select.split("+"):
        first = text.partition(":")[0]
        pairs = (part.partition("=") for part in text.split(":"))
        chunk = {"ncpus": "1"} | {key: value for key, _, value in pairs if key in offered}
        yield int(first) if first.isdecimal() else 1, chunk


def _amount(text: str) -> float | None:
    try:
        return values.amount(text)
    except ValueError:
        return None


def _matches(vnode: Attributes, chunk: Attributes) -> bool:
    return all(
        word.lower() in vnode.get(_OFFERED + key, "False").lower().split(",")
        for key, word in chunk.items()
        if key in _NAMES or _amount(word) is None
    )


def _room(vnodes: Iterable[Attributes], chunk: Attributes, place: list[str]) -> float:
    """How many such chunks these vnodes could hold. A chunk may span the vnodes of one host."""
    each = _room_by_host(vnodes, chunk).values()
    if "scatter" in place:
        return sum(room >= 1 for room in each)
    return max(each, default=0) if "pack" in place else sum(each)


def _room_by_host(vnodes: Iterable[Attributes], chunk: Attributes) -> dict[str, float]:
    wanted = {key: n for key, text in chunk.items() if key not in _NAMES and (n := _amount(text))}
    hosts: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for vnode in vnodes:
        sums = hosts[_host(vnode)]
        for key in wanted:
            sums[key] += _amount(vnode.get(_OFFERED + key, "0")) or 0
    return {
        host: min((sums[key] // amount for key, amount in wanted.items()), default=math.inf)
        for host, sums in hosts.items()
    }


def _host(vnode: Attributes) -> str:
    return vnode.get(_OFFERED + "host", "")
