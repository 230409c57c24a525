"""What is known of the cluster. Each question goes to Slurm once, and only if it is needed."""

import math
import time
from collections.abc import Callable, Iterable, Mapping
from functools import cache, cached_property, partial
from typing import NamedTuple, TypeVar

from hpc_collectors import streams
from hpc_collectors.errors import CollectionError, NotApplicable
from hpc_collectors.records import Listing, Node
from hpc_collectors.scheduler import Scheduler
from hpc_collectors.slurm import assoc_mgr, licenses, site, values
from hpc_collectors.slurm.access import refusal_means_hidden
from hpc_collectors.slurm.hostlist import parse_hosts
from hpc_collectors.slurm.partitions import Partition, read_partitions
from hpc_collectors.slurm.reservations import Booking, parse_bookings
from hpc_collectors.slurm.runner import Runner
from hpc_collectors.slurm.table import Table
from hpc_collectors.units import parse_count

Answer = TypeVar("Answer")

# The reasons of a job that lacks nothing but its turn.
COMPETING = ("Priority", "Resources", "None")
_RIVAL_FIELDS = (
    *("JobID", "JobArrayID", "PriorityLong", "Reason", "State", "Partition"),
    *("ReqNodes", "NumNodes"),
)
_FAULTY = ("down", "drained", "draining")


class QosTerms(NamedTuple):
    """What changes the meaning of a QOS's limits."""

    flags: frozenset[str]
    scales_limits: bool  # through LimitFactor or UsageFactor, or as percentages


class Rival(NamedTuple):
    """A waiting job that is not held, deferred or dependent."""

    raw_id: int
    id: str
    priority: int
    tasks: int  # that may start at once
    can_start: bool  # it lacks nothing but its turn


class Cluster:
    def __init__(self, scheduler: Scheduler, run: Runner) -> None:
        self.scheduler = scheduler
        self.run = run
        self.now = int(time.time())
        self.unknown: list[str] = []  # sentences on what Slurm would not tell
        self.parts_of = cache(scheduler.job)
        self.rivals_in = cache(self._rivals_in)
        self.holders_for = cache(self._holders_for)

    def ask(self, subject: str, question: Callable[[], Answer]) -> Answer | None:
        """The answer, or None with a note in `unknown`."""
        try:
            return question()
        except NotApplicable:
            self.unknown.append(f"Slurm does not show you {subject}.")
        except (CollectionError, ValueError) as error:
            self.unknown.append(f"Could not read {subject}: {error}")
        return None

    def rows(self, tool: str, args: Iterable[str], fields: tuple[str, ...]) -> list[dict[str, str]]:
        """Of squeue or sinfo, each by the names of its fields."""
        table = Table(fields)

        def parse(chunks: Iterable[bytes]) -> list[dict[str, str]]:
            return [dict(zip(fields, row, strict=True)) for row in table.rows(chunks, Listing())]

        return self.run(tool, ["-a", "--local", *args, *table.format_options()], parse)

    @cached_property
    def settings(self) -> Mapping[str, str]:
        read = partial(self.run, "scontrol", ["show", "config"], site.parse_settings)
        return self.ask("its settings", read) or {}

    @cached_property
    def partitions(self) -> list[Partition]:
        return (self.ask("the partitions", partial(read_partitions, self.run)) or Listing()).records

    @cached_property
    def nodes(self) -> list[Node]:
        return (self.ask("the nodes", self.scheduler.nodes) or Listing()).records

    @cached_property
    def out_of_service(self) -> frozenset[str]:
        """The names of the nodes that are out with no end in sight."""
        booked = {host for b in self.bookings if b.is_active for host in b.reservation.hosts}
        return frozenset(
            node.name
            for node in self.nodes
            if node.state in _FAULTY or (node.state == "maintenance" and node.name not in booked)
        )

    @cached_property
    def features(self) -> Mapping[str, frozenset[str]]:
        """By node."""
        read = partial(self.rows, "sinfo", ["-N"], ("NodeList", "Features"))
        rows = self.ask("the nodes' features", read) or []
        return {row["NodeList"]: frozenset(row["Features"].split(",")) for row in rows}

    @cached_property
    def bookings(self) -> list[Booking]:
        """The reservations that have not ended, by their start."""

        def read() -> list[Booking]:
            if site.has_word(self.settings, "PrivateData", "reservations"):
                self.scheduler.reservations()  # raises if they are hidden from us
            return self.run("scontrol", ["-o", "show", "reservation"], parse_bookings).records

        found = self.ask("the reservations", read) or []
        left = (b for b in found if b.reservation.end is None or b.reservation.end > self.now)
        return sorted(left, key=lambda booking: booking.reservation.start)

    @cached_property
    def license_pools(self) -> list[licenses.Pool]:
        read = partial(self.run, "scontrol", licenses.QUERY, licenses.parse_pools)
        return (self.ask("the licences", read) or Listing()).records

    @cached_property
    def qos_terms(self) -> Mapping[str, QosTerms]:
        """By the name of each QOS; empty if slurmdbd does not say."""
        query = ["-n", "-P", "show", "qos", "format=Name,Flags,LimitFactor,UsageFactor"]
        read = partial(self.run, "sacctmgr", query, _qos_terms)
        return self.ask("the flags of each QOS", read) or {}

    def _holders_for(self, user: str) -> list[assoc_mgr.Holder]:
        """Every account and QOS, with this user's own entries."""

        def parse(chunks: Iterable[bytes]) -> list[assoc_mgr.Holder]:
            holders = assoc_mgr.parse_holders(chunks, Listing())
            own = (holder for holder in holders if holder.user in ("", user))
            return [
                holder for holder in own if list(holder.amounts()) or holder.user or not holder.qos
            ]

        def read() -> list[assoc_mgr.Holder]:
            with refusal_means_hidden(assoc_mgr.HIDDEN):
                return self.run("scontrol", [*assoc_mgr.QUERY, f"users={user}"], parse)

        return self.ask("the limits", read) or []

    def _rivals_in(self, queue: str) -> list[Rival] | None:
        def read() -> list[Rival]:
            rows = self.rows("squeue", ["-t", "PD", f"--partition={queue}"], _RIVAL_FIELDS)
            own = {node.name for node in self.nodes if queue in node.queues}
            usable = len(own - self.out_of_service) if own else math.inf
            return [
                self._rival(row, usable)
                for row in rows
                if row["State"] == "PENDING"
                and queue in row["Partition"].split(",")
                and values.parse_reason(row["Reason"]) not in values.NOT_ELIGIBLE
            ]

        return self.ask("the queue", read)

    def _rival(self, row: Mapping[str, str], usable_nodes: float) -> Rival:
        job_id, reason = row["JobArrayID"], row["Reason"]
        tasks = values.count_tasks(job_id) if "[" in job_id else 1
        throttle = job_id.partition("%")[2].removesuffix("]")
        # Slurm has one sentence for nodes that are out and nodes that another partition takes.
        competes = values.parse_reason(reason) in COMPETING or reason.startswith(
            "Nodes required for"
        )
        return Rival(
            raw_id=parse_count(row["JobID"]),
            id=job_id,
            priority=parse_count(row["PriorityLong"]),
            tasks=min(tasks, parse_count(throttle)) if throttle else tasks,
            can_start=competes
            and (values.parse_optional_count(row["NumNodes"]) or 1) <= usable_nodes
            and self.out_of_service.isdisjoint(parse_hosts(row["ReqNodes"])),
        )


def _qos_terms(chunks: Iterable[bytes]) -> dict[str, QosTerms]:
    terms = {}
    for line in streams.lines(chunks):
        if line.count("|") == 3:
            name, listed, limit_factor, usage_factor = line.split("|")
            flags = frozenset(listed.split(","))
            has_factor = not {limit_factor, usage_factor} <= {"", "1.000000"}
            terms[name] = QosTerms(flags, has_factor or "Relative" in flags)
    return terms
