"""A job that is not yet competing for nodes: held, deferred, or waiting for other jobs."""

import re
from collections import Counter

from hpc_collectors.errors import CollectionError
from hpc_collectors.policies import Explanation
from hpc_collectors.records import Job
from hpc_collectors.slurm.why import words
from hpc_collectors.slurm.why.inquiry import Inquiry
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


def held_by_owner(inquiry: Inquiry) -> Explanation:
    release = inquiry.advise("To lift the hold", "release {}")
    return Explanation(cause="It is held, and its owner may release it.", remedies=(release,))


def deferred(inquiry: Inquiry) -> Explanation | None:
    if not inquiry.wish.eligible:
        return None
    return Explanation(
        cause=f"It may not begin before {local_time(inquiry.wish.eligible)}.",
        remedies=(inquiry.advise("To lift that", "update JobId={} StartTime=now"),),
    )


def throttled(inquiry: Inquiry) -> Explanation:
    throttle = re.search(r"%(\d+)", inquiry.job.id)
    most = f", which is {throttle[1]}" if throttle else ""
    return Explanation(
        cause=f"Its array already runs as many tasks as it may at a time{most}.",
        remedies=(inquiry.advise("To lift that", "update JobId={} ArrayTaskThrottle=0"),),
    )


def dependent(inquiry: Inquiry) -> Explanation | None:
    never = inquiry.job.reason == "DependencyNeverSatisfied"
    # Slurm drops what is fulfilled from the list. What has failed comes first.
    found = sorted(
        _DEPENDENCY.finditer(inquiry.wish.dependency), key=lambda d: d["state"] != "failed"
    )
    if not found:
        return None
    details = [_condition(inquiry, dependency) for dependency in found[:_MOST_LOOKED_UP]]
    if found[_MOST_LOOKED_UP:]:
        details.append(f"It has {words.counted(len(found) - _MOST_LOOKED_UP, 'more condition')}.")
    if "?" in inquiry.wish.dependency:
        details.append("Any one of these is enough.")
    return Explanation(
        cause="It has a dependency that can no longer be met." if never else "It has a dependency.",
        details=tuple(details),
        remedies=(inquiry.advise("To run it regardless", "update JobId={} Dependency="),),
        never_starts=never,
    )


def _condition(inquiry: Inquiry, dependency: re.Match[str]) -> str:
    if dependency["kind"] == "singleton":
        return "It waits for its owner's earlier jobs of the same name to end (singleton)."
    if dependency["kind"] not in _CONDITIONS or not dependency["job"]:
        return f"Slurm says: {dependency[0]}"
    delay = f", plus {dependency['minutes']} min" if dependency["minutes"] else ""
    needs = f"It needs job {dependency['job']} to {_CONDITIONS[dependency['kind']]}{delay}"
    try:
        state = f"that job {_state(inquiry.scheduler.job(dependency['job']))}"
    except CollectionError:
        state = f"Slurm lists that as {dependency['state']}"
    return f"{needs} ({dependency['kind']}); {state}."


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
