"""Makes ended jobs from the entries of the accounting file."""

import re
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from sys import intern

from hpc_collectors.gridengine import requests, values
from hpc_collectors.gridengine.accounting import Entry
from hpc_collectors.gridengine.requests import Requests
from hpc_collectors.gridengine.site import Site
from hpc_collectors.records import Ending, Job, Listing

# Open Cluster Scheduler writes `-scope global -hard -l`, and the others just `-l`.
_REQUESTS = re.compile(r"(-scope (?:master|slave) )?(-soft |-hard )?(?<!\S)-l (\S+)")
_OVER_A_LIMIT, _KILLED_BY_A_SIGNAL = 37, 100
_FAILURES = {18: "node_fail", 19: "node_fail", 21: "node_fail", 24: "requeued", 25: "requeued"}
_SIGNALLED, _SIGKILL = 128, 137
# Limits run from when the job was sent to its host, a little before it started there.
_START_DELAY_SECONDS = 5
# ru_maxrss counts the shepherd's pages too, which the job had until it was exec'ed.
_SHEPHERD_BYTES = 32 << 20
# Records are written in the order in which jobs end, give or take this much.
_LATE_SECONDS = 600


def ended_jobs(
    entries: Iterable[Entry | ValueError], site: Site, start: int, end: int, only: int | None = None
) -> Listing[Job]:
    """The runs that ended in the window, and any older ones that were written only then.

    `only` is a job number, if the others are not wanted.
    """
    listing: Listing[Job] = Listing()
    runs: dict[str, Job] = {}
    task_cpu: dict[tuple[int, int], float] = defaultdict(float)
    newest = 0
    for entry in entries:
        if isinstance(entry, ValueError):
            if newest <= end and (newest >= start - _LATE_SECONDS or not newest):
                listing.skip("malformed", entry)
            continue
        newest = max(newest, entry.end_time)
        if only not in (None, entry.job_number):
            continue
        key = (entry.job_number, entry.task_number)
        if _word(entry.pe_taskid):
            task_cpu[key] += entry.cpu or 0
            continue
        of_tasks = task_cpu.pop(key, None)
        is_late = start <= newest and entry.end_time < newest - _LATE_SECONDS
        # A job that could not start has no times, and is still in the queue.
        if 0 < entry.end_time <= end and (entry.end_time >= start or is_late):
            job = _job(entry, site, of_tasks, has_all_tasks=entry.start_time >= start)
            if runs.setdefault(job.run, job) is job:  # a copy of the file may overlap with it
                listing.add(job)
    return listing if newest else listing.checked()


def _job(entry: Entry, site: Site, task_cpu: float | None, has_all_tasks: bool) -> Job:
    number = str(entry.job_number)
    job_id = f"{number}.{entry.task_number}" if entry.task_number else number
    name = _word(entry.granted_pe)
    environment = site.environment(name)
    site.note_queue(entry.qname)
    one_host = entry.slots <= 1 or bool(environment and environment.one_host)
    asked = _requests(entry.category or "")
    nodes = 1 if one_host else None
    demand = requests.demand(site, asked, entry.qname, name, entry.slots, nodes)
    elapsed = max(0, entry.end_time - entry.start_time) if entry.start_time else 0
    job = Job(
        id=job_id,
        raw_id=job_id,
        user=intern(entry.owner),
        account=intern(_word(entry.project)),
        queue=intern(entry.qname),
        state=_outcome(entry, elapsed, asked, demand, site),
        name=entry.job_name,
        cpus=entry.slots or None,
        memory=demand.memory,
        nodes=nodes,
        gpus=demand.gpus,
        submitted=entry.submission_time or None,
        started=entry.start_time or None,
        ended=entry.end_time,
        elapsed=elapsed,
        time_limit=demand.time_limit or requests.queue_time_limit(site, entry.qname),
        hosts=(intern(entry.hostname),) if one_host else (),
        reservation=str(entry.arid or ""),
        array_id=number if entry.task_number else "",
        interactive=requests.is_interactive(entry.job_name),
        request_form=demand.spelling,
    )
    job.ending = _ending(entry, job)
    if site.reports_reserved_use("ACCT") or job.state == "node_fail" or not entry.start_time:
        return job
    is_whole = one_host and task_cpu is None
    tasks_are_known = environment and environment.sees_tasks
    if entry.cpu is not None and entry.cpu >= 0:
        if is_whole or (environment and tasks_are_known and environment.one_record):
            job.cpu_used = entry.cpu
        elif tasks_are_known and has_all_tasks:
            job.cpu_used = entry.cpu + (task_cpu or 0)
    # A job that is refused memory fails with a peak far below what it needed.
    if is_whole and job.state != "failed":
        job.memory_used = _peak(entry, site)
    return job


def _ending(entry: Entry, job: Job) -> Ending:
    ending = Ending(
        failure_code=entry.failed,
        cancelled_by=_word(entry.deleted_by).partition("@")[0],
        failed_node=entry.hostname if job.state == "node_fail" else "",
    )
    # A script that itself exits with 137 has not `failed`.
    if entry.failed and entry.exit_status > _SIGNALLED:
        ending.signal = entry.exit_status - _SIGNALLED
    elif entry.exit_status > 0 or not entry.failed:
        ending.exit_code, ending.signal = entry.exit_status, 0
    return ending


@lru_cache(maxsize=1024)
def _requests(category: str) -> Requests:
    found: dict[str, str] = {}
    # The space is never a separator within a list, but a user's line break may stand there.
    for scope, kind, items in _REQUESTS.findall(category.replace("\n", "")):
        if not scope and kind != "-soft ":
            found |= (item.partition("=")[::2] for item in items.split(","))
    return tuple(found.items())


def _outcome(
    entry: Entry, elapsed: int, asked: Requests, demand: requests.Demand, site: Site
) -> str:
    if not entry.failed and not entry.exit_status:
        return "completed"
    if _word(entry.deleted_by):
        return "cancelled"
    if entry.failed not in (_OVER_A_LIMIT, _KILLED_BY_A_SIGNAL):
        return _FAILURES.get(entry.failed, "failed")

    def limit(*names: str) -> float | None:
        own = [values.finite(value) for name, value in asked if name in names]
        queue = [each for name in names for each in site.queue_limits(entry.qname, name)]
        return min(filter(None, own + queue), default=None)

    # One code stands for every limit, so the figures have to tell which it was.
    seconds, cpu = limit("h_rt", "s_rt"), limit("h_cpu", "s_cpu")
    if seconds and elapsed >= max(seconds - _START_DELAY_SECONDS, 0.9 * seconds):
        return "timeout"
    if cpu and (entry.cpu or 0) >= cpu * entry.slots:
        return "timeout"
    if entry.failed == _OVER_A_LIMIT:
        has_limit = demand.memory or limit("h_vmem", "s_vmem", "h_rss", "s_rss")
        return "out_of_memory" if has_limit else "timeout"
    return "cancelled" if entry.exit_status == _SIGKILL else "failed"


def _peak(entry: Entry, site: Site) -> int | None:
    measure = requests.measure_of_memory(site)
    peak = entry.maxvmem if measure == "maxvmem" else entry.maxrss if measure else None
    # Peaks are sampled. The kernel's figure for a single process can prove that one was missed.
    if not peak or not 0 < peak < 1 << 62 or (entry.ru_maxrss or 0) * 1024 > peak + _SHEPHERD_BYTES:
        return None
    return int(peak)


def _word(text: str | None) -> str:
    return "" if text in (None, "NONE") else text or ""
