"""What the administrators' digest shows: on each cluster, the users who wasted most."""

import heapq
from collections import defaultdict
from collections.abc import Iterable

from hpc_exporter.outputs.mail_templates import ShownCluster, ShownWaster
from hpc_exporter.render.text import UNKNOWN, amount_text, printable
from hpc_exporter.reports.waste import Past, Waste

_TOP = 10  # by service units, and as many again by GPU hours


def worst_wasters(documents: Iterable[Waste]) -> list[ShownCluster]:
    """Leaves out a cluster with runs that were not read, or on which no waste is known."""
    shown = (_cluster(d, d.past) for d in documents if d.past and not d.past.has_failed)
    return [cluster for cluster in shown if cluster.wasters]


def _cluster(document: Waste, past: Past) -> ShownCluster:
    rules = defaultdict(set)
    for finding in document.every_finding:
        rules[finding.user].add(finding.rule)
    units = {user: amounts.wasted_service_units for user, amounts in past.by_user.items()}
    hours = {user: amounts.idle_gpu_hours for user, amounts in past.by_user.items()}
    wasters = [
        ShownWaster(printable(user), _text(units[user]), _text(hours[user]), sorted(rules[user]))
        for user in dict.fromkeys(_most(units) + _most(hours))
    ]
    return ShownCluster(printable(document.cluster), past.since, past.until, wasters)


def _most(amounts: dict[str, float | None]) -> list[str]:
    known = {user: amount for user, amount in amounts.items() if amount}
    return heapq.nlargest(_TOP, known, key=known.__getitem__)


def _text(amount: float | None) -> str:
    return UNKNOWN if amount is None else amount_text(amount)
