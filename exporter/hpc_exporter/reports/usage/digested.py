"""Takes the ledger's digests for a tally, which then gets few runs that stand for many."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable
from functools import partial

from hpc_collectors.records import Job
from hpc_exporter.analysis.alike import Alike, Figures, Groups, add_up
from hpc_exporter.analysis.same_run import is_under_way
from hpc_exporter.ledger.digests import HOUR, Digest
from hpc_exporter.ledger.record import job_of
from hpc_exporter.reports.usage.tally import Tally

_IN_SHAPE = ("queue", "cpus")
_MOST_GROUPS = 80_000  # to hold; each run may have a shape of its own


class Summer:
    def __init__(self, tally: Tally, listed: Iterable[Job]) -> None:
        self.until = 0
        self._tally, self._place = tally, 0
        self._active = {job.raw_id for job in listed if is_under_way(job)}
        self._fields = [name for name in tally.fields if name not in _IN_SHAPE]
        self._fields += ["hosts"] * bool(tally.splits)
        self._groups: dict[bytes, Groups] = defaultdict(partial(defaultdict, Alike))  # by shape

    def since(self, digest: Digest) -> int | None:
        """It cuts no run, and leaves to the View a finished one that is still listed."""
        start, end = self._tally.stretches[self._place_of(digest)].span
        is_listed = self._active and not self._active.isdisjoint(digest["raw_id"])
        return None if is_listed or end < digest.hour + HOUR else start

    def add(self, digest: Digest) -> None:
        tally, place = self._tally, self._place_of(digest)
        is_full = sum(map(len, self._groups.values())) > _MOST_GROUPS
        if is_full or tally.times[place] != tally.times[self._place]:
            self._hand_over()
        self._place, self.until = place, digest.hour + HOUR
        figures = [digest[name] for name in Figures._fields]
        values = [digest[name] for name in self._fields] or [[()] * len(figures[0])]
        keys = zip(*values, strict=True) if values[1:] else values[0]
        add_up(digest.by_shape(self._groups.__getitem__), keys, *figures)
        if tally.loads:
            tally.loads.add_digest(digest, place, *figures[:2])

    def finish(self) -> None:
        self._hand_over()
        if self._tally.loads:
            self._tally.loads.spread_pending()

    def _hand_over(self) -> None:
        fields = self._fields
        while self._groups:
            record, groups = self._groups.popitem()
            shape = job_of(record)
            for key, alike in groups.items():
                job = alike.as_one_run(shape)
                for name, value in zip(fields, key if fields[1:] else [key], strict=False):
                    setattr(job, name, tuple(value.split()) if name == "hosts" else value)
                self._tally.add_alike(job, alike.waits, self._place)

    def _place_of(self, digest: Digest) -> int:
        return bisect_right(self._tally.edges, digest.hour) - 1
