"""How many series a cluster will have once its counters have filled, for `check`."""

from collections.abc import Collection, Mapping
from itertools import product

from hpc_exporter.ledger.totals import OWNER, Labels
from hpc_exporter.metrics.catalog import FAMILIES
from hpc_exporter.metrics.exposition import Exposition
from hpc_exporter.metrics.family import Family
from hpc_exporter.view.snapshot import Snapshot, records

_USUAL_ENDS = ("completed", "failed", "cancelled")


class Census:
    """The series of now, and counters for each user, account and queue that has jobs."""

    def __init__(self, exposition: Exposition, snapshot: Snapshot) -> None:
        jobs = records(snapshot.queue) + records(snapshot.history)
        owners = {(job.user, job.account, job.queue) for job in jobs}
        self.owners = len(owners)
        with_gpus = {(job.user, job.account, job.queue) for job in jobs if job.gpus}
        self._dropped = set(snapshot.config.drop_labels)
        self._shown = exposition.keys(snapshot.cluster.name)
        self._to_come: dict[Family, tuple[Labels, Collection[Labels]]] = {}
        for family in FAMILIES if "ledger" in snapshot.health else ():
            if family.kind == "counter" and set(OWNER) <= set(family.labels):
                if "azure" in family.name and not snapshot.cluster.azure:
                    continue
                ends = _USUAL_ENDS if "state" in family.labels else ("",)
                keys = product(with_gpus if "gpu" in family.name else owners, ends)
                self._to_come[family] = (*OWNER, "state"), [(*owner, end) for owner, end in keys]

    def now(self) -> int:
        return sum(len(keys) for _, keys in self._shown.values())

    def expected(self, without: Collection[str] = ()) -> int:
        """`without` are labels to drop beside those of the config."""
        dropped = self._dropped.union(without)
        shown, to_come = _counts(self._shown, dropped), _counts(self._to_come, dropped)
        return sum(max(shown.get(family, 0), to_come.get(family, 0)) for family in FAMILIES)


def _counts(
    series: Mapping[Family, tuple[Labels, Collection[Labels]]], dropped: set[str]
) -> dict[Family, int]:
    counts = {}
    for family, (labels, keys) in series.items():
        kept = [place for place, label in enumerate(labels) if label not in dropped]
        if len(kept) == len(labels):
            counts[family] = len(keys)
        elif family.summable:
            counts[family] = len({tuple(key[place] for place in kept) for key in keys})
    return counts
