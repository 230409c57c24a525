"""Why a PBS job waits, from its own attributes and those of the server."""

import re
from collections.abc import Iterator
from contextlib import suppress

from hpc_collectors.errors import CollectionError, NotApplicable
from hpc_collectors.pbs import run_limits, states, values
from hpc_collectors.pbs.attributes import Attributes
from hpc_collectors.pbs.client import Client
from hpc_collectors.pbs.jobs import JOB_ID
from hpc_collectors.pbs.queues import is_scheduled, is_true
from hpc_collectors.pbs.run_limits import Claim, Scope
from hpc_collectors.policies import Explanation
from hpc_collectors.records import Job
from hpc_collectors.units import local_time

_CONDITIONS = {
    "after": "start",
    "afterok": "end without an error",
    "afternotok": "end with an error",
    "afterany": "end",
}
_MOST_DEPENDENCIES = 20
_SHORTAGE = re.compile(r"resource: (\S+) \(R: (\S+) A: (\S+) T: (\S+)\)")


def explain(client: Client, job: Job, now: int) -> Explanation:
    """A figure that cannot be had is left out; the reason that came with the job still stands."""
    whole = job.array_id or job.id  # holds, times and throttles are those of the array
    own: Attributes = {}
    with suppress(CollectionError):
        own = client.attributes([whole]).get(whole, {})
    said = f"PBS says: {job.reason_text}" if job.reason_text else "PBS has given no reason yet."
    found = Explanation(cause=said, never_starts=job.reason == "NeverRuns")
    with suppress(CollectionError):
        if job.reason == "JobHeldUser":
            found.cause = "The job is under a user hold."
            found.remedies = (f"Release it with: qrls '{whole}'",)
        elif job.reason == "JobHeldAdmin":
            found.cause = "The job is under a hold that only an operator or manager can release."
        elif job.reason == "Dependency":
            found.cause = "The job waits for other jobs."
            found.details = tuple(_dependencies(client, own.get("depend", "")))
        elif job.reason == "BeginTime":
            _start_time(found, client, own, whole)
        elif job.reason == "Limit" and (throttle := states.reached_throttle(own)) is not None:
            found.cause = f"The array may run {throttle} subjobs at a time, and that many run."
            found.remedies = (f"Raise that with: qalter -W max_run_subjobs=N '{whole}'",)
        elif own:
            _in_the_queue(found, client, job, own, now)
    if job.reason_text and found.cause != said and job.reason_text != states.THROTTLED:
        found.details += (said,)
    # The estimate of an array is for its next subjob only, and that of a held job is left over.
    if job.eligible and not (job.array_id or found.never_starts):
        with suppress(ValueError):  # UNKNOWN, or none at all
            estimate = values.moment(own.get("estimated.start_time", ""), client.zone)
            found.expected_start = estimate if estimate >= now else None
    return found


def _dependencies(client: Client, depend: str) -> Iterator[str]:
    """`depend` reads afterok:6.srv@srv:7.srv@srv,beforeany:9.srv@srv."""
    wanted = [
        (_CONDITIONS[kind], job_id)
        for kind, *entries in (part.split(":") for part in depend.split(","))
        if kind in _CONDITIONS
        for entry in entries
        if "." in entry and JOB_ID.fullmatch(job_id := entry.partition("@")[0])
    ]
    if not wanted:
        yield from [f"Its dependency reads: {depend}"] if depend else []
        return
    shown, others = wanted[:_MOST_DEPENDENCIES], {}
    with suppress(CollectionError):
        others = client.attributes([job_id for _, job_id in shown])
    for condition, job_id in shown:
        letter = others.get(job_id, {}).get("job_state", "")
        state = "running" if letter == "B" else states.ACTIVE.get(letter)
        now = f"it is {state}" if state else "PBS does not show it as active"
        yield f"Job {job_id} must {condition}; {now}."
    if len(wanted) > len(shown):
        yield f"It waits for {len(wanted) - len(shown)} more jobs."


def _start_time(found: Explanation, client: Client, own: Attributes, job_id: str) -> None:
    found.cause = "The job waits for its start time."
    with suppress(ValueError):
        start = values.moment(own.get("Execution_Time", ""), client.zone)
        found.cause = f"The job may not start before {local_time(start)}."
    found.remedies = (f"Change that time with: qalter -a TIME '{job_id}'",)


def _in_the_queue(found: Explanation, client: Client, job: Job, own: Attributes, now: int) -> None:
    if match := _SHORTAGE.search(job.reason_text):
        resource, wanted, free, total = match.groups()
        found.details += (f"For {resource} it needs {wanted}, with {free} free of {total}.",)
    if found.never_starts:
        found.remedies = ("Submit it again with a request that this cluster can meet.",)
        return
    server, queues = client.server()[1], client.queues()
    name = own.get("queue", "")
    queue = queues.get(name, {})
    if job.reservation:
        with suppress(NotApplicable):
            for reservation in client.reservations().records:
                if reservation.name == job.reservation and reservation.start > now:
                    start = local_time(reservation.start)
                    found.cause = f"Its reservation {reservation.name} begins at {start}."
    elif queue and not is_true(queue, "started"):
        found.cause = f"Queue {name} is stopped: it starts no jobs."
    elif client.flavour.torque:
        return  # its limits and reservations are those of Maui or Moab
    elif not is_scheduled(server, queue):
        found.cause = "Scheduling is switched off: the server starts no jobs."
    elif job.reason == "Limit":
        _limits(found, client, own, server, queues)
    elif "reservation" in job.reason_text and job.time_limit:
        with suppress(NotApplicable):
            _maintenance(found, client, now, job.time_limit)


def _limits(
    found: Explanation,
    client: Client,
    own: Attributes,
    server: Attributes,
    queues: dict[str, Attributes],
) -> None:
    """Names each limit that the job would pass if it started now."""
    rules = run_limits.read_rules(server, queues)
    resources = run_limits.limited_resources(rules)
    mine = Claim.of(own, resources)
    sees_all = is_true(server, "query_other_jobs")
    applying = {
        scope: value
        for scope, by_holder in rules.items()
        if mine.amount(scope) and (sees_all or scope.entity == run_limits.USER)
        if (value := by_holder.get(mine.holder(scope), by_holder.get(run_limits.EACH))) is not None
    }
    if not applying:
        return
    selection = ["-q", mine.queue] if all(scope.queue for scope in applying) else []
    if all(scope.entity == run_limits.USER for scope in applying):
        selection += ["-u", mine.user]
    claims = run_limits.RunningJobs(client).claims(resources, selection)
    for scope, value in applying.items():
        used = run_limits.use_by_holder(scope, claims).get(mine.holder(scope), 0)
        needed = mine.amount(scope)
        if used + needed > value:
            found.details += (_limit_in_words(scope, mine, value, used),)
            if needed > value:
                found.never_starts = True
                if scope.resource:
                    most = _figure(scope.resource, value)
                    found.remedies += (f"Ask for no more than {scope.resource}={most}.",)


def _limit_in_words(scope: Scope, mine: Claim, value: float, used: float) -> str:
    name = f"{scope.name}.{scope.resource}" if scope.resource else scope.name
    place = f"queue {scope.queue}" if scope.queue else "the server"
    holders = {run_limits.USER: f"user {mine.user}", run_limits.PROJECT: f"project {mine.project}"}
    limit, in_use, needed = (_figure(scope.resource, n) for n in (value, used, mine.amount(scope)))
    return (
        f"{name} of {place} is {limit} for {holders.get(scope.entity, 'all users together')}:"
        f" {in_use} in use, and this job needs {needed}."
    )


def _figure(resource: str, amount: float) -> str:
    if resource.endswith("mem"):
        return values.size_text(int(amount))
    return values.clock_text(int(amount)) if resource in ("walltime", "cput") else f"{amount:.15g}"


def _maintenance(found: Explanation, client: Client, now: int, time_limit: int) -> None:
    """PBS does not say which reservation is in the way, so this is a detail and not the cause."""
    ahead = [
        reservation
        for reservation in client.reservations().records
        if reservation.kind == "maintenance" and now + 60 <= reservation.start < now + time_limit
    ]
    if first := min(ahead, key=lambda reservation: reservation.start, default=None):
        fits = values.clock_text((first.start - now) // 60 * 60)
        found.details += (
            f"Maintenance {first.name} begins at {local_time(first.start)}, within the job's time"
            f" limit. A walltime below {fits} would end before it, if the job started now.",
        )
