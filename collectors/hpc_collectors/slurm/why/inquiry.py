"""What is known of one waiting job. Each question goes to Slurm once, and only if it is needed."""

import time
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from typing import NamedTuple, TypeVar

from hpc_collectors import streams
from hpc_collectors.errors import CollectionError, NotApplicable, UnknownJob
from hpc_collectors.policies import Reservation
from hpc_collectors.records import Job, Listing, Node
from hpc_collectors.scheduler import Scheduler
from hpc_collectors.slurm import site
from hpc_collectors.slurm.hostlist import parse_hosts
from hpc_collectors.slurm.partitions import Partition, read_partitions
from hpc_collectors.slurm.resources import MIB
from hpc_collectors.slurm.runner import Runner
from hpc_collectors.slurm.table import Table
from hpc_collectors.slurm.values import NO_VALUE, parse_limit, parse_time
from hpc_collectors.slurm.why import words
from hpc_collectors.units import parse_count, parse_size

Answer = TypeVar("Answer")

FIELDS = (
    *("JobID", "tres-alloc", "MinTime", "PriorityLong", "StartTime", "EligibleTime"),
    *("Dependency", "ReqNodes"),
)


class Wish(NamedTuple):
    """The parts of a job's request that its record lacks."""

    resources: Mapping[str, int]  # by Slurm's names, with memory in bytes
    shortest_time: int | None  # --time-min, or else the time limit
    required_hosts: tuple[str, ...]
    dependency: str
    priority: int
    eligible: int | None
    forecast: int | None


class QosTerms(NamedTuple):
    """What changes the meaning of a QOS's limits."""

    flags: frozenset[str]
    scales_limits: bool  # through LimitFactor or UsageFactor


class Inquiry:
    def __init__(self, job: Job, scheduler: Scheduler, run: Runner) -> None:
        self.job = job
        self.scheduler = scheduler
        self.run = run
        self.now = int(time.time())
        self.queues = job.candidate_queues or (job.queue,)
        self.unknown: list[str] = []  # sentences on what Slurm would not tell
        table = Table(FIELDS)
        args = ["-a", "--local", "--noconvert", "-t", "all", "-j", job.raw_id]
        self.wish = run("squeue", [*args, *table.format_options()], partial(_wish, job, table))

    def ask(self, subject: str, question: Callable[[], Answer]) -> Answer | None:
        """The answer, or None with a note in `unknown`."""
        try:
            return question()
        except NotApplicable:
            self.unknown.append(f"Slurm does not show you {subject}.")
        except CollectionError as error:
            self.unknown.append(f"Could not read {subject}: {error}")
        return None

    @cached_property
    def settings(self) -> Mapping[str, str]:
        read = partial(self.run, "scontrol", ["show", "config"], site.parse_settings)
        return self.ask("its settings", read) or {}

    @cached_property
    def partitions(self) -> list[Partition]:
        """All in which the job waits, or none if any of them is unknown."""
        listing = self.ask("the partitions", partial(read_partitions, self.run)) or Listing()
        own = [partition for partition in listing.records if partition.name in self.queues]
        return own if len(own) == len(self.queues) else []

    @cached_property
    def nodes(self) -> list[Node]:
        """Those of the job's partitions."""
        listing = self.ask("the nodes", self.scheduler.nodes) or Listing()
        return [node for node in listing.records if not set(node.queues).isdisjoint(self.queues)]

    @cached_property
    def reservations(self) -> list[Reservation]:
        return (self.ask("the reservations", self.scheduler.reservations) or Listing()).records

    @cached_property
    def qos_terms(self) -> Mapping[str, QosTerms]:
        """By the name of each QOS; empty if slurmdbd does not say."""
        query = ["-n", "-P", "show", "qos", "format=Name,Flags,LimitFactor,UsageFactor"]
        read = partial(self.run, "sacctmgr", query, _qos_terms)
        return self.ask("the flags of each QOS", read) or {}

    @property
    def time_wanted(self) -> str:
        """The subject of a sentence on how long the job wants to run."""
        wanted = self.wish.shortest_time
        if wanted is None:
            return "Having no time limit, it"
        kind = "time limit" if wanted == self.job.time_limit else "minimum time"
        return f"Its {kind}, {words.clock(wanted)},"

    def advise(self, purpose: str, command: str) -> str:
        """The advice to run an scontrol command, in which `{}` stands for the job."""
        whole = " for the whole array" if self.job.array_id else ""
        return f"{purpose}{whole}, run: scontrol {command.format(self.job.array_id or self.job.id)}"

    def shorten(self, seconds: float) -> str:
        """The advice to make do with this time limit."""
        limit = words.clock(seconds // 60 * 60)
        # An update would also cut an array's running tasks, and would leave --time-min as it is.
        if self.job.array_id or self.wish.shortest_time != self.job.time_limit:
            return f"If {limit} is enough, submit it again with --time={limit}."
        return self.advise(f"If {limit} is enough", f"update JobId={{}} TimeLimit={limit}")


def _wish(job: Job, table: Table, chunks: Iterable[bytes]) -> Wish:
    rows = (dict(zip(FIELDS, cells, strict=True)) for cells in table.rows(chunks, Listing()))
    for row in rows:
        if row["JobID"] == job.raw_id:
            try:
                return Wish(
                    resources=_resources(row["tres-alloc"]),
                    shortest_time=parse_limit(row["MinTime"]) or job.time_limit,
                    required_hosts=parse_hosts(row["ReqNodes"]),
                    dependency="" if row["Dependency"] in NO_VALUE else row["Dependency"],
                    priority=parse_count(row["PriorityLong"]),
                    eligible=parse_time(row["EligibleTime"]),
                    forecast=parse_time(row["StartTime"]),
                )
            except ValueError as error:
                raise CollectionError(f"job {job.id}: {error}") from None
    raise UnknownJob(f"job {job.id} has left the queue")


def _resources(text: str) -> dict[str, int]:
    entries = (entry.rpartition("=") for entry in text.split(",") if "=" in entry)
    return {name: parse_size(size, MIB if name == "mem" else 1) for name, _, size in entries}


def _qos_terms(chunks: Iterable[bytes]) -> dict[str, QosTerms]:
    terms = {}
    for line in streams.lines(chunks):
        if line.count("|") == 3:
            name, flags, limit_factor, usage_factor = line.split("|")
            scales = not {limit_factor, usage_factor} <= {"", "1.000000"}
            terms[name] = QosTerms(frozenset(flags.split(",")), scales)
    return terms
