"""Turns oarstat's entries into job records."""

import re
from collections.abc import Iterable
from functools import lru_cache
from sys import intern

from hpc_collectors.oar import states
from hpc_collectors.oar.ending import read_ending
from hpc_collectors.oar.entry import Entry
from hpc_collectors.oar.holdings import Holding
from hpc_collectors.oar.request import (
    asks_for_other_types,
    read_karma,
    read_oarsub_line,
    read_request,
    read_summary,
)
from hpc_collectors.records import WAITING_STATES, Job, Listing, untyped_gpus

_KIND = re.compile(r"\w+", re.ASCII)


class JobReader:
    """Reads one listing. `now` also stands for the end of a job for which OAR gives none."""

    def __init__(self, gpu_property: str, now: int) -> None:
        self.listing: Listing[Job] = Listing()
        self.holdings: list[Holding] = []  # only oarnodes can tell what their resources are
        self._arrays: set[str] = set()
        self._reserved_containers: set[str] = set()
        self._inner: list[tuple[Job, str]] = []
        self._dependent: list[tuple[Job, tuple[int, ...]]] = []
        self._gpu_property = gpu_property
        self._gpu_filter = re.compile(rf"\b{gpu_property}\s+is\s+not\s+null\b", re.IGNORECASE)
        self._now = now

    def read(self, entries: Iterable[tuple[str, Entry]]) -> "JobReader":
        for key, entry in entries:
            user, queue = entry.owner or entry.user, entry.queue or entry.queue_name
            if key.isdecimal() and user and queue:
                self.listing.add(self._job(key, intern(user), intern(queue), entry))
            else:
                self.listing.skip("incomplete", f"job {key!r} has no id, owner or queue")
        for job in self.listing.records if self._arrays else ():
            if job.id in self._arrays:
                job.array_id = job.id
        for job, container in self._inner:
            if container in self._reserved_containers:
                job.reservation = container
        return self

    def mark_dependent(self, whole_queue: bool) -> None:
        """OAR goes on listing a dependency that is met, which only the whole queue shows."""
        active = {job.id for job in self.listing.records} if self._dependent else set()
        for job, required in self._dependent:
            if ids := [id_ for id_ in map(str, required) if id_ in active or not whole_queue]:
                job.reason, job.eligible = "Dependency", None
                job.reason_text = f"runs after job {', '.join(ids)}"

    def _job(self, key: str, user: str, queue: str, entry: Entry) -> Job:
        name = "" if entry.name is None else str(entry.name)
        project = "" if entry.project is None else intern(str(entry.project))
        message = entry.message or ""
        summary = read_summary(message)
        if entry.wanted_resources:
            shape, limit = read_request(entry.wanted_resources, entry.walltime, self._gpu_property)
        else:
            shape, limit = read_oarsub_line(entry.initial_request or "", self._gpu_property)
            limit = entry.walltime or (summary and summary[1]) or limit
        ids = entry.resource_ids() if entry.assigned_resources or entry.reserved_resources else ()
        resources = len(ids) or len(entry.reserved_resources) or (summary and summary[0])
        if asks_for_other_types(entry.wanted_resources or entry.initial_request or ""):
            cpus = shape.cores
        else:
            cpus = resources = shape.cores if resources is None else resources
        gpus = shape.gpus
        if gpus is None and self._asks_for_gpu_cores(entry):
            gpus = cpus
        submitted = entry.submissionTime or entry.submission_time or None
        hosts = entry.hosts() if entry.assigned_resources else ()
        job = Job(
            id=key,
            raw_id=key,
            user=user,
            account=project,
            queue=queue,
            state=states.ACTIVE.get(entry.state, "unknown"),
            name=name,
            cpus=cpus,
            resources=resources,
            hosts=hosts,
            nodes=len(hosts) or shape.nodes,
            gpus=untyped_gpus(gpus) if gpus else (),
            submitted=submitted,
            eligible=submitted,
            elapsed=0,
            time_limit=limit or (summary[1] if summary else None),
            karma=read_karma(message, name, project) if summary else None,
            interactive=(entry.jobType or entry.type) == "INTERACTIVE",
            kinds=_kinds(entry.types) if entry.types else (),
        )
        if job.karma is None:
            job.karma = entry.last_karma
        if ids:
            self.holdings.append(Holding(job, ids, entry.types))
        self._note_relatives(job, entry)
        if job.state in WAITING_STATES:
            self._wait(job, entry, "" if summary else message)
        else:
            self._run(job, entry)
        for event in entry.events:
            # Before the start, this event is the release from a hold.
            if (
                event.type == "RESUME_JOB"
                and job.eligible
                and event.date <= (job.started or event.date)
            ):
                job.eligible = max(job.eligible, event.date)
        return job

    def _note_relatives(self, job: Job, entry: Entry) -> None:
        """Every job is the first task of an array to OAR, so only a later task proves one.

        The oarsub line does too, but OAR 2 shows that to the job's owner alone.
        """
        is_task = (entry.array_index or 0) > 1 or " --array" in (entry.initial_request or "")
        if entry.array_id and is_task:
            job.array_id = intern(str(entry.array_id))
            self._arrays.add(job.array_id)
        if entry.reservation == "Scheduled":
            if "container" in job.kinds:  # it is used by the jobs inside it, not by itself
                self._reserved_containers.add(job.id)
            else:
                job.reservation = job.id
        elif entry.types and (container := entry.container()):
            self._inner.append((job, container))

    def _asks_for_gpu_cores(self, entry: Entry) -> bool:
        filters = f"{entry.properties} {entry.wanted_resources}".lower()
        return "null" in filters and bool(self._gpu_filter.search(filters))

    def _wait(self, job: Job, entry: Entry, prose: str) -> None:
        job.reason, job.reason_text = states.why_waiting(entry, prose)
        if job.reason not in ("Resources", "Priority", "Limit", "Other"):
            job.eligible = None
        elif entry.dependencies:
            self._dependent.append((job, entry.dependencies))

    def _run(self, job: Job, entry: Entry) -> None:
        start = entry.startTime or entry.start_time
        stop = entry.stopTime or entry.stop_time
        # A deleted reservation keeps its planned start, and gets that as its stop time too.
        ran = entry.assigned_resources or entry.assigned_moldable_job
        if start and (ran or job.state in ("running", "suspended")):
            job.started = start
            job.elapsed = max(0, (stop or self._now) - start)
            job.booting = entry.state in states.STARTING
        if entry.reservation == "Scheduled":
            job.eligible = job.started
        if entry.state in states.FINAL:
            out_of_time = bool(job.time_limit and job.elapsed and job.elapsed >= job.time_limit)
            job.state = states.how_ended(entry, out_of_time)
            if job.started and stop:
                job.ended = stop
            else:
                job.ended = max((event.date for event in entry.events), default=self._now)
            job.ending = read_ending(entry, job)


@lru_cache(maxsize=1024)
def _kinds(types: tuple[str, ...]) -> tuple[str, ...]:
    """`inner` for `inner=17`: a type's value would make a new label for every job."""
    return tuple(sorted({match[0] for match in map(_KIND.match, types) if match}))
