"""The run limits of the server and its queues, and how much of each the running jobs use.

PBS does not report that use. A running job's resources stay as they are, so it is counted from
the ids of the running jobs, of which each is fetched once.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from sys import intern
from typing import NamedTuple

from hpc_collectors.pbs import values
from hpc_collectors.pbs.attributes import Attributes
from hpc_collectors.pbs.client import Client, batches
from hpc_collectors.pbs.queues import runs_jobs
from hpc_collectors.policies import Limit

OVERALL, USER, PROJECT = "o", "u", "p"  # only root is shown a job's group, so `g` is left out
EACH = "PBS_GENERIC"  # for whoever has no limit of their own

_ENTRY = re.compile(r"\[ *([oup]) *: *\"?([^\]=\"]+?)\"? *= *([^\] ]+) *\]")
_OLD_STYLE = {"max_running": OVERALL, "max_user_run": USER, "max_user_res": USER}
_REQUEST = "Resource_List."


class Scope(NamedTuple):
    """One limit attribute of the server or a queue, for one kind of entity."""

    queue: str  # as PBS names it; empty for the server
    name: str
    resource: str  # empty for a number of jobs
    entity: str


Rules = dict[Scope, dict[str, float]]  # the values by user or project, or by EACH


class Claim(NamedTuple):
    """What a job counts for against the limits."""

    user: str
    project: str
    queue: str
    amounts: Mapping[str, float]  # by resource

    @classmethod
    def of(cls, job: Attributes, resources: Iterable[str]) -> "Claim":
        amounts = {}
        for resource in resources:
            with suppress(ValueError):
                amounts[resource] = values.amount(job.get(_REQUEST + resource, ""))
        return cls(
            user=intern(job.get("euser") or job.get("Job_Owner", "").partition("@")[0]),
            project=intern(job.get("project", "")),
            queue=intern(job.get("queue", "")),
            amounts=amounts,
        )

    def holder(self, scope: Scope) -> str:
        return {USER: self.user, PROJECT: self.project}.get(scope.entity, "")

    def amount(self, scope: Scope) -> float:
        if scope.queue and scope.queue != self.queue:
            return 0
        return self.amounts.get(scope.resource, 0) if scope.resource else 1


def read_rules(server: Attributes, queues: Mapping[str, Attributes]) -> Rules:
    rules: Rules = {}
    for queue, place in _places(server, queues):
        for key, text in place.items():
            name, _, resource = key.partition(".")
            if name in ("max_run", "max_run_res"):
                entries = _ENTRY.findall(text)
            elif name in _OLD_STYLE:
                entries = [(_OLD_STYLE[name], EACH, text)]
            else:
                continue
            for entity, holder, value in entries:
                with suppress(ValueError):
                    amount = values.amount(value)
                    scope = Scope(queue, name, resource, entity)
                    rules.setdefault(scope, {})[EACH if entity == OVERALL else holder] = amount
    return rules


def limited_resources(rules: Rules) -> frozenset[str]:
    return frozenset(scope.resource for scope in rules if scope.resource)


def with_use(rules: Rules, claims: Collection[Claim]) -> Iterator[Limit]:
    """A limit for everyone is given for each user or project that has a job under it."""
    for scope, by_holder in rules.items():
        used = use_by_holder(scope, claims)
        named = [""] if scope.entity == OVERALL else [name for name in by_holder if name != EACH]
        for holder in dict.fromkeys((*named, *used)):
            if (value := by_holder.get(holder, by_holder.get(EACH))) is not None:
                yield Limit(
                    name=scope.name,
                    resource=scope.resource,
                    queue=values.queue_name(scope.queue),
                    user=holder if scope.entity == USER else "",
                    account=holder if scope.entity == PROJECT else "",
                    value=value,
                    used=used.get(holder, 0),
                )


def use_by_holder(scope: Scope, claims: Iterable[Claim]) -> dict[str, float]:
    used: dict[str, float] = defaultdict(float)
    for claim in claims:
        if (amount := claim.amount(scope)) and (claim.holder(scope) or scope.entity == OVERALL):
            used[claim.holder(scope)] += amount
    return used


def pools(server: Attributes, queues: Mapping[str, Attributes]) -> Iterator[Limit]:
    """Amounts that the server or a queue has for all its jobs together; PBS reports their use."""
    for queue, place in _places(server, queues):
        for key, text in place.items():
            name, _, resource = key.partition(".")
            if name == "resources_available":
                with suppress(ValueError):  # a string, or a use that has drifted below 0
                    yield Limit(
                        name=name,
                        resource=resource,
                        queue=values.queue_name(queue),
                        value=values.amount(text),
                        used=values.amount(place.get(f"resources_assigned.{resource}", "0")),
                    )


def _places(
    server: Attributes, queues: Mapping[str, Attributes]
) -> Iterator[tuple[str, Attributes]]:
    yield "", server
    yield from ((name, queue) for name, queue in queues.items() if runs_jobs(name, queue))


class RunningJobs:
    """The claims of the jobs that run now."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._resources: frozenset[str] = frozenset()
        self._known: dict[str, Claim] = {}

    def claims(self, resources: frozenset[str], selection: Sequence[str] = ()) -> list[Claim]:
        """`selection` holds further options for qselect."""
        ids = dict.fromkeys(self._client.running_ids(selection))
        if resources != self._resources:
            self._resources, self._known = resources, {}
        self._known = {job_id: claim for job_id, claim in self._known.items() if job_id in ids}
        for batch in batches([job_id for job_id in ids if job_id not in self._known]):
            for job_id, job in self._client.attributes(batch).items():
                if job_id in ids:
                    self._known[job_id] = Claim.of(job, resources)
        return list(self._known.values())
