"""Sums over a listing of jobs, made from an earlier one's and the jobs that came and went."""

import threading
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from itertools import chain, compress, groupby, repeat
from operator import attrgetter, ne
from statistics import mode
from typing import Any, TypeVar

from msgspec import Struct

from hpc_collectors.packed import Key, Marks, PackedJobs, fields_of, only_in, unpacked
from hpc_collectors.records import WAITING_STATES, Gpus, Job
from hpc_exporter.config.waste import Queue


class LikeJobs(Struct, gc=False):
    """Jobs that agree in these fields of `Job`."""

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
    billing: float | None
    booting: bool
    started: int | None
    elapsed: int | None  # they agree only in whether it is known


Table = TypeVar("Table", bound=Hashable)
Tables = defaultdict[Table, dict[Key, int]]
Queues = Mapping[str, Queue]
# What they add: whole amounts, so that nothing drifts, in proportion to `count`, and none negative.
Terms = Callable[[LikeJobs], Iterable[tuple[Table, Key, int]]]
# What one started job adds: a whole amount at its start, and another for each elapsed second.
Growth = Callable[[LikeJobs | Job, Queues], Iterable[tuple[Table, Key, int, int]]]

_FIELDS = LikeJobs.__struct_fields__
_steady = attrgetter(*(name for name in _FIELDS if name != "elapsed"))
_WAIT = ("state", "queue", "eligible")
_ALL_TERMS: list[Terms[Any]] = []  # one pass over the jobs serves them all


def sums_of(terms: Terms[Table]) -> Callable[[Sequence[Job]], Tables[Table]]:
    """Makes a function from jobs to the sums of their terms, by table and key.

    A key is there while some job has a term under it, even of 0.
    """
    _ALL_TERMS.append(terms)

    def sums_over(jobs: Sequence[Job]) -> Tables[Table]:
        with _kept_sums(jobs) as kept:
            if terms not in kept:
                kept[terms] = _Sums(terms)
                _add([kept[terms]], jobs, 1)
            return defaultdict(dict, {name: t.copy() for name, t in kept[terms].tables.items()})

    return sums_over


def grown(growth: Growth[Table], jobs: Sequence[Job], queues: Queues) -> Tables[Table]:
    """The sums over the started jobs whose age is known, each a rate times a duration.

    That gives all jobs the age that most have by their start. The others, such as those that were
    suspended or listed a second later, are then put right one by one.
    """
    moment, out_of_step = _moment_and_others(jobs)
    with _kept_sums(jobs) as kept:
        if growth not in kept or kept[growth].queues != queues:
            kept[growth] = _GrowingSums(growth, queues)
            _add([kept[growth]], unpacked(jobs), 1)
        tables: Tables[Table] = kept[growth].at(moment)
    for job in out_of_step:
        seconds = job.count * ((job.started or 0) + (job.elapsed or 0) - moment)
        for table, key, _, rate in growth(job, queues):
            tables[table][key] += rate * seconds
    return tables


def _moment_and_others(jobs: Sequence[Job]) -> tuple[int, list[Job]]:
    """When most started jobs were listed, by their ages; and those whose ages say otherwise."""
    kept, whole = jobs.kept if isinstance(jobs, PackedJobs) else {}, unpacked(jobs)
    last, moment, others = kept.get(_moment_and_others, (None, 0, []))
    if last is not whole:
        timed = [j for j in whole if j.elapsed is not None and j.state not in WAITING_STATES]
        stops = [(job.started or 0) + (job.elapsed or 0) for job in timed]
        moment = mode(stops or [0])
        others = list(compress(timed, map(ne, stops, repeat(moment))))
        kept[_moment_and_others] = whole, moment, others
    return moment, others


def counted(jobs: Sequence[Job]) -> dict[Key, int]:
    """How many there are of each user, account, queue and state."""
    return _count(jobs)[None]


@sums_of
def _count(jobs: LikeJobs) -> Iterable[tuple[None, Key, int]]:
    return ((None, (jobs.user, jobs.account, jobs.queue, jobs.state), jobs.count),)


class _Sums:
    def __init__(self, terms: Terms[Any]) -> None:
        self.tables: Tables[Any] = defaultdict(dict)
        self._terms = terms
        self._zeros: Counter[Key] = Counter()  # how many jobs have each term of 0

    def add(self, jobs: LikeJobs, sign: int) -> None:
        zeros = self._zeros
        for table, key, amount in self._terms(jobs):
            sums = self.tables[table]
            sums[key] = total = sums.get(key, 0) + sign * amount
            if not (amount and total):
                zeros[table, key] += 0 if amount else sign * jobs.count
                if not zeros[table, key]:
                    del zeros[table, key]
                    if not total:
                        del sums[key]


class _Line(Struct, gc=False):
    """A sum, as a straight line over epoch seconds."""

    jobs: int = 0
    at_epoch: int = 0
    rate: int = 0


class _GrowingSums:
    def __init__(self, growth: Growth[Any], queues: Queues) -> None:
        self.queues, self._growth = queues, growth
        self._tables: dict[Any, dict[Key, _Line]] = defaultdict(lambda: defaultdict(_Line))

    def add(self, jobs: LikeJobs, sign: int) -> None:
        if jobs.elapsed is None or jobs.state in WAITING_STATES:
            return
        count = sign * jobs.count
        for table, key, first, rate in self._growth(jobs, self.queues):
            line = self._tables[table][key]
            line.jobs += count
            line.at_epoch += count * (first - rate * (jobs.started or 0))
            line.rate += count * rate
            if not line.jobs:
                del self._tables[table][key]

    def at(self, moment: int) -> Tables[Any]:
        tables: Tables[Any] = defaultdict(dict)
        for name, lines in self._tables.items():
            tables[name] = {key: line.at_epoch + line.rate * moment for key, line in lines.items()}
        return tables


def _add(all_sums: Iterable[_Sums | _GrowingSums], jobs: Sequence[Job], sign: int) -> None:
    """Jobs that came, or that went if `sign` is -1."""
    for fields, same in groupby(fields_of(jobs, *_FIELDS)):
        alike = LikeJobs(*fields)
        alike.count *= len(list(same))
        for sums in all_sums:
            sums.add(alike, sign)


class _Kept:
    """All sums over one scheduler's listing: the one that was last asked about."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._last: tuple[dict[object, Any], Marks, list[Job]] | None = None

    @contextmanager
    def over(self, jobs: PackedJobs) -> Iterator[dict[object, Any]]:
        with self._lock:
            last, self._last = self._last, None  # a fault leaves nothing half changed
            sums, marks, whole = last or ({terms: _Sums(terms) for terms in _ALL_TERMS}, {}, [])
            if whole is not jobs.whole:
                came, went = _changes(whole, jobs.whole)
                _add(sums.values(), PackedJobs(came, only_in(jobs.marks, marks)), 1)
                _add(sums.values(), PackedJobs(went, only_in(marks, jobs.marks)), -1)
            yield sums
            self._last = sums, jobs.marks, jobs.whole


def _kept_sums(jobs: Sequence[Job]) -> AbstractContextManager[dict[object, Any]]:
    """By their terms or growth. Nothing is kept of a short listing."""
    if not isinstance(jobs, PackedJobs):
        return nullcontext({})
    kept: _Kept = jobs.kept.setdefault(_Kept, _Kept())
    return kept.over(jobs)


def _changes(before: list[Job], now: list[Job]) -> tuple[list[Job], list[Job]]:
    """The jobs that came, and those that went. One that has changed is among both."""
    places = {job.raw_id: place for place, job in enumerate(before)}
    came, is_gone = [], bytearray(b"\1" * len(before))
    for job in now:
        place = places.pop(job.raw_id, None)
        if place is not None and (
            (old := before[place]) is job
            or (_steady(old) == _steady(job) and (old.elapsed is None) == (job.elapsed is None))
        ):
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
