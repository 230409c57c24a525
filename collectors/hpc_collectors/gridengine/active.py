"""Lists active jobs, and asks the further questions that the listing leaves open."""

import time
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

from hpc_collectors.gridengine import markup, reasons, requests
from hpc_collectors.gridengine.client import Client
from hpc_collectors.gridengine.details import Details, read_details
from hpc_collectors.gridengine.jobs import Occupancy, parse_jobs
from hpc_collectors.gridengine.site import Site
from hpc_collectors.records import Job, Listing, Usage

# `qstat -j` costs qmaster far more per job than the listing does.
_MOST_DETAILS = 1000
_NOT_ELIGIBLE = ("BeginTime", "JobArrayTaskLimit")


def number_of(job: Job) -> str:
    return job.array_id or job.id


def list_all(client: Client, site: Site) -> Listing[Job]:
    found = _list(client, site, ["-s", "prs", "-u", "*"])
    _mark_reservations(client, found)
    jobs = found.jobs.checked().records
    _mark_admin_holds(client, jobs, "*")
    if pending := [job for job in jobs if job.reason == "None"]:
        summary = client.run("qstat", ["-j"], reasons.parse_summary)
        # `-s ha` selects the jobs that have a start time, even if that has passed.
        timed = _details(client, sorted(_numbers(client, "ha", "*")))
        other = summary.get("")
        for job in pending:
            number = number_of(job)
            _mark_reason(job, summary.get(number, other), timed.get(number))
    return found.jobs


def list_started(client: Client, site: Site) -> Occupancy:
    gpus = ["-F", site.gpu.name] if site.gpu else []
    found = _list(client, site, ["-s", "rs", "-u", "*", "-explain", "aE", *gpus])
    found.jobs.checked()
    _mark_reservations(client, found)
    return found


def list_one(client: Client, site: Site, number: str, details: Details) -> Occupancy:
    """qstat cannot list one job, so this lists its owner's."""
    found = _list(client, site, ["-s", "prs", "-u", details.owner], number)
    jobs = found.jobs.checked().records
    _mark_admin_holds(client, jobs, details.owner)
    for job in jobs:
        job.reservation = details.reservation
        job.submitted = job.submitted or details.submitted
        if job.reason == "None":
            _mark_reason(job, reasons.reason_in(details), details)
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


def _list(client: Client, site: Site, selection: Sequence[str], only: str = "") -> Occupancy:
    # Without -urg, -ext leaves out the times.
    args = ["-f", "-xml", "-ext", "-urg", "-r", *selection]
    return client.run("qstat", args, lambda out: parse_jobs(out, site, int(time.time()), only))


def _numbers(client: Client, states: str, user: str) -> set[str]:
    def parse(chunks: Iterable[bytes]) -> set[str]:
        pieces = markup.pieces(chunks, "job_list", "job_info")
        numbers = (number for piece in pieces for number in markup.texts(piece, "JB_job_number"))
        return set(filter(str.isdecimal, numbers))

    return client.run("qstat", ["-xml", "-s", states, "-u", user], parse)


def _details(client: Client, numbers: Iterable[str]) -> Mapping[str, Details]:
    return read_details(client, islice(dict.fromkeys(numbers), _MOST_DETAILS))


def _mark_reservations(client: Client, found: Occupancy) -> None:
    jobs = [seat.job for seat in found.seats if seat.instance.reserved]
    details = _details(client, map(number_of, jobs))
    for job in jobs:
        if known := details.get(number_of(job)):
            job.reservation = known.reservation


def _mark_admin_holds(client: Client, jobs: Sequence[Job], user: str) -> None:
    if held := [job for job in jobs if job.state == "held"]:
        # Asked for both at once, qstat lists the jobs with any kind of hold.
        numbers = _numbers(client, "ho", user) | _numbers(client, "hs", user)
        for job in held:
            if number_of(job) in numbers:
                job.reason, job.reason_text = "JobHeldAdmin", "Job is in hold state"


def _mark_reason(job: Job, reason: reasons.Reason | None, details: Details | None) -> None:
    if details and details.not_before:
        if details.not_before > time.time():
            reason = ("BeginTime", "execution time not reached")
        elif job.eligible:
            job.eligible = max(job.eligible, details.not_before)
    if reason:
        job.reason, job.reason_text = reason
    if job.reason in _NOT_ELIGIBLE:
        job.eligible = None


def _has_a_peak(job: Job, site: Site) -> bool:
    """Limits hold host by host, so the peak of a job on several says nothing about them."""
    is_real = not site.reports_reserved_use("SHARETREE")
    return len(job.hosts) == 1 and is_real and bool(requests.measure_of_memory(site))


def _use(job: Job, details: Details) -> Mapping[str, float]:
    return details.usage.get(job.id.partition(".")[2] or "1", {})


def _peak(job: Job, site: Site, details: Details) -> int | None:
    return int(_use(job, details).get(requests.measure_of_memory(site) or "", 0)) or None
