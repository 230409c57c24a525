"""What is known of one waiting job, or of one component of a heterogeneous job."""

import math
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from hpc_collectors import streams
from hpc_collectors.errors import CollectionError, NotApplicable, UnknownJob
from hpc_collectors.records import Gpus, Job
from hpc_collectors.slurm.hostlist import parse_hosts
from hpc_collectors.slurm.one_liners import fields_of
from hpc_collectors.slurm.partitions import Partition
from hpc_collectors.slurm.reservations import Booking
from hpc_collectors.slurm.resources import MIB, parse_gres
from hpc_collectors.slurm.values import NO_VALUE, parse_limit, parse_optional_count, parse_time
from hpc_collectors.slurm.why import words
from hpc_collectors.slurm.why.cluster import Cluster, Rival
from hpc_collectors.slurm.why.obstacle import Remedy
from hpc_collectors.units import parse_count, parse_size

_FIELDS = (
    *("JobID", "tres-alloc", "MinTime", "PriorityLong", "StartTime", "EligibleTime"),
    *("Dependency", "ReqNodes", "Feature", "QOS", "Reservation", "Licenses"),
    *("MinCpus", "MinMemory", "tres-per-node", "NumTasks", "OverSubscribe"),
)
_TIME_OPTION = re.compile(
    r"""\s(?:-t\s*|--time[=\s]+)["']?(?:(?P<days>\d{1,5})-)?(?P<clock>\d{1,9}(?::\d{1,9}){0,2})"""
)


class Wish(NamedTuple):
    """The parts of a job's request that its record lacks."""

    # By Slurm's names, with memory in bytes. It may be given more nodes and CPUs than these.
    resources: Mapping[str, int]
    cpus_per_node: int  # at the least
    memory_per_node: int | None  # at the least; 0 asks for all
    gpus_per_node: Gpus
    tasks: int | None
    oversubscribe: str  # before 26.05, NO stands for --exclusive
    shortest_time: int | None  # --time-min, or else the time limit
    required_hosts: tuple[str, ...]
    constraint: str
    qos_names: tuple[str, ...]  # it may run in any one of these
    reservations: tuple[str, ...]  # likewise
    licenses: str
    dependency: str
    priority: int
    eligible: int | None
    forecast: int | None


class Inquiry:
    def __init__(self, job: Job, cluster: Cluster) -> None:
        self.job = job
        self.cluster = cluster
        self.components = [self]  # of a heterogeneous job, all that wait
        self.queues = job.candidate_queues or (job.queue,)
        rows = cluster.rows("squeue", ["--noconvert", "-t", "all", "-j", job.raw_id], _FIELDS)
        row = next((row for row in rows if row["JobID"] == job.raw_id), None)
        if not row:
            raise UnknownJob(f"job {job.id} has left the queue")
        try:
            self.wish = _wish(job, {k: "" if v in NO_VALUE else v for k, v in row.items()})
        except ValueError as error:
            raise CollectionError(f"job {job.id}: {error}") from None

    @classmethod
    def of_components(cls, job: Job, cluster: Cluster) -> list["Inquiry"]:
        """One for a job, or one for each component of the heterogeneous job that it is part of."""
        leader, is_component, _ = job.id.partition("+")
        parts = cluster.parts_of(leader) if is_component else []
        waiting = sorted((p for p in parts if p.state == "pending"), key=lambda p: int(p.raw_id))
        inquiries = [cls(part, cluster) for part in waiting or [job]]
        for inquiry in inquiries:
            inquiry.components = inquiries
        return inquiries

    @cached_property
    def partitions(self) -> list[Partition]:
        """All in which the job waits, or none if any of them is unknown."""
        own = [partition for partition in self.cluster.partitions if partition.name in self.queues]
        return own if len(own) == len(self.queues) else []

    @property
    def has_choices(self) -> bool:
        """Whether it waits in several partitions or QOS. Slurm's reason is then that of one."""
        return bool(self.queues[1:] or self.wish.qos_names[1:])

    @property
    def has_siblings(self) -> bool:
        """Whether another cluster of a federation may run it."""
        return "," in self._shown.get("FedViableSiblings", "")

    @property
    def is_cron(self) -> bool:
        return "CrontabSpec" in self._shown or self._shown.get("CronJob") == "Yes"

    @property
    def takes_whole_nodes(self) -> bool:
        forced = bool(self.partitions) and all(p.gives_whole_nodes for p in self.partitions)
        if self.cluster.settings.get("SLURM_VERSION", "26") < "26":
            return forced or self.wish.oversubscribe == "NO"
        return forced or self._shown.get("Exclusive") == "NODE"

    @cached_property
    def excluded_hosts(self) -> frozenset[str]:
        with suppress(ValueError):
            return frozenset(parse_hosts(self._shown.get("ExcNodeList", "")))
        return frozenset()

    @cached_property
    def most_nodes(self) -> int:
        """Over how many it may be spread. Without -N, each task may have its own."""
        job, wish = self.job, self.wish
        most = self._shown.get("NumNodes", "").partition("-")[2]
        spread = int(most) if most.isdecimal() else wish.tasks or 1
        return max(job.nodes or 1, spread)

    @cached_property
    def time_may_be_exempt(self) -> bool:
        """Whether its time limit may be longer than the one it was submitted with.

        Only an administrator can raise it, and then no limit on time binds the job any more.
        """
        job, run = self.job, self.cluster.run
        submitted = script = ""
        with suppress(CollectionError, NotApplicable):
            query = ["-XnP", "--local", "-j", job.raw_id, "-o", "SubmitLine"]
            submitted = run("sacct", query, streams.text).partition(" --wrap")[0].strip()
        if not _TIME_OPTION.search(submitted):
            with suppress(CollectionError):  # only its owner may read it
                script = run("scontrol", ["write", "batch_script", job.raw_id, "-"], streams.text)
        options = [submitted, *(line for line in script.splitlines() if line.startswith("#SBATCH"))]
        asked = [_seconds(*time) for time in _TIME_OPTION.findall("\n".join(options))]
        # The last option wins, unless it may be another component's.
        asked = asked if self.components[1:] else asked[-1:]
        # Slurm rounds up to whole minutes.
        return bool(submitted or script) and min(asked, default=0) + 60 <= (job.time_limit or 0)

    def rivals_in(self, queue: str) -> list[Rival] | None:
        """The other jobs that wait there, a heterogeneous one once; None if unknown."""
        rivals = self.cluster.rivals_in(queue)
        by_job = {rival.id.partition("+")[0]: rival for rival in rivals or ()}
        by_job.pop(self.job.id.partition("+")[0], None)
        return rivals and [r for r in by_job.values() if r.raw_id != int(self.job.raw_id)]

    def bookings_within(self, seconds: int | None) -> list[Booking]:
        """The reservations, but for its own, that a run this long would meet if it began now."""
        return [
            booking
            for booking in self.cluster.bookings
            if booking.reservation.name not in self.wish.reservations
            and (not seconds or booking.reservation.start < self.cluster.now + seconds)
        ]

    def time_wanted(self, seconds: int | None) -> str:
        """The subject of a sentence on how long the job wants to run."""
        if seconds is None:
            return "Having no time limit, it"
        kind = "time limit" if seconds == self.job.time_limit else "minimum time"
        return f"Its {kind}, {words.clock(seconds)},"

    def shorten(self, seconds: float) -> Remedy:
        """The advice to make do with this time limit."""
        seconds = int(seconds // 60 * 60)
        # Components run side by side, so all are cut. But an owner cannot raise a time limit.
        is_for_all = all((each.job.time_limit or math.inf) > seconds for each in self.components)
        command = f"update JobId={{}} TimeLimit={words.clock(seconds)}"
        if any(
            each.job.time_limit != each.wish.shortest_time
            and (each.wish.shortest_time or 0) > seconds
            for each in (self.components if is_for_all else [self])
        ):
            command += f" TimeMin={words.clock(seconds)}"
        return Remedy(f"If {words.clock(seconds)} is enough", command, is_for_all, seconds)

    @cached_property
    def _shown(self) -> Mapping[str, str]:
        """scontrol's record, for the little that squeue does not tell in every release."""
        with suppress(CollectionError):
            text = self.cluster.run(
                "scontrol", ["-o", "show", "job", self.job.raw_id], streams.text
            )
            for line in text.replace(f" JobName={self.job.name} ", " ").splitlines():
                if line.startswith(f"JobId={self.job.raw_id} "):
                    return fields_of(line)
        return {}


def _wish(job: Job, row: Mapping[str, str]) -> Wish:
    return Wish(
        resources=_resources(row["tres-alloc"]),
        cpus_per_node=parse_optional_count(row["MinCpus"]) or 1,
        memory_per_node=parse_size(row["MinMemory"], MIB) if row["MinMemory"] else None,
        gpus_per_node=parse_gres(row["tres-per-node"]),
        tasks=parse_optional_count(row["NumTasks"]),
        oversubscribe=row["OverSubscribe"],
        shortest_time=parse_limit(row["MinTime"]) or job.time_limit,
        required_hosts=parse_hosts(row["ReqNodes"]),
        constraint=row["Feature"],
        qos_names=tuple(row["QOS"].split(",")),
        reservations=tuple(filter(None, row["Reservation"].split(","))),
        licenses=row["Licenses"],
        dependency=row["Dependency"],
        priority=parse_count(row["PriorityLong"]),
        eligible=parse_time(row["EligibleTime"]),
        forecast=parse_time(row["StartTime"]),
    )


def _resources(text: str) -> dict[str, int]:
    entries = (entry.rpartition("=") for entry in text.split(",") if "=" in entry)
    return {name: parse_size(size, MIB if name == "mem" else 1) for name, _, size in entries}


def _seconds(days: str, clock: str) -> int:
    """Of sbatch's --time, whose first number is minutes unless it has days or three numbers."""
    numbers = [int(number) for number in clock.split(":")]
    units = (3600, 60, 1) if days or len(numbers) == 3 else (60, 1)
    return int(days or 0) * 86400 + sum(n * unit for n, unit in zip(numbers, units, strict=False))
