"""Lists the accounting files and reads parts of them, through a shell so that ssh works too."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from hpc_collectors import streams
from hpc_collectors.errors import Unreadable
from hpc_collectors.gridengine.client import Client

# Printed before each answer: a login script may have spoken first. No record holds a NUL.
MARK = b"\0part\0"
_SAY_MARK = r"printf '\0part\0'"
# Debian's wrappers find the cell in the same way.
_FIND_CELL = (
    '[ -n "$SGE_ROOT" ] || [ ! -r /etc/default/gridengine ] || . /etc/default/gridengine; '
    "common=${SGE_ROOT:-/var/lib/gridengine}/${SGE_CELL:-default}/common; "
)
_NAME = f'{_FIND_CELL}{_SAY_MARK}; cat "$common/cluster_name" 2>/dev/null; :'
_LIST = (
    f'{_FIND_CELL}base=${{1:-$common/accounting}}; {_SAY_MARK}; echo "$base"; '
    'set -- "$base" "$base"[._-]*; '
    'for file; do shift; [ ! -f "$file" ] || set -- "$@" "$file"; done; '
    "[ $# = 0 ] || stat -L -c '%i %s %Y %n' -- \"$@\""
)
_READ = (
    f"file=$1 count=$2; shift 2; for skip; do {_SAY_MARK}; "
    'dd if="$file" bs=256K skip="$skip" count="$count" iflag=skip_bytes,count_bytes status=none '
    "|| exit; done"
)


class File(NamedTuple):
    path: str
    inode: int
    size: int
    modified: int


def cluster_name(client: Client) -> str:
    answer = client.run("sh", ["-c", _NAME, "name"], streams.whole)
    return streams.decode(answer.partition(MARK)[2]).strip()


def list_files(client: Client) -> tuple[str, list[File]]:
    """The accounting file's path; and that file with those rotated from it, the oldest first."""
    args = ["-c", _LIST, "list", client.settings.accounting_file or ""]
    answer = client.run("sh", args, streams.whole).partition(MARK)[2]
    try:
        base, *lines = streams.decode(answer).splitlines()
        files = {
            path: File(path, int(inode), int(size), int(modified))
            for inode, size, modified, path in (line.split(" ", 3) for line in lines)
        }
    except ValueError:
        raise Unreadable("sh gave no list of accounting files") from None
    # While gzip is at work, its file stands half written beside the whole one.
    whole = [f for f in files.values() if not (f.path.endswith(".gz") and f.path[:-3] in files)]
    return base, sorted(whole, key=lambda file: (file.modified, file.path == base))


def sample(client: Client, file: File, offsets: Sequence[int], size: int) -> list[bytes]:
    """`size` bytes from each of these offsets, in one call."""
    args = ["-c", _READ, "read", file.path, str(size), *map(str, offsets)]
    return client.run("sh", args, streams.whole).split(MARK)[1:]


def read(client: Client, file: File, begin: int, end: int, step: int) -> Iterator[bytes]:
    """The bytes from `begin` to `end`, `step` at a time so that no call passes the timeout."""
    for offset in range(begin, end, step):
        args = ["-c", _READ, "read", file.path, str(min(step, end - offset)), str(offset)]
        yield client.run("sh", args, _after_mark)


def _after_mark(chunks: Iterable[bytes]) -> bytes:
    _, mark, data = streams.whole(chunks).partition(MARK)
    if not mark:
        raise Unreadable("gave no part of the accounting file")
    return data
