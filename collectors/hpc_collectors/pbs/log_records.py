"""Cuts the accounting log into records, and a record into fields.

Nothing in the log is escaped, and a user's account string may hold quotes, false fields and whole
false lines. So a record is read from both ends, and by the fields that always stand together.
"""

import re
from calendar import timegm
from functools import lru_cache
from itertools import islice
from operator import itemgetter

from hpc_collectors import limits, streams
from hpc_collectors.errors import TooMuch
from hpc_collectors.pbs.attributes import Attributes

Record = tuple[str, str, str, str]  # its stamp, type, id and text

_HEADING = re.compile(r"\n(\d\d/\d\d/\d{4} \d\d:\d\d:\d\d);(\w);([^;\n]*);", re.ASCII)
_LINE = re.compile(r"\n(.{19});(.);([^;]*);(.*)")  # quicker, where each line is a record
_FRONT = re.compile(r'(?:gridname="[^"]*" )?user=(\S+) group=[^=]*(?= \w+=)')
_OPENING = re.compile(_FRONT.pattern + ' account=(?P<quote>"?)')
_MAY_BE_BROKEN_OFF = re.compile(
    r'gridname=|user=[^ ]+ group=[^=]*=(?<= account=)(?!(?:"[^"]*" project=|(?!"))[^ ]*'
    r" jobname=[^ ]* queue=[^ ]+ ctime=\d+ qtime=\d+ etime=\d+ )"
)
_MIDDLE = re.compile(
    r" jobname=(\S*(?: (?!jobname=|queue=)\S*)*) queue=(\S+)((?: resv\w+=\S*)*)"
    r" ctime=(\d+) qtime=\d+ etime=(\d+)"
)
_AFTER_ACCOUNT = re.compile(
    r'"(?: project=(?:"[^"]*"|\S*))?(?: accounting_id=\S*)?' + _MIDDLE.pattern
)
_CHARGED_TO = re.compile(
    r'(?: account="(.*?)")?(?: project=(?:"([^"]*)"|([^\s"]*)))?(?: accounting_id=\S*)?', re.DOTALL
)
_PAIR = re.compile(r""" ([\w.-]+)=("[^"]*"(?!\S)|'[^']*'(?!\S)|\S*)""", re.ASCII)
_END = re.compile(r".* end=(\d{1,10})\b", re.DOTALL | re.ASCII)
# The field that says when a record of each type was written.
_WRITTEN = {
    "Q": re.compile(r".* qtime=(\d{1,10})\b", re.DOTALL | re.ASCII),
    "S": re.compile(r".* start=(\d{1,10})\b", re.DOTALL | re.ASCII),
    "E": _END,
    "R": _END,
}
_MOST_FALSE_LINES = 1000
_ZONE_STEP_SECONDS, _DELAY_SECONDS = 900, 60
FURTHEST_ZONE_SECONDS = 14 * 3600


class Splitter:
    """Takes a file's text piece by piece, and keeps back a record that may yet go on."""

    def __init__(self) -> None:
        self.strays = 0  # lines that belong to no record
        self._begun = b""
        self._held = ""

    def feed(self, data: bytes, *, is_last: bool = False) -> list[Record]:
        lines, newline, self._begun = (self._begun + data).rpartition(b"\n")
        if len(self._begun) + len(self._held) > limits.MAX_RECORD_BYTES:
            raise TooMuch(f"no record ends within the limit of {limits.MAX_RECORD_BYTES >> 20} MiB")
        text = self._held + streams.decode(newline + lines)
        records: list[Record] = _LINE.findall(text)
        if not (is_plain := text.count("\n") == len(records)):
            parts = iter(_HEADING.split(text))
            self.strays += bool(next(parts).strip())
            records = list(zip(parts, parts, parts, parts, strict=True))
        held = [] if is_last or not records else [records.pop()]
        if is_plain and not any(map(_MAY_BE_BROKEN_OFF.match, map(itemgetter(3), records))):
            self._held = _joined(held)
            return records
        whole, place, is_all = [], 0, is_last and not self._begun
        while place < len(records):
            record, last = records[place], place
            if " account=" in record[3] and _is_broken_off(record):
                if (found := _last_line(records, place)) is not None:
                    last = found
                    record = (*record[:3], record[3] + _joined(records[place + 1 : last + 1]))
                elif len(records) - place <= (1 if is_all else _MOST_FALSE_LINES):
                    break
            elif "\n" in record[3]:
                record = self._without_strays(record)
            whole.append(record)
            place = last + 1
        self._held = _joined(records[place:] + held)
        return whole

    def _without_strays(self, record: Record) -> Record:
        kind, (line, _, rest) = record[1], record[3].partition("\n")
        if kind in _WRITTEN and _FRONT.match(line):
            is_whole = line.endswith(" ") if kind in "QS" else " Exit_status=" in line
            if not is_whole or line.count('"') % 2 or (" account=" in line and " jobname=" in rest):
                return record
        self.strays += kind != "a" and bool(rest.strip())  # qalter's records hold accounts too
        return (*record[:3], line)


def fields(text: str) -> Attributes | None:
    """None for a record that does not describe its job, as Torque's Q and R do not."""
    if not (front := _FRONT.match(text)):
        return None
    # One that the account holds is followed by the true one; one in a resource is within quotes.
    for middle in _MIDDLE.finditer(text, front.end()):
        found = dict(_PAIR.findall(text, middle.end()))
        if "ctime" not in found:
            break
    else:
        raise ValueError("its record is not whole")
    found["user"] = front[1]
    found["account"], found["project"] = charged_to(text[front.end() : middle.start()])
    found["jobname"], found["queue"], reservation, found["ctime"], found["etime"] = middle.groups()
    if reservation:
        found.update(_PAIR.findall(reservation))
    return found


def assigned(text: str) -> str:
    """The end of an S record, where `resource_assigned` stands and no account can."""
    last = text.rfind(" Resource_List.")
    return text[last if last >= 0 else max(0, text.rfind(" etime=")) :]


def end_of(text: str) -> int | None:
    return int(match[1]) if (match := _END.match(text)) else None


def submitted(text: str) -> int:
    number = text.rpartition(" ctime=")[2][:10]
    return int(number) if number.isdecimal() else 0


def local_time(stamp: str) -> int:
    """A stamp in the server's zone, read as if that were UTC."""
    hours, minutes, seconds = map(int, stamp[11:].split(":"))
    return _midnight(stamp[:10]) + hours * 3600 + minutes * 60 + seconds


def zone_of(stamp: str, kind: str, text: str) -> int | None:
    """How far the server's zone is ahead of UTC, if this record has a time to tell that by."""
    if not (kind in _WRITTEN and (written := _WRITTEN[kind].match(text))):
        return None
    try:
        ahead = local_time(stamp) - int(written[1])
    except ValueError:
        return None
    zone = round(ahead / _ZONE_STEP_SECONDS) * _ZONE_STEP_SECONDS
    is_plausible = abs(ahead - zone) <= _DELAY_SECONDS and abs(zone) <= FURTHEST_ZONE_SECONDS
    return zone if is_plausible else None


@lru_cache(maxsize=4096)
def charged_to(text: str) -> tuple[str, str]:
    if match := _CHARGED_TO.fullmatch(text):
        return match[1] or "", match[2] or match[3] or ""
    return text.removeprefix(" account="), ""  # Torque has no quotes, and no projects


@lru_cache(maxsize=64)
def _midnight(day: str) -> int:
    return timegm((int(day[6:]), int(day[:2]), int(day[3:5]), 0, 0, 0))


def _is_broken_off(record: Record) -> bool:
    """Whether it stops within its account, so that the stamped lines after it are false."""
    _, kind, _, text = record
    if kind not in _WRITTEN or not (opening := _OPENING.match(text)):
        return False
    closing = _AFTER_ACCOUNT if opening["quote"] else _MIDDLE
    return not closing.search(text, opening.end())


def _last_line(records: list[Record], place: int) -> int | None:
    """Where the record at `place` truly ends: best where its time agrees with its stamp."""
    stamp, kind, _, begun = records[place]
    closing = _AFTER_ACCOUNT if ' account="' in begun else _MIDDLE
    after = islice(enumerate(records), place + 1, place + _MOST_FALSE_LINES)
    ends = [(n, text) for n, (_, _, _, text) in after if closing.search(text)]
    for n, text in ends:
        if zone_of(stamp, kind, text) is not None and ("\n" in text or n == ends[0][0]):
            return n
    return ends[0][0] if ends else None


def _joined(records: list[Record]) -> str:
    return "".join("\n" + ";".join(record) for record in records)
