"""A job that is placed exclusively holds whole vnodes, whatever it asked for."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from hpc_collectors import streams
from hpc_collectors.pbs import attributes, values
from hpc_collectors.pbs.attributes import Attributes
from hpc_collectors.records import Job, untyped_gpus

_CHUNK = re.compile(r"([^()+:]+)([^()+]*)")  # in (n1[0]:ncpus=4+n1[1]:mem=1gb)+(n2:ncpus=4)
_AMOUNT = re.compile(r":(ncpus|mem|ngpus)=([^:]+)")
_LARGEST_AMOUNT = 1 << 48  # of one vnode, so that the sum fits the ledger
_PARSERS: dict[str, Callable[[str], int]] = {
    "ncpus": values.count,
    "mem": values.size,
    "ngpus": values.count,
}


class Placed(NamedTuple):
    """A job that has started, with its `place` request and its `exec_vnode`."""

    job: Job
    place: str
    chunks: str

    def vnode_names(self) -> list[str]:
        return [name for name, _ in _CHUNK.findall(self.chunks)]


class Vnode(NamedTuple):
    host: str
    sharing: str
    amounts: dict[str, int]


class Vnodes:
    """The size and the sharing rule of each vnode."""

    def __init__(self, chunks: Iterable[bytes] = ()) -> None:
        """Reads the output of `pbsnodes -av`."""
        self.by_name: dict[str, Vnode] = {}
        self._of_host: dict[str, list[str]] = {}
        for name, vnode in streams.limited(attributes.objects(chunks), "vnodes"):
            host = vnode.get("resources_available.host", name)
            self.by_name[name] = Vnode(host, vnode.get("sharing", ""), _amounts(vnode))
            self._of_host.setdefault(host, []).append(name)
        self.forces_exclusive = any(
            vnode.sharing.startswith(("default_excl", "force_excl"))
            for vnode in self.by_name.values()
        )

    def applied(self, placed: Placed) -> Job:
        """The job, with all of each vnode that it has to itself."""
        job, place = replace(placed.job), placed.place.split(":")
        whole: set[str] = set()
        shared: list[tuple[str, str]] = []
        for name, amounts in _CHUNK.findall(placed.chunks):
            if (vnode := self.by_name.get(name)) is None:
                return job  # it has been removed, so only the request is known
            extent = _extent(vnode.sharing, place)
            if extent == "exclhost":
                whole.update(self._of_host[vnode.host])
            elif extent == "excl":
                whole.add(name)
            else:
                shared.append((name, amounts))
        held = dict.fromkeys(_PARSERS, 0)
        for name in whole:
            for resource, amount in self.by_name[name].amounts.items():
                held[resource] += amount
        shared = [(name, amounts) for name, amounts in shared if name not in whole]
        for _, amounts in shared:
            for resource, text in _AMOUNT.findall(amounts):
                with suppress(ValueError):
                    held[resource] += _PARSERS[resource](text)
        job.whole_nodes = bool(whole) and not shared and self._fills_its_hosts(whole)
        job.whole_vnodes = bool(whole) and not job.whole_nodes
        if whole:
            job.cpus = max(held["ncpus"], job.cpus or 0) or job.cpus
            job.memory = max(held["mem"], job.memory or 0) or job.memory
            if held["ngpus"] > sum(count for _, count in job.gpus):
                # The site's figure of GPU use may cover only the GPUs that were asked for.
                job.gpus, job.gpu_used = untyped_gpus(held["ngpus"]), None
        return job

    def _fills_its_hosts(self, names: set[str]) -> bool:
        hosts = {self.by_name[name].host for name in names}
        others = (name for host in hosts for name in self._of_host[host] if name not in names)
        return not any(self.by_name[name].amounts.get("ncpus") for name in others)


def _extent(sharing: str, place: list[str]) -> str:
    """`excl`, `exclhost` or `shared`: a vnode's rule can force, ignore or default the request."""
    rule, _, extent = sharing.partition("_")
    if rule == "ignore":
        return "shared"
    asked = next((word for word in ("exclhost", "excl", "shared") if word in place), "")
    if rule == "force":
        return "exclhost" if asked == "exclhost" else extent
    return asked or extent or "shared"


def _amounts(vnode: Attributes) -> dict[str, int]:
    amounts = {}
    for resource, parse in _PARSERS.items():
        with suppress(ValueError):  # not set, or `@other`, which is counted on that vnode
            amount = parse(vnode.get(f"resources_available.{resource}", ""))
            if amount < _LARGEST_AMOUNT:
                amounts[resource] = amount
    return amounts
