"""Nodes from the output of `pbsnodes -av`, or of Torque's `pbsnodes -a`."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from zoneinfo import ZoneInfo

from hpc_collectors import streams
from hpc_collectors.node_parts import has_resources, in_trouble, merged
from hpc_collectors.pbs import attributes, values
from hpc_collectors.pbs.attributes import Attributes
from hpc_collectors.pbs.queues import Placement
from hpc_collectors.records import Capacity, Listing, Node

# PBS gives a set of states; the first of these that is in it decides.
_STATES = (
    ("powered_down", {"sleep", "powered-off", "powering-down", "powering-on"}),
    ("powered_down", {"standby", "suspend", "hibernate", "shutdown"}),  # Torque's power_state
    ("down", {"down", "stale", "unresolvable"}),
    ("maintenance", {"maintenance", "provisioning", "wait-provisioning", "initializing"}),
    ("drained", {"offline"}),
    ("unknown", {"state-unknown"}),
    ("allocated", {"job-busy", "job-exclusive", "job-sharing", "busy"}),
    ("reserved", {"resv-exclusive", "reserve"}),
    ("idle", {"free", "time-shared"}),
)
_IN_SERVICE = ("idle", "mixed", "allocated")
OUT_OF_SERVICE = ("powered_down", "down", "maintenance", "drained", "draining", "unknown")
_LOAD = re.compile(r"\bloadave=(\d{1,9}(?:\.\d{1,9})?)", re.ASCII)
_GPU_STATE = re.compile(r"\bgpu_state=(\w+)")
_TORQUE_SLOTS = re.compile(r"(?:^|,) ?([\d,-]+)/[^,]*")


def parse_nodes(
    chunks: Iterable[bytes], placement: Placement, zone: ZoneInfo | None = None
) -> Listing[Node]:
    """A host is one node, however many vnodes it is split into."""
    listing: Listing[Node] = Listing()
    hosts: dict[str, list[Node]] = {}
    for name, vnode in streams.limited(attributes.objects(chunks), "vnodes"):
        try:
            part = read_vnode(name, vnode, placement, zone)
        except ValueError as error:
            listing.skip("malformed", f"node {name}: {error}")
        else:
            hosts.setdefault(vnode.get("resources_available.host", name), []).append(part)
    for host, parts in hosts.items():
        listing.add(parts[0] if len(parts) == 1 else _host(host, parts))
    return listing


def read_vnode(name: str, vnode: Attributes, placement: Placement, zone: ZoneInfo | None) -> Node:
    if not name or "state" not in vnode:
        raise ValueError("it has no name or no state")
    words = set(vnode["state"].lower().split(","))
    words.add(vnode.get("power_state", "").lower())
    state = next((state for state, members in _STATES if words & members), "unknown")
    usable = state in _IN_SERVICE and not words & {"job-exclusive", "resv-exclusive", "busy"}
    if "np" in vnode:  # Torque, which does not say how much memory is taken
        taken = sum(map(values.slots, _TORQUE_SLOTS.findall(vnode.get("jobs", ""))))
        cpus: Capacity | None = Capacity.of(values.count(vnode["np"]), taken, usable)
        memory, gpus = None, _torque_gpus(vnode, usable)
    else:
        cpus = _capacity(vnode, "ncpus", values.count, usable, words)
        memory = _capacity(vnode, "mem", values.size, usable, words)
        gpus = _capacity(vnode, "ngpus", values.count, usable, words)
    if cpus and cpus.allocated:
        busy = "mixed" if cpus.idle else "allocated"
        state = {"idle": busy, "reserved": busy, "drained": "draining"}.get(state, state)
    elif cpus and cpus.unavailable and "resv" in vnode and state in _IN_SERVICE:
        state = "idle" if cpus.idle else "reserved"
    # The status of a node that does not answer is its last one.
    load = None if state in ("down", "powered_down") else _LOAD.search(vnode.get("status", ""))
    since = None
    if state in OUT_OF_SERVICE:
        with suppress(ValueError):
            since = values.moment(vnode.get("last_state_change_time", ""), zone) or None
    return Node(
        name=name,
        state=state,
        queues=placement.queues_of(vnode),
        cpus=cpus,
        memory=memory,
        gpus=(("", gpus),) if gpus and any(gpus) else (),
        reason=vnode.get("comment") or vnode.get("note", ""),
        load=float(load[1]) if load else None,
        unavailable_since=since,
    )


def _capacity(
    vnode: Attributes, resource: str, parse: Callable[[str], int], usable: bool, words: set[str]
) -> Capacity | None:
    available = vnode.get("resources_available." + resource)
    if available is None or available.startswith("@"):  # `@other` is counted on that vnode
        return None
    total = parse(available)
    if "job-exclusive" in words:
        return Capacity(allocated=total, idle=0, unavailable=0)
    text = vnode.get("resources_assigned." + resource, "0")
    assigned = 0 if text.startswith("-") else parse(text)
    capacity = Capacity.of(total, assigned, usable)
    if "resv" not in vnode and "resv-exclusive" not in words:
        return capacity
    # What a running reservation holds is assigned too. `jobs` has an entry for each CPU in use.
    slots = vnode.get("jobs", "").count("/")
    in_use = min(assigned, slots) if resource == "ncpus" or not slots else assigned
    return capacity._replace(allocated=in_use, unavailable=capacity.unavailable + assigned - in_use)


def _torque_gpus(node: Attributes, usable: bool) -> Capacity | None:
    total = values.count(node.get("gpus", "0"))
    found = _GPU_STATE.findall(node.get("gpu_status", ""))
    if not node.get("jobs") and not found:
        return Capacity.of(total, 0, usable)
    if not found:
        return None  # its MOM reports no GPUs, so it is unknown which of them the jobs hold
    allocated = found.count("Exclusive") + found.count("Shared")
    idle = found.count("Unallocated") if usable else 0
    return Capacity(allocated=allocated, idle=idle, unavailable=max(0, total - allocated - idle))


def _host(name: str, vnodes: list[Node]) -> Node:
    host = merged(name, vnodes)
    parts = tuple(filter(has_resources, vnodes))
    if len({(part.queues, in_trouble(part)) for part in parts}) > 1:
        host.parts = parts
    return host
