"""Makes ended jobs from the entries of the accounting file."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import lru_cache
from sys import intern

from hpc_collectors.gridengine import requests, values
from hpc_collectors.gridengine.accounting import Entry
from hpc_collectors.gridengine.requests import Asked
from hpc_collectors.gridengine.site import Site
from hpc_collectors.records import Ending, Job, Listing

# Open Cluster Scheduler writes `-scope global -hard -l`, and the others just `-l`.
_REQUESTS = re.compile(r"(-scope (?:master|slave) )?(-soft |-hard )?(?<!\S)-l (\S+)")
_OVER_A_LIMIT, _KILLED_BY_A_SIGNAL = 37, 100
_REQUEUED = (24, 25)
_FAILURES = {
    **dict.fromkeys((18, 19, 21), "node_fail"),
    # Altair's codes for h_rt and h_cpu; and for h_vmem, h_rss and the limit of a cgroup.
    **dict.fromkeys((44, 45), "timeout"),
    **dict.fromkeys((46, 47, 52), "out_of_memory"),
}
# Open Cluster Scheduler names these in `deleted_by` when they enforce a limit.
_DAEMONS = ("execd", "qmaster")
_SIGNALLED, _SIGKILL, _SIGXCPU = 128, 137, 152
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
    newest = undated = 0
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
        is_wanted = 0 < entry.end_time <= end and (entry.end_time >= start or is_late)
        # Some runs have no times, and the record before gives their place. One that lost its host
        # counts; one that could not start, or that `qmod -r` ended, only `why` shows.
        if not entry.end_time and _FAILURES.get(entry.failed) == "node_fail":
            entry.end_time = max(newest, entry.submission_time)
            is_wanted = bool(entry.end_time and (only or start <= entry.end_time <= end))
        elif not entry.end_time and only:
            undated = max(undated + 1, newest or start, entry.submission_time)
            entry.end_time, entry.submission_time, is_wanted = undated, undated, True
        if is_wanted:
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
    asked = _asked(entry.category or "", name)
    nodes = 1 if one_host else None
    demand = requests.demand(site, asked, entry.qname, entry.slots, nodes)
    elapsed = max(0, entry.end_time - entry.start_time) if entry.start_time else 0
    job = Job(
        id=job_id,
        raw_id=job_id,
        user=intern(entry.owner),
        account=intern(_word(entry.project)),
        queue=intern(entry.qname),
        state=_outcome(entry, elapsed, dict(asked.resources), demand, site),
        name=entry.job_name,
        cpus=entry.slots or None,
        memory=demand.memory,
        nodes=nodes,
        gpus=demand.gpus,
        submitted=entry.submission_time or None,
        started=entry.start_time or None,
        ended=entry.end_time,
        elapsed=elapsed,
        time_limit=requests.time_limit(site, demand, entry.qname),
        hosts=(intern(entry.hostname),) if one_host else (),
        reservation=str(entry.arid or ""),
        array_id=number if entry.task_number else "",
        interactive=" -I y " in f" {entry.category} " or entry.job_name in requests.SESSION_NAMES,
        whole_nodes=demand.whole_nodes,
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
    deleter = _deleter(entry)
    ending = Ending(
        failure_code=entry.failed,
        cancelled_by="" if deleter in _DAEMONS else deleter,
        failed_node=entry.hostname if job.state == "node_fail" else "",
    )
    # A script that itself exits with 137 has not `failed`.
    if entry.failed and entry.exit_status > _SIGNALLED:
        ending.signal = entry.exit_status - _SIGNALLED
    elif entry.exit_status > 0 or not entry.failed:
        ending.exit_code, ending.signal = entry.exit_status, 0
    return ending


@lru_cache(maxsize=1024)
def _asked(category: str, environment: str) -> Asked:
    found: dict[str, str] = {}
    # The space is never a separator within a list, but a user's line break may stand there.
    for scope, kind, items in _REQUESTS.findall(category.replace("\n", "")):
        if not scope and kind != "-soft ":
            found |= (item.partition("=")[::2] for item in items.split(","))
    slots = re.search(r"(?<!\S)-pe \S+ (\S+)", category)
    return Asked(
        resources=tuple(found.items()),
        environment=environment,
        slot_range=slots[1] if slots else "",
        has_soft="-soft " in category,
        has_scopes=bool(re.search(r"-scope (master|slave) -hard -l ", category)),
    )


def _outcome(
    entry: Entry, elapsed: int, asked: Mapping[str, str], demand: requests.Demand, site: Site
) -> str:
    if not entry.failed and not entry.exit_status:
        return "completed"
    if entry.failed in _REQUEUED:
        return "requeued"
    deleter = _deleter(entry)
    if deleter and deleter not in _DAEMONS:
        return "cancelled"
    was_killed = entry.failed in (_OVER_A_LIMIT, _KILLED_BY_A_SIGNAL)
    if entry.failed and not was_killed:
        return _FAILURES.get(entry.failed, "failed")
    if not was_killed and entry.exit_status <= _SIGNALLED:
        return "failed"

    def limit(*names: str) -> float:
        own = [values.finite(asked.get(name)) for name in names]
        own += [site.resource[name].each(asked) for name in names if name in site.resource]
        queue = [each for name in names for each in site.queue_limits(entry.qname, name)]
        return min(filter(None, own + queue), default=math.inf)

    def has_reached(peak: float | None, name: str) -> bool:
        per_job = name in site.resource and not site.resource[name].per_slot
        return (peak or 0) >= limit(name) * (1 if per_job else max(1, entry.slots))

    # One code stands for every limit, so the figures have to tell which it was.
    seconds = limit("h_rt", "s_rt")
    if elapsed >= max(seconds - _START_DELAY_SECONDS, 0.9 * seconds) or deleter == "qmaster":
        return "timeout"
    if has_reached(entry.cpu, "h_cpu") or has_reached(entry.cpu, "s_cpu"):
        return "timeout"
    if entry.failed == _OVER_A_LIMIT or deleter:
        has_limit = demand.memory or limit("h_vmem", "s_vmem", "h_rss", "s_rss") < math.inf
        return "out_of_memory" if has_limit else "timeout"
    if (kind := {_SIGKILL: "h", _SIGXCPU: "s"}.get(entry.exit_status)) and (
        has_reached(entry.maxvmem, f"{kind}_vmem") or has_reached(entry.maxrss, f"{kind}_rss")
    ):
        return "out_of_memory"
    return "cancelled" if was_killed and entry.exit_status == _SIGKILL else "failed"


def _deleter(entry: Entry) -> str:
    return _word(entry.deleted_by).partition("@")[0]


def _peak(entry: Entry, site: Site) -> int | None:
    measure = requests.measure_of_memory(site)
    peak = entry.maxvmem if measure == "maxvmem" else entry.maxrss if measure else None
    # Peaks are sampled. The kernel's figure for a single process can prove that one was missed.
    if not peak or not 0 < peak < 1 << 62 or (entry.ru_maxrss or 0) * 1024 > peak + _SHEPHERD_BYTES:
        return None
    return int(peak)


def _word(text: str | None) -> str:
    return "" if text in (None, "NONE") else text or ""
