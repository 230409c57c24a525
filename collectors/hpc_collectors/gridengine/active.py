"""Lists active jobs, and asks the further questions that the listing leaves open."""

import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from itertools import islice

from msgspec.structs import replace

from hpc_collectors.gridengine import markup, reasons, requests, values
from hpc_collectors.gridengine.client import Client
from hpc_collectors.gridengine.details import Details, read_details
from hpc_collectors.gridengine.jobs import Listed, Occupancy, Options, parse_jobs
from hpc_collectors.gridengine.site import Site
from hpc_collectors.records import Job, Listing, Usage
from hpc_collectors.reuse import Known

# `qstat -j` costs qmaster far more per job than the listing does.
_MOST_DETAILS = 1000
_BUSY_CPUS = 0.5
_NOT_ELIGIBLE = ("BeginTime", "JobArrayTaskLimit")
_NO_REASON = ("None", "")


def number_of(job: Job) -> str:
    return job.array_id or job.id


def task_numbers(job: Job) -> list[range]:
    return values.tasks(job.id.partition(".")[2] or "1")


def list_all(client: Client, site: Site, known: Known[Listed]) -> Listing[Job]:
    found = _list(client, site, ["-s", "prs", "-u", "*"], known=known)
    _mark_reservations(client, found)
    jobs = found.jobs.checked().records
    _mark_admin_holds(client, jobs, "*")
    if found.queued:
        summary = client.run("qstat", ["-j"], reasons.parse_summary)
        # `-s ha` selects the jobs that have a start time, even if that has passed.
        timed = _details(client, sorted(_tasks(client, "ha", "*")))
        other = summary.get("", _NO_REASON)
        for place, listed in found.queued.items():
            number = number_of(listed.job)
            listed.job = _with_reason(listed.job, summary.get(number, other))
            jobs[place] = _with_start_time(listed.job, timed.get(number))
    return found.jobs


def mark_sessions(
    client: Client, jobs: Sequence[Job], known: Mapping[str, bool]
) -> dict[str, bool]:
    """Only `qstat -j` tells a session from a batch job, so it is asked once, about idle jobs.

    Returns what is known now, by run, for the next call.
    """
    running = [job for job in jobs if job.state == "running" and not job.array_id]
    new = [job for job in running if job.run not in known and (job.interactive or _is_idle(job))]
    details = _details(client, (job.id for job in new))
    found = {job.run: known[job.run] for job in running if job.run in known}
    found |= {job.run: details[job.id].interactive for job in new if job.id in details}
    for job in running:
        job.interactive = found.get(job.run, job.interactive)
    return found


def has_hold(client: Client, job: Job, *kinds: str) -> bool:
    """The kinds are `u`, `o` and `s`: user, operator and system."""
    return any(_is_among(job, _tasks(client, f"h{kind}", job.user)) for kind in kinds)


def options_of(client: Client, site: Site, job: Job) -> Options | None:
    return _list(client, site, ["-s", "prs", "-u", job.user], number_of(job)).options


def list_started(client: Client, site: Site, known: Known[Listed]) -> Occupancy:
    gpus = ["-F", site.gpu.name] if site.gpu else []
    found = _list(client, site, ["-s", "rs", "-u", "*", "-explain", "aE", *gpus], known=known)
    found.jobs.checked()
    _mark_reservations(client, found)
    return found


def list_one(client: Client, site: Site, number: str, details: Details) -> Occupancy:
    """qstat cannot list one job, so this lists its owner's."""
    found = _list(client, site, ["-s", "prs", "-u", details.owner], number)
    jobs = found.jobs.checked().records
    _mark_admin_holds(client, jobs, details.owner)
    for place, job in enumerate(jobs):
        job.reservation, job.interactive = details.reservation, details.interactive
        job.submitted = job.submitted or details.submitted
        if job.reason == "None":
            reason = reasons.reason_in(details) or _NO_REASON
            jobs[place] = _with_start_time(_with_reason(job, reason), details)
        elif job.reason == "JobLaunchFailure" and details.errors:
            job.reason_text = details.errors[0]
        elif _has_a_peak(job, site):
            job.memory_used = _peak(job, site, details)
    return found


def usage(client: Client, site: Site, jobs: Sequence[Job], age: float) -> Listing[Usage]:
    """The memory peaks of the first jobs, with their CPU time where that is fresher."""
    measured = [job for job in jobs if job.memory and _has_a_peak(job, site)]
    details = _details(client, map(number_of, measured))
    listing: Listing[Usage] = Listing()
    for job in measured:
        if (found := details.get(number_of(job))) and (peak := _peak(job, site, found)):
            # The listing's figure also holds the job's parallel tasks, so it can be the greater.
            cpu, elapsed = _use(job, found).get("cpu"), (job.elapsed or 0) + int(age)
            if cpu is None or cpu < (job.cpu_used or 0):
                cpu, elapsed = job.cpu_used, job.elapsed or 0
            listing.add(Usage(run=job.run, elapsed=elapsed, cpu_used=cpu, memory_used=peak))
    return listing


def _list(
    client: Client,
    site: Site,
    selection: Sequence[str],
    only: str = "",
    known: Known[Listed] | None = None,
) -> Occupancy:
    # Without -urg, -ext leaves out the times.
    args = ["-f", "-xml", "-ext", "-urg", "-r", *selection]
    return client.run(
        "qstat", args, lambda out: parse_jobs(out, site, int(time.time()), only, known)
    )


def _tasks(client: Client, states: str, user: str) -> dict[str, list[range]]:
    """The tasks in these states, by job number. A job that is no array is its task 1."""

    def parse(chunks: Iterable[bytes]) -> dict[str, list[range]]:
        found: dict[str, list[range]] = {}
        for fields in map(markup.leaves, markup.pieces(chunks, "job_list", "job_info")):
            if (number := fields.get("JB_job_number", "")).isdecimal():
                with suppress(ValueError):
                    found.setdefault(number, []).extend(values.tasks(fields.get("tasks") or "1"))
        return found

    return client.run("qstat", ["-xml", "-s", states, "-u", user], parse)


def _is_among(job: Job, tasks: Mapping[str, list[range]]) -> bool:
    first = task_numbers(job)[0].start
    return any(first in each for each in tasks.get(number_of(job), ()))


def _is_idle(job: Job) -> bool:
    return job.cpu_used is not None and job.cpu_used < _BUSY_CPUS * (job.elapsed or 0)


def _details(client: Client, numbers: Iterable[str]) -> Mapping[str, Details]:
    return read_details(client, islice(dict.fromkeys(numbers), _MOST_DETAILS))


def _mark_reservations(client: Client, found: Occupancy) -> None:
    jobs = [seat.job for seat in found.seats if seat.instance.reserved]
    details = _details(client, map(number_of, jobs))
    for job in jobs:
        if known := details.get(number_of(job)):
            job.reservation = known.reservation


def _mark_admin_holds(client: Client, jobs: list[Job], user: str) -> None:
    if held := [place for place, job in enumerate(jobs) if job.state == "held"]:
        # Asked for both at once, qstat lists the jobs with any kind of hold.
        holds = [_tasks(client, kind, user) for kind in ("ho", "hs")]
        for place in held if any(holds) else ():
            if any(_is_among(jobs[place], tasks) for tasks in holds):
                jobs[place] = _with_reason(jobs[place], ("JobHeldAdmin", "Job is in hold state"))


def _with_reason(job: Job, reason: reasons.Reason) -> Job:
    is_same = reason == (job.reason, job.reason_text)
    return job if is_same else replace(job, reason=reason[0], reason_text=reason[1])


def _with_start_time(job: Job, details: Details | None) -> Job:
    """A job is not eligible before its start time, nor while its array's limit holds it back."""
    if details and details.not_before:
        if details.not_before > time.time():
            job = _with_reason(job, ("BeginTime", "execution time not reached"))
        elif job.eligible:
            job = replace(job, eligible=max(job.eligible, details.not_before))
    return replace(job, eligible=None) if job.reason in _NOT_ELIGIBLE else job


def _has_a_peak(job: Job, site: Site) -> bool:
    """Limits hold host by host, so the peak of a job on several says nothing about them."""
    is_real = not site.lists_reserved_use
    return len(job.hosts) == 1 and is_real and bool(requests.measure_of_memory(site))


def _use(job: Job, details: Details) -> Mapping[str, float]:
    return details.usage.get(job.id.partition(".")[2] or "1", {})


def _peak(job: Job, site: Site, details: Details) -> int | None:
    return int(_use(job, details).get(requests.measure_of_memory(site) or "", 0)) or None
