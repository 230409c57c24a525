"""Nodes from `sinfo -N`, which repeats a node for each of its partitions."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import lru_cache
from sys import intern

from msgspec import Struct, field

from hpc_collectors.records import Capacity, Listing, Node
from hpc_collectors.slurm.layout import Shape, Specialised
from hpc_collectors.slurm.reservations import Booking, reserved_cpus
from hpc_collectors.slurm.resources import MIB, gpus_in_use, parse_gres
from hpc_collectors.slurm.table import Table
from hpc_collectors.slurm.values import NO_VALUE, parse_optional_count, parse_time
from hpc_collectors.units import parse_count


class Row(Struct, gc=False):
    name: str = field(name="NodeList")
    queue: str = field(name="PartitionName")
    state: str = field(name="StateLong")
    cpus: str = field(name="CPUsState")
    memory: str = field(name="Memory")
    memory_used: str = field(name="AllocMem")
    gres: str = field(name="Gres")
    gres_used: str = field(name="GresUsed")
    reason: str = field(name="Reason")
    flags: str = field(name="StateComplete")
    sockets: str = field(name="Sockets")
    cores_per_socket: str = field(name="Cores")
    threads_per_core: str = field(name="Threads")
    load: str = field(name="CPUsLoad")
    reason_time: str = field(name="TimeStamp")
    reason_by: str = field(name="User")


FIELDS: tuple[str, ...] = Row.__struct_encode_fields__
FIELDS_OF_20_11 = tuple("StateLong" if name == "StateComplete" else name for name in FIELDS)
_CLOSED_STATES = ("down", "drained", "draining", "maintenance")
_NOT_SPECIALISED = Specialised()
_SUFFIXES = "*~#!%$@^-+"
_STATES = {
    "idle": "idle",
    "planned": "idle",
    "mixed": "mixed",
    "allocated": "allocated",
    "draining": "draining",
    "failing": "draining",
    "drained": "drained",
    "fail": "drained",
    "inval": "drained",
    "down": "down",
    "error": "down",
    "maint": "maintenance",
    "reboot": "maintenance",
    "reboot_issued": "maintenance",
    "reboot_requested": "maintenance",
    "reserved": "reserved",
    "blocked": "reserved",
    "perfctrs": "reserved",
    "cloud": "powered_down",
    "power_down": "powered_down",
    "powered_down": "powered_down",
    "powering_down": "powered_down",
}


def parse_rows(table: Table, chunks: Iterable[bytes]) -> Listing[Row]:
    listing: Listing[Row] = Listing()
    for cells in table.rows(chunks, listing):
        listing.add(Row(cells[0], *map(intern, cells[1:])))  # nodes are much alike
    return listing


def nodes_of(
    rows: Listing[Row],
    specialised: Mapping[str, Specialised],
    bookings: Callable[[], Iterable[Booking]],
) -> Listing[Node]:
    """`bookings` is called only if a node is reserved."""
    listing: Listing[Node] = Listing()
    listing.add_skips_of(rows)
    reserved: Mapping[str, int] = {}
    if any(map(_is_reserved, rows.records)):
        reserved = reserved_cpus(bookings(), shapes_of(rows, specialised))
    nodes: dict[str, Node] = {}
    for row in rows.records:
        name, queue = row.name, intern(row.queue)
        listing.queues.add(queue)
        try:
            if name and name not in nodes:  # a partition without nodes has a row too
                # A reservation that we cannot see is taken to have the whole node.
                booked = reserved.get(name, sum(_cpus(row.cpus))) if _is_reserved(row) else 0
                nodes[name] = _node(row, specialised.get(name, _NOT_SPECIALISED), booked)
                listing.add(nodes[name])
        except ValueError as error:
            listing.skip("bad_value", f"node {name}: {error}")
        if name in nodes and queue not in nodes[name].queues:
            nodes[name].queues += (queue,)
    return listing.checked()


def shapes_of(rows: Listing[Row], specialised: Mapping[str, Specialised]) -> dict[str, Shape]:
    shapes = {}
    for row in rows.records:
        with suppress(ValueError):  # the nodes collector counts it
            cpus = _cpus(row.cpus)
            kept = _kept_cpus(row, cpus, specialised.get(row.name, _NOT_SPECIALISED))
            shapes[row.name] = Shape(sum(cpus) - kept, _cpus_per_core(row, sum(cpus)))
    return shapes


def _node(row: Row, specialised: Specialised, booked_cpus: int) -> Node:
    cpus = _cpus(row.cpus)
    node = Node(name=row.name, state=_state(row, cpus, booked_cpus))
    if row.reason != "none":
        node.reason, node.unavailable_since = row.reason, parse_time(row.reason_time)
        node.reason_by = "" if row.reason_by in NO_VALUE else row.reason_by
    elif node.state == "down" and row.state.endswith("*"):
        node.reason = "Not responding"
    # A node that is off or silent shows its last load, or 0.
    if not row.state.endswith(("*", "~", "%", "#")) and row.load not in NO_VALUE:
        node.load = float(row.load)
    kept = _kept_cpus(row, cpus, specialised) + booked_cpus
    usable = not (
        cpus.unavailable
        or node.state in _CLOSED_STATES
        or _in_maintenance(row)
        or (booked_cpus and kept >= sum(cpus))
        or row.state.startswith(("blocked", "perfctrs", "future"))
    )
    node.cpus = _without(Capacity.of(sum(cpus), cpus.allocated, usable), kept)
    total, used = parse_optional_count(row.memory), parse_optional_count(row.memory_used)
    if total is not None and used is not None:
        node.memory = _without(Capacity.of(total * MIB, used * MIB, usable), specialised.memory)
    node.gpus = _gpus(row.gres, row.gres_used, usable)
    return node


@lru_cache(maxsize=1024)
def _cpus(text: str) -> Capacity:
    allocated, idle, other, _ = map(parse_count, text.split("/"))
    return Capacity(allocated, idle, other)


def _kept_cpus(row: Row, cpus: Capacity, specialised: Specialised) -> int:
    """Those that no job can have. An `allocated` node has given out all the others."""
    if row.state.startswith("allocated") and cpus.allocated:
        return sum(cpus) - cpus.allocated
    return specialised.cpus


def _cpus_per_core(row: Row, cpus: int) -> int:
    """A site may count cores as its CPUs, though they have threads."""
    threads = parse_optional_count(row.threads_per_core) or 1
    sockets, cores = parse_optional_count(row.sockets), parse_optional_count(row.cores_per_socket)
    return max(1, min(threads, cpus // (sockets * cores))) if sockets and cores else threads


def _without(capacity: Capacity, kept: int) -> Capacity:
    if not (kept := min(kept, capacity.idle)):
        return capacity
    return Capacity(capacity.allocated, capacity.idle - kept, capacity.unavailable + kept)


def _in_maintenance(row: Row) -> bool:
    return row.state.endswith("$") or "maint" in f"{row.state} {row.flags}".lower()


def _is_reserved(row: Row) -> bool:
    """Slurm says so of a part of a node too, and for a floating reservation that is yet to come."""
    return "reserved" in f"{row.state} {row.flags}".lower() and not _in_maintenance(row)


def _state(row: Row, cpus: Capacity, booked_cpus: int) -> str:
    word, suffix = row.state.rstrip(_SUFFIXES).lower(), row.state[-1:]
    state = _STATES.get(word, "unknown")
    if word in ("completing", "powering_up"):  # these hide the base state
        state = "idle" if not cpus.allocated else "mixed" if cpus.idle else "allocated"
    elif word == "reserved" and not booked_cpus:
        state = "idle"
    elif state == "drained" and (cpus.allocated or "completing" in row.flags.lower()):
        state = "draining"  # of the flags that drain a node, only DRAIN's word tells of its jobs
    if state in _CLOSED_STATES:
        return "maintenance" if suffix == "$" else state  # work on it was planned
    if suffix == "*" and word != "future":
        return "down"  # as Slurm will say after SlurmdTimeout; it starts nothing there already
    return "powered_down" if state == "idle" and suffix in ("~", "%") else state


@lru_cache(maxsize=1024)
def _gpus(gres: str, gres_used: str, usable: bool) -> tuple[tuple[str, Capacity], ...]:
    totals, used = dict(parse_gres(gres)), dict(gpus_in_use(gres, gres_used))
    # Use can be reported without its type, or under one that Gres does not show.
    unmatched = sum(count for kind, count in used.items() if kind not in totals)
    gpus = []
    for kind, total in totals.items():
        allocated = min(total, used.get(kind, 0) + unmatched)
        unmatched -= max(0, allocated - used.get(kind, 0))
        gpus.append((kind, Capacity.of(total, allocated, usable)))
    return tuple(gpus)
