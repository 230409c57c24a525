"""The `key = value` records that qstat and pbsnodes print, wrapped or not."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence

from hpc_collectors import limits, streams
from hpc_collectors.errors import CollectionError, TooMuch

Attributes = dict[str, str]

# Nothing else of a job is taken out of the stream: Variable_List, above all, holds secrets.
_JOB_KEYS = (
    r"Job_(?:Name|Owner)|job_state|queue|substate|project|Account_Name|Hold_Types|depend"
    r"|Resource_List\.(?:n(?:cpus|gpus|odect|odes)|mem|p(?:mem|rocs|lace)|walltime|cput|select)"
    r"|Resource_List\.(?:soft|min)_walltime"
    r"|resources_used\.(?:cput|mem|walltime)|exec_(?:host|gpus|vnode)|[cesm]time|obittime"
    r"|history_timestamp|start_time|comp_time|[Ee]xit_status|comment|interactive"
    r"|array_(?:index|state_count)|max_run_subjobs|(?:run|start)_count|reserve_ID"
    r"|resource_released_list\.n[cg]pus"
    r"|req_information\.(?:task_count|lprocs|memory|gpus)\.\d+"
)
# For limits and explanations, which read few jobs.
DETAIL_KEYS = (
    r"Resource_List\.[\w-]+|euser|egroup|group_list|stagein",
    r"Execution_Time|estimated\.start_time",
)
# These change while a job stays as it is. Each sample of its use renews `mtime`.
_DRIFTING = re.compile(
    r"\n    (resources_used\.\S+|mtime|comment|eligible_time|estimated\.\S+|Walltime\.Remaining)"
    r" = (.*)"
)
_ANY_ATTRIBUTE = re.compile(r"^ {4,5}([\w.-]+) = (.*)", re.MULTILINE)
_JOB_HEADING = "Job Id: "
_JOB_BREAK = "\n\n" + _JOB_HEADING
# A wrapper may trim the last blank line, but nothing that we read comes after the submit host.
_JOB_END = re.compile(r"\n\n|\n    submit_host = ", re.IGNORECASE)
_OTHER_JOB_FORMAT = re.compile(r"job_state|^Job id  ", re.IGNORECASE | re.MULTILINE)
# Lines that may be part of a value. OpenPBS up to 23.06 prints the byte 0xCA as `^` and a real
# newline, even with -w; Torque prints a variable's newline as a backslash and a real one.
_DOUBTFUL_LINE = re.compile(r"(\n(?<=[\^\\]\n).+)")
# These can follow a value that truly ends in `^`, such as a subjob's `name.e7.^array_index^`.
_AFTER_FREE_TEXT = tuple(
    f"\n    {key} = "
    for key in ("Job_Owner", "Execution_Time", "group_list", "Hold_Types", "project")
)


class OtherFormat(CollectionError):
    """qstat printed jobs, but not as `key = value` records."""


def jobs(
    chunks: Iterable[bytes], more_keys: Sequence[str] = ()
) -> Iterator[tuple[str, Attributes]]:
    """The id and attributes of each job in the output of `qstat -f`; `more_keys` are patterns."""
    return map(job_reader(more_keys), job_texts(chunks))


def job_texts(chunks: Iterable[bytes]) -> Iterator[str]:
    """Each job's id, and then a line for each of its attributes."""
    for text in _job_records(chunks):
        # Looking for one character is many times quicker than looking for two.
        if "\t" in text:
            text = text.replace("\n\t", "")
        if "^" in text or "\\" in text:
            lines = _DOUBTFUL_LINE.split(text)
            last_resort = (line for line in lines[-2::-2] if line.startswith(_AFTER_FREE_TEXT))
            text = "".join((*lines[::2], *last_resort))
        yield text


def job_reader(more_keys: Sequence[str]) -> Callable[[str], tuple[str, Attributes]]:
    """The first of each key wins: a later one is part of some value that holds newlines."""
    pattern = re.compile(rf"\n    ({'|'.join((_JOB_KEYS, *more_keys))}) = (.*)")
    return lambda text: (text[: text.find("\n")], dict(reversed(pattern.findall(text))))


def without_drift(text: str) -> tuple[int, Attributes]:
    """A hash of a job's text less the values that drift, and those values."""
    parts = _DRIFTING.split(text)
    drifting = {parts[at]: parts[at + 1] for at in range(len(parts) - 3, 0, -3)}  # the first wins
    del parts[2::3]
    return hash(tuple(parts)), drifting


def objects(chunks: Iterable[bytes]) -> Iterator[tuple[str, Attributes]]:
    """The heading and attributes of each node, queue or server. Banners are passed over."""
    for block in streams.blocks(chunks, b"\n\n"):
        *records, rest = streams.decode(block).replace("\n\t", "").split("\n\n")
        for record in records:
            if first := _ANY_ATTRIBUTE.search(record):
                heading = record[: first.start()].rstrip("\n").rpartition("\n")[2]
                yield heading, _object_attributes(record)
        if rest and (_ANY_ATTRIBUTE.search(rest) or not rest.endswith("\n")):
            raise streams.cut_off()


def _object_attributes(record: str) -> Attributes:
    """A limit is printed as one line for each `[u:ann=2]` in it, all with the same key."""
    pairs = _ANY_ATTRIBUTE.findall(record)
    found = dict(pairs)
    if len(found) < len(pairs):
        entries: dict[str, list[str]] = {}
        for key, value in pairs:
            if value.startswith("["):
                entries.setdefault(key, []).append(value)
        found.update((key, ",".join(parts)) for key, parts in entries.items())
    return found


def _job_records(chunks: Iterable[bytes]) -> Iterator[str]:
    """Each job's text, from its id on."""
    pieces = _pieces(chunks)
    banner, found, record = next(pieces, "").partition(_JOB_HEADING)
    if not found:
        record = next(pieces, "")
        if not record:
            _check_no_jobs(banner)
            return
    piece = record
    for piece in pieces:
        if "\n    Job_Name = " in piece or "\n    Job_Owner = " in piece:
            yield record
            record = piece
        else:  # wrapped output prints a value's newlines as they are
            record += _JOB_BREAK + piece
            if len(record) > limits.MAX_RECORD_BYTES:
                raise TooMuch(f"a job passed the limit of {limits.MAX_RECORD_BYTES >> 20} MiB")
    if not (piece.endswith("\n") and _JOB_END.search(piece, piece.rfind("\n    "))):
        raise streams.cut_off()
    yield record


def _pieces(chunks: Iterable[bytes]) -> Iterator[str]:
    """The whole output, split at each `_JOB_BREAK`."""
    rest = ""
    for block in streams.blocks(chunks, _JOB_BREAK.encode()):
        *pieces, rest = streams.decode(block).split(_JOB_BREAK)
        yield from pieces
    yield rest


def _check_no_jobs(text: str) -> None:
    if _OTHER_JOB_FORMAT.search(text):
        raise OtherFormat("output is not that of qstat -f; does a wrapper change its options?")
    if text and not text.endswith("\n"):
        raise streams.cut_off()
