"""CycleCloud's record of VM hours, and the autoscale.json that says how to reach it."""

import json
import os
import time
from collections.abc import Iterator
from datetime import datetime, timezone
from pathlib import Path
from typing import Any, Literal, NamedTuple
from urllib.parse import quote, urlencode

import msgspec

from hpc_collectors.azure.vm import Vm, VmName
from hpc_collectors.errors import CollectionError
from hpc_collectors.http_client import Unreachable, Web, is_base_url

AUTOSCALE_FILE = Path("/opt/azurehpc/slurm/autoscale.json")

_MAX_FILE_BYTES = 16 << 20
_MAX_INCLUDE_DEPTH = 20
_HOURLY_WINDOW = 31 * 86400


class Access(msgspec.Struct):
    url: str
    username: str
    password: str
    cluster_name: str

    def __repr__(self) -> str:
        return f"Access({self.cluster_name!r})"


def read_access(path: Path) -> Access:
    """Raises ValueError, in words that quote nothing from the file."""
    try:
        access = msgspec.convert(_with_includes(path), Access)
    except msgspec.ValidationError as error:
        raise ValueError(f"{path}: {error}") from None
    if not is_base_url(access.url):
        raise ValueError(f"{path}: `url` must be like https://cyclecloud.example.org")
    return access


def _with_includes(path: Path, including: tuple[Path, ...] = ()) -> dict[str, Any]:
    """As CycleCloud merges them: an included file wins, and the last one wins over the others."""
    chain = (*including, path)
    if os.path.realpath(path) in map(os.path.realpath, including):
        raise ValueError(f"`include` goes round in a loop: {' -> '.join(map(str, chain))}")
    if len(including) > _MAX_INCLUDE_DEPTH:
        raise ValueError(f"{chain[0]}: `include` nests past the limit of {_MAX_INCLUDE_DEPTH}")
    settings = _read_settings(path)
    includes = settings.get("include") or []
    for name in includes if isinstance(includes, list) else [includes]:
        if not (isinstance(name, str) and name.isprintable()):
            raise ValueError(f"{path}: `include` must be a list of file names")
        settings |= _with_includes(path.parent / name, chain)
    return settings


def _read_settings(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            settings = json.loads(file.read(_MAX_FILE_BYTES))
        return msgspec.convert(settings, dict[str, Any])
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not a JSON object: {error}") from None


class VmUse(NamedTuple):
    nodearray: str
    vm: Vm
    core_hours: float
    vm_hours: float


class Interval(NamedTuple):
    start: str  # as CycleCloud spells them
    end: str
    seconds: tuple[float, float]
    uses: list[VmUse]
    incomplete: list[str]  # a nodearray for each entry that describes no Linux VM


class _Detail(msgspec.Struct):
    vm_size: VmName
    region: VmName
    core_count: float
    hours: float
    priority: str | None = None
    os: str | None = None


class _Item(msgspec.Struct):
    category: str = ""
    node: str | None = None
    hours: float | None = None
    details: list[Any] | None = None


class _Interval(msgspec.Struct):
    start: str
    end: str
    breakdown: list[_Item] | None = None


class _Usage(msgspec.Struct):
    usage: list[_Interval] | None


class CycleCloud:
    def __init__(self, access: Access, timeout: float, verify: bool | str) -> None:
        self._url = f"{access.url.rstrip('/')}/clusters/{quote(access.cluster_name, safe='')}/usage"
        self._web = Web(timeout, verify, (access.username, access.password))

    def total(self, start: int, end: int) -> list[Interval]:
        return self._usage(start, end, "total")

    def hourly(self, start: int, end: int) -> Iterator[Interval]:
        for position in range(start, end, _HOURLY_WINDOW):
            yield from self._usage(position, min(end, position + _HOURLY_WINDOW), "hourly")

    def _usage(
        self, start: int, end: int, granularity: Literal["total", "hourly"]
    ) -> list[Interval]:
        query = {"expand": "details", "timeframe": "custom", "from": _utc(start), "to": _utc(end)}
        try:
            reply = self._web.get(f"{self._url}?{urlencode(query | {'granularity': granularity})}")
        except Unreachable as error:
            if "CERTIFICATE_VERIFY_FAILED" in str(error):
                cure = "give its CA file with --cacert, or turn the check off with --insecure"
                raise Unreachable(f"{error}; {cure}") from None
            raise
        if reply.status in (401, 403):
            raise CollectionError(f"{reply.host} refused the login (HTTP status {reply.status})")
        if reply.status == 404:
            raise CollectionError(
                f"{reply.host} has no usage for that cluster_name (HTTP status 404);"
                " the API needs CycleCloud 8.4"
            )
        return [_interval(entry) for entry in reply.document(_Usage).usage or []]


def _interval(entry: _Interval) -> Interval:
    interval = Interval(entry.start, entry.end, (_epoch(entry.start), _epoch(entry.end)), [], [])
    for item in entry.breakdown or []:
        if item.category != "nodearray":  # such as the scheduler's own VM
            continue
        name = item.node or ""
        if item.hours and not item.details:
            interval.incomplete.append(name)
        for detail in item.details or []:
            if use := _use(name, detail):
                interval.uses.append(use)
            else:
                interval.incomplete.append(name)
    return interval


def _use(nodearray: str, fields: Any) -> VmUse | None:
    try:
        detail = msgspec.convert(fields, _Detail)
    except msgspec.ValidationError:
        return None
    if detail.core_count <= 0 or detail.hours < 0 or (detail.os or "linux").lower() != "linux":
        return None
    vm = Vm.of(detail.region, detail.vm_size, (detail.priority or "").lower() == "spot")
    return VmUse(nodearray, vm, detail.hours, detail.hours / detail.core_count)


def _utc(moment: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(moment))


def _epoch(text: str) -> float:
    try:
        moment = msgspec.convert(text, datetime)
    except msgspec.ValidationError:
        raise CollectionError(f"CycleCloud gave {text[:40]!r} for a time") from None
    return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp()
