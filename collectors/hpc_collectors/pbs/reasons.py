"""The reasons of waiting jobs that only the queues or the reservations can tell."""

import math
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress

from msgspec.structs import replace

from hpc_collectors.errors import CollectionError, NotApplicable
from hpc_collectors.packed import unpacked
from hpc_collectors.pbs import run_limits, states
from hpc_collectors.pbs.attributes import Attributes
from hpc_collectors.pbs.client import Client
from hpc_collectors.pbs.queues import is_true
from hpc_collectors.policies import Reservation
from hpc_collectors.records import Job


def settle_reasons(
    client: Client, jobs: list[Job], queues: Mapping[str, Attributes] | None = None
) -> None:
    """Asks only if some job needs it. Without an answer, the reasons stay as PBS gave them."""
    unrouted = [n for n, job in enumerate(unpacked(jobs)) if states.may_be_unrouted(job)]
    behind = [n for n, job in enumerate(unpacked(jobs)) if states.may_wait_for_reservation(job)]
    with suppress(CollectionError, NotApplicable):
        if queues is None:
            queues = client.queues() if unrouted or behind else {}
        reasons = {name: _why_unrouted(name, queues) for name in {jobs[n].queue for n in unrouted}}
        for n in unrouted:
            jobs[n] = replace(jobs[n], reason=reasons[jobs[n].queue])
        if behind and client.has_reservations:
            now = int(time.time())
            first = next(iter(ahead(client.reservations().records, now)), None)
            for n in behind:
                if first and first.start < now + (jobs[n].time_limit or math.inf):
                    jobs[n] = replace(jobs[n], reason="Reservation")


def ahead(reservations: Iterable[Reservation], now: int) -> list[Reservation]:
    """Those that have not begun, the nearest first."""
    return sorted((each for each in reservations if each.start > now), key=lambda each: each.start)


def destinations(queue: Attributes) -> list[str]:
    """Of a routing queue; one on another server is named `queue@server`."""
    return list(filter(None, queue.get("route_destinations", "").replace(" ", "").split(",")))


def _why_unrouted(name: str, queues: Mapping[str, Attributes]) -> str:
    """PBS gives no comment. A job that no destination could ever take, it deletes."""
    if not (names := destinations(queues.get(name, {}))):
        return "None"
    is_open = {each: is_true(queues[each], "enabled") for each in names if each in queues}
    if not is_true(queues[name], "started"):
        return "PartitionDown"
    rules = run_limits.read_rules({}, {each: queues[each] for each in is_open if is_open[each]})
    if not all(scope.limits_runs for scope in rules):
        return "Limit"
    return "None" if all(is_open.values()) else "PartitionDown"
