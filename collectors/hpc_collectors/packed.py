"""Holds waiting jobs in a few dozen bytes each, whether or not they are alike."""

import marshal
import re
import zlib
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, lru_cache
from itertools import chain, compress, repeat
from operator import attrgetter, gt
from typing import Any

from msgspec.structs import astuple

from hpc_collectors.records import Job

Key = tuple[Any, ...]
# Of each page, a byte for each job: 1 if it is listed.
Marks = Mapping["Page", bytes]

PAGE_JOBS = 128

_PLACE = {name: place for place, name in enumerate(Job.__struct_fields__)}
_DIGITS = re.compile(r"[0-9]{0,9}")


class Page:
    """Some jobs, field by field and compressed. It never changes, so listings share it."""

    __slots__ = ("_packed", "numbers")

    def __init__(self, jobs: Sequence[Job]) -> None:
        columns = zip(*map(astuple, jobs), strict=True)
        # A value that all of them share is held once.
        short = [each[:1] if each.count(each[0]) == len(each) else each for each in columns]
        self._packed = zlib.compress(marshal.dumps(short), 1)
        self.numbers = array("I", [number_in(job.raw_id) for job in jobs])

    def __len__(self) -> int:
        return len(self.numbers)

    @lru_cache(maxsize=4)  # noqa: B019 (a few pages)
    def _columns(self) -> list[tuple[Any, ...]]:
        columns: list[tuple[Any, ...]] = marshal.loads(zlib.decompress(self._packed))
        return columns

    def job(self, place: int) -> Job:
        return Job(*[column[place % len(column)] for column in self._columns()])

    def jobs(self, marks: bytes) -> Iterator[Job]:
        columns = (each if len(each) > 1 else repeat(each[0]) for each in self._columns())
        return compress(map(Job, *columns), marks)

    def fields(self, marks: bytes, names: Iterable[str]) -> Iterator[Key]:
        columns = (self._columns()[_PLACE[name]] for name in names)
        whole = (each if len(each) > 1 else each * len(self) for each in columns)
        return compress(zip(*whole, strict=True), marks)


class PackedJobs(Sequence[Job]):
    """The records of a long listing. A packed job is made anew whenever it is read."""

    def __init__(self, whole: list[Job], marks: Marks, kept: dict[Any, Any] | None = None) -> None:
        self.whole, self.marks = whole, marks
        self.kept = {} if kept is None else kept  # what was made of earlier listings, to start from
        self._count = len(whole) + sum(each.count(1) for each in marks.values())

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Job]:
        return chain(
            self.whole, chain.from_iterable(map(Page.jobs, self.marks, self.marks.values()))
        )

    def __add__(self, others: list[Job]) -> list[Job]:
        return [*self, *others]

    def __setitem__(self, place: int, job: Job) -> None:
        """Of the unpacked ones, which come first."""
        self.whole[place] = job

    def __getitem__(self, place: Any) -> Any:
        if not self.marks:
            return self.whole[place]
        if isinstance(place, slice):
            return [self[each] for each in range(len(self))[place]]
        place = range(len(self))[place] - len(self.whole)
        if place < 0:
            return self.whole[place]
        pages, slots = self._slots
        page, slot = divmod(slots[place], PAGE_JOBS)
        return pages[page].job(slot)

    @cached_property
    def _slots(self) -> tuple[list[Page], "array[int]"]:
        all_marks = b"".join(each.ljust(PAGE_JOBS, b"\0") for each in self.marks.values())
        return list(self.marks), array("I", compress(range(len(all_marks)), all_marks))


def unpacked(jobs: Sequence[Job]) -> Sequence[Job]:
    """Every job that has started or has `lost_runs`, and some others. It costs nothing."""
    return jobs.whole if isinstance(jobs, PackedJobs) else jobs


def fields_of(records: Sequence[Any], *names: str) -> Iterator[Key]:
    """Two or more fields of each record, in order. It is quicker than making the packed ones."""
    pages = marks_of(records).items()
    packed = chain.from_iterable(page.fields(marks, names) for page, marks in pages)
    return chain(map(attrgetter(*names), unpacked(records)), packed)


def packed_like(jobs: Sequence[Job], ids: Iterable[str]) -> Iterator[Job]:
    """Those that `unpacked` leaves out and whose ids begin as one of these does; seldom another."""
    if isinstance(jobs, PackedJobs) and (numbers := set(map(number_in, ids))):
        for page, marks in jobs.marks.items():
            if not numbers.isdisjoint(compress(page.numbers, marks)):
                listed = compress(enumerate(page.numbers), marks)
                yield from (page.job(place) for place, number in listed if number in numbers)


def only_in(marks: Marks, others: Marks) -> Marks:
    """The jobs that the one listing has and the other lacks."""
    changed = ((page, own) for page, own in marks.items() if others.get(page) != own)
    found = {p: bytes(map(gt, own, others[p])) if p in others else own for p, own in changed}
    return {page: own for page, own in found.items() if 1 in own}


def marks_of(jobs: Sequence[Job]) -> Marks:
    return jobs.marks if isinstance(jobs, PackedJobs) else {}


def number_in(job_id: str) -> int:
    if job_id.isdecimal():  # in a fifth of the time
        return int(job_id[:9])
    digits = _DIGITS.match(job_id)
    return int((digits and digits[0]) or 0)
