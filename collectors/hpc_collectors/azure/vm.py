"""The VM that a job ran on, from the AdminComment that CycleCloud's prolog writes."""

from contextlib import suppress
from functools import lru_cache
from typing import Annotated, Any, NamedTuple

import msgspec

# Regions and sizes go into a query's filter and into ledger keys, so no quote and no slash.
VmName = Annotated[str, msgspec.Meta(pattern=r"^\w[\w .-]{0,99}\Z")]

_LARGEST_AMOUNT = 1_000_000


class Vm(NamedTuple):
    """A VM size in one region, spot or on demand: what has a price."""

    region: str
    sku: str
    spot: bool

    @classmethod
    @lru_cache(maxsize=256)  # nodes share the result
    def of(cls, region: str, sku: str, spot: bool) -> "Vm":
        """`West Europe` is the display name of `westeurope`."""
        return cls(region.replace(" ", "").lower(), sku.strip(), spot)


class Host(NamedTuple):
    """A node as CycleCloud describes it."""

    vm: Vm
    cpus: int  # in the unit in which the scheduler counts a job's CPUs
    cpus_guessed: bool = False
    name: str = ""  # the scheduler's name for the node; empty if unknown
    gpus: int | None = None
    memory: int | None = None  # the VM's, in bytes; the scheduler is usually given a little less


class _Entry(msgspec.Struct):
    location: VmName
    vm_size: VmName
    spot: bool
    cpus: int | None = None
    vcpu_count: int | None = None
    # A VM has a price without these, so an odd value is only unknown.
    name: Any = None
    gpu_count: Any = None
    memgb: Any = None


_decode = msgspec.json.Decoder(list[_Entry]).decode
_shared_vm = lru_cache(maxsize=1024)(Vm.of)  # all nodes of a size then compare at once


def parse_admin_comment(comment: str) -> Host | None:
    """The job's first node. None if there is no comment; ValueError if it describes no VM."""
    return next(iter(parse_hosts_of_comment(comment)), None)


@lru_cache(maxsize=16384)  # each node has a comment of its own
def parse_hosts_of_comment(comment: str) -> tuple[Host, ...]:
    """CycleCloud's prolog describes the first node alone; a site's own may describe them all."""
    try:
        entries = _decode(comment) if comment.strip() else []
    except (msgspec.DecodeError, RecursionError) as error:
        raise ValueError(str(error)) from None
    hosts = [_host(entry) for entry in entries[:1]]
    for entry in entries[1:]:
        with suppress(ValueError):  # then it is taken to be like the first
            hosts.append(_host(entry))
    return tuple(hosts)


def _host(entry: _Entry) -> Host:
    vm = _shared_vm(entry.location, entry.vm_size, entry.spot)
    # Never pcpu_count: it doubles the cost wherever Slurm counts threads.
    for cpus, guessed in ((entry.cpus, False), (entry.vcpu_count, True)):
        if cpus and 0 < cpus < _LARGEST_AMOUNT:
            gpus, gibibytes = _amount(entry.gpu_count), _amount(entry.memgb)
            return Host(
                vm=vm,
                cpus=cpus,
                cpus_guessed=guessed,
                name=entry.name if isinstance(entry.name, str) else "",
                gpus=None if gpus is None or gpus % 1 else int(gpus),
                memory=int((gibibytes or 0) * (1 << 30)) or None,
            )
    raise ValueError("it gives no number of CPUs")


def _amount(value: Any) -> float | None:
    return value if type(value) in (int, float) and 0 <= value < _LARGEST_AMOUNT else None
