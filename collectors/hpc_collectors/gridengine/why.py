"""Why one job waits: all that is in its way, beginning with what will last longest."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from hpc_collectors.errors import CollectionError
from hpc_collectors.gridengine import active, policies, reasons
from hpc_collectors.gridengine.client import Client
from hpc_collectors.gridengine.details import Details, read_details
from hpc_collectors.gridengine.hosts import Host
from hpc_collectors.gridengine.jobs import Options
from hpc_collectors.gridengine.site import Attributes, Site, qconf
from hpc_collectors.gridengine.supply import Need, some
from hpc_collectors.policies import Explanation
from hpc_collectors.records import Job, Node

_MOST_MESSAGES = 12
_CAUSES = {
    "JobArrayTaskLimit": "As many of its tasks are running as -tc or the site allows.",
    "Limit": "It would pass a resource quota, or the site's limit of jobs per user.",
    "Resources": "What it asks for is not on offer to it at present.",
}
# In order of how long they last.
_NEVER, _NO_HOST, _NEEDS_A_PERSON, _CLOSED, _NOT_YET, _BUSY = range(6)


class Cluster(NamedTuple):
    """The answers that cost calls, and so are asked for only if they are needed."""

    hosts: Callable[[], tuple[Sequence[Host], Mapping[str, Attributes]]]  # with their capacities
    nodes: Callable[[], Sequence[Node]]


class _Obstacle(NamedTuple):
    rank: int
    sentence: str
    remedy: str = ""


def explain(job: Job, client: Client, site: Site, cluster: Cluster) -> Explanation:
    number = active.number_of(job)
    details = read_details(client, [number]).get(number, Details())
    options = active.options_of(client, site, job)
    found = list(_holds(job, client, details, options))
    # A reservation has resources of its own, and quotas do not hold in it.
    if options and not options.asked.has_scopes and not details.reservation:
        need = Need(job, options, site)
        is_in_line = not found and job.reason != "JobArrayTaskLimit"
        with suppress(CollectionError):  # the scheduler's own words are still worth giving
            found += _shortfalls(job, need, client, site, cluster, is_in_line)
    messages = [*reasons.to_the_point(details.messages), *details.general_messages]
    if job.reason == "JobLaunchFailure":
        messages = details.errors
    elif job.state == "held" or job.reason == "BeginTime" or reasons.are_turned_off(details):
        messages = []
    if not found or job.reason == "JobArrayTaskLimit":
        found.append(_Obstacle(_BUSY, _in_the_schedulers_words(job, details)))
    first, *others = found = sorted(found, key=lambda each: each.rank)
    return Explanation(
        cause=first.sentence,
        details=(*(f"Also: {each.sentence}" for each in others), *some(messages, _MOST_MESSAGES)),
        remedies=tuple(each.remedy for each in found if each.remedy),
        never_starts=first.rank == _NEVER,
    )


def _holds(
    job: Job, client: Client, details: Details, options: Options | None
) -> Iterator[_Obstacle]:
    """A job can have all of these at once, though its state shows only one."""
    number = active.number_of(job)
    has_failed = job.reason == "JobLaunchFailure"
    if job.reason == "JobHeldAdmin" or (has_failed and active.has_hold(client, job, "o", "s")):
        sentence = "It has an operator or system hold."
        yield _Obstacle(_NEEDS_A_PERSON, sentence, "Ask an administrator to release it.")
    if has_failed:
        yield _Obstacle(
            _NEEDS_A_PERSON,
            "It failed when it was started, and stays in the queue in error state (Eqw).",
            f"Mend the cause. Then, to clear the error, run: qmod -cj {number}",
        )
    may_hide_a_hold = has_failed or job.reason in ("JobHeldAdmin", "Dependency")
    if job.reason == "JobHeldUser" or (may_hide_a_hold and active.has_hold(client, job, "u")):
        remedy = f"To lift the user hold, run: qrls {number}"
        yield _Obstacle(_NEEDS_A_PERSON, "It has a user hold.", remedy)
    if details.not_before and details.not_before > time.time():
        when = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(details.not_before))
        if details.reservation:
            yield _Obstacle(_NOT_YET, f"Its reservation {details.reservation} begins at {when}.")
        else:
            yield _Obstacle(
                _NOT_YET,
                f"It was submitted to start no earlier than {when}.",
                # Any past date will do, and this one is past in every zone.
                f"To let it start now, run: qalter -a 200001010000 {number}",
            )
    if options and options.waits_for:
        by_task = "-hold_jid_ad 0 " * options.waits_by_task
        yield _Obstacle(
            _NOT_YET,
            f"It waits for job {', '.join(options.waits_for)} to end.",
            f"If it need not wait for that, run: qalter -hold_jid 0 {by_task}{number}",
        )


def _shortfalls(
    job: Job, need: Need, client: Client, site: Site, cluster: Cluster, is_in_line: bool
) -> Iterator[_Obstacle]:
    resubmit = "Delete it, and submit it again with a request that fits."
    if sentence := need.refusal_by_queues():
        yield _Obstacle(_NEVER, sentence, resubmit)
        return
    rules = need.rules(qconf(client, "-srqs"))
    if sentence := need.refusal_by_quota(rules):
        yield _Obstacle(_NEVER, sentence, resubmit)
        return
    hosts, sizes = cluster.hosts()
    if sentence := need.lack_of_hosts(hosts, sizes):
        yield _Obstacle(_NO_HOST, sentence, resubmit)
    elif sentence := need.closed_hosts(hosts, sizes):
        yield _Obstacle(_CLOSED, sentence)
    elif is_in_line:
        limits = policies.read_quotas(client, site, job.user).records if rules else []
        if sentence := need.full_quota(rules, limits):
            yield _Obstacle(_BUSY, sentence)
        if job.reason != "Priority" and (sentence := need.shortage(hosts, sizes, cluster.nodes())):
            yield _Obstacle(_BUSY, sentence)


def _in_the_schedulers_words(job: Job, details: Details) -> str:
    if job.reason_text:
        return _CAUSES.get(job.reason, f"The scheduler says: {job.reason_text}")
    if reasons.are_turned_off(details):
        return "The scheduler gives no reason: schedd_job_info is off. qalter -w p may give one."
    return "The scheduler gives no reason yet."
