"""From a job's `-l` and `-pe` options to what it holds, and from a new request back to options.

qsub's options replace those of the script, resource by resource. So advice needs no edit of the
script, but it must name every limit that has to move along with the one that it is about.
"""

import math
import shlex
from collections.abc import Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

import msgspec

from hpc_collectors.gridengine import values
from hpc_collectors.gridengine.site import SLOT_LIMITS, Resource, Site
from hpc_collectors.records import Gpus, Job, Request, untyped_gpus
from hpc_collectors.units import clock_text

TIME_LIMITS = ("h_rt", "s_rt")
# What qlogin and qrsh call a session. With `-now n`, its record has no other sign of one.
SESSION_NAMES = ("QLOGIN", "QRLOGIN")

_VIRTUAL_MEMORY = ("h_vmem", "s_vmem", "virtual_free")
_RESIDENT_MEMORY = ("h_rss", "s_rss", "mem_free", "m_mem_free")
_ENFORCED = (*TIME_LIMITS, *SLOT_LIMITS, "m_mem_free")
_MIB = 1 << 20


class Asked(NamedTuple):
    """What a job was submitted with."""

    resources: tuple[tuple[str, str], ...]  # the hard requests, as (name, value)
    environment: str
    slot_range: str  # `4`, or `2-8`
    has_soft: bool
    has_scopes: bool  # further requests, for its master or its other tasks alone


class Option(NamedTuple):
    """A resource, as `-l` takes it."""

    name: str
    per_slot: bool
    most: float | None  # that the job's queue allows


class Spelling(NamedTuple):
    """How a job's request is written at its site. None is a part that is not safe to change."""

    environment: str | None
    memory: Option | None
    gpu: Option | None
    # The ledger holds spellings without the fields below.
    limits: tuple[tuple[Option, float], ...] = ()  # the others that can kill it, with their values
    ranged_environment: str = ""  # if it asked for a range of slots
    has_soft: bool = False


class Demand(NamedTuple):
    memory: int | None
    gpus: Gpus
    time_limit: int | None
    whole_nodes: bool
    spelling: str  # a Spelling as JSON, which the job carries with it into the ledger


@lru_cache(maxsize=1024)  # most jobs ask for the same as many others
def demand(site: Site, asked: Asked, queue: str, slots: int, hosts: int | None) -> Demand:
    """What a job with this request holds in all. `hosts` is how many, if that is known."""
    amounts = dict(asked.resources)
    limits = [limit for name in TIME_LIMITS if (limit := values.finite(amounts.get(name)))]
    return Demand(
        memory=total(site.memory, amounts, slots, hosts) or None,
        gpus=untyped_gpus(total(site.gpu, amounts, slots, hosts) or 0),
        time_limit=int(min(limits)) if limits else None,
        whole_nodes=bool(exclusive_rights(site, asked) - site.queue_resources(queue)),
        spelling="" if asked.has_scopes else _spelling(site, asked, queue),
    )


@lru_cache(maxsize=1024)
def exclusive_rights(site: Site, asked: Asked) -> set[str]:
    """The resources by which it has a host, or only a queue on that host, to itself."""
    rights = (each for each in site.resources if each.relation == "EXCL")
    return {each.name for each in rights if each.each(dict(asked.resources))}


@lru_cache(maxsize=1024)
def time_limit(site: Site, own: Demand, queue: str) -> int | None:
    """The job's own limit, or the queue's if that is less and the same on all its hosts."""
    sets = (site.queue_limits(queue, name) for name in TIME_LIMITS)
    limits = [own.time_limit, *(limit for found in sets if len(found) == 1 for limit in found)]
    return int(min(filter(None, limits), default=0)) or None


def total(
    resource: Resource | None, asked: Mapping[str, str], slots: int, hosts: int | None
) -> int | None:
    if not resource or (each := resource.each(asked)) is None:
        return None
    times = slots if resource.per_slot else hosts if resource.consumable == "HOST" else 1
    return None if times is None or each * times >= 1 << 62 else math.ceil(each * times)


def measure_of_memory(site: Site) -> str | None:
    """Which of Grid Engine's peaks is of the same kind as the memory that jobs ask for."""
    name = site.memory.name if site.memory else ""
    return "maxvmem" if name in _VIRTUAL_MEMORY else "maxrss" if name in _RESIDENT_MEMORY else None


def options(job: Job, request: Request) -> str | None:
    """qsub's options for the request. Amounts per slot are given anew when the slots change."""
    spelling = msgspec.json.decode(job.request_form or "[null, null, null]", type=Spelling)
    slots = request.cpus or job.cpus
    # The environment chooses the hosts, but one slot is on one host.
    if not slots or (request.nodes not in (None, job.nodes) and not request.nodes == slots == 1):
        return None
    if slots != job.cpus and not spelling.environment:
        return None
    try:
        resources = [
            *_memory_options(job, request, spelling, slots),
            *_gpu_options(job, request, spelling.gpu, slots),
            *_time_options(job, request, spelling, slots),
        ]
    except _CannotBeAsked:
        return None
    # From a range it might get fewer slots than the advice rests on.
    environment = spelling.environment if slots != job.cpus else spelling.ranged_environment
    words = ["-pe", environment, str(slots)] if environment else []
    if resources:  # after a `-soft` on the command line, they would only be wishes
        words += [*(["-hard"] if spelling.has_soft else []), "-l", ",".join(resources)]
    return shlex.join(words) or None


def size_text(mib: int) -> str:
    return f"{mib}M" if mib % 1024 else f"{mib >> 10}G"


class _CannotBeAsked(Exception):
    pass


def _memory_options(job: Job, request: Request, spelling: Spelling, slots: int) -> Iterator[str]:
    own, memory = spelling.memory, request.memory
    if memory is None and slots != job.cpus and own and own.per_slot:
        memory = job.memory
    if memory is not None:
        if not own:
            raise _CannotBeAsked
        yield _size(own, memory / (slots if own.per_slot else 1))
    growth = max(1, memory / job.memory) if memory and job.memory else 1
    for option, value in spelling.limits:
        if not option.name.endswith(("_rt", "_cpu")):
            kept = _for_slots(option, value, job, slots)
            if kept * growth != value:
                yield _size(option, kept, kept * growth)


def _gpu_options(job: Job, request: Request, own: Option | None, slots: int) -> Iterator[str]:
    gpus = request.gpus
    if gpus is None and slots != job.cpus and own and own.per_slot:
        gpus = sum(count for _, count in job.gpus) or None
    if gpus is not None:
        if not own or (own.per_slot and gpus % slots):
            raise _CannotBeAsked
        yield f"{own.name}={gpus // slots if own.per_slot else gpus}"


def _time_options(job: Job, request: Request, spelling: Spelling, slots: int) -> Iterator[str]:
    seconds = request.time_limit
    clocks = {option: value for option, value in spelling.limits if option.name in TIME_LIMITS}
    if seconds is not None:
        # The earlier limit is the job's; the later one stays as far behind it as it was.
        for option, value in clocks.items():
            yield _clock(option, seconds, seconds + value - min(clocks.values()))
        if not clocks:
            yield _clock(Option("h_rt", False, None), seconds)
    growth = max(1, seconds / job.time_limit) if seconds and job.time_limit else 1
    for option, value in spelling.limits:
        if option.name.endswith("_cpu"):
            kept = _for_slots(option, value, job, slots)
            if kept * growth != value:
                yield _clock(option, kept, kept * growth)


def _for_slots(option: Option, value: float, job: Job, slots: int) -> float:
    """The value that gives the same in all, on so many slots."""
    return value * (job.cpus or 1) / slots if option.per_slot else value


def _allowed(option: Option, least: float, wanted: float, unit: int) -> int:
    """In whole units, as much of what is wanted as the queue allows."""
    units = math.ceil(max(least, wanted) / unit)
    if option.most:
        units = min(units, int(option.most // unit))
    if units * unit < least:
        raise _CannotBeAsked
    return units


def _size(option: Option, least: float, wanted: float = 0) -> str:
    return f"{option.name}={size_text(_allowed(option, least, wanted, _MIB))}"


def _clock(option: Option, least: float, wanted: float = 0) -> str:
    return f"{option.name}={clock_text(_allowed(option, least, wanted, 1))}"


def _spelling(site: Site, asked: Asked, queue: str) -> str:
    amounts = dict(asked.resources)
    # On its own, h_rt is simply replaced. Without it, most jobs share their spelling.
    names = _ENFORCED if "s_rt" in amounts else set(_ENFORCED) - {"h_rt"}
    limits = tuple(
        (option, value)
        for resource in site.resources
        if resource.name in names and resource is not site.memory
        if (value := resource.each(amounts)) and (option := _option(site, resource, queue))
    )
    is_ranged = bool(asked.slot_range) and not asked.slot_range.isdecimal()
    spelling = Spelling(
        environment=asked.environment if _resizable(site, asked, queue) else None,
        memory=_option(site, site.memory, queue),
        gpu=_option(site, site.gpu, queue),
        limits=limits,
        ranged_environment=asked.environment if is_ranged else "",
        has_soft=asked.has_soft,
    )
    return msgspec.json.encode(spelling).decode()


def _option(site: Site, resource: Resource | None, queue: str) -> Option | None:
    if not resource or resource.consumable == "HOST":
        return None
    most = min(filter(None, site.queue_limits(queue, resource.name)), default=None)
    return Option(resource.name, resource.per_slot, most)


def _resizable(site: Site, asked: Asked, queue: str) -> bool:
    """Fewer slots shrink every limit that is per slot, and a queue's cannot be made up for."""
    environment = site.environments.get(asked.environment)
    return bool(environment and environment.any_size) and not any(
        any(site.queue_limits(queue, resource.name)) and not resource.each(dict(asked.resources))
        for resource in site.resources
        if resource.name in SLOT_LIMITS
    )
