"""From a job's `-l` and `-pe` options to what it holds, and from a new request back to options."""

import math
import shlex
from collections.abc import Mapping
from functools import lru_cache
from typing import NamedTuple

import msgspec

from hpc_collectors.gridengine import values
from hpc_collectors.gridengine.site import Resource, Site
from hpc_collectors.records import Gpus, Job, Request, untyped_gpus

Requests = tuple[tuple[str, str], ...]  # (resource, value) pairs

_VIRTUAL_MEMORY = ("h_vmem", "s_vmem", "virtual_free")
_RESIDENT_MEMORY = ("h_rss", "s_rss", "mem_free", "m_mem_free")
# Grid Engine multiplies these limits by the job's slots, even if they are not consumable.
_SLOT_LIMITS = tuple(f"{kind}_{name}" for kind in "hs" for name in ("vmem", "data", "rss", "cpu"))
_INTERACTIVE_NAMES = ("QLOGIN", "QRLOGIN", "INTERACTIVE")
_MIB = 1 << 20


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


class Demand(NamedTuple):
    memory: int | None
    gpus: Gpus
    time_limit: int | None
    spelling: str  # a Spelling as JSON, which the job carries with it into the ledger


@lru_cache(maxsize=1024)  # most jobs ask for the same as many others
def demand(
    site: Site, requests: Requests, queue: str, environment: str, slots: int, hosts: int | None
) -> Demand:
    """What a job with these hard requests holds in all. `hosts` is how many, if that is known."""
    asked = dict(requests)
    memory = _total(site.memory, asked, slots, hosts)
    limits = [limit for name in ("h_rt", "s_rt") if (limit := values.finite(asked.get(name)))]
    spelling = Spelling(
        environment=environment if _resizable(site, asked, queue, environment, memory) else None,
        memory=_option(site, site.memory, queue),
        gpu=_option(site, site.gpu, queue),
    )
    return Demand(
        memory=memory or None,
        gpus=untyped_gpus(_total(site.gpu, asked, slots, hosts) or 0),
        time_limit=int(min(limits)) if limits else None,
        spelling=msgspec.json.encode(spelling).decode(),
    )


@lru_cache(maxsize=256)
def queue_time_limit(site: Site, queue: str) -> int | None:
    """The limit of a job that asks for none, if all hosts of the queue have the same."""
    sets = (site.queue_limits(queue, name) for name in ("h_rt", "s_rt"))
    limits = [limit for found in sets if len(found) == 1 for limit in found if limit]
    return int(min(limits)) if limits else None


def measure_of_memory(site: Site) -> str | None:
    """Which of Grid Engine's peaks is of the same kind as the memory that jobs ask for."""
    name = site.memory.name if site.memory else ""
    return "maxvmem" if name in _VIRTUAL_MEMORY else "maxrss" if name in _RESIDENT_MEMORY else None


def is_interactive(job_name: str) -> bool:
    return job_name in _INTERACTIVE_NAMES


def options(job: Job, request: Request) -> str | None:
    """qsub's options for the request. Amounts per slot are given anew when the slots change."""
    spelling = job.request_form or "[null, null, null]"
    environment, memory_option, gpu_option = msgspec.json.decode(spelling, type=Spelling)
    slots = request.cpus or job.cpus
    if not slots or request.nodes not in (None, job.nodes):  # the environment chooses the hosts
        return None
    words, resources = [], []
    memory, gpus = request.memory, request.gpus
    if slots != job.cpus:
        if not environment:
            return None
        words += ["-pe", environment, str(slots)]
        if memory is None and memory_option and memory_option.per_slot:
            memory = job.memory
        if gpus is None and gpu_option and gpu_option.per_slot:
            gpus = sum(count for _, count in job.gpus) or None
    if memory is not None:
        if not memory_option:
            return None
        mib = math.ceil(memory / (slots if memory_option.per_slot else 1) / _MIB)
        if memory_option.most and mib * _MIB > memory_option.most:
            return None
        resources.append(f"{memory_option.name}=" + (f"{mib}M" if mib % 1024 else f"{mib >> 10}G"))
    if gpus is not None:
        if not gpu_option or (gpu_option.per_slot and gpus % slots):
            return None
        resources.append(f"{gpu_option.name}={gpus // slots if gpu_option.per_slot else gpus}")
    if (seconds := request.time_limit) is not None:
        resources.append(f"h_rt={seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}")
    if resources:
        words += ["-l", ",".join(resources)]
    return shlex.join(words) or None


def _per_slot(resource: Resource) -> bool:
    consumable = resource.consumable
    return consumable == "YES" or (consumable == "NO" and resource.name in _SLOT_LIMITS)


def _each(resource: Resource, asked: Mapping[str, str]) -> float | None:
    default = None if resource.consumable == "NO" else resource.default
    return values.finite(asked.get(resource.name, default))


def _total(
    resource: Resource | None, asked: Mapping[str, str], slots: int, hosts: int | None
) -> int | None:
    if not resource or (each := _each(resource, asked)) is None:
        return None
    times = slots if _per_slot(resource) else hosts if resource.consumable == "HOST" else 1
    return None if times is None or each * times >= 1 << 62 else math.ceil(each * times)


def _option(site: Site, resource: Resource | None, queue: str) -> Option | None:
    if not resource or resource.consumable == "HOST":
        return None
    most = min(filter(None, site.queue_limits(queue, resource.name)), default=None)
    return Option(resource.name, _per_slot(resource), most)


def _resizable(
    site: Site, asked: Mapping[str, str], queue: str, environment: str, memory: int | None
) -> bool:
    """Fewer slots shrink every limit that is per slot, and we can make up for one of them only."""
    if environment not in site.environments or not site.environments[environment].any_size:
        return False
    return not any(
        _each(resource, asked) or any(site.queue_limits(queue, resource.name))
        for resource in site.resources
        if resource.name in _SLOT_LIMITS and not (memory and resource is site.memory)
    )
