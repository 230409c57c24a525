"""What the administrators' digest shows: on each cluster, the users who wasted most."""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Sequence

from hpc_exporter.analysis.review import Review, Wasted
from hpc_exporter.outputs.mail_items import Item, day_text
from hpc_exporter.outputs.mail_templates import ShownCluster, ShownWaster
from hpc_exporter.render.text import amount_text, printable

_TOP = 10  # by service units, and as many again by GPU hours


def worst_wasters(reviews: Sequence[Review], running: Sequence[Item]) -> list[ShownCluster]:
    """Leaves out a cluster on which nobody is known to have wasted anything."""
    shown = (_cluster(review, running) for review in reviews)
    return [cluster for cluster in shown if cluster.wasters]


def _cluster(review: Review, running: Iterable[Item]) -> ShownCluster:
    rules = defaultdict(set)
    for finding in (*review.findings, *(i.finding for i in running if i.cluster == review.cluster)):
        rules[finding.job.user].add(finding.rule)
    by_cpus = _most({user: wasted.service_units for user, wasted in review.wasted.items()})
    by_gpus = _most({user: wasted.gpu_hours for user, wasted in review.wasted.items()})
    users = dict.fromkeys(by_cpus + by_gpus)
    return ShownCluster(
        name=printable(review.cluster),
        start=day_text(review.start),
        end=day_text(review.end),
        wasters=[_waster(user, review.wasted[user], rules[user]) for user in users],
    )


def _most(amounts: dict[str, float | None]) -> list[str]:
    known = {user: amount for user, amount in amounts.items() if amount}
    return heapq.nlargest(_TOP, known, key=known.__getitem__)


def _waster(user: str, wasted: Wasted, rules: Iterable[str]) -> ShownWaster:
    def text(amount: float | None) -> str:
        return "-" if amount is None else amount_text(amount)

    return ShownWaster(
        user=printable(user),
        service_units=text(wasted.service_units),
        gpu_hours=text(wasted.gpu_hours),
        rules=sorted(rules),
    )
