"""Turns oarstat's entries into job records."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import chain
from sys import intern

from msgspec.structs import replace

from hpc_collectors import streams
from hpc_collectors.oar import states
from hpc_collectors.oar.ending import read_ending
from hpc_collectors.oar.entry import Entry
from hpc_collectors.oar.holdings import Holding
from hpc_collectors.oar.options import request_form
from hpc_collectors.oar.request import (
    asks_for_other_types,
    is_summary,
    read_karma,
    read_oarsub_line,
    read_request,
    read_summary,
)
from hpc_collectors.packed import packed_like
from hpc_collectors.records import WAITING_STATES, Job, Listing, untyped_gpus
from hpc_collectors.reuse import Known, Reading

_KIND = re.compile(r"\w+", re.ASCII)
_ELIGIBLE = ("Resources", "Priority", "Limit", "Other")  # the reasons of jobs that may start


class JobReader:
    """Reads one listing. `now` also stands for the end of a job for which OAR gives none.

    Listings with the same `known` share records, so each is copied before it is changed.
    """

    def __init__(self, gpu_property: str, now: int, known: Known[Job] | None = None) -> None:
        self.listing: Listing[Job] = Listing()
        self._jobs = self.listing.records  # those that are not packed
        self._reading = Reading(self.listing, known)
        self._reuses = known is not None
        self.holdings: list[Holding] = []  # only oarnodes can tell what their resources are
        self._arrays: set[str] = set()
        self._reserved_containers: set[str] = set()
        # By their place in `_jobs`.
        self._inner: dict[int, str] = {}
        self._dependent: dict[int, tuple[int, ...]] = {}
        self._owned: set[int] = set()
        self._gpu_property = gpu_property
        self._gpu_filter = re.compile(rf"\b{gpu_property}\s+is\s+not\s+null\b", re.IGNORECASE)
        self._now = now

    def read(self, entries: Iterable[tuple[str, Entry]]) -> "JobReader":
        for key, entry in streams.limited(entries, "records"):
            user, queue = entry.owner or entry.user, entry.queue or entry.queue_name
            if not (key.isdecimal() and user and queue):
                self.listing.skip("incomplete", f"job {key!r} has no id, owner or queue")
                continue
            self.listing.queues.add(queue)
            if self._reuses and not entry.reserved_resources:
                self._reuse(key, user, queue, entry)
            else:
                self._add(self._job(key, user, queue, entry), entry)
        self._reading.unpack(self._arrays)
        self._reading.finish()
        for place, job in enumerate(self._jobs if self._arrays else ()):
            if job.id in self._arrays and job.array_id != job.id:
                self._own(place).array_id = job.id
        for place, container in self._inner.items():
            if container in self._reserved_containers:
                self._own(place).reservation = container
        return self

    def mark_dependent(self, whole_queue: bool) -> None:
        """OAR goes on listing a dependency that is met, which only the whole queue shows."""
        awaited = map(str, chain.from_iterable(self._dependent.values()))
        jobs = chain(self._jobs, packed_like(self.listing.records, awaited))
        active = {job.id for job in jobs} if self._dependent else set()
        for place, required in self._dependent.items():
            if ids := [id_ for id_ in map(str, required) if id_ in active or not whole_queue]:
                job = self._own(place)
                job.reason, job.eligible = "Dependency", None
                job.reason_text = f"runs after job {', '.join(ids)}"

    def _own(self, place: int) -> Job:
        """The record at this place, as one that no other listing has."""
        if place not in self._owned:
            self._owned.add(place)
            self._jobs[place] = replace(self._jobs[place])
        return self._jobs[place]

    def _reuse(self, key: str, user: str, queue: str, entry: Entry) -> None:
        reading, fingerprint = self._reading, entry.fingerprint(key)
        is_planned = entry.scheduledStart or entry.scheduled_start
        if not is_planned and reading.relist(fingerprint):
            return
        job = reading.before.get(fingerprint)
        job = (job and _renewed(job, entry)) or self._job(key, user, queue, entry)
        if not is_planned and _waits_alone(job, entry):
            reading.add_waiting(fingerprint, job)
        else:
            reading.seen[fingerprint] = job
            self._add(job, entry)

    def _add(self, job: Job, entry: Entry) -> None:
        """Lists the job, and notes what only the whole listing or the resources can settle."""
        place = len(self._jobs)
        self.listing.add(job)
        if job.started and job.ended is None:
            self._own(place).elapsed = self._elapsed(job.started, entry)
        if (entry.assigned_resources or entry.reserved_resources) and (ids := entry.resource_ids()):
            self.holdings.append(Holding(self._own(place), ids, entry.types))
        if job.array_id:
            self._arrays.add(job.array_id)
        if entry.dependencies and job.reason in _ELIGIBLE:
            self._dependent[place] = entry.dependencies
        if entry.reservation == "Scheduled":
            if "container" in job.kinds:
                self._reserved_containers.add(job.id)
        elif "inner" in job.kinds and (container := entry.container()):
            self._inner[place] = container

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
            user=intern(user),
            account=project,
            queue=intern(queue),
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
        _mark_relatives(job, entry)
        if job.state in WAITING_STATES:
            job.reason, job.reason_text = _why_waiting(entry)
            if job.reason not in _ELIGIBLE:
                job.eligible = None
        else:
            self._run(job, entry)
            job.request_form = request_form(entry, self._gpu_property)
        for event in entry.events:
            # Before the start, this event is the release from a hold.
            if (
                event.type == "RESUME_JOB"
                and job.eligible
                and event.date <= (job.started or event.date)
            ):
                job.eligible = max(job.eligible, event.date)
        return job

    def _asks_for_gpu_cores(self, entry: Entry) -> bool:
        filters = f"{entry.properties} {entry.wanted_resources}".lower()
        return "null" in filters and bool(self._gpu_filter.search(filters))

    def _elapsed(self, start: int, entry: Entry) -> int:
        return max(0, (entry.stopTime or entry.stop_time or self._now) - start)

    def _run(self, job: Job, entry: Entry) -> None:
        start = entry.startTime or entry.start_time
        stop = entry.stopTime or entry.stop_time
        # A deleted reservation keeps its planned start, and gets that as its stop time too.
        ran = entry.assigned_resources or entry.assigned_moldable_job
        if start and (ran or job.state in ("running", "suspended")):
            job.started = start
            job.elapsed = self._elapsed(start, entry)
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


def _renewed(job: Job, entry: Entry) -> Job | None:
    """Up to date with its planned start; None if it has to be read anew."""
    if job.state not in WAITING_STATES:
        return job if job.ended is None else None
    reason, text = _why_waiting(entry)
    if reason != job.reason:
        return None
    return job if text == job.reason_text else replace(job, reason_text=text)


def _waits_alone(job: Job, entry: Entry) -> bool:
    """Whether it waits, and `_add` would find nothing to note."""
    return job.state in WAITING_STATES and not (
        job.array_id
        or entry.assigned_resources
        or entry.reservation == "Scheduled"
        or "inner" in job.kinds
        or (entry.dependencies and job.reason in _ELIGIBLE)
    )


def _why_waiting(entry: Entry) -> tuple[str, str]:
    message = entry.message or ""
    return states.why_waiting(entry, "" if is_summary(message) else message)


def _mark_relatives(job: Job, entry: Entry) -> None:
    """Every job is the first task of an array to OAR, so only a later task proves one.

    The oarsub line does too, but OAR 2 shows that to the job's owner alone.
    """
    is_task = (entry.array_index or 0) > 1 or " --array" in (entry.initial_request or "")
    if entry.array_id and is_task:
        job.array_id = intern(str(entry.array_id))
    # A container is used by the jobs inside it, not by itself.
    if entry.reservation == "Scheduled" and "container" not in job.kinds:
        job.reservation = job.id


@lru_cache(maxsize=1024)
def _kinds(types: tuple[str, ...]) -> tuple[str, ...]:
    """`inner` for `inner=17`: a type's value would make a new label for every job."""
    return tuple(sorted({match[0] for match in map(_KIND.match, types) if match}))
