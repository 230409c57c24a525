"""Sums over a listing of jobs, made from an earlier one's and the jobs that came and went."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from itertools import chain, compress, groupby
from operator import attrgetter
from typing import Any, TypeVar

from msgspec import Struct

from hpc_collectors.packed import Key, Marks, PackedJobs, fields_of, only_in, unpacked
from hpc_collectors.records import Gpus, Job


class LikeJobs(Struct, gc=False):
    """Jobs that agree in these fields of `Job`, none of which grows with time."""

    user: str
    account: str
    queue: str
    state: str
    count: int  # of them all
    cpus: int | None
    memory: int | None
    nodes: int | None
    gpus: Gpus
    time_limit: int | None
    reason: str
    qos: str
    karma: float | None
    kinds: tuple[str, ...]
    candidate_queues: tuple[str, ...]
    licenses: tuple[tuple[str, int], ...]
    other_licenses: tuple[tuple[str, int], ...]


Table = TypeVar("Table", bound=Hashable)
# What they add: whole amounts, so that nothing drifts, in proportion to `count`, and none negative.
Terms = Callable[[LikeJobs], Iterable[tuple[Table, Key, int]]]
Tables = defaultdict[Table, dict[Key, int]]

_FIELDS = LikeJobs.__struct_fields__
_fields = attrgetter(*_FIELDS)
_WAIT = ("state", "queue", "eligible")
_ALL_TERMS: list[Terms[Any]] = []  # one pass over the jobs serves them all


def sums_of(terms: Terms[Table]) -> Callable[[Sequence[Job]], Tables[Table]]:
    """Makes a function from jobs to the sums of their terms, by table and key.

    A key is there while some job has a term under it, even of 0.
    """
    _ALL_TERMS.append(terms)

    def sums_over(jobs: Sequence[Job]) -> Tables[Table]:
        if isinstance(jobs, PackedJobs):
            kept: _Kept = jobs.kept.setdefault(_Kept, _Kept())
            return kept.sums(jobs, terms)
        sums = _Sums([terms])
        sums.add(map(_fields, jobs), 1)
        return sums.tables[terms]

    return sums_over


def counted(jobs: Sequence[Job]) -> dict[Key, int]:
    """How many there are of each user, account, queue and state."""
    return _count(jobs)[None]


@sums_of
def _count(jobs: LikeJobs) -> Iterable[tuple[None, Key, int]]:
    return ((None, (jobs.user, jobs.account, jobs.queue, jobs.state), jobs.count),)


class _Sums:
    def __init__(self, all_terms: Iterable[Terms[Any]]) -> None:
        self.tables: dict[Terms[Any], Tables[Any]] = {t: defaultdict(dict) for t in all_terms}
        self._zeros: Counter[Key] = Counter()  # how many jobs have each term of 0

    def add(self, rows: Iterable[Key], sign: int) -> None:
        """`rows` are the fields of jobs that came, or that went if `sign` is -1."""
        zeros = self._zeros
        for fields, same in groupby(rows):
            jobs = LikeJobs(*fields)
            jobs.count *= len(list(same))
            for terms, tables in self.tables.items():
                for table, key, amount in terms(jobs):
                    sums = tables[table]
                    sums[key] = total = sums.get(key, 0) + sign * amount
                    if not (amount and total):
                        place = terms, table, key
                        zeros[place] += 0 if amount else sign * jobs.count
                        if not zeros[place]:
                            del zeros[place]
                            if not total:
                                del sums[key]


class _Kept:
    """All sums over one scheduler's listing: the one that was last asked about."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last: tuple[_Sums, Marks, list[Job]] | None = None

    def sums(self, jobs: PackedJobs, terms: Terms[Table]) -> Tables[Table]:
        with self._lock:
            last, self._last = self._last, None  # a fault leaves nothing half changed
            if last is None or terms not in last[0].tables:
                last = _Sums(_ALL_TERMS), {}, []
            sums, marks, whole = last
            if whole is not jobs.whole:
                came, went = _changes(whole, jobs.whole)
                sums.add(fields_of(PackedJobs(came, only_in(jobs.marks, marks)), *_FIELDS), 1)
                sums.add(fields_of(PackedJobs(went, only_in(marks, jobs.marks)), *_FIELDS), -1)
            self._last = sums, jobs.marks, jobs.whole
            return defaultdict(dict, {name: t.copy() for name, t in sums.tables[terms].items()})


def _changes(before: list[Job], now: list[Job]) -> tuple[list[Job], list[Job]]:
    """The jobs that came, and those that went. One that has changed is among both."""
    places = {job.raw_id: place for place, job in enumerate(before)}
    came, is_gone = [], bytearray(b"\1" * len(before))
    for job in now:
        place = places.pop(job.raw_id, None)
        if place is not None and (before[place] is job or _fields(before[place]) == _fields(job)):
            is_gone[place] = 0
        else:
            came.append(job)
    return came, list(compress(before, is_gone))


def earliest_eligible(jobs: Sequence[Job]) -> dict[str, int]:
    """By queue, of its pending jobs. No sum tells the next earliest, so each page has its own."""
    found = [_earliest(map(attrgetter(*_WAIT), unpacked(jobs)))]
    if isinstance(jobs, PackedJobs):
        before = jobs.kept.get(earliest_eligible, {})
        jobs.kept[earliest_eligible] = by_page = {
            part: before[part] if part in before else _earliest(part[0].fields(part[1], _WAIT))
            for part in jobs.marks.items()
        }
        found += by_page.values()
    return {queue: since for _, queue, since in _earliest(chain.from_iterable(found))}


def _earliest(waits: Iterable[Key]) -> tuple[Key, ...]:
    first: dict[str, int] = {}
    for state, queue, since in waits:
        if state == "pending" and since is not None and since <= first.get(queue, since):
            first[queue] = since
    return tuple(("pending", queue, since) for queue, since in first.items())
