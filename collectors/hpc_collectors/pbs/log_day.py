"""One day's file of the accounting log, read once and kept packed.

A job's story is its records since its last run ended. A file gives the stories that come to an end
in it, and leaves others open for later files.
"""

import pickle
import zlib
from bisect import bisect
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

import msgspec

from hpc_collectors.packing import Damaged
from hpc_collectors.pbs import log_records
from hpc_collectors.pbs.log_records import FURTHEST_ZONE_SECONDS, Record
from hpc_collectors.records import Job

# A record's type and text. An array's story also has ("s", "3") for the S of subjob 3, and so on.
Story = list[tuple[str, str]]
ShortCut = Callable[[str, Story, str], Job | None]

_NEIGHBOURS = 3
_MOST_RUNS_KEPT = 16_000  # of one day, at a kilobyte each; further ones are kept packed


class End(msgspec.Struct, array_like=True, gc=False):
    """A story whose last record is an E, R, D or A. Its beginning may lie in earlier files."""

    job_id: str
    story: Story
    moment: int
    is_local: bool = False  # `moment` is a stamp, as the file did not tell the server's zone
    submitted: int = 0  # if its last record says so


class _Batch(NamedTuple):
    first: int
    last: int
    size: int
    runs: list[Job] | bytes  # the usual ones, which need nothing from other files; or those packed
    ends: bytes


_decode_ends = msgspec.msgpack.Decoder(list[End]).decode
_decode_story = msgspec.msgpack.Decoder(Story).decode
_decode_open = msgspec.msgpack.Decoder(dict[str, msgspec.Raw]).decode


class Day:
    def __init__(self, short_cut: ShortCut, *, keeps_ends: bool, is_early: bool = False) -> None:
        """A day that `is_early` is read long before its runs are wanted, and keeps them small."""
        self.bytes_read = 0
        self.zone: int | None = None  # the server's offset from UTC, at the last record
        self.problems: list[tuple[str, str]] = []
        self.splitter = log_records.Splitter()
        self._batches: list[_Batch] | None = [] if keeps_ends else None
        self._short_cut, self._is_early = short_cut, is_early
        self._open: dict[str, Story] = {}
        self._packed_ids, self._packed = "", b""  # `_open`, once nothing more is expected

    @property
    def keeps_ends(self) -> bool:
        return self._batches is not None

    def read(
        self, text: Iterable[bytes], pick: Callable[[list[Record]], list[Record]] = list
    ) -> None:
        """Goes on with more of the file."""
        last = b""
        try:
            for piece in filter(None, text):
                self._take(pick(self.splitter.feed(last)) if last else [])
                last = piece
        except Damaged as error:
            self.problems.append(("damaged", str(error)))
        self._take(pick(self.splitter.feed(last, is_last=True)))

    def size(self, start: int, end: int) -> int:
        """About how many stories end within this time."""
        return sum(batch.size for batch in self._within(start, end))

    def runs(self, start: int, end: int) -> list[Job]:
        batches = (_unpacked(batch.runs) for batch in self._within(start, end))
        return [job for runs in batches for job in runs if start <= (job.ended or 0) <= end]

    def ends(self, start: int, end: int) -> Iterator[End]:
        """Those within this time, or of a time not yet known, that are not among `runs`."""
        for batch in self._within(start, end):
            found = _decode_ends(zlib.decompress(batch.ends))
            yield from (each for each in found if start <= each.moment <= end or each.is_local)

    def left_open(self, job_ids: Collection[str]) -> dict[str, Story]:
        if not (self._packed and job_ids):
            return {job_id: self._open[job_id] for job_id in job_ids if job_id in self._open}
        if not (found := [each for each in self._packed_ids.split(";") if each in job_ids]):
            return {}
        stories = _decode_open(zlib.decompress(self._packed))
        return {job_id: _decode_story(stories[job_id]) for job_id in found}

    def pack(self) -> None:
        if self._open:
            self._packed_ids = ";".join(self._open)
            self._packed, self._open = _pack(self._open), {}

    def forget_ends(self) -> None:
        self._batches = None

    def _take(self, records: list[Record]) -> None:
        if self._packed:
            self._open = self.left_open(set(self._packed_ids.split(";")))
            self._packed_ids, self._packed = "", b""
        zones, stories = _Zones(records, self.zone), self._open
        ends: list[End] = []
        runs: list[Job] = []
        has_room = sum(batch.size for batch in self._batches or ()) < _MOST_RUNS_KEPT
        for place, (_, kind, job_id, text) in enumerate(records):
            if "[" in job_id and not self._note_in_array(kind, job_id):
                continue
            if kind == "Q":
                if job_id in stories:  # it was routed or moved
                    stories[job_id] = [*(e for e in stories[job_id] if e[0] in "Rda"), (kind, text)]
                elif job_id:
                    stories[job_id] = [(kind, text)]
            elif kind == "S":
                if (story := stories.get(job_id)) and story[-1][0] == "Q":
                    story[-1:] = ("Q", ""), (kind, text)  # the S says it all
                elif job_id:
                    stories.setdefault(job_id, []).append((kind, text))
            elif kind == "M" or (kind == "E" and self._batches is None):
                stories.pop(job_id, None)
            elif kind in "ERDA" and job_id[:1].isdigit():  # a reservation's begins with a letter
                story = stories.pop(job_id, [])
                if kind == "E" and has_room and (job := self._short_cut(job_id, story, text)):
                    runs.append(job)
                    continue
                if kind == "E" and story and story[-1][0] == "S":
                    story[-1] = ("S", log_records.assigned(story[-1][1]))
                story.append((kind, text))
                self._close(job_id, story, place, zones, ends)
        self.zone = zones.near(len(records))
        if (ends or runs) and self._batches is not None:
            slack = FURTHEST_ZONE_SECONDS * any(end.is_local for end in ends)
            moments = [end.moment for end in ends] + [job.ended or 0 for job in runs]
            times = min(moments) - slack, max(moments) + slack
            packed = _pack(ends, level=0 if has_room and not self._is_early else 1)
            kept = zlib.compress(pickle.dumps(runs), 1) if self._is_early else runs
            self._batches.append(_Batch(*times, len(moments), kept, packed))

    def _within(self, start: int, end: int) -> Iterable[_Batch]:
        return (each for each in self._batches or () if each.first <= end and each.last >= start)

    def _note_in_array(self, kind: str, job_id: str) -> bool:
        """False for the S and E of an array's parent, which is no run."""
        index, parent = split_index(job_id)
        if index and kind in "SRDA":
            self._open.setdefault(parent, []).append((kind.lower(), index))
        return bool(index) or kind in "QDA"

    def _close(
        self, job_id: str, story: Story, place: int, zones: "_Zones", ends: list[End]
    ) -> None:
        kind, text = story[-1]
        if kind in "ER" and (moment := log_records.end_of(text)):
            ends.append(End(job_id, story, moment, submitted=log_records.submitted(text)))
        else:
            try:
                local, zone = log_records.local_time(zones.records[place][0]), zones.near(place)
            except ValueError:
                self.problems.append(("malformed", f"job {job_id}: its record has no true date"))
                return
            ends.append(End(job_id, story, local - (zone or 0), zone is None))
            if kind == "R" and zone is not None:  # for the wait of its next run
                text = f"{text} end={local - zone}"
        if kind != "E":
            self._open[job_id] = [(kind, text)] if kind == "R" else story[:]


def _pack(stories: object, level: int = 1) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(stories), level)


def _unpacked(runs: list[Job] | bytes) -> list[Job]:
    return pickle.loads(zlib.decompress(runs)) if isinstance(runs, bytes) else runs


def split_index(job_id: str) -> tuple[str, str]:
    """`3` and `12[].server` for `12[3].server`."""
    number, _, rest = job_id.partition("[")
    index, _, server = rest.partition("]")
    return index, f"{number}[]{server}"


class _Zones:
    """The server's offset from UTC around each record. Summer time changes it."""

    def __init__(self, records: list[Record], before: int | None) -> None:
        self.records = records
        self._before = before
        self._timed = [n for n, record in enumerate(records) if record[1] in "QSE"]
        self._throughout: int | None = None
        if (first := self.near(0)) == self.near(len(records)):
            self._throughout = first

    def near(self, place: int) -> int | None:
        """By the record whose stamp is closest."""
        if self._throughout is not None:
            return self._throughout
        middle = bisect(self._timed, place)
        around = self._timed[max(0, middle - _NEIGHBOURS) : middle + _NEIGHBOURS]
        known = [
            (stamp, zone)
            for stamp, kind, _, text in map(self.records.__getitem__, around)
            if (zone := log_records.zone_of(stamp, kind, text)) is not None
        ]
        if len({zone for _, zone in known}) > 1 and place < len(self.records):
            own = log_records.local_time(self.records[place][0])
            known.sort(key=lambda each: -abs(log_records.local_time(each[0]) - own))
        return known[-1][1] if known else self._before
