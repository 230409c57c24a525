"""A job as `oarstat -f` prints it, with the keys of 2.5.9, 2.5.10 and 3."""

import re
from collections.abc import Iterable
from operator import attrgetter
from sys import intern
from typing import Annotated

from msgspec import Meta, Struct

Seconds = Annotated[int, Meta(ge=0, lt=1 << 36)]

_ID = re.compile(r"[1-9][0-9]{0,17}")


class Event(Struct, gc=False, frozen=True):
    type: str
    date: Seconds
    description: str | None = None


class Entry(Struct, gc=False):
    state: str
    name: str | int | None = None
    project: str | int | None = None
    message: str | None = None
    properties: str | None = None
    reservation: str | None = None
    exit_code: int | None = None
    array_id: int | None = None
    array_index: int | None = None
    initial_request: str | None = None
    stdout_file: str | int | None = None
    stderr_file: str | int | None = None

    # OAR 2
    owner: str | None = None
    queue: str | None = None
    walltime: Seconds | None = None
    wanted_resources: str | None = None
    assigned_resources: tuple[int, ...] = ()
    assigned_network_address: tuple[str, ...] = ()
    reserved_resources: dict[str, object] | tuple[object, ...] = ()
    dependencies: tuple[int, ...] = ()
    events: tuple[Event, ...] = ()
    types: tuple[str, ...] = ()

    # Up to 2.5.9
    submissionTime: Seconds | None = None
    startTime: Seconds | None = None
    stopTime: Seconds | None = None
    scheduledStart: Seconds | None = None
    jobType: str | None = None
    launchingDirectory: str | None = None

    # From 2.5.10 on
    submission_time: Seconds | None = None
    start_time: Seconds | None = None
    stop_time: Seconds | None = None
    scheduled_start: Seconds | None = None
    type: str | None = None
    launching_directory: str | None = None

    # OAR 3
    user: str | None = None
    queue_name: str | None = None
    assigned_moldable_job: int | None = None
    last_karma: Annotated[float, Meta(gt=-1e9, lt=1e9)] | None = None

    def fingerprint(self, key: str) -> int:
        """Of all but the planned start. Its text will not do: Perl prints keys in any order."""
        return hash((key, _steady_fields(self)))

    def container(self) -> str | None:
        """The id of the job that this one runs inside."""
        return id_ if _ID.fullmatch(id_ := self.type_value("inner")) else None

    def type_value(self, name: str) -> str:
        """What follows `name=` in one of its types; empty if none has it."""
        pairs = (kind.partition("=") for kind in self.types)
        return next((value for key, _, value in pairs if key == name), "")

    def resource_ids(self) -> tuple[int, ...]:
        """Those that it has, or that are reserved for it."""
        if self.assigned_resources or not isinstance(self.reserved_resources, dict):
            return self.assigned_resources
        return tuple(map(int, filter(_ID.fullmatch, self.reserved_resources)))

    def hosts(self) -> tuple[str, ...]:
        """The nodes of those resources. A subnet or a licence has an empty address."""
        names: Iterable[object] = self.assigned_network_address
        if not names and isinstance(self.reserved_resources, dict):
            rows = self.reserved_resources.values()
            names = (row.get("network_address") for row in rows if isinstance(row, dict))
        return tuple(sorted({intern(name) for name in names if name and isinstance(name, str)}))


# What is reserved cannot be hashed, so a job that has any is always read anew.
_UNSTEADY = ("scheduledStart", "scheduled_start", "reserved_resources")
_steady_fields = attrgetter(*(name for name in Entry.__struct_fields__ if name not in _UNSTEADY))
