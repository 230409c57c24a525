"""The records of what a site allows: queues, licences, reservations, limits and shares.

Units are those of `records`, and None means unknown. A name that does not apply is empty.
"""

from collections.abc import Iterable

from msgspec import Struct

from hpc_collectors.records import Request


class QueueState(Struct, gc=False, kw_only=True):
    """Whether a queue takes jobs and starts them, and the most that one job may ask of it.

    `up` does both, `down` only takes them, `draining` only starts them, `inactive` does neither.
    """

    name: str
    state: str
    max_time: int | None = None
    max_memory: int | None = None
    max_memory_per_node: int | None = None
    max_memory_per_cpu: int | None = None
    qos: str = ""  # whose limits come before those of a job's own
    least: Request = Request()  # what it demands that each job ask for


class License(Struct, gc=False, kw_only=True):
    """The seats of one licence; the three counts add up to its total."""

    name: str
    used: int
    reserved: int
    free: int


class Reservation(Struct, gc=False, kw_only=True):
    """Nodes set aside for a time. Jobs in it have its name as their `reservation`."""

    name: str
    kind: str  # maintenance or use
    start: int
    end: int | None
    hosts: tuple[str, ...] = ()
    cpus: int | None = None


class Limit(Struct, gc=False, kw_only=True):
    """A limit that is set, with how much of it is in use."""

    name: str  # the scheduler's own: GrpTRES, max_run
    resource: str = ""  # cpu, mem, gres/gpu; empty for a number of jobs
    account: str = ""
    user: str = ""
    qos: str = ""
    queue: str = ""
    value: float
    used: float
    is_budget: bool = False  # then both amounts are the resource times seconds
    bounds: str = ""  # set for a limit on each job alone, which has no use: a field of QueueState


class AccountShare(Struct, gc=False, kw_only=True):
    """An account's part of the cluster: what it is due, and what it has had."""

    account: str
    shares: float | None = None  # 0 to 1
    usage: float | None = None  # 0 to 1
    factor: float | None = None
    level_factor: float | None = None  # Fair Tree's LevelFS
    parent: str = ""


class AccountParent(Struct, gc=False, kw_only=True):
    """An account's place in the scheduler's tree; for a deleted one, its last."""

    account: str
    parent: str


class Explanation(Struct, kw_only=True):
    """Why a job waits, in sentences for its owner. It holds nothing that is a guess."""

    cause: str
    details: tuple[str, ...] = ()  # the figures behind the cause
    remedies: tuple[str, ...] = ()  # what the owner can change
    expected_start: int | None = None  # the scheduler's own forecast
    never_starts: bool = False  # as it was asked for

    def add_obstacles(self, others: Iterable["Explanation"]) -> None:
        """Lists what else is in the job's way, with the remedies for that."""
        for other in others:
            self.details += (f"Also: {other.cause}", *other.details)
            self.remedies += other.remedies
