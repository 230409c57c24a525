"""Why an OAR job waits, from its entry and the jobs that it depends on."""

import re
from collections.abc import Iterator, Mapping

from hpc_collectors.oar import states
from hpc_collectors.oar.entry import Entry
from hpc_collectors.oar.request import read_summary
from hpc_collectors.policies import Explanation
from hpc_collectors.records import Job

_MOST_DEPENDENCIES = 20
_FIGURES = r"\[(-?[\d.]{1,18}),(-?[\d.]{1,18}),(-?[\d.]{1,18})\]"
# The rule's queue, project, type and user; then the use with this job, and the quota.
_QUOTA = re.compile(
    rf"quota_exceeded:Gantt_quotas((?:->\{{[^{{}}]*\}}){{4}})={_FIGURES}>{_FIGURES}"
)
_QUOTA_KEYS = ("queue", "project", "type", "user")
_QUOTA_UNITS = ("resources", "running jobs", "resource hours")


def required_jobs(entry: Entry) -> list[str]:
    """The ids of the jobs that it must follow, then that of its container."""
    ids = [str(id_) for id_ in entry.dependencies[:_MOST_DEPENDENCIES]]
    return [*ids, container] if (container := entry.container()) else ids


def explain(
    job: Job, entry: Entry, others: Mapping[str, Entry], queue_stopped: bool, now: int
) -> Explanation:
    """`others` holds the entries of its `required_jobs`."""
    message = entry.message or ""
    prose = "" if read_summary(message) or message == states.FIFO_MESSAGE else message
    reason, text = states.why_waiting(entry, prose)
    planned = entry.scheduledStart or entry.scheduled_start
    unfinished = tuple(_unfinished(entry, others))
    said = f"OAR says: {prose}" if prose else ""
    found = Explanation(cause=said, never_starts=reason == "NeverRuns")
    if entry.state == "Hold":
        found.cause = f"The job is {text}."
        found.remedies = (f"Release it with: oarresume {job.id}",)
        return found
    if queue_stopped:
        found.cause = f"Queue {job.queue} is stopped: it starts no jobs."
        return found
    if reason == "Reservation":
        found.cause = "The job is an advance reservation, and its time has not come."
    elif unfinished:
        found.cause, found.details = "The job waits for other jobs.", unfinished
    elif quota := _QUOTA.search(prose):
        _quota(found, quota)
    elif not said and planned:
        found.cause = "OAR has planned its start, for when it has room for it."
    elif not said:
        found.cause = "OAR has not planned its start yet."
    if said and found.cause != said:
        found.details += (said,)
    if job.karma is not None and not unfinished:
        found.details += (f"Its karma is {job.karma:g}; in a queue, lower karma goes first.",)
    if planned and planned >= now and not found.never_starts:
        found.expected_start = planned
    return found


def _unfinished(entry: Entry, others: Mapping[str, Entry]) -> Iterator[str]:
    for job_id in map(str, entry.dependencies[:_MOST_DEPENDENCIES]):
        if (other := others.get(job_id)) and other.state not in states.FINAL:
            yield f"Job {job_id} must end; it is {states.ACTIVE.get(other.state, other.state)}."
    container = others.get(entry.container() or "")
    if container and container.state in ("Waiting", "Hold"):
        state = states.ACTIVE[container.state]
        yield f"Its container, job {entry.container()}, must start; it is {state}."


def _quota(found: Explanation, quota: re.Match[str]) -> None:
    names = re.findall(r"\{(.*?)\}", quota[1], re.DOTALL)
    scope = [
        f"each {key}" if name == "/" else f"{key} {name}"
        for key, name in zip(_QUOTA_KEYS, names, strict=True)
        if name != "*"
    ]
    try:
        figures = [float(figure) for figure in quota.groups()[1:]]
    except ValueError:
        return
    use, limits = (
        dict(zip(_QUOTA_UNITS, part, strict=True)) for part in (figures[:3], figures[3:])
    )
    passed = [unit for unit in _QUOTA_UNITS if 0 <= limits[unit] < use[unit]]
    found.cause = f"The job would pass the quota for {' and '.join(scope) or 'all jobs together'}."
    found.details = tuple(
        f"The quota is {limits[unit]:g} {unit}; with this job there would be {use[unit]:g}."
        for unit in passed
    )
    found.never_starts = bool(passed) and use["running jobs"] == 1  # it is too large by itself
    if found.never_starts:
        found.remedies = tuple(
            f"Submit it again with no more than {limits[unit]:g} {unit}."
            for unit in passed
            if limits[unit]
        )
