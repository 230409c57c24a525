"""Why a PBS job waits, from its own attributes and those of the server."""

import re
from collections.abc import Iterator
from contextlib import suppress

from hpc_collectors.errors import CollectionError, NotApplicable
from hpc_collectors.pbs import explain_limits, explain_nodes, states, values
from hpc_collectors.pbs.attributes import Attributes
from hpc_collectors.pbs.client import Client
from hpc_collectors.pbs.jobs import JOB_ID
from hpc_collectors.pbs.queues import is_scheduled, is_true
from hpc_collectors.pbs.reasons import ahead, destinations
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
_SERVER_RESOURCE = re.compile(r"server resource:? ([\w-]+)")
_TOO_LARGE = re.compile(r"Insufficient amount|Not enough total nodes|placement set")


def explain(client: Client, job: Job, now: int) -> Explanation:
    """A figure that cannot be had is left out; the reason that came with the job still stands."""
    whole = job.array_id or job.id  # holds, times and throttles are those of the array
    own: Attributes = {}
    with suppress(CollectionError):
        own = client.attributes([whole]).get(whole, {})
    said = f"PBS says: {job.reason_text}" if job.reason_text else "PBS has given no reason yet."
    found = Explanation(cause=said)
    if job.state == "suspended":
        found = _suspension(job)
    elif barriers := list(_barriers(client, job, own, whole, now)):
        found, *others = barriers
        found.add_obstacles(others)
        found.never_starts = any(each.never_starts for each in barriers)
    elif own:
        with suppress(CollectionError):
            _in_the_queue(found, client, job, own, now)
    if job.reason_text and found.cause != said and job.reason_text != states.THROTTLED:
        found.details += (said,)
    # The estimate of an array is for its next subjob only, and that of a held job is left over.
    if job.eligible and not (job.array_id or job.started or found.never_starts):
        with suppress(ValueError):  # UNKNOWN, or none at all
            estimate = values.moment(own.get("estimated.start_time", ""), client.zone)
            found.expected_start = estimate if estimate >= now else None
    return found


def _barriers(
    client: Client, job: Job, own: Attributes, id_: str, now: int
) -> Iterator[Explanation]:
    """What keeps the job from the scheduler; first that which its owner cannot remove."""
    holds = own.get("Hold_Types", "")
    # A dependency is a system hold too.
    is_dependent = job.reason == "Dependency" or (
        job.reason != "JobHeldAdmin" and "s" in holds and "depend" in own
    )
    if job.reason == "JobHeldAdmin" or "o" in holds or ("s" in holds and not is_dependent):
        yield Explanation(
            cause="The job is under a hold that only an operator or manager can release."
        )
    if job.reason == "JobHeldUser":
        release = f"Release it with: qrls '{id_}'"
        yield Explanation(cause="The job is under a user hold.", remedies=(release,))
    start = 0
    with suppress(ValueError):
        start = values.moment(own.get("Execution_Time", ""), client.zone)
    # Any date in the past will do, in whichever zone qalter reads it.
    start_now = f"qalter -a 200001010000 '{id_}'"
    if job.reason == "StageInFailed":
        again = f" It tries again at {local_time(start)}." if start else ""
        # The subjobs that failed stay in state R, and PBS never tries them again.
        then = "submit the array again." if job.array_id else f"to try at once, run: {start_now}"
        yield Explanation(
            cause=f"Stage-in failed: PBS could not copy the job's files to its node.{again}",
            details=(f"stagein = {own['stagein']}",) if "stagein" in own else (),
            remedies=(
                "Check that each file after a `:` in `stagein` exists, and can be copied from its"
                f" host without a password. Then, {then}",
            ),
        )
    elif job.reason == "BeginTime" or start > now:
        when = f"may not start before {local_time(start)}" if start else "waits for its start time"
        remedy = f"Let it start now with: {start_now}"
        yield Explanation(cause=f"The job {when}.", remedies=(remedy,))
    if is_dependent:
        yield _dependencies(client, own.get("depend", ""), now)
    if job.reason_text == states.THROTTLED and (throttle := states.throttle(own)) is not None:
        more = max(1, 2 * throttle)
        yield Explanation(
            cause=f"The array may run {throttle} subjobs at a time, and that many run.",
            remedies=(f"Let {more} run with: qalter -W max_run_subjobs={more} '{id_}'",),
        )


def _dependencies(client: Client, depend: str, now: int) -> Explanation:
    """`depend` reads afterok:6.srv@srv:7.srv@srv,beforeany:9.srv@srv."""
    wanted = [
        (_CONDITIONS[kind], job_id)
        for kind, *entries in (part.split(":") for part in depend.split(","))
        if kind in _CONDITIONS
        for entry in entries
        if "." in entry and JOB_ID.fullmatch(job_id := entry.partition("@")[0])
    ]
    found = Explanation(cause="The job waits for other jobs.")
    if not wanted:
        found.details = (f"Its dependency reads: {depend}",) if depend else ()
        return found
    shown, others = wanted[:_MOST_DEPENDENCIES], {}
    with suppress(CollectionError):
        others = client.attributes([job_id for _, job_id in shown])
    for condition, job_id in shown:
        letter = others.get(job_id, {}).get("job_state", "")
        state = "running" if letter == "B" else states.ACTIVE.get(letter)
        said = f"it is {state}" if state else "PBS does not show it as active"
        if not (letter or found.never_starts) and _ended_before(client, job_id, now):
            # As after a job that was deleted before it ran; no owner can clear `depend`.
            said, found.never_starts = "it has ended, and PBS did not release this job", True
            found.remedies = ("Delete it, and submit it again without that dependency.",)
        found.details += (f"Job {job_id} must {condition}; {said}.",)
    if len(wanted) > len(shown):
        found.details += (f"It waits for {len(wanted) - len(shown)} more jobs.",)
    return found


def _ended_before(client: Client, job_id: str, now: int) -> bool:
    with suppress(CollectionError):
        jobs = client.one_job(job_id).records
        return bool(jobs) and all((job.ended or now) < now for job in jobs)
    return False


def _suspension(job: Job) -> Explanation:
    if job.reason == "Preempted":
        return Explanation(
            cause="The job was preempted: the scheduler suspended it for one of higher priority."
            " It waits to resume, on the same nodes, once they have room for it."
        )
    return Explanation(cause="The job was suspended; only an operator or manager can resume it.")


def _in_the_queue(found: Explanation, client: Client, job: Job, own: Attributes, now: int) -> None:
    server, queues = client.server()[1], client.queues()
    is_too_large = job.reason == "NeverRuns" and _is_too_large(job.reason_text, server)
    found.details += tuple(_shortage(job, is_too_large))
    if is_too_large:
        found.never_starts = True
        found.remedies = ("Submit it again with a request that this cluster can meet.",)
        return
    name = own.get("queue", "")
    queue = queues.get(name, {})
    if job.reservation:
        with suppress(NotApplicable):
            for reservation in ahead(client.reservations().records, now):
                if reservation.name == job.reservation:
                    start = local_time(reservation.start)
                    found.cause = f"Its reservation {reservation.name} begins at {start}."
    elif queue and not is_true(queue, "started"):
        does = "routes" if destinations(queue) else "starts"
        found.cause = f"Queue {name} is stopped: it {does} no jobs."
    elif destinations(queue):
        explain_limits.route(found, client, own, server, queues)
    elif client.flavour.torque:
        return  # its limits and reservations are those of Maui or Moab
    elif not is_scheduled(server, queue):
        found.cause = "Scheduling is switched off: the server starts no jobs."
    else:
        explain_limits.run(found, client, job, own, server, queues)
        if job.reason == "Resources" or "reservation" in job.reason_text:
            with suppress(NotApplicable):
                explain_nodes.in_the_way(found, client, job, own, queues, now)


def _shortage(job: Job, is_too_large: bool) -> Iterator[str]:
    """After "Can Never Run", what PBS calls available is that of an empty cluster."""
    if match := _SHORTAGE.search(job.reason_text):
        resource, wanted, free, total = match.groups()
        if job.reason != "NeverRuns":
            yield f"For {resource} it needs {wanted}, with {free} free of {total}."
        elif is_too_large:
            yield f"For {resource} it needs {wanted}, and there are only {free}."


def _is_too_large(comment: str, server: Attributes) -> bool:
    """PBS says "Can Never Run" of its own errors too, and when a script finds a licence in use."""
    if match := _SERVER_RESOURCE.search(comment):
        return f"resources_available.{match[1]}" in server
    return bool(_TOO_LARGE.search(comment))
