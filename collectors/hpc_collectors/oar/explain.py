"""Why an OAR job waits, from its entry and the jobs that it depends on."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple

from hpc_collectors.oar import states
from hpc_collectors.oar.entry import Entry
from hpc_collectors.oar.request import (
    named_properties,
    read_request,
    read_summary,
    takes_whole_nodes,
)
from hpc_collectors.policies import Explanation
from hpc_collectors.records import Job

_MOST_DEPENDENCIES = 20
_MOST_NODES = 10
_FIGURES = r"\[(-?[\d.]{1,18}),(-?[\d.]{1,18}),(-?[\d.]{1,18})\]"
# The rule's queue, project, type and user; then the use with this job, and the quota.
_QUOTA = re.compile(
    rf"quota_exceeded:Gantt_quotas((?:->\{{[^{{}}]*\}}){{4}})={_FIGURES}>{_FIGURES}"
)
_QUOTA_KEYS = ("queue", "project", "type", "user")
_QUOTA_UNITS = ("resources", "running jobs", "resource hours")


class Situation(NamedTuple):
    others: Mapping[str, Entry]  # the job's `required_jobs`
    queue_stopped: bool
    now: int
    faults: Callable[[], Mapping[str, Counter[str]]]  # asks for `resources.faults_by_host`


def required_jobs(entry: Entry) -> list[str]:
    """The ids of the jobs that it must follow, then that of its container."""
    ids = [str(id_) for id_ in entry.dependencies[:_MOST_DEPENDENCIES]]
    return [*ids, container] if (container := entry.container()) else ids


def explain(job: Job, entry: Entry, situation: Situation) -> Explanation:
    """Leads with the obstacle that will last longest, and lists the others."""
    message = entry.message or ""
    prose = "" if read_summary(message) or message == states.FIFO_MESSAGE else message
    said = f"OAR says: {prose}" if prose else ""
    planned = entry.scheduledStart or entry.scheduled_start
    found, *others = [*_obstacles(job, entry, situation, prose)] or [_turn(entry, said, planned)]
    found.add_obstacles(others)
    # OAR no longer looks at such a job, so its message and its plan are left over.
    if entry.state == "Hold" or situation.queue_stopped:
        found.never_starts = False
        return found
    found.never_starts |= job.reason == "NeverRuns"
    if said and found.cause != said:
        found.details += (said,)
    if job.karma is not None and not any(_dependencies(entry, situation.others)):
        found.details += (f"Its karma is {job.karma:g}; in a queue, lower karma goes first.",)
    if planned and planned >= situation.now and not found.never_starts:
        found.expected_start = planned
    return found


def _obstacles(job: Job, entry: Entry, situation: Situation, prose: str) -> Iterator[Explanation]:
    """First what only a new request mends, then what someone must act on, then what passes."""
    reason, text = states.why_waiting(entry, prose)
    if quota := _QUOTA.search(prose):
        yield from _quota(quota, lambda: _fewest_cores(entry, situation))
    if entry.state == "Hold":
        remedies = [f"Release it with: oarresume {job.id}"]
        if job.array_id:
            remedies.append(f"Or release its whole array with: oarresume --array {job.array_id}")
        yield Explanation(cause=f"The job is {text}.", remedies=tuple(remedies))
    if situation.queue_stopped:
        yield Explanation(cause=f"Queue {job.queue} is stopped: it starts no jobs.")
    if "no_matching_slot" in prose and entry.state != "Hold":
        yield _no_room(entry, situation)
    if reason == "Reservation":
        yield Explanation(cause="The job is an advance reservation, and its time has not come.")
    elif reason == "BeginTime":
        yield Explanation(cause=f"The job is {text}, by its type postpone.")
    if unfinished := tuple(_dependencies(entry, situation.others)):
        held = (
            f"Release job {job_id} with: oarresume {job_id}"
            for job_id, other in situation.others.items()
            if other.state == "Hold" and (other.owner or other.user) == job.user
        )
        cause = "The job waits for other jobs."
        yield Explanation(cause=cause, details=unfinished, remedies=tuple(held))


def _turn(entry: Entry, said: str, planned: int | None) -> Explanation:
    if said:
        return Explanation(cause=said)
    if planned:
        return Explanation(cause="OAR has planned its start, for when it has room for it.")
    found = Explanation(cause="OAR has not planned its start yet.")
    if deadline := entry.type_value("deadline"):
        found.details = (f"It plans none unless the job can end by its deadline, {deadline}.",)
    return found


def _no_room(entry: Entry, situation: Situation) -> Explanation:
    if container := entry.container():
        return Explanation(
            cause=f"OAR finds no room for it in its container, job {container}, before that ends."
        )
    out = [
        f"{host} has {cores.total() - cores['']} of {cores.total()} cores out of service:"
        f" {', '.join(sorted(filter(None, cores)))}."
        for host, cores in sorted(situation.faults().items())
        if any(cores)
    ]
    if rest := out[_MOST_NODES:]:
        out[_MOST_NODES:] = [f"{len(rest)} more nodes have cores out of service."]
    return Explanation(
        cause="Too few resources that match its request are in service, even with no other job.",
        details=tuple(out),
    )


def _dependencies(entry: Entry, others: Mapping[str, Entry]) -> Iterator[str]:
    for job_id in map(str, entry.dependencies[:_MOST_DEPENDENCIES]):
        if (other := others.get(job_id)) and other.state not in states.FINAL:
            yield f"Job {job_id} must end; it is {states.ACTIVE.get(other.state, other.state)}."
    container = others.get(entry.container() or "")
    if container and container.state in ("Waiting", "Hold"):
        state = states.ACTIVE[container.state]
        yield f"Its container, job {entry.container()}, must start; it is {state}."


def _fewest_cores(entry: Entry, situation: Situation) -> int:
    """The fewest that the job could be given; 0 if unknown.

    OAR's message tells only of a moldable job's first choice, and of the nodes that it tried last.
    """
    wanted = entry.wanted_resources or ""
    if wanted.count('-l "') != 1:
        return 0
    shape, _ = read_request(wanted, None, "")
    if takes_whole_nodes(wanted) and not named_properties(entry.properties or ""):
        sizes = sorted(cores[""] or cores.total() for cores in situation.faults().values())
        return sum(sizes[: shape.nodes])
    return shape.cores or 0


def _quota(quota: re.Match[str], fewest_cores: Callable[[], int]) -> Iterator[Explanation]:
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
    found = Explanation(
        cause=f"The job would pass the quota for {' and '.join(scope) or 'all jobs together'}.",
        details=tuple(
            f"The quota is {limits[unit]:g} {unit}; with this job there would be {use[unit]:g}."
            for unit in passed
        ),
    )
    if use["running jobs"] == 1:  # it is too large by itself
        fewest = min(fewest_cores(), use["resources"])
        found.never_starts = any(
            not limits[unit] or use[unit] * fewest > limits[unit] * use["resources"]
            for unit in passed
        )
        if passed and all(limits[unit] for unit in passed):
            most = " and ".join(f"{limits[unit]:g} {unit}" for unit in passed)
            found.remedies = (f"Submit it again with no more than {most}.",)
    yield found
