"""The limits of the server and its queues, and how much of each the active jobs use.

PBS does not report that use. It is counted from the ids of the jobs, of which each is fetched once,
and again only if it changes while it waits.
"""

import re
import time
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from sys import intern
from typing import NamedTuple

from hpc_collectors.pbs import values
from hpc_collectors.pbs.attributes import Attributes
from hpc_collectors.pbs.client import Client, batches
from hpc_collectors.pbs.jobs import parent_of
from hpc_collectors.pbs.queues import runs_jobs
from hpc_collectors.policies import Limit

OVERALL, USER, GROUP, PROJECT = "o", "u", "g", "p"
EACH = "PBS_GENERIC"  # for whoever has no limit of their own
WAITING, RUNNING, PAUSED = "QHWT", "R", "SUE"  # the phases of a job, as its state letters

_ENTRY = re.compile(r"\[ *([ougp]) *: *\"?([^\]=\"]+?)\"? *= *([^\] ]+) *\]")
_HOLDER_FIELDS = {USER: "user", GROUP: "group", PROJECT: "project"}
_ACTIVE = (WAITING, RUNNING, PAUSED)
_COUNTED = {  # the phases that each limit counts; with `_res`, it is one on a resource
    "max_run": (RUNNING,),
    "max_queued": _ACTIVE,
    "queued_jobs_threshold": (WAITING,),
}
_OLD_STYLE = {
    "max_running": (OVERALL, (RUNNING,)),
    "max_user_run": (USER, (RUNNING,)),
    "max_user_res": (USER, (RUNNING,)),
    "max_group_run": (GROUP, (RUNNING,)),
    "max_group_res": (GROUP, (RUNNING,)),
    "max_queuable": (OVERALL, _ACTIVE),
    "max_user_queuable": (USER, _ACTIVE),  # Torque's
}
_CLOCK_SLACK_SECONDS = 60  # between this machine and the server
_REQUEST = "Resource_List."


class Scope(NamedTuple):
    """One limit attribute of the server or a queue, for one kind of entity."""

    queue: str  # as PBS names it; empty for the server
    name: str
    resource: str  # empty for a number of jobs
    entity: str
    phases: tuple[str, ...]

    @property
    def limits_runs(self) -> bool:
        """Whether it keeps a job from starting, and not from entering a queue."""
        return self.phases == (RUNNING,)


Rules = dict[Scope, dict[str, float]]  # the values by user, group or project, or by EACH


class Claim(NamedTuple):
    """What a job counts for against the limits."""

    user: str
    group: str  # empty if unknown: only managers see it, unless the job names it
    project: str
    queue: str
    phase: str
    amounts: Mapping[str, float]  # by resource

    @classmethod
    def of(cls, job: Attributes, resources: Iterable[str], phase: str) -> "Claim":
        amounts = {}
        for resource in resources:
            with suppress(ValueError):
                amounts[resource] = values.amount(job.get(_REQUEST + resource, ""))
        return cls(
            user=intern(job.get("euser") or job.get("Job_Owner", "").partition("@")[0]),
            group=intern(job.get("egroup") or _only_group(job.get("group_list", ""))),
            project=intern(job.get("project", "")),
            queue=intern(job.get("queue", "")),
            phase=phase,
            amounts=amounts,
        )

    def holder(self, scope: Scope) -> str:
        return "" if scope.entity == OVERALL else getattr(self, _HOLDER_FIELDS[scope.entity])

    def amount(self, scope: Scope) -> float:
        if scope.queue and scope.queue != self.queue:
            return 0
        return self.amounts.get(scope.resource, 0) if scope.resource else 1


def _only_group(group_list: str) -> str:
    """Of a list that has a group for each host, it is unknown which one the server took."""
    return "" if "@" in group_list else group_list


def read_rules(server: Attributes, queues: Mapping[str, Attributes]) -> Rules:
    rules: Rules = {}
    for queue, place in _places(server, queues):
        for key, text in place.items():
            name, _, resource = key.partition(".")
            if phases := _COUNTED.get(name.removesuffix("_res")):
                entries = _ENTRY.findall(text)
            elif name in _OLD_STYLE:
                entity, phases = _OLD_STYLE[name]
                entries = [(entity, EACH, text)]
            else:
                continue
            if queue and phases == (RUNNING,) and not runs_jobs(place):
                continue  # there it counts the jobs that are being routed
            for entity, holder, value in entries:
                with suppress(ValueError):
                    amount = values.amount(value)
                    scope = Scope(queue, name, resource, entity, phases)
                    rules.setdefault(scope, {})[EACH if entity == OVERALL else holder] = amount
    return rules


def without_groups(rules: Rules) -> Rules:
    """Only managers are shown the group of every job."""
    return {scope: by_holder for scope, by_holder in rules.items() if scope.entity != GROUP}


def limited_resources(rules: Iterable[Scope]) -> frozenset[str]:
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
        amount = claim.phase in scope.phases and claim.amount(scope)
        if amount and ((holder := claim.holder(scope)) or scope.entity == OVERALL):
            used[holder] += amount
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
    yield from queues.items()


class Claims:
    """The claims of the active jobs."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._resources: frozenset[str] = frozenset()
        self._known: dict[str, dict[str, Claim]] = {}  # by phase, and by the id that was fetched
        self._asked_at = 0

    def under(self, scopes: Collection[Scope], selection: Sequence[str] = ()) -> list[Claim]:
        """Those that these limits count; `selection` holds further options for qselect."""
        resources, now = limited_resources(scopes), int(time.time())
        if resources != self._resources:
            self._resources, self._known = resources, {}
        phases = [phase for phase in _ACTIVE if any(phase in scope.phases for scope in scopes)]
        self._known = {phase: self._known.get(phase, {}) for phase in phases}
        if waiting := self._known.get(WAITING):  # they may be altered, moved or routed
            since = self._asked_at - _CLOCK_SLACK_SECONDS
            for job_id in self._client.active_ids(WAITING, selection, changed_since=since):
                waiting.pop(parent_of(job_id) or job_id, None)
        self._asked_at = now
        return [claim for phase in phases for claim in self._of_phase(phase, selection)]

    def _of_phase(self, phase: str, selection: Sequence[str]) -> list[Claim]:
        ids = self._client.active_ids(phase, selection)
        if phase == WAITING:  # such subjobs are all as their parent says
            ids = [parent_of(job_id) or job_id for job_id in ids]
        wanted = dict.fromkeys(ids)
        known = {job_id: claim for job_id, claim in self._known[phase].items() if job_id in wanted}
        self._known[phase] = known
        for batch in batches([job_id for job_id in wanted if job_id not in known]):
            for job_id, job in self._client.attributes(batch).items():
                if job_id in wanted:
                    known[job_id] = Claim.of(job, self._resources, phase)
        return [known[job_id] for job_id in ids if job_id in known]
