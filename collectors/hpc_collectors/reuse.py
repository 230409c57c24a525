"""Carries records from one listing to the next, since most stay as they were.

A record is known by a key: the `hash()` of all that it was made from.
"""

from array import array
from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any, Generic, TypeVar, cast

from hpc_collectors import limits
from hpc_collectors.packed import PAGE_JOBS, PackedJobs, Page, number_in
from hpc_collectors.records import Job, Listing, too_many_records

Value = TypeVar("Value")

_PACK_AFTER = 1000  # a shorter listing is a plain list


class Known(Generic[Value]):
    """What the last listing that succeeded has left. A new one knows nothing."""

    def __init__(self) -> None:
        self.values: dict[int, Value] = {}
        self.waiting: dict[int, Job] = {}  # of a short listing
        self.is_long = False
        self.shelf = _Shelf()
        self.kept: dict[Any, Any] = {}


class Reading(Generic[Value]):
    """One listing, as it is read. Until `finish`, `listing.records` lacks the packed jobs.

    Any record may be looked up in `before`, and must be put in `seen` to be there next time. A
    waiting job that needs no later change goes through `relist` and `add_waiting` instead. Those
    that are about to be packed are first handed to `complete`.
    """

    def __init__(
        self,
        listing: Listing[Job],
        known: Known[Value] | None,
        complete: Callable[[list[Job]], object] = len,
    ) -> None:
        self.listing, self._complete = listing, complete
        self._may_pack = known is not None
        self._known = known or Known()
        self.before = self._known.values
        self.seen: dict[int, Value] = {}
        self._waiting: dict[int, Job] = {}
        self._shelf = self._known.shelf = self._known.shelf.tidied()
        self._is_listed = bytearray(len(self._shelf.keys))
        self._new: dict[int, Job] = {}

    def relist(self, key: int) -> bool:
        """Lists the waiting job of this key once more; False if there is none."""
        shelf = self._shelf
        table, keys = shelf.table, shelf.keys
        at = key % len(table)
        while slot := table[at]:
            if keys[slot] == key and not self._is_listed[slot]:
                self._is_listed[slot] = 1
                return True
            at -= 1
        if job := self._known.waiting.get(key):
            self.listing.add(job)
            self._waiting[key] = job
        return job is not None

    def add_waiting(self, key: int, job: Job) -> None:
        """Its id and its raw id begin with the same number, and nobody changes it afterwards."""
        is_short = len(self.listing.records) < _PACK_AFTER and not self._known.is_long
        if is_short or not self._may_pack or job.lost_runs or key in self._new:
            self.listing.add(job)
            self._waiting[key] = job
        else:
            self._new[key] = job
            if len(self._new) == PAGE_JOBS:
                self._pack()

    def unpack(self, ids: Iterable[str]) -> None:
        """Puts the jobs that `packed_like` would find in `listing.records`, to be changed."""
        self._pack()
        numbers, start = set(map(number_in, ids)), 1
        for page in self._shelf.pages:
            if not numbers.isdisjoint(page.numbers):
                for slot, number in enumerate(page.numbers, start):
                    if number in numbers and self._is_listed[slot]:
                        self._is_listed[slot] = 0
                        self.listing.add(page.job(slot - start))
            start += len(page)

    def finish(self) -> Listing[Job]:
        self._pack()
        self._check_length()
        known, shelf, listing = self._known, self._shelf, self.listing
        known.values, shelf.is_listed = self.seen, self._is_listed
        jobs = PackedJobs(listing.records, shelf.marks(), known.kept)
        known.is_long = len(jobs) > _PACK_AFTER
        known.waiting = {} if known.is_long else self._waiting  # so the next listing packs these
        if jobs.marks or (known.is_long and self._may_pack):
            # It does all that readers of a listing ask of a list.
            listing.records = cast(list[Job], jobs)
        return listing

    def _pack(self) -> None:
        if jobs := list(self._new.values()):
            self._complete(jobs)
            self._shelf.add(Page(jobs), array("q", self._new))
            self._is_listed += b"\1" * len(jobs)
            self._new.clear()
            if len(self._shelf.pages) % 64 == 0:
                self._check_length()

    def _check_length(self) -> None:
        if len(self.listing.records) + self._is_listed.count(1) > limits.MAX_RECORDS:
            raise too_many_records()


class _Shelf:
    """Pages, and a hash table from a job's key to its slot. A dict would outweigh the jobs."""

    def __init__(self, room: int = 1) -> None:
        self.pages: list[Page] = []
        self.keys = array("q", [0])  # by slot; 0 is no slot
        self.is_listed = bytearray(1)  # by slot, in the last listing
        self.table = array("I", [0]) * room
        self._starts = [1]
        self._indexed = 1

    def add(self, page: Page, keys: "array[int]") -> None:
        self.pages.append(page)
        self.keys += keys
        self._starts.append(len(self.keys))

    def marks(self) -> dict[Page, bytes]:
        marks = bytes(self.is_listed)
        each = (marks[start:end] for start, end in pairwise(self._starts))
        return {page: own for page, own in zip(self.pages, each, strict=True) if 1 in own}

    def tidied(self) -> "_Shelf":
        """Ready for look-ups. The jobs of a page that is mostly gone are left to be read anew."""
        shelf, listed = self, self.is_listed.count(1)
        if len(self.keys) - 1 > min(len(self.table) // 2, 2 * listed):
            shelf = _Shelf(4 * listed + 1)
            for page, (start, end) in zip(self.pages, pairwise(self._starts), strict=True):
                if 2 * (marks := self.is_listed[start:end]).count(1) > len(page):
                    shelf.add(page, self.keys[start:end])
                    shelf.is_listed += marks
        shelf._index()
        return shelf

    def _index(self) -> None:
        table, keys = self.table, self.keys
        for slot in range(self._indexed, len(keys)):
            at = keys[slot] % len(table)
            while table[at]:
                at -= 1  # from the first, it goes on at the last
            table[at] = slot
        self._indexed = len(keys)
