"""Ended runs from the server's accounting folder, which has a file for each day."""

import re
import shlex
import time
from bisect import bisect_left
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime, timezone
from functools import partial
from pathlib import PurePosixPath

from hpc_collectors import streams
from hpc_collectors.errors import CannotStart, CommandFailed, TooMuch
from hpc_collectors.log_files import SAY_MARK, File, LogFiles
from hpc_collectors.packing import Damaged
from hpc_collectors.pbs import log_records
from hpc_collectors.pbs.client import Client
from hpc_collectors.pbs.log_day import Day
from hpc_collectors.pbs.log_records import FURTHEST_ZONE_SECONDS, Record
from hpc_collectors.pbs.log_stories import Stories
from hpc_collectors.pbs.log_usual import UsualRuns
from hpc_collectors.pbs.settings import PbsSettings
from hpc_collectors.records import Job, Listing
from hpc_collectors.windows import NARROWEST

# Old files may have been moved to folders within it.
_LIST = (
    f'{SAY_MARK}; echo "$1"; find -L "$1/" -ignore_readdir_race -maxdepth 3 '
    r"""\( -name lost+found -prune \) -o -type f -printf '%i %s %Ts %p\n'"""
)
_NAME = re.compile(r".*/(\d{4})(\d\d)(\d\d)(?:[._-]\d+)*(?:\.(?:gz|xz|bz2|zst|lz4|Z|zip))?")
_QUEUED = re.compile(rb"^.{19};Q;(\d{1,18})", re.MULTILINE)
_NUMBER_AND_INDEX = re.compile(r"^(\d+)(\[\d+\]|-\d+\.?)?")
_DAY = 86400
_FOR_EVER = 1 << 62
_LOOK_BACK_DAYS = 92  # for the beginning of a story
_REMEMBERED_DAYS = 31  # what earlier ones left open is dropped once no story needs it
_FILES_TO_FIND = 3
_FILES_AFTER = {"E": 0, "D": 1, "A": 1}  # that may hold more of a job, by its last record
_MOST_RUNS_IN_A_WINDOW = 60_000
_MOST_RUNS_KEPT = 160_000  # packed, for the windows to come
_HEAD_BYTES = 128 << 10
_FIRST_JOBS = 5


class AccountingLog:
    def __init__(self, client: Client, settings: PbsSettings, folder: str) -> None:
        self._client = client
        self._usual = UsualRuns(settings)
        self._folder = folder.rstrip("/")
        self._files = LogFiles(self._sh, _LIST, self._folder)
        self._days: dict[tuple[str, int], Day] = {}  # by path and inode
        self._last_start: int | None = None
        self._looked_up: tuple[object, list[Job]] = None, []
        self._midnights: dict[str, int | None] = {}  # of each file's day, by the server's clock

    def between(self, start: int, end: int) -> Listing[Job]:
        listing = self._steadily(partial(self._between, start=start, end=end))
        self._last_start = start
        return listing

    def runs_of(self, job_id: str, listed: list[Job]) -> list[Job]:
        """The log's runs of a job, and what qstat has `listed` beyond them."""
        number, index = _NUMBER_AND_INDEX.findall(job_id)[0]
        # `watch` asks again and again, but no run ends without a change in what is listed.
        known = {job.run for job in listed}
        if (asked := (number, known)) != self._looked_up[0]:
            self._looked_up = asked, self._steadily(partial(self._search, number=number)).records
        submitted = {job.submitted for job in listed}  # an id may have been used before
        logged = {
            job.run: job
            for job in self._looked_up[1]
            if job.id.startswith(number + index)
            if job.submitted in submitted or not listed
        }
        latest = [
            logged.pop(job.run, job).with_files_of(job) if job.ended is not None else job
            for job in listed
        ]
        return [*(job for job in logged.values() if job.run not in known), *latest]

    def kept(self) -> int | None:
        """How many seconds it reaches back; None if to the server's first job."""
        for file in self._by_day(self._files.found()):
            with suppress(Damaged):
                head = self._files.head(file, _HEAD_BYTES) if file.is_readable else b""
                if records := log_records.Splitter().feed(head, is_last=True):
                    if min(map(int, _QUEUED.findall(head)), default=_FIRST_JOBS) < _FIRST_JOBS:
                        return None
                    zones = (log_records.zone_of(at, kind, text) for at, kind, _, text in records)
                    zone = next((zone for zone in zones if zone is not None), 0)
                    return max(0, int(time.time()) - self._midnight(file) + zone)
        return 0

    def _steadily(self, read: Callable[[list[File]], Listing[Job]]) -> Listing[Job]:
        return self._files.steadily(lambda found: read(self._by_day(found)), self._days.clear)

    def _by_day(self, found: list[File]) -> list[File]:
        for file in found:
            if file.path not in self._midnights:
                self._midnights[file.path] = _midnight_of(file.path)
        if not (dated := [file for file in found if self._midnights[file.path] is not None]):
            raise CannotStart(
                f"{self._folder} has no file that is named after a day, such as 20260131;"
                " `accounting_dir` is usually PBS_HOME/server_priv/accounting"
            )
        return sorted(dated, key=self._midnight)

    def _midnight(self, file: File) -> int:
        return self._midnights[file.path] or 0

    def _between(self, files: list[File], start: int, end: int) -> Listing[Job]:
        first, last = start - _DAY - FURTHEST_ZONE_SECONDS, end + FURTHEST_ZONE_SECONDS
        files = [f for f in files if first - _LOOK_BACK_DAYS * _DAY <= self._midnight(f) <= last]
        self._days = {f[:2]: self._days[f[:2]] for f in files if f[:2] in self._days}
        # A backfill keeps the runs of earlier days too, so as not to read those days twice.
        goes_back = end == self._last_start
        for file in () if goes_back else files:
            if (day := self._days.get(file[:2])) and self._midnight(file) < first:
                day.forget_ends()
        day_of = partial(self._day, is_early=goes_back)
        own = {f: day_of(f, keeps_ends=True) for f in files if self._midnight(f) >= first}
        size = sum(day.size(start, end) for day in own.values())
        if size > _MOST_RUNS_IN_A_WINDOW and end - start > NARROWEST:
            raise TooMuch(f"{size:,} runs are too many to hold at once")
        stories = Stories(self._usual, start, end)
        unused = {f[:2] for f in files if self._midnight(f) < first - _REMEMBERED_DAYS * _DAY}
        for file in reversed(files):
            if not (file in own or stories.are_unfinished):
                break
            day = own.get(file) or day_of(file, keeps_ends=goes_back and self._has_room_for(file))
            # Its day may go on in the file before, if that was rotated.
            stories.go_back(day, self._midnight(file) + _DAY + FURTHEST_ZONE_SECONDS)
            if file is not files[-1]:
                day.pack()
            unused.discard(file[:2])
        for key in unused:
            self._days.pop(key, None)
        listing = stories.finish()
        for file, day in own.items():
            _move_problems(file, day, listing)
        return listing

    def _has_room_for(self, file: File) -> bool:
        sizes = (day.size(0, _FOR_EVER) for day in self._days.values())
        return file[:2] not in self._days and sum(sizes) < _MOST_RUNS_KEPT

    def _day(self, file: File, *, keeps_ends: bool, is_early: bool) -> Day:
        """Reads what the file has gained. If that fails, it is read anew the next time."""
        day = self._days.pop(file[:2], None)
        is_rewritten = day and file.size != day.bytes_read and file.is_packed
        if not day or is_rewritten or file.size < day.bytes_read or keeps_ends > day.keeps_ends:
            day = Day(self._usual.run_of, keeps_ends=keeps_ends, is_early=is_early)
        if day.bytes_read < file.size and file.is_readable:
            day.read(self._files.text(file, day.bytes_read))
        elif day.bytes_read < file.size:
            day.problems.append(file.left_out)
        day.bytes_read, self._days[file[:2]] = file.size, day
        return day

    def _search(self, files: list[File], number: str) -> Listing[Job]:
        """Numbers rise, so the files' first lines tell when a job was submitted."""
        files = [file for file in files if file.is_readable]
        newest = self._first_number(files, len(files) - 1)

        def is_later(place: int) -> bool:
            # After the highest id, numbers begin anew: those above the newest are the oldest.
            first = self._first_number(files, place)
            return (first <= newest, first) >= (int(number) <= newest, int(number))

        day = self._follow(files[-1:], number) if int(number) > newest else None
        if day is None:
            place = bisect_left(range(len(files)), True, key=is_later)
            day = self._follow(files[max(0, place - 1) :], number)
        stories = Stories(self._usual, 0, _FOR_EVER)
        stories.go_back(day or Day(self._usual.run_of, keeps_ends=False))
        return stories.finish()

    def _follow(self, files: list[File], number: str) -> Day | None:
        """One job's records as if they were of one day, from the first file until its end."""
        day, is_found, files_left = Day(self._usual.run_of, keeps_ends=True), False, _FILES_TO_FIND
        own = re.compile(rf"{number}(?!\d)(\[\d|-\d)?")

        def pick(records: list[Record]) -> list[Record]:
            """The others lose their ids, and still tell the time zone."""
            nonlocal is_found, files_left
            for place, (stamp, kind, job_id, text) in enumerate(records):
                if match := own.match(job_id):
                    is_found = True
                    files_left = _FILES_AFTER.get("" if match[1] else kind, _LOOK_BACK_DAYS)
                else:
                    records[place] = (stamp, kind, "", text)
            return records

        for file in files:
            day.splitter, files_left = log_records.Splitter(), files_left - 1
            day.read(self._files.text(file), pick)
            if not files_left:
                break
        return day if is_found else None

    def _first_number(self, files: list[File], place: int) -> int:
        """Of a job that was submitted when this file began, or before."""
        for file in reversed(files[: place + 1]):
            with suppress(Damaged):
                if numbers := _QUEUED.findall(self._files.head(file, _HEAD_BYTES)):
                    return max(map(int, numbers[:20]))  # a job that is moved has a Q again
        return 0

    def _sh(self, args: list[str]) -> bytes:
        try:
            return self._client.run("sh", args, streams.whole)
        except CommandFailed as error:
            if "Permission denied" in error.stderr:
                raise CannotStart(self._how_to_get_access()) from None
            if args[2] == "list" and re.search("No such file|Not a directory", error.stderr):
                raise CannotStart(
                    f"there is no folder {self._folder}; correct `accounting_dir`, or give the"
                    " PBS server's host as `ssh`"
                ) from None
            raise

    def _how_to_get_access(self) -> str:
        said = self._client.run("sh", ["-c", "id -un"], streams.text).split()
        user, folder = said[-1] if said else "USER", shlex.quote(self._folder)
        parent = shlex.quote(str(PurePosixPath(self._folder).parent))
        return (
            f"{user} may not read {self._folder}: permission denied. On the PBS server, as root:"
            f" setfacl -m u:{user}:x {parent} && setfacl -R -m u:{user}:rX,d:u:{user}:rX {folder}"
        )


def _midnight_of(path: str) -> int | None:
    """None for a file that is no part of the log."""
    if match := _NAME.fullmatch(path):
        with suppress(ValueError):
            year, month, day = map(int, match.groups())
            return int(datetime(year, month, day, tzinfo=timezone.utc).timestamp())
    return None


def _move_problems(file: File, day: Day, listing: Listing[Job]) -> None:
    """So that each counts once, however often its day is asked for."""
    strays = [("malformed", f"{file.path} has a line that is no record")] * day.splitter.strays
    for problem in day.problems + strays:
        listing.skip(*problem)
    day.problems, day.splitter.strays = [], 0
