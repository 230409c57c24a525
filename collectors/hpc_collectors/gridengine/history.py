"""Finds a window of time in the accounting files, at a cost that does not grow with them.

Records are appended as jobs end, so a file is nearly in order of time and can be searched.
"""

from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import IO, NamedTuple

from hpc_collectors import packing
from hpc_collectors.errors import NotApplicable, Unreadable
from hpc_collectors.gridengine import accounting, files
from hpc_collectors.gridengine.client import Client
from hpc_collectors.gridengine.ended import ended_jobs
from hpc_collectors.gridengine.site import Site
from hpc_collectors.log_files import File
from hpc_collectors.records import Job, Listing

_CLOCK_SKEW_SECONDS = 300
# A record may be written long after its job ended, as when qmaster was down.
_LEAST_SLACK_SECONDS, _MOST_SLACK_SECONDS = 3600, 86400
_SAMPLE_BYTES = 8 << 10
_SAMPLES_PER_CALL = 16
_CLOSE_ENOUGH_BYTES = 64 << 10
_PACKED_READ_BYTES = 1 << 20
_FIRST_JOBS = 5  # job 1 itself may run long, or leave no record


class _Bookmark(NamedTuple):
    """A place in a gzip file from which unpacking can go on."""

    offset: int
    unpacker: packing.Unpacker
    begun: bytes  # the line that the place cuts through
    newest: int  # end time, of what comes before


class History:
    def __init__(self, client: Client) -> None:
        self._files = files.of_cell(client)
        # What is known of a file holds until it changes, which also changes its key here.
        self._times: dict[File, dict[int, int | None]] = {}  # by offset
        self._as_gzip: dict[File, IO[bytes]] = {}
        self._bookmarks: dict[File, list[_Bookmark]] = {}

    def between(self, start: int, end: int, site: Site, only: int | None = None) -> Listing[Job]:
        """`only` is a job number, if the others are not wanted."""
        read = partial(self._read, start=start, end=end, site=site, only=only)
        return self._files.steadily(read, lambda: self._keep_only([]))

    def oldest_after_a_loss(self) -> int | None:
        """When the first job that is on file ended; None if the cell has had no earlier ones.

        Nothing records that a file was emptied or moved away, but then the numbers start high.
        """
        found, base = self._files.found(), self._files.base
        for head in (self._files.head(file, _SAMPLE_BYTES) for file in found if file.is_readable):
            if ends := accounting.end_times(head):
                is_new = min(accounting.job_numbers(head), default=0) <= _FIRST_JOBS
                return None if is_new and all(file.path == base for file in found) else min(ends)
        return None

    def _keep_only(self, found: list[File]) -> None:
        self._times = {file: self._times.get(file, {}) for file in found}
        self._bookmarks = {file: self._bookmarks.get(file, []) for file in found}
        for file in self._as_gzip.keys() - set(found):
            self._as_gzip.pop(file).close()

    def _read(
        self, found: list[File], start: int, end: int, site: Site, only: int | None
    ) -> Listing[Job]:
        if not found:
            raise NotApplicable(
                f"there is no {self._files.base}: either no job has ended yet, or the file is "
                "elsewhere and needs `accounting_file` or `ssh`"
            )
        self._keep_only(found)
        first = start - _CLOCK_SKEW_SECONDS
        last = end + min(max(end - start, _LEAST_SLACK_SECONDS), _MOST_SLACK_SECONDS)
        recent = [file for file in found if file.modified >= first]
        parts = (
            (self._packed if file.is_packed else self._plain)(file, first, last)
            for file in recent
            if file.is_readable
        )
        entries = chain.from_iterable(map(accounting.parse_entries, parts))
        listing = ended_jobs(entries, site, start, end, only)
        for file in recent:
            if not file.is_readable:
                listing.skip(*file.left_out)
        return listing

    def _plain(self, file: File, first: int, last: int) -> Iterator[bytes]:
        begin, end = self._search(file, first, last)
        # Both ends cut through a line. The parser leaves out the last one.
        is_cut = begin > 0
        for data in self._files.read(file, begin, end):
            if is_cut:
                _, newline, data = data.partition(b"\n")
                is_cut = not newline
            yield data

    def _search(self, file: File, first: int, last: int) -> tuple[int, int]:
        """The offsets between which the records of this time were written."""
        times = self._times[file]
        if file.size <= 4 * _CLOSE_ENOUGH_BYTES:
            return 0, file.size
        # Most windows are recent, so the first samples crowd towards the end.
        wanted = [0, *(file.size - (_CLOSE_ENOUGH_BYTES << n) for n in range(40))]
        while True:
            if offsets := sorted({each for each in wanted if each >= 0} - times.keys()):
                samples = self._files.sample(file, offsets, _SAMPLE_BYTES)
                if len(samples) != len(offsets):
                    raise Unreadable(f"{file.path} could not be searched")
                for offset, data in zip(offsets, samples, strict=True):
                    times[offset] = _time_of(data.partition(b"\n")[2], file)
            known = sorted((offset, time) for offset, time in times.items() if time)
            reached = next((n for n, (_, time) in enumerate(known) if time >= first), len(known))
            passed = max((n + 1 for n, (_, time) in enumerate(known) if time <= last), default=0)
            # Each bound rests on two samples, as one may have hit the records of a late host.
            marks = [0, 0, *(offset for offset, _ in known), file.size, file.size]
            gaps = (marks[reached], marks[reached + 2]), (marks[passed + 1], marks[passed + 3])
            begin, end = gaps[0][0], gaps[1][1]
            if not passed and len(known) > 1 and known[0][0] == 0:
                return 0, 0
            close_enough = max(2 * _CLOSE_ENOUGH_BYTES, (gaps[1][0] - gaps[0][1]) // 8)
            wanted = [
                offset
                for low, high in gaps
                if high - low > close_enough and low < file.size - 2 * _CLOSE_ENOUGH_BYTES
                for offset in range(low, high, -(-(high - low) // _SAMPLES_PER_CALL))
                if offset not in times
            ]
            if not wanted:
                return begin, end

    def _packed(self, file: File, first: int, last: int) -> Iterator[bytes]:
        """gzip can only be read from its start, so each reading leaves bookmarks for the next."""
        bookmarks = self._bookmarks[file]
        if not bookmarks:
            as_gzip = file.path if file.path.endswith(".gz") else f"{file.path}.gz"
            bookmarks.append(_Bookmark(0, packing.Unpacker(as_gzip), b"", 0))
        if min(accounting.end_times(self._files.head(file, _SAMPLE_BYTES)), default=0) > last:
            return
        offset, unpacker, begun, newest = next(
            each for each in reversed(bookmarks) if each.newest < first or not each.offset
        )
        unpacker = unpacker.copy()
        for packed in self._gzip_from(file, offset):
            lines, newline, begun = b"".join((begun, *unpacker.feed(packed))).rpartition(b"\n")
            ends = [end for end in accounting.end_times(lines) if end <= _latest_in(file)]
            offset, newest = offset + len(packed), max(newest, *ends, 0)
            if offset > bookmarks[-1].offset:
                bookmarks.append(_Bookmark(offset, unpacker.copy(), begun, newest))
            if newest >= first or not ends:
                yield lines + newline
            if min(ends[-100:], default=0) > last:
                return

    def _gzip_from(self, file: File, offset: int) -> Iterator[bytes]:
        if file.path.endswith(".gz"):
            return self._files.read(file, offset, file.size, _PACKED_READ_BYTES)
        if file not in self._as_gzip:
            packed = self._files.read(file, 0, file.size)
            self._as_gzip[file] = packing.as_gzip(file.path, packed)
        self._as_gzip[file].seek(offset)
        return iter(partial(self._as_gzip[file].read, _PACKED_READ_BYTES), b"")


def _latest_in(file: File) -> int:
    """No job in a file can have ended later, whatever a host with a wrong clock wrote."""
    return file.modified + _CLOCK_SKEW_SECONDS


def _time_of(lines: bytes, file: File) -> int | None:
    """When these lines were written: near the latest end among them, as any may be late."""
    ends = sorted(end for end in accounting.end_times(lines) if end <= _latest_in(file))
    return ends[int(0.9 * (len(ends) - 1))] if ends else None
