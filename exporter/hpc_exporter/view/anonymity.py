"""Keeps the names that `drop_labels` drops from coming back in the names of other things."""

import re
from collections import Counter
from collections.abc import Callable
from datetime import datetime, timezone
from functools import cache
from itertools import chain, combinations_with_replacement

from hpc_collectors.policies import Limit
from hpc_collectors.records import Job, Listing
from hpc_exporter.analysis.job_sums import counted
from hpc_exporter.collection.collected import Collected
from hpc_exporter.view.rights import once_for_each
from hpc_exporter.view.snapshot import Snapshot, records

WITHHELD = "(withheld)"


def withholder(snapshot: Snapshot) -> Callable[[str], str]:
    """For a QOS or a job type: WITHHELD if it is called after a dropped user or account."""
    names = snapshot.read(_dropped_names) if snapshot.config.drop_labels else set()

    def shown(text: str) -> str:
        runs = combinations_with_replacement(re.finditer(r"[^\W_]+", text), 2)  # of its words
        has_name = any(text[first.start() : last.end()].lower() in names for first, last in runs)
        return WITHHELD if has_name else text

    return cache(shown) if names else str


def shown_limits(snapshot: Snapshot) -> list[Limit]:
    """Limits cannot be added up, so those of a dropped user or account are left out."""
    dropped, shown = snapshot.config.drop_labels, withholder(snapshot)
    return [
        limit
        for limit in records(snapshot.limits)
        if not limit.bounds
        if not any(getattr(limit, label) for label in dropped) and shown(limit.qos) == limit.qos
    ]


def reservation_names(latest: Collected) -> dict[str, str]:
    """What to call each reservation: under `drop_labels`, by when it begins.

    Slurm names one after its first user or account, who need not have a job.
    """
    if not latest.config.drop_labels:
        return {reservation.name: reservation.name for reservation in records(latest.reservations)}
    names: dict[str, str] = {}
    starts: Counter[str] = Counter()
    for reservation in sorted(records(latest.reservations), key=lambda r: r.name):
        start = f"{datetime.fromtimestamp(reservation.start, timezone.utc):%FT%TZ}"
        starts[start] += 1
        names[reservation.name] = f"{start}#{starts[start]}".removesuffix("#1")
    return names


@once_for_each
def _names_in(queue: Listing[Job]) -> dict[str, set[str]]:
    owners = counted(queue.records)
    return {"user": {owner[0] for owner in owners}, "account": {owner[1] for owner in owners}}


def _dropped_names(latest: Collected) -> set[str]:
    owned = chain(
        *(records(latest.history), records(latest.limits)),
        *(records(latest.fairshare), records(latest.account_shares)),
    )
    dropped = latest.config.drop_labels
    names = {getattr(record, label, "") for record in owned for label in dropped}
    if latest.queue:
        names.update(*(_names_in(latest.queue)[label] for label in dropped))
    return {name.lower() for name in names if name}
