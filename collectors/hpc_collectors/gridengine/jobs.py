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

from hpc_collectors.gridengine import markup, requests, values
from hpc_collectors.gridengine.requests import Requests
from hpc_collectors.gridengine.site import Site
from hpc_collectors.records import Job, Listing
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


@dataclass
class Occupancy:
    jobs: Listing[Job] = field(default_factory=Listing)
    instances: list[Instance] = field(default_factory=list)
    seats: list[Seat] = field(default_factory=list)
    has_reruns: bool = False  # some job has run before


class _Options(NamedTuple):
    requests: Requests
    environment: str
    granted_slots: int | None
    queues: tuple[str, ...]
    waits_for: tuple[str, ...]
    had_dependency: bool


def parse_jobs(chunks: Iterable[bytes], site: Site, now: int, only: str = "") -> Occupancy:
    """`only` is a job number, if the others are not wanted."""
    found = Occupancy()
    found.jobs.queues.update(site.queues)
    started: dict[str, Job] = {}
    instance = None
    for piece in markup.pieces(chunks, "job_list", "job_info"):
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
        try:
            job, options = _job(fields), _options(tail or head, site)
            slots = job.cpus or 0
            if instance:
                _run(job, fields, options, instance, now)
            else:
                _wait(job, fields, options, site)
        except (KeyError, ValueError) as error:
            problem = f"it has no {error}" if isinstance(error, KeyError) else error
            found.jobs.skip("malformed", f"job {fields.get('JB_job_number', '?')}: {problem}")
            continue
        found.has_reruns |= "R" in fields["state"]
        first = started.setdefault(job.id, job) if instance else job
        if first is job:
            found.jobs.add(job)
        else:
            _add_part(first, job, site)
        if instance:
            found.seats.append(Seat(instance, slots, first))
        _fill_in(first, options, site)
    return found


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
        interactive=requests.is_interactive(name),
    )


@lru_cache(maxsize=1024)
def _options(text: str, site: Site) -> _Options:
    granted = markup.named(text, "granted_pe")
    patterns = [queue.partition("@")[0] or "*" for queue in markup.texts(text, "hard_req_queue")]
    if not patterns and len(site.queues) == 1:
        patterns = ["*"]
    # Only the names of real queues may become labels, never a user's pattern.
    queues = (name for each in patterns for name in site.queues if fnmatchcase(name, each))
    return _Options(
        requests=tuple(markup.named(text, "hard_request").items()),
        environment=markup.unescape(next(iter(granted or markup.named(text, "requested_pe")), "")),
        granted_slots=next(map(parse_count, granted.values()), None),
        queues=tuple(dict.fromkeys(queues)),
        waits_for=tuple(markup.texts(text, "(?:ad_)?predecessor_jobs")),
        had_dependency="predecessor_jobs_req>" in text,
    )


def _run(job: Job, fields: Mapping[str, str], options: _Options, at: Instance, now: int) -> None:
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
    job.elapsed = max(0, now - job.started)
    job.cpu_used = values.finite(fields.get("cpu_usage"))


def _wait(job: Job, fields: Mapping[str, str], options: _Options, site: Site) -> None:
    letters = fields["state"]
    job.submitted = values.moment(fields.get("JAT_submission_time") or fields["JB_submission_time"])
    job.elapsed = 0
    job.queue = options.queues[0] if options.queues else ""
    job.candidate_queues = options.queues if len(options.queues) > 1 else ()
    environment = site.environment(options.environment)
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


def _add_part(job: Job, part: Job, site: Site) -> None:
    """Adds what a parallel job has in a further queue instance."""
    if part.hosts[0] not in job.hosts:
        job.hosts += part.hosts
        job.nodes = len(job.hosts)
    if part.cpu_used is not None:
        both = (job.cpu_used or 0, part.cpu_used)
        job.cpu_used = max(both) if site.version.startswith(_REPEAT_CPU_TIME) else sum(both)


def _fill_in(job: Job, options: _Options, site: Site) -> None:
    job.memory, job.gpus, job.time_limit, job.request_form = requests.demand(
        site, options.requests, job.queue, options.environment, job.cpus or 1, job.nodes
    )
    if job.time_limit is None and not job.candidate_queues:
        job.time_limit = requests.queue_time_limit(site, job.queue)
    if job.cpu_used is not None and not _is_measured(job, options.environment, site):
        job.cpu_used = None


def _is_measured(job: Job, environment: str, site: Site) -> bool:
    if site.reports_reserved_use("SHARETREE"):
        return False
    known = site.environment(environment)
    return job.nodes == 1 or bool(known and known.sees_tasks)
