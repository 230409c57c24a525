"""Finds a window of time in the accounting files, at a cost that does not grow with them.

Records are appended as jobs end, so a file is nearly in order of time and can be searched.
"""

import zlib
from collections.abc import Iterator
from itertools import chain
from typing import Any, NamedTuple

from hpc_collectors.errors import CollectionError, NotApplicable, Unreadable
from hpc_collectors.gridengine import accounting, files
from hpc_collectors.gridengine.client import Client
from hpc_collectors.gridengine.ended import ended_jobs
from hpc_collectors.gridengine.files import File
from hpc_collectors.gridengine.site import Site
from hpc_collectors.records import Job, Listing

UNREAD_SUFFIXES = (".bz2", ".xz", ".zst", ".lz4", ".Z", ".zip")

_CLOCK_SKEW_SECONDS = 300
# A record may be written long after its job ended, as when qmaster was down.
_LEAST_SLACK_SECONDS, _MOST_SLACK_SECONDS = 3600, 86400
_SAMPLE_BYTES = 8 << 10
_SAMPLES_PER_CALL = 16
_CLOSE_ENOUGH_BYTES = 64 << 10
_READ_BYTES = 8 << 20
_PACKED_READ_BYTES = 1 << 20
_GZIP = 16 + zlib.MAX_WBITS
_ATTEMPTS = 3
_FIRST_JOBS = 5  # job 1 itself may run long, or leave no record


class _Bookmark(NamedTuple):
    """A place in a gzip file from which unpacking can go on."""

    offset: int
    unpacker: Any
    begun: bytes  # the line that the place cuts through
    newest: int  # end time, of what comes before


class History:
    def __init__(self, client: Client) -> None:
        self._client = client
        # What is known of a file holds until it changes, which also changes its key here.
        self._times: dict[File, dict[int, int | None]] = {}  # by offset
        self._first_times: dict[File, int | None] = {}
        self._bookmarks: dict[File, list[_Bookmark]] = {}

    def between(self, start: int, end: int, site: Site, only: int | None = None) -> Listing[Job]:
        """`only` is a job number, if the others are not wanted."""
        base, before = files.list_files(self._client)
        for _ in range(_ATTEMPTS):
            if not before:
                raise NotApplicable(
                    f"there is no {base}: either no job has ended yet, or the file is elsewhere "
                    "and needs `accounting_file` or `ssh`"
                )
            failure = None
            try:
                listing = self._read(before, start, end, site, only)
            except CollectionError as error:
                failure = error
            base, after = files.list_files(self._client)
            if _were_not_rotated(before, after):
                if failure:
                    raise failure
                return listing
            before = after
            self._times.clear()
            self._first_times.clear()
            self._bookmarks.clear()
        raise CollectionError(f"{base} was rotated again and again while it was being read")

    def oldest_after_a_loss(self) -> int | None:
        """When the first job that is on file ended; None if the cell has had no earlier ones.

        Nothing records that a file was emptied or moved away, but then the numbers start high.
        """
        base, found = files.list_files(self._client)
        readable = (file for file in found if not file.path.endswith(UNREAD_SUFFIXES))
        for head in map(self._head, readable):
            if ends := accounting.end_times(head):
                is_new = min(accounting.job_numbers(head), default=0) <= _FIRST_JOBS
                return None if is_new and all(file.path == base for file in found) else min(ends)
        return None

    def _first_time(self, file: File) -> int | None:
        if file not in self._first_times:
            self._first_times[file] = min(accounting.end_times(self._head(file)), default=None)
        return self._first_times[file]

    def _head(self, file: File) -> bytes:
        head = b"".join(files.read(self._client, file, 0, _SAMPLE_BYTES, _SAMPLE_BYTES))
        is_packed = file.path.endswith(".gz")
        return _unpack(zlib.decompressobj(_GZIP), head, file)[1] if is_packed else head

    def _read(
        self, found: list[File], start: int, end: int, site: Site, only: int | None
    ) -> Listing[Job]:
        self._times = {file: self._times.get(file, {}) for file in found}
        self._bookmarks = {file: self._bookmarks.get(file, []) for file in found}
        self._first_times = {f: time for f, time in self._first_times.items() if f in self._times}
        first = start - _CLOCK_SKEW_SECONDS
        last = end + min(max(end - start, _LEAST_SLACK_SECONDS), _MOST_SLACK_SECONDS)
        recent = [file for file in found if file.modified >= first]
        parts = (
            (self._packed if file.path.endswith(".gz") else self._plain)(file, first, last)
            for file in recent
            if not file.path.endswith(UNREAD_SUFFIXES)
        )
        entries = chain.from_iterable(map(accounting.parse_entries, parts))
        listing = ended_jobs(entries, site, start, end, only)
        for file in recent:
            if file.path.endswith(UNREAD_SUFFIXES):
                listing.skip("compressed", f"{file.path} is left out: only gzip can be read")
        return listing

    def _plain(self, file: File, first: int, last: int) -> Iterator[bytes]:
        begin, end = self._search(file, first, last)
        # Both ends cut through a line. The parser leaves out the last one.
        is_cut = begin > 0
        for data in files.read(self._client, file, begin, end, _READ_BYTES):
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
                samples = files.sample(self._client, file, offsets, _SAMPLE_BYTES)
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
            bookmarks.append(_Bookmark(0, zlib.decompressobj(_GZIP), b"", 0))
        if (self._first_time(file) or 0) > last:
            return
        offset, unpacker, begun, newest = next(
            each for each in reversed(bookmarks) if each.newest < first or not each.offset
        )
        unpacker = unpacker.copy()
        for packed in files.read(self._client, file, offset, file.size, _PACKED_READ_BYTES):
            unpacker, data = _unpack(unpacker, packed, file)
            lines, newline, begun = (begun + data).rpartition(b"\n")
            ends = [end for end in accounting.end_times(lines) if end <= _latest_in(file)]
            offset, newest = offset + len(packed), max(newest, *ends, 0)
            if offset > bookmarks[-1].offset:
                bookmarks.append(_Bookmark(offset, unpacker.copy(), begun, newest))
            if newest >= first or not ends:
                yield lines + newline
            if min(ends[-100:], default=0) > last:
                return


def _latest_in(file: File) -> int:
    """No job in a file can have ended later, whatever a host with a wrong clock wrote."""
    return file.modified + _CLOCK_SKEW_SECONDS


def _time_of(lines: bytes, file: File) -> int | None:
    """When these lines were written: near the latest end among them, as any may be late."""
    ends = sorted(end for end in accounting.end_times(lines) if end <= _latest_in(file))
    return ends[int(0.9 * (len(ends) - 1))] if ends else None


def _unpack(unpacker: Any, packed: bytes, file: File) -> tuple[Any, bytes]:
    data = b""
    try:
        while packed:
            if unpacker.eof:  # files that were joined with cat
                unpacker = zlib.decompressobj(_GZIP)
            data += unpacker.decompress(packed)
            packed = unpacker.unused_data
    except zlib.error as error:
        raise CollectionError(f"{file.path} is damaged: {error}") from None
    return unpacker, data


def _were_not_rotated(before: list[File], after: list[File]) -> bool:
    now = {(file.path, file.inode): file.size for file in after}
    return len(before) == len(after) and all(
        now.get((file.path, file.inode), -1) >= file.size for file in before
    )
