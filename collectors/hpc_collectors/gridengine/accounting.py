"""Parses the lines of the accounting file: with colons between the fields, or as JSON."""

import re
from collections.abc import Iterable, Iterator

import msgspec
from msgspec import Struct

from hpc_collectors import streams
from hpc_collectors.gridengine import values

_RUSAGE_AFTER_MAXRSS = 14
_NUMBER = r"-?\d{1,24}(?:\.\d{1,12})?"
# qsub refuses a colon in a job's name, but not every way of starting a job does.
_NAME = r"[^:\n]*(?::[^:\n]*){0,12}?"
_HEAD = re.compile(
    rf"(?P<qname>[^:\n]*):(?P<hostname>[^:\n]*):[^:\n]*:(?P<owner>[^:\n]*):(?P<job_name>{_NAME})"
    r":(?P<job_number>\d{1,18}):[^:\n]*:-?\d+:(?P<submission_time>\d{1,18})"
    r":(?P<start_time>\d{1,18}):(?P<end_time>\d{1,18}):"
)
_MIDDLE = (
    rf"(?P<failed>\d{{1,9}}):(?P<exit_status>-?\d{{1,10}}):[^:]*:[^:]*:[^:]*"
    rf":(?P<ru_maxrss>{_NUMBER})(?::[^:]*){{{_RUSAGE_AFTER_MAXRSS}}}:(?P<project>[^:]*):[^:]*"
    rf":(?P<granted_pe>[^:]*):(?P<slots>\d{{1,9}}):(?P<task_number>\d{{1,10}})"
    rf":(?P<cpu>{_NUMBER}):[^:]*:[^:]*"
)
_TAIL = rf"{_NUMBER}:(?P<pe_taskid>[^:]*):(?P<maxvmem>{_NUMBER}):(?P<arid>\d{{1,18}}):\d+"
# The category holds the user's own -l values, with any colons and line breaks in them.
_LINE = re.compile(rf"{_HEAD.pattern}{_MIDDLE}:(?P<category>.*):{_TAIL}", re.DOTALL | re.ASCII)
# Altair's has further fields, the first of them the job class.
_ALTAIR_LINE = re.compile(
    rf"{_HEAD.pattern}{_MIDDLE}:(?P<category>[^:]*):{_TAIL}:[^:]*"
    rf"(?::(?P<deleted_by>[^:]*):(?P<maxrss>{_NUMBER})(?::.*)?)?",
    re.DOTALL | re.ASCII,
)
_BEFORE_NUMBER = rf"(?:[^:\n]*:){{4}}{_NAME}:".encode()
_END_TIME = re.compile(
    rb'(?m)^(?:\{[^\n]*?"end_time": ?(\d{1,18})|%b\d+:[^:\n]*:-?\d+:\d+:\d+:(\d{1,18}):)'
    % _BEFORE_NUMBER
)
_JOB_NUMBER = re.compile(rb'(?m)^(?:\{[^\n]*?"job_number": ?|%b)(\d{1,18})[:,]' % _BEFORE_NUMBER)
_MOST_LINES_IN_A_RECORD = 100


class Entry(Struct, gc=False):
    """A run of a job, or of one task of a parallel job, under the accounting file's own names."""

    qname: str
    hostname: str
    owner: str
    job_number: int
    submission_time: int
    start_time: int
    end_time: int
    failed: int
    exit_status: int
    slots: int
    job_name: str = ""
    task_number: int = 0
    project: str | None = None
    granted_pe: str | None = None
    category: str | None = None
    pe_taskid: str | None = None
    arid: int = 0
    deleted_by: str | None = None
    cpu: float | None = None
    ru_maxrss: float | None = None  # KiB, of the largest process
    maxvmem: float | None = None
    maxrss: float | None = None


def end_times(data: bytes) -> list[int]:
    """Of the records in these lines, without the cost of parsing them."""
    ends = (int(in_json or in_line) for in_json, in_line in _END_TIME.findall(data))
    return [values.epoch(end) for end in ends if end]


def job_numbers(data: bytes) -> list[int]:
    return list(map(int, _JOB_NUMBER.findall(data)))


def parse_entries(chunks: Iterable[bytes]) -> Iterator[Entry | ValueError]:
    """Each record, or what is wrong with it. A last line with no end is still being written."""
    begun: list[str] = []
    for block in streams.blocks(chunks):
        for line in streams.decode(block).split("\n")[:-1]:
            starts = line.startswith('{"') or _HEAD.match(line)
            if begun and (starts or len(begun) > _MOST_LINES_IN_A_RECORD):
                yield ValueError(f"an accounting record of queue {begun[0][:20]!r} is not whole")
                begun = []
            if not (starts or begun):
                if len(line) > 1 and not line.startswith("#"):
                    yield ValueError("a line of the accounting file is no record")
                continue
            begun.append(line)
            try:
                entry = _entry("\n".join(begun).rstrip("\r"))
            except (msgspec.MsgspecError, AttributeError, TypeError, RecursionError) as error:
                yield ValueError(f"an accounting record cannot be read: {error}")
            else:
                if entry is None:
                    continue
                yield entry
            begun = []
    if begun:
        yield ValueError("the last accounting record is not whole")


def _entry(text: str) -> Entry | None:
    if text.startswith("{"):
        fields = msgspec.json.decode(text)
        usage = fields.get("usage", {})
        # Open Cluster Scheduler's first releases have `usage` where later ones have `eusage`.
        fields = usage.get("rusage", {}) | usage.get("usage", {}) | usage.get("eusage", {}) | fields
    elif match := _LINE.fullmatch(text) or _ALTAIR_LINE.fullmatch(text):
        fields = match.groupdict()
    else:
        return None
    entry = msgspec.convert(fields, Entry, strict=False)
    entry.submission_time = values.epoch(entry.submission_time)
    entry.start_time = values.epoch(entry.start_time)
    entry.end_time = values.epoch(entry.end_time)
    return entry
