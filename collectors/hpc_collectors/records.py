"""The records that every scheduler's output becomes.

Times are epoch seconds, durations seconds and sizes bytes. None means unknown, never zero.
"""

from collections import Counter
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Generic, NamedTuple, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from hpc_collectors import limits
from hpc_collectors.errors import CollectionError, TooMuch, Unreadable

WAITING_STATES = ("pending", "held")
ACTIVE_STATES = (*WAITING_STATES, "running", "suspended", "completing", "unknown")
FINAL_STATES = (
    "completed",
    "failed",
    "cancelled",
    "timeout",
    "out_of_memory",
    "node_fail",
    "boot_fail",
    "deadline",
    "preempted",
    "requeued",
    "unknown",
)
NODE_STATES = (
    "idle",
    "mixed",
    "allocated",
    "draining",
    "drained",
    "down",
    "powered_down",
    "maintenance",
    "reserved",
    "unknown",
)

# (type, count) pairs; the type of an untyped GPU is "".
Gpus = tuple[tuple[str, int], ...]


@lru_cache(maxsize=256)  # jobs share the tuples
def untyped_gpus(count: int) -> Gpus:
    return (("", count),) if count else ()


class Ending(Struct, gc=False, kw_only=True):
    """What the scheduler recorded of a run's end, as it said it and without a verdict."""

    state_word: str = ""  # its own: `CANCELLED by 1000` in sacct, `F` in qstat, `Error` in oarstat
    exit_code: int | None = None  # the script's; before Slurm 25.11, sacct cuts one over 128 by 128
    signal: int | None = None  # that ended the script; 0 if none did
    output_path: str = ""
    error_path: str = ""  # empty if errors go to `output_path` too
    energy: int | None = None  # joules; Slurm's is the whole draw of the nodes, even shared ones
    failure_code: int | None = None  # Grid Engine's `failed`, or PBS's negative Exit_status
    cause: str = ""  # in its own words: the end of PBS's comment, the types of OAR's events
    cancelled_by: str = ""  # a user's name; in Slurm the uid, and 0 may be Slurm itself
    failed_node: str = ""
    # The step that fared worst, unless all completed. With no exit code, it was never launched.
    step: str = ""
    step_state_word: str = ""
    step_exit_code: int | None = None
    step_signal: int | None = None
    first_started: int | None = None  # the job's start, where old Slurm repeats it after a resize


class Job(Struct, gc=False):
    """One run of a job, or `count` identical array tasks that never started."""

    id: str  # as users type it: 17_3
    raw_id: str  # the scheduler's own key: 38
    user: str
    account: str
    queue: str
    state: str  # of FINAL_STATES once `ended` is set, else of ACTIVE_STATES
    name: str = ""
    count: int = 1
    # Resources are those of one task: allocated, or requested while it waits.
    cpus: int | None = None
    memory: int | None = None
    nodes: int | None = None
    gpus: Gpus = ()
    submitted: int | None = None
    eligible: int | None = None  # since when only the cluster holds it back
    started: int | None = None  # never a forecast
    ended: int | None = None
    elapsed: int | None = None  # 0 while it waits
    time_limit: int | None = None
    reason: str = ""  # why it waits: a word from a bounded set, spelt as Slurm spells it
    reason_text: str = ""  # the same in the scheduler's own words; never a label
    admin_comment: str = ""
    booting: bool = False  # its nodes are still starting, so `started` may yet move
    provisional: bool = False  # it has ended, but the rest of its record is still on its way
    cpu_used: float | None = None  # CPU seconds
    memory_used: int | None = None  # the peak
    sampled_at: int | None = None  # `elapsed` when cpu_used was read, if that differs
    karma: float | None = None
    # Released code may pass the fields above by position, so a new one goes last.
    hosts: tuple[str, ...] = ()  # the nodes that it runs or ran on
    qos: str = ""
    reservation: str = ""
    billing: float | None = None  # service units an hour, as the scheduler itself weighs the job
    # What its CPU use is judged by, where the scheduler forced more `cpus` on it (hyper-threads).
    usable_cpus: int | None = None
    whole_nodes: bool = False  # no other job may run on its nodes
    shares_gpu: bool = False  # it holds a part of a GPU (a shard, MPS), which `gpus` leaves out
    resources: int | None = None  # the scheduler's own count, where that is not `cpus` (OAR)
    runaway: bool = False  # the history shows it as running, but the scheduler has forgotten it
    array_id: str = ""  # the same for all tasks of an array; empty for any other job
    interactive: bool = False
    kinds: tuple[str, ...] = ()  # the scheduler's own job types, such as besteffort
    candidate_queues: tuple[str, ...] = ()  # where a waiting job may run, if in more than `queue`
    licenses: tuple[tuple[str, int], ...] = ()  # (name, count) pairs of one task
    gpu_used: float | None = None  # busy GPU seconds: from a mean over time, never from a peak
    gpu_idle_for: int | None = None  # how long all its GPUs had then been idle without a break
    tasks: int | None = None  # how many processes share its CPUs, as in an MPI job
    gpu_memory_used: int | None = None  # the peak, over all its GPUs
    gpu_busy: float | None = None  # the share of its GPUs that was busy at the last sample
    gpu_is_idle: bool | None = None  # whether that sample proves all of them idle
    request_form: str = ""  # what `request_options` must know of the site, in the scheduler's code
    ending: Ending | None = None  # only a run that has ended has one
    bill: bytes = b""  # its settled cost, which only the ledger sets; see cost/tariff.py
    # Every record of a resized run, on its last record and on a job that stands for all of them.
    pieces: tuple["Job", ...] = ()
    elsewhere: str = ""  # the other cluster of its federation that answers for it
    other_licenses: tuple[tuple[str, int], ...] = ()  # any of which would do for `licenses`
    lost_runs: int = 0  # earlier runs of a requeued job, which its source no longer shows
    released: tuple[str, ...] = ()  # `cpus`, `gpus`: what others may use while it is suspended
    whole_vnodes: bool = False  # it has some parts of its nodes to itself, but not all

    @property
    def is_exclusive(self) -> bool:
        """Whether it would hold as much if it asked for less."""
        return self.whole_nodes or self.whole_vnodes

    @property
    def ends_in_resize(self) -> bool:
        """Whether its run went on, at another size, in a further record."""
        return self.ending is not None and self.ending.state_word == "RESIZING"

    @property
    def wait(self) -> int | None:
        """How long this run waited to start; None if that time may hold an earlier run."""
        since = self.eligible or (None if self.lost_runs else self.submitted)
        return max(0, self.started - since) if since and self.started is not None else None

    @property
    def run(self) -> str:
        """Tells this run from any other, though ids are reused and jobs requeued."""
        return f"{self.raw_id}/{self.submitted or ''}/{self.started or ''}"

    def with_files_of(self, other: "Job") -> "Job":
        """PBS's accounting log names no output files, while qstat's record of the run does."""
        if not (self.ending and other.ending) or self.ending.output_path:
            return self
        files = {"output_path": other.ending.output_path, "error_path": other.ending.error_path}
        return replace(self, ending=replace(self.ending, **files))


class Usage(Struct, gc=False):
    """What a running job had used after `elapsed` seconds."""

    run: str
    elapsed: int
    cpu_used: float | None
    memory_used: int | None
    # As in Job.
    gpu_used: float | None = None
    gpu_idle_for: int | None = None
    gpu_memory_used: int | None = None
    gpu_busy: float | None = None
    gpu_is_idle: bool | None = None
    pieces: tuple[Job, ...] = ()

    def applied_to(self, job: Job) -> Job:
        return replace(
            job,
            cpu_used=self.cpu_used,
            memory_used=self.memory_used,
            sampled_at=self.elapsed,
            gpu_used=self.gpu_used,
            gpu_idle_for=self.gpu_idle_for,
            gpu_memory_used=self.gpu_memory_used,
            gpu_busy=self.gpu_busy,
            gpu_is_idle=self.gpu_is_idle,
            pieces=self.pieces,
        )


class Capacity(NamedTuple):
    allocated: int
    idle: int
    unavailable: int

    @classmethod
    def of(cls, total: int, allocated: int, usable: bool) -> "Capacity":
        """What is not allocated is idle on a usable node, and unavailable on any other."""
        free = max(0, total - allocated)
        return cls(allocated, free, 0) if usable else cls(allocated, 0, free)


class Node(Struct, gc=False):
    name: str
    state: str  # of NODE_STATES
    queues: tuple[str, ...] = ()
    cpus: Capacity | None = None
    memory: Capacity | None = None
    gpus: tuple[tuple[str, Capacity], ...] = ()
    reason: str = ""
    load: float | None = None
    unavailable_since: int | None = None
    reason_by: str = ""  # who took it out
    # Its vnodes, if they differ in their queues or only some are out; see node_parts.py.
    parts: tuple["Node", ...] = ()


class Outage(Struct, gc=False, kw_only=True):
    """A stretch in which a node was out of service, in one state for one reason."""

    node: str
    start: int
    end: int | None  # None while it lasts
    state: str  # down, drained or maintenance; saving power is no outage
    reason: str = ""
    reason_by: str = ""  # who took it out


class PastCapacity(NamedTuple):
    """For a stretch of time: the size of the whole cluster, or of a part that could run no job."""

    start: int
    end: int
    cpus: int
    gpus: int
    is_out: bool


class Share(Struct, gc=False):
    user: str
    account: str
    factor: float
    queue: str = ""  # where the association is bound to one


class Identity(Struct):
    name: str
    version: str


class Statistic(NamedTuple):
    """A figure about the scheduler's own health; its name ends in its unit."""

    name: str
    description: str
    label: str = ""  # if set, the figure is a mapping from this label's values to numbers
    is_counter: bool = False


class Selection(NamedTuple):
    """Which jobs are wanted; an empty set means any."""

    users: frozenset[str] = frozenset()
    accounts: frozenset[str] = frozenset()
    queues: frozenset[str] = frozenset()

    def matches(self, job: Job) -> bool:
        return (
            (not self.users or job.user in self.users)
            and (not self.accounts or job.account in self.accounts)
            and (not self.queues or job.queue in self.queues)
        )


class Request(NamedTuple):
    """What a job should ask for next time, in all; None leaves that part as it is."""

    cpus: int | None = None
    memory: int | None = None
    time_limit: int | None = None
    gpus: int | None = None
    nodes: int | None = None


class Edit(Struct, frozen=True):
    """How to change a job's script, where an option beside it might clash with one in it."""

    remove: tuple[str, ...]  # each of these options, if it is there: `--mem`
    add: str  # a whole line: `#SBATCH --mem=128M`


class Advice(NamedTuple):
    """A setting that makes figures incomplete, and what to do about it."""

    problem: str
    cure: str


class HiddenJobs(NamedTuple):
    """That the scheduler keeps other users' jobs from whoever runs its tools."""

    why: str  # a short sentence, without a full stop
    seen_user: str | None  # whose jobs it still shows; None if ssh or a wrapper decides that
    is_certain: bool = True  # False if that unknown user may have the right to see all


Record = TypeVar("Record")


def too_many_records() -> TooMuch:
    return TooMuch(f"more than the limit of {limits.MAX_RECORDS:,} records")


@dataclass(eq=False)
class Listing(Generic[Record]):
    """The records of one collection, with an account of what could not be read."""

    records: list[Record] = field(default_factory=list)
    queues: set[str] = field(default_factory=set)  # those known to exist, even if empty
    skipped: Counter[str] = field(default_factory=Counter)  # by a one-word reason
    first_problem: str = ""
    failures: list[str] = field(default_factory=list)  # parts that failed while others came

    def add(self, record: Record) -> None:
        if len(self.records) >= limits.MAX_RECORDS:
            raise too_many_records()
        self.records.append(record)

    def skip(self, reason: str, problem: object) -> None:
        self.skipped[reason] += 1
        self.first_problem = self.first_problem or str(problem)[:200]
        if self.skipped[reason] > limits.MAX_SKIPPED_RECORDS:
            raise CollectionError(
                f"more than {limits.MAX_SKIPPED_RECORDS:,} unreadable records: {self.first_problem}"
            )

    def add_skips_of(self, part: "Listing[Any]") -> None:
        self.skipped += part.skipped
        self.first_problem = self.first_problem or part.first_problem

    def checked(self) -> "Listing[Record]":
        """Output in which nothing could be read must not pass for an idle cluster."""
        if self.skipped and not self.records:
            raise Unreadable(f"no record could be read: {self.first_problem}")
        return self
