"""A job that is not yet competing for nodes: held, deferred, or waiting for other jobs."""

import re
from collections import Counter

from hpc_collectors.errors import CollectionError
from hpc_collectors.records import Job
from hpc_collectors.slurm.why import words
from hpc_collectors.slurm.why.inquiry import Inquiry
from hpc_collectors.slurm.why.obstacle import UNTIL_SOMEONE_ACTS, Obstacle, Remedy
from hpc_collectors.units import local_time

_DEPENDENCY = re.compile(
    r"(?P<kind>[a-z]+)(?::(?P<job>\d+(?:_\d+)?)(?:_\*)?(?:\+(?P<minutes>\d+))?)?\((?P<state>\w+)\)"
)
_CONDITIONS = {
    "after": "start",
    "afterany": "end",
    "afterok": "end successfully",
    "afternotok": "fail",
    "aftercorr": "end the matching task successfully",
    "afterburstbuffer": "end and stage out its burst buffer",
}
_MOST_LOOKED_UP = 5
# The holds that need no administrator.
_HOLDS = {
    "JobHeldUser": "It is held",
    "JobLaunchFailure": "It is held because its launch failed",
    "ReservationDeleted": "It is held because its reservation is gone",
}


def held(inquiry: Inquiry) -> Obstacle | None:
    if inquiry.wish.priority and inquiry.job.reason != "JobHeldUser":
        return None
    return Obstacle(
        cause=f"{_HOLDS[inquiry.job.reason]}, and its owner may release it.",
        remedies=(Remedy("To lift the hold", "release {}", is_for_all=True),),
        until=UNTIL_SOMEONE_ACTS,
    )


def deferred(inquiry: Inquiry) -> Obstacle | None:
    eligible = inquiry.wish.eligible
    if not eligible or (eligible <= inquiry.cluster.now and inquiry.job.reason != "BeginTime"):
        return None
    if inquiry.is_cron:
        return Obstacle(f"Its next run by scrontab is at {local_time(eligible)}.", until=eligible)
    return Obstacle(
        cause=f"It may not begin before {local_time(eligible)}.",
        remedies=(Remedy("To lift that", "update JobId={} StartTime=now", is_for_all=True),),
        until=eligible,
    )


def throttled(inquiry: Inquiry) -> Obstacle:
    throttle = re.search(r"%(\d+)", inquiry.job.id)
    most = f", which is {throttle[1]}" if throttle else ""
    # Slurm takes this only for a whole array.
    purpose = "To lift that (scontrol complains of tasks that have ended, but does it)"
    return Obstacle(
        cause=f"Its array already runs as many tasks as it may at a time{most}.",
        remedies=(Remedy(purpose, f"update JobId={inquiry.job.array_id} ArrayTaskThrottle=0"),),
    )


def dependent(inquiry: Inquiry) -> Obstacle | None:
    never = inquiry.job.reason == "DependencyNeverSatisfied"
    # Slurm drops what is fulfilled from the list. What has failed comes first.
    found = sorted(
        _DEPENDENCY.finditer(inquiry.wish.dependency), key=lambda d: d["state"] != "failed"
    )
    if not found:
        return None
    conditions = [_condition(inquiry, dependency) for dependency in found[:_MOST_LOOKED_UP]]
    details = [condition.cause for condition in conditions]
    if found[_MOST_LOOKED_UP:]:
        details.append(f"It has {words.counted(len(found) - _MOST_LOOKED_UP, 'more condition')}.")
    if needs_one := "?" in inquiry.wish.dependency:
        details.append("Any one of these is enough.")
    return Obstacle(
        cause="It has a dependency that can no longer be met." if never else "It has a dependency.",
        details=tuple(details),
        remedies=(Remedy("To run it regardless", "update JobId={} Dependency=", is_for_all=True),),
        until=(min if needs_one else max)(condition.until for condition in conditions),
        never=never,
    )


def _condition(inquiry: Inquiry, dependency: re.Match[str]) -> Obstacle:
    if dependency["kind"] == "singleton":
        return Obstacle(
            "It waits for its owner's earlier jobs of the same name to end (singleton)."
        )
    if dependency["kind"] not in _CONDITIONS or not dependency["job"]:
        return Obstacle(f"Slurm says: {dependency[0]}")
    delay = f", plus {dependency['minutes']} min" if dependency["minutes"] else ""
    needs = f"It needs job {dependency['job']} to {_CONDITIONS[dependency['kind']]}{delay}"
    needs += f" ({dependency['kind']})"
    try:
        parts = inquiry.cluster.parts_of(dependency["job"])
    except CollectionError:
        return Obstacle(f"{needs}; Slurm lists that as {dependency['state']}.")
    left = [(job.time_limit or 0) - (job.elapsed or 0) for job in parts if not job.ended]
    until = inquiry.cluster.now + max(left, default=0)
    return Obstacle(f"{needs}; that job {_state(parts)}.", until=until)


def _state(parts: list[Job]) -> str:
    job = parts[0]
    if parts[1:] or job.count > 1:
        states: Counter[str] = Counter()
        for part in parts:
            states[part.state] += part.count
        return "has " + words.listed([f"{n:,} {state}" for state, n in sorted(states.items())])
    if job.ended:
        return f"has ended, with the state {job.state}"
    if job.state == "running" and job.time_limit and job.elapsed is not None:
        return f"is running, for at most {words.clock(max(0, job.time_limit - job.elapsed))} more"
    return f"is {job.state}" + (f" ({job.reason_text})" if job.reason_text else "")
