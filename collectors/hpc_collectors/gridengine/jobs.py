"""Parses `qstat -f -xml -ext -urg -r`: the queue instances with their jobs, then those that wait.

Without `-f`, qstat shows only a parallel job's first host, and only the CPU time used there.
"""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from functools import lru_cache
from sys import intern
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from hpc_collectors import streams
from hpc_collectors.gridengine import markup, requests, values
from hpc_collectors.gridengine.requests import Asked
from hpc_collectors.gridengine.site import Site
from hpc_collectors.records import Job, Listing
from hpc_collectors.reuse import Known, Reading
from hpc_collectors.units import parse_count

_FIELD = re.compile(
    r"<(JB_job_number|JB_name|JB_owner|JB_project|state|JAT_start_time|J[BAT]+_submission_time"
    r"|cpu_usage|slots|tasks)>([^<]*)</"
)
# These repeat a job's whole CPU time at its first queue instance, and part of it at the others.
_REPEAT_CPU_TIME = ("OCS", "GCS")


class Instance(NamedTuple):
    """A queue on one host."""

    queue: str
    host: str
    reserved: int  # slots, by advance reservations
    message: str  # why it is in error, or the alarm that it is in
    gpus_left: float | None  # where the GPUs are the queue's rather than the host's


class Seat(NamedTuple):
    """The slots that a job holds in one queue instance."""

    instance: Instance
    slots: int
    job: Job
    is_alone: bool  # no other job may run in that instance


class Options(NamedTuple):
    asked: Asked
    granted_slots: int | None
    queues: tuple[str, ...]
    places: tuple[str, ...]  # what `-q` was given: patterns of queues, perhaps with hosts
    waits_for: tuple[str, ...]
    waits_by_task: bool  # -hold_jid_ad
    had_dependency: bool


class Listed(Struct, gc=False):
    """A waiting job, or what a started one has in one queue instance."""

    job: Job
    slots: int
    is_alone: bool


@dataclass
class Occupancy:
    jobs: Listing[Job] = field(default_factory=Listing)
    instances: list[Instance] = field(default_factory=list)
    seats: list[Seat] = field(default_factory=list)
    # By their place in `jobs`, those whose reason only the scheduler's messages tell.
    queued: dict[int, Listed] = field(default_factory=dict)
    has_reruns: bool = False  # some job has run before
    options: Options | None = None  # of the one job that is wanted


def parse_jobs(
    chunks: Iterable[bytes],
    site: Site,
    now: int,
    only: str = "",
    known: Known[Listed] | None = None,
) -> Occupancy:
    """`only` is a job number, if the others are not wanted.

    Listings with the same `known` share the records of waiting jobs, so copy one to change it.
    """
    found = Occupancy()
    reading = Reading(found.jobs, known)
    found.jobs.queues.update(site.queues)
    started: dict[str, Job] = {}
    instance = None
    for piece in streams.limited(markup.pieces(chunks, "job_list", "job_info"), "records"):
        before, is_job, text = piece.partition("<job_list")
        for heading in before.split("<Queue-List>")[1:]:
            found.instances.append(instance := _instance(heading))
            found.jobs.queues.add(instance.queue)
            site.note_queue(instance.queue)
        if "</queue_info>" in before:
            instance = None
        if not is_job:
            continue
        head, _, tail = text.partition("</full_job_name>")
        fields = dict(_FIELD.findall(head))
        if only and fields.get("JB_job_number") != only:
            continue
        cpu, asked = fields.pop("cpu_usage", None), tail or head
        key = hash((site.fingerprint, instance and instance[:2], asked, *fields, *fields.values()))
        try:
            listed = reading.before.get(key) or _listed(fields, asked, instance, site)
        except (KeyError, ValueError) as error:
            problem = f"it has no {error}" if isinstance(error, KeyError) else error
            found.jobs.skip("malformed", f"job {fields.get('JB_job_number', '?')}: {problem}")
            continue
        if known:
            reading.seen[key] = listed
        found.has_reruns |= "R" in fields["state"]
        found.options = _options(asked, site) if only else None
        if not instance:
            if listed.job.state == "pending" and "E" not in fields["state"]:
                found.queued[len(found.jobs.records)] = listed
            found.jobs.add(listed.job)
            continue
        part = _with_use(listed.job, cpu, now, site)
        first = started.setdefault(part.id, part)
        if first is part:
            found.jobs.add(part)
        else:
            _add_part(first, part, _options(asked, site), site)
        found.seats.append(Seat(instance, listed.slots, first, listed.is_alone))
    reading.finish()
    return found


def _listed(fields: Mapping[str, str], asked: str, at: Instance | None, site: Site) -> Listed:
    job, options = _job(fields), _options(asked, site)
    listed = Listed(job, job.cpus or 0, bool(at and requests.exclusive_rights(site, options.asked)))
    if at:
        _run(job, fields, options, at)
        site.environment(options.asked.environment)  # notes one that is new
    else:
        _wait(job, fields, options, site)
    _fill_in(job, options, site)
    return listed


def _instance(text: str) -> Instance:
    fields = markup.leaves(text)
    queue, _, host = fields.get("name", "").partition("@")
    left = re.search(r'<resource [^<>]*type="qc">([^<]*)<', text)
    return Instance(
        queue=intern(queue),
        host=intern(host),
        reserved=int(values.finite(fields.get("slots_resv")) or 0),
        message=markup.unescape(fields.get("message") or fields.get("load-alarm-reason", "")),
        gpus_left=values.finite(left[1]) if left else None,
    )


def _job(fields: Mapping[str, str]) -> Job:
    number, tasks = str(parse_count(fields["JB_job_number"])), fields.get("tasks")
    job_id = f"{number}.{tasks}" if tasks else number
    name = markup.unescape(fields.get("JB_name", ""))
    return Job(
        id=job_id,
        raw_id=job_id,
        user=intern(markup.unescape(fields["JB_owner"])),
        account=intern(markup.unescape(fields.get("JB_project", ""))),
        queue="",
        state="unknown",
        name=name,
        count=sum(map(len, values.tasks(tasks))) if tasks else 1,
        cpus=parse_count(fields["slots"]),
        array_id=number if tasks else "",
        interactive=name in requests.SESSION_NAMES,
    )


@lru_cache(maxsize=1024)
def _options(text: str, site: Site) -> Options:
    granted, requested = markup.named(text, "granted_pe"), markup.named(text, "requested_pe")
    places = markup.texts(text, "hard_req_queue")
    patterns = [queue.partition("@")[0] or "*" for queue in places]
    if not patterns and len(site.queues) == 1:
        patterns = ["*"]
    # Only the names of real queues may become labels, never a user's pattern.
    queues = (name for each in patterns for name in site.queues if fnmatchcase(name, each))
    return Options(
        asked=Asked(
            resources=tuple(markup.named(text, "hard_request").items()),
            environment=markup.unescape(next(iter(granted or requested), "")),
            slot_range=next(iter(requested.values()), ""),
            has_soft="<soft_req" in text,
            has_scopes="_hard_request " in text.replace("<def_hard_request ", ""),
        ),
        places=tuple(places),
        granted_slots=next(map(parse_count, granted.values()), None),
        queues=tuple(dict.fromkeys(queues)),
        waits_for=tuple(markup.texts(text, "(?:ad_)?predecessor_jobs")),
        waits_by_task="<ad_predecessor_jobs>" in text,
        had_dependency="predecessor_jobs_req>" in text,
    )


def _run(job: Job, fields: Mapping[str, str], options: Options, at: Instance) -> None:
    letters = set(fields["state"])
    if "d" in letters:
        job.state = "completing"
    elif letters & set("sST"):
        job.state = "suspended"
    elif letters & set("rt"):
        job.state = "running"
    job.queue, job.hosts, job.nodes = at.queue, (at.host,), 1
    job.cpus = options.granted_slots or job.cpus
    job.started = values.moment(fields["JAT_start_time"])


def _with_use(job: Job, cpu: str | None, now: int, site: Site) -> Job:
    used = None if site.lists_reserved_use else values.finite(cpu)
    return replace(job, elapsed=max(0, now - (job.started or 0)), cpu_used=used)


def _wait(job: Job, fields: Mapping[str, str], options: Options, site: Site) -> None:
    letters = fields["state"]
    job.submitted = values.moment(fields.get("JAT_submission_time") or fields["JB_submission_time"])
    job.elapsed = 0
    job.queue = options.queues[0] if options.queues else ""
    job.candidate_queues = options.queues if len(options.queues) > 1 else ()
    environment = site.environment(options.asked.environment)
    if job.cpus == 1 or (environment and environment.one_host):
        job.nodes = 1
    if "E" in letters:
        job.state, job.reason = "pending", "JobLaunchFailure"
        job.reason_text = "Job is in error state"
    elif "h" in letters and options.waits_for:
        job.state, job.reason = "held", "Dependency"
        job.reason_text = f"waits for job {', '.join(options.waits_for)}"
    elif "h" in letters:
        job.state, job.reason, job.reason_text = "held", "JobHeldUser", "Job is in hold state"
    elif "q" in letters:
        job.state, job.reason = "pending", "None"
        # Grid Engine does not say when the job that it waited for ended.
        job.eligible = None if options.had_dependency else job.submitted


def _add_part(job: Job, part: Job, options: Options, site: Site) -> None:
    """Adds what a parallel job has in a further queue instance."""
    if part.hosts[0] not in job.hosts:
        job.hosts += part.hosts
        job.nodes = len(job.hosts)
    if part.cpu_used is not None:
        both = (job.cpu_used or 0, part.cpu_used)
        job.cpu_used = max(both) if site.version.startswith(_REPEAT_CPU_TIME) else sum(both)
    environment = site.environment(options.asked.environment)
    if job.nodes != 1 and not (environment and environment.sees_tasks):
        job.cpu_used = None
    _fill_in(job, options, site)


def _fill_in(job: Job, options: Options, site: Site) -> None:
    demand = requests.demand(site, options.asked, job.queue, job.cpus or 1, job.nodes)
    job.memory, job.gpus, job.time_limit, job.whole_nodes, job.request_form = demand
    if not job.candidate_queues:
        job.time_limit = requests.time_limit(site, demand, job.queue)
