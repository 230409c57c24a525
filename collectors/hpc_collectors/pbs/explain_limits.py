"""The limits that keep a PBS job from starting, or from leaving a routing queue."""

from collections.abc import Iterator
from typing import NamedTuple

from hpc_collectors.pbs import run_limits, states, values
from hpc_collectors.pbs.attributes import Attributes
from hpc_collectors.pbs.client import Client
from hpc_collectors.pbs.queues import is_true
from hpc_collectors.pbs.reasons import destinations
from hpc_collectors.pbs.run_limits import EACH, GROUP, OVERALL, PROJECT, USER, Claim, Rules, Scope
from hpc_collectors.policies import Explanation
from hpc_collectors.records import Job

_ENTITIES = {USER: "user", GROUP: "group", PROJECT: "project"}
_MOST_GROUPS = 8


class _Bound(NamedTuple):
    """A limit as it applies to one job."""

    scope: Scope
    holder: str
    value: float
    needed: float
    used: float | None = None  # None if not all the jobs that it counts can be seen

    @property
    def is_passed(self) -> bool:
        return (self.used or 0) + self.needed > self.value

    def __str__(self) -> str:
        scope = self.scope
        name = f"{scope.name}.{scope.resource}" if scope.resource else scope.name
        place = f"queue {scope.queue}" if scope.queue else "the server"
        holder = "all users together"
        if entity := _ENTITIES.get(scope.entity):
            holder = f"each {entity}" if self.holder == EACH else f"{entity} {self.holder}"
        use = "," if self.used is None else f": {self.figure(self.used)} in use,"
        return (
            f"{name} of {place} is {self.figure(self.value)} for {holder}{use}"
            f" and this job needs {self.figure(self.needed)}."
        )

    def figure(self, amount: float) -> str:
        if self.scope.resource.endswith("mem"):
            # Rounded up, a limit would not be one.
            return f"{amount / 1024:.0f}kb" if amount % (1 << 20) else values.size_text(int(amount))
        is_time = self.scope.resource in ("walltime", "cput")
        return values.clock_text(int(amount)) if is_time else f"{amount:.15g}"


def run(
    found: Explanation,
    client: Client,
    job: Job,
    own: Attributes,
    server: Attributes,
    queues: dict[str, Attributes],
) -> None:
    """Names each limit that the job would pass if it started now.

    PBS's comment names only the first obstacle, so one that the job alone passes is always named.
    """
    rules = {s: by for s, by in run_limits.read_rules(server, queues).items() if s.limits_runs}
    mine = Claim.of(own, run_limits.limited_resources(rules), run_limits.WAITING)
    words = job.reason_text.replace("'s ", " ").split() if job.reason == "Limit" else []
    if not mine.group and "group" in words:  # as in "limit reached for group geo"
        named = {name for scope, by in rules.items() if scope.entity == GROUP for name in by}
        after = "".join(words[words.index("group") + 1 :][:1])
        mine = mine._replace(group=after if after in named else "")
    bounds = list(_bounds(rules, mine))
    if job.reason == "Limit":
        bounds = _with_use(client, bounds, mine, server)
    said = " ".join(words).lower()
    for bound in bounds:
        is_blamed = bound.used is None and _ENTITIES.get(bound.scope.entity, "limit") in said
        if bound.is_passed or is_blamed:
            found.details += (str(bound),)
        if bound.needed > bound.value:
            found.never_starts = True
            if resource := bound.scope.resource:
                found.remedies += (f"Ask for no more than {resource}={bound.figure(bound.value)}.",)
    if not mine.group and "group" in said:
        found.details += tuple(_of_unknown_group(rules, mine))


def route(
    found: Explanation,
    client: Client,
    own: Attributes,
    server: Attributes,
    queues: dict[str, Attributes],
) -> None:
    """Says for each destination what keeps the job out of it."""
    names = destinations(queues[own["queue"]])
    found.cause = f"The job waits in queue {own['queue']} to be routed to {' or '.join(names)}."
    subjobs = states.waiting_subjobs(own) or 1  # an array is routed whole
    too_small = set()
    for name in filter(queues.__contains__, names):
        if not is_true(queues[name], "enabled"):
            found.details += (f"Queue {name} is disabled: it takes no jobs.",)
            continue
        rules = run_limits.read_rules({}, {name: queues[name]})
        rules = {scope: by_holder for scope, by_holder in rules.items() if not scope.limits_runs}
        mine = Claim.of(own | {"queue": name}, run_limits.limited_resources(rules), "")
        bounds = [each._replace(needed=each.needed * subjobs) for each in _bounds(rules, mine)]
        counted = _with_use(client, bounds, mine, server)
        # Where none is seen to be passed, PBS may have counted otherwise when it last tried.
        named = [each for each in counted if each.is_passed or each.used is None] or bounds
        found.details += tuple(map(str, named))
        if any(each.needed > each.value for each in bounds):
            too_small.add(name)
        if not mine.group:
            found.details += tuple(_of_unknown_group(rules, mine))
    if too_small.issuperset(names):
        found.never_starts = True
        found.remedies = ("Submit it again in parts that stay within these limits.",)


def _bounds(rules: Rules, mine: Claim) -> Iterator[_Bound]:
    for scope, by_holder in rules.items():
        holder = mine.holder(scope)
        value = by_holder.get(holder, by_holder.get(EACH))
        if value is not None and mine.amount(scope) and (holder or scope.entity == OVERALL):
            yield _Bound(scope, holder, value, mine.amount(scope))


def _with_use(
    client: Client, bounds: list[_Bound], mine: Claim, server: Attributes
) -> list[_Bound]:
    sees_all = is_true(server, "query_other_jobs")
    if not (scopes := [b.scope for b in bounds if sees_all or b.scope.entity == USER]):
        return bounds
    selection = ["-q", mine.queue] if all(scope.queue for scope in scopes) else []
    if all(scope.entity == USER for scope in scopes):
        selection += ["-u", mine.user]
    claims = run_limits.Claims(client).under(scopes, selection)
    if not all(claim.group for claim in claims):
        scopes = [scope for scope in scopes if scope.entity != GROUP]
    return [
        bound._replace(used=run_limits.use_by_holder(bound.scope, claims).get(bound.holder, 0))
        if bound.scope in scopes
        else bound
        for bound in bounds
    ]


def _of_unknown_group(rules: Rules, mine: Claim) -> Iterator[str]:
    """Every limit on a group that would count the job."""
    bounds = [
        _Bound(scope, holder, value, mine.amount(scope))
        for scope, by_holder in rules.items()
        if scope.entity == GROUP and mine.amount(scope)
        for holder, value in by_holder.items()
    ]
    for bound in bounds[:_MOST_GROUPS]:
        is_certain = bound.is_passed and bound.holder != EACH
        yield f"{bound}" + " If that is its group, the job is too large ever to pass." * is_certain
    if bounds:
        more = len(bounds[_MOST_GROUPS:])
        yield f"There are {more} more limits on groups. " * bool(more) + (
            "PBS shows a job's group only to managers; it is usually its owner's primary group."
        )
