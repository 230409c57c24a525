"""Slurm's TRES and GRES strings. Shards and MPS are shares of a GPU, and never count as one."""

import math
import re
from collections import Counter
from functools import lru_cache
from typing import NamedTuple

from hpc_collectors.records import Gpus
from hpc_collectors.slurm.values import NO_VALUE
from hpc_collectors.units import parse_count, parse_size

MIB = 1 << 20

# A device that cannot tell gives the largest number of 32 or 64 bits.
_UNSUPPORTED_PERCENT, _UNSUPPORTED_BYTES = 1 << 28, 1 << 60

_BRACKETS = re.compile(r"\((?!null\))[^)]*\)")
_GRES_COUNT = re.compile(r"\d+[KMG]?", re.ASCII)
_GPU_SHARE = re.compile(r"(?:^|,)(?:gres[/:])?((?:shard|mps)(?:[:=][^,]*)?)(?=,|$)")
_USED_SHARES = re.compile(r"(?:^|,)((?:shard|mps):(?:\(null\)|[^,(])*)(?:\(([^)]*)\))?")
_LICENSE = re.compile(r"(?P<name>[^:=*(]+)(?:\(.*\))?(?:[:=*](?P<count>\d{1,9}))?", re.ASCII)

Licenses = tuple[tuple[str, int], ...]


class Resources(NamedTuple):
    cpus: int | None
    memory: int | None
    nodes: int | None
    gpus: Gpus
    shares_gpu: bool
    billing: float | None
    licenses: Licenses  # only those in AccountingStorageTRES


class GpuFigures(NamedTuple):
    """A step's sample or peak, whose meaning gpus.py knows."""

    percent: int | None  # None where the device cannot tell
    memory: int


@lru_cache(maxsize=8192)
def parse_tres(text: str) -> Resources:
    """A job's totals from `cpu=8,mem=32G,node=1,gres/gpu=2,gres/gpu:a100=2`."""
    cpus = memory = nodes = billing = None
    all_gpus = 0
    typed = []
    licenses = []
    for entry in text.split(","):
        key, _, value = entry.partition("=")
        if key == "cpu":
            cpus = parse_count(value)
        elif key == "mem":
            memory = parse_size(value, MIB) or None  # 0 asks for whole nodes of unknown size
        elif key == "node":
            nodes = parse_size(value)  # 2048 nodes can read 2K
        elif key == "billing":
            billing = float(parse_size(value))
        elif key == "gres/gpu":
            all_gpus = parse_size(value)
        elif key.startswith("gres/gpu:"):
            typed.append((key.removeprefix("gres/gpu:"), parse_size(value)))
        elif key.startswith("license/"):
            licenses.append((key.removeprefix("license/"), parse_size(value)))
    # Typed entries break the untyped one down; they are not further GPUs.
    untyped = all_gpus - sum(count for _, count in typed)
    return Resources(
        cpus=cpus,
        memory=memory,
        nodes=nodes,
        gpus=tuple(sorted(pair for pair in (*typed, ("", untyped)) if pair[1] > 0)),
        shares_gpu=names_gpu_share(text),
        billing=billing,
        licenses=tuple(licenses),
    )


@lru_cache(maxsize=1024)
def names_gpu_share(text: str) -> bool:
    """Whether TRES, or a request such as `gres:shard:2`, hold a shard or MPS."""
    return any(not share.endswith(("=0", ":0")) for share in _GPU_SHARE.findall(text))


@lru_cache(maxsize=1024)
def parse_licenses(text: str) -> Licenses:
    """A request such as `matlab:2,nastran@flex`. Of alternatives, `a|b`, the first counts."""
    wanted: Counter[str] = Counter()
    for entry in () if text in NO_VALUE else re.split("[,;]", text.partition("|")[0]):
        if match := _LICENSE.match(entry):
            wanted[match["name"]] += int(match["count"] or 1)
    return tuple(pair for pair in wanted.items() if pair[1])


@lru_cache(maxsize=1024)
def other_licenses(text: str) -> Licenses:
    """The alternatives that `parse_licenses` leaves out."""
    return parse_licenses(text.partition("|")[2].replace("|", ","))


@lru_cache(maxsize=4096)
def parse_gres(text: str, wanted: str = "gpu") -> Gpus:
    """GPUs in a node's `gpu:a100:2(IDX:0,3)`, or in a request such as `gres/gpu=2` or `gpu`."""
    gpus: Counter[str] = Counter()
    for entry in _BRACKETS.sub("", text).split(","):
        entry = entry.removeprefix("gres:").removeprefix("gres/").replace("=", ":")
        name, *details = (part for part in entry.split(":") if part != "no_consume")
        if name == wanted:
            counted = details and _GRES_COUNT.fullmatch(details[-1])
            count = parse_size(details.pop()) if counted else 1
            gpus[details[0] if details and details[0] != "(null)" else ""] += count
    return tuple(sorted(pair for pair in gpus.items() if pair[1]))


@lru_cache(maxsize=4096)
def gpus_in_use(gres: str, gres_used: str) -> Gpus:
    """A node's GPUs that jobs hold, whole or as shards or MPS.

    Slurm lists the shares of each device as `(2/4,0/4)`, or up to 23.02 the devices in use as
    `(IDX:0)`. Where it gives only a number, the shares are taken to fill as few GPUs as they can.
    """
    used = Counter(dict(parse_gres(gres_used)))
    for entry, devices in _USED_SHARES.findall(gres_used):
        name = entry.partition(":")[0]
        for kind, count in parse_gres(entry, name):
            if devices.startswith("IDX"):
                used[kind] += count
            elif "/" in devices:
                used[kind] += sum(not part.startswith(("0/", "-")) for part in devices.split(","))
            elif shares := sum(number for _, number in parse_gres(gres, name)):
                used[kind] += math.ceil(count * sum(n for _, n in parse_gres(gres)) / shares)
    return tuple(used.items())


@lru_cache(maxsize=4096)
def job_gpus(
    tracked: Gpus, nodes: int, tasks: str, sockets: str, requests: tuple[str, str, str, str]
) -> Gpus:
    """The request fills in what AccountingStorageTRES does not track: all GPUs, or their types.

    `requests` are per job, per node, per task and per socket.
    """
    sockets_per_node = int(sockets) if sockets.isdecimal() else 1
    factors = (1, nodes, int(tasks) if tasks.isdecimal() else 1, nodes * sockets_per_node)
    for request, factor in zip(requests, factors, strict=True):
        if wanted := tuple((kind, count * factor) for kind, count in parse_gres(request)):
            same_but_untyped = (("", sum(count for _, count in wanted)),)
            return wanted if tracked in ((), same_but_untyped) else tracked
    return tracked


def parse_requested_memory(text: str, cpus: int | None, nodes: int | None) -> int | None:
    """sacct's ReqMem: `4000Mc` per CPU or `64Gn` per node before 21.08, then the job's total."""
    text = text.rstrip("?")
    factor = {"c": cpus, "n": nodes}.get(text[-1:], 1)
    size = parse_size(text.rstrip("cn"), MIB) * factor if text and factor else 0
    # A job that has outlived a restart of slurmctld can show 2^64 MiB.
    return size if 0 < size < 2**63 else None


def parse_gpu_figures(tres_usage: str) -> GpuFigures | None:
    """None unless a TRESUsageIn field has both, and they can be read."""
    if "gres/gpuutil=" not in tres_usage:
        return None
    try:
        percent = parse_size(usage_entry(tres_usage, "gres/gpuutil") or "")
        memory = parse_size(usage_entry(tres_usage, "gres/gpumem") or "")
    except ValueError:  # the step's other figures still hold
        return None
    if memory >= _UNSUPPORTED_BYTES:
        return None
    return GpuFigures(percent if percent < _UNSUPPORTED_PERCENT else None, memory)


def usage_entry(tres_usage: str, key: str) -> str | None:
    """One value of TRESUsageInTot, such as `mem`."""
    for entry in tres_usage.split(","):
        name, _, value = entry.partition("=")
        if name == key:
            return value
    return None
