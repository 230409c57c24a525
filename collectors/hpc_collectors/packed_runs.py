"""An answer about ended runs that stays small when a whole queue has been cancelled."""

import pickle
import zlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import filterfalse, pairwise
from typing import NamedTuple

from hpc_collectors import limits
from hpc_collectors.records import Job, Listing, too_many_records

RUNS_PER_PACK = 2000


class Pack(NamedTuple):
    """Some runs, in about twenty bytes each."""

    size: int
    last_end: int
    data: bytes

    @classmethod
    def of(cls, jobs: Sequence[Job]) -> "Pack":
        for before, job in pairwise(jobs):
            if job.ending == before.ending:  # pickle then writes it once, in a third of the time
                job.ending = before.ending
        last_end = max(job.ended or 0 for job in jobs)
        return cls(len(jobs), last_end, zlib.compress(pickle.dumps(jobs), 1))

    def jobs(self) -> list[Job]:
        return list(pickle.loads(zlib.decompress(self.data)))


def is_bare(job: Job) -> bool:
    """Whether it is one job that ended while it waited, so that its record will not change."""
    return job.started is None and job.count == 1 and not job.provisional


@dataclass(eq=False)
class PackedRuns(Listing[Job]):
    """Of many bare runs, most are in `packs` and not in `records`."""

    packs: list[Pack] = field(default_factory=list)
    # Makes the corrections that `records` get once the answer is whole.
    correct: Callable[[list[Job]], object] = lambda jobs: None
    _first_bare = _bare = 0  # the place in `records`, and how many are there

    @classmethod
    def of(cls, listing: Listing[Job]) -> "PackedRuns":
        packed = cls()
        packed.add_skips_of(listing)
        for job in listing.records:
            packed.add(job)
        return packed

    def add(self, record: Job) -> None:
        if is_bare(record):
            if self._bare == RUNS_PER_PACK:
                self._pack()
            if not self._bare:
                self._first_bare = len(self.records)
            self._bare += 1
        super().add(record)

    def _pack(self) -> None:
        if size_of(self) >= limits.MAX_RECORDS:
            raise too_many_records()
        latest, self._bare = self.records[self._first_bare :], 0
        self.records[self._first_bare :] = filterfalse(is_bare, latest)
        jobs = list(filter(is_bare, latest))
        self.correct(jobs)
        self.packs.append(Pack.of(jobs))


def packs_of(listing: Listing[Job]) -> Sequence[Pack]:
    return listing.packs if isinstance(listing, PackedRuns) else ()


def size_of(listing: Listing[Job]) -> int:
    return len(listing.records) + sum(pack.size for pack in packs_of(listing))


def every_run(listing: Listing[Job]) -> Iterator[Job]:
    yield from listing.records
    for pack in packs_of(listing):
        yield from pack.jobs()
