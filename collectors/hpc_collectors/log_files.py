"""Follows a scheduler's accounting files as they grow, are rotated and are packed.

They are listed and read through a shell, so that ssh works too.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple, TypeVar

from hpc_collectors import packing, streams
from hpc_collectors.errors import CollectionError, Unreadable

# Printed before each answer: a login script may have spoken first. No record holds a NUL.
MARK = b"\0part\0"
SAY_MARK = r"printf '\0part\0'"

_READ = (
    f"file=$1 count=$2; shift 2; for skip; do {SAY_MARK}; "
    'dd if="$file" bs=256K skip="$skip" count="$count" iflag=skip_bytes,count_bytes status=none '
    "|| exit; done"
)
_READ_BYTES = 4 << 20
_ATTEMPTS = 3

Answer = TypeVar("Answer")


class File(NamedTuple):
    path: str
    inode: int
    size: int
    modified: int

    @property
    def is_packed(self) -> bool:
        return self.path.endswith(packing.SUFFIXES)

    @property
    def is_readable(self) -> bool:
        return not self.path.endswith(packing.UNREAD_SUFFIXES)

    @property
    def left_out(self) -> tuple[str, str]:
        """The reason and the problem to note, for one that is not readable."""
        return "compressed", f"{self.path} is left out: its packing cannot be read"


class LogFiles:
    """`sh` runs a shell with these arguments.

    `script` gets `place` as $1. It prints the mark, the path at which it looked, and then the
    inode, size, time of change and path of each file.
    """

    def __init__(self, sh: Callable[[list[str]], bytes], script: str, place: str) -> None:
        self._sh = sh
        self._list = ["-c", script, "list", place]
        self._heads: dict[File, bytes] = {}  # a file that changes has another key
        self.base = place  # where the last listing looked

    def found(self) -> list[File]:
        """The oldest first."""
        answer = self._sh(self._list).partition(MARK)[2]
        try:
            self.base, *lines = streams.decode(answer).splitlines()
            files = {
                path: File(path, int(inode), int(size), int(modified))
                for inode, size, modified, path in (line.split(" ", 3) for line in lines)
            }
        except ValueError:
            raise Unreadable("sh gave no list of accounting files") from None
        self._heads = {f: head for f, head in self._heads.items() if files.get(f.path) == f}
        # While a file is being packed, the result stands half written beside it.
        whole = (
            file
            for path, file in files.items()
            if not (file.is_packed and path.rpartition(".")[0] in files)
        )
        return sorted(whole, key=lambda file: (file.modified, file.path == self.base))

    def steadily(self, read: Callable[[list[File]], Answer], forget: Callable[[], None]) -> Answer:
        """What `read` makes of the files; again, after `forget`, if they were rotated meanwhile."""
        before = self.found()
        for _ in range(_ATTEMPTS):
            try:
                answer = read(before)
            except CollectionError:
                if _were_not_rotated(before, after := self.found()):
                    raise
            else:
                if _were_not_rotated(before, after := self.found()):
                    return answer
            before, self._heads = after, {}
            forget()
        raise CollectionError(f"{self.base} was rotated again and again while it was being read")

    def sample(self, file: File, offsets: Iterable[int], size: int) -> list[bytes]:
        """`size` bytes from each of these offsets, in one call."""
        answer = self._sh(["-c", _READ, "read", file.path, str(size), *map(str, offsets)])
        if not (parts := answer.split(MARK)[1:]):
            raise Unreadable("sh gave no part of the accounting file")
        return parts

    def read(self, file: File, begin: int, end: int, step: int = _READ_BYTES) -> Iterator[bytes]:
        """The bytes from `begin` to `end`, `step` at a time so that no call passes the timeout."""
        for offset in range(begin, end, step):
            yield self.sample(file, [offset], min(step, end - offset))[0]

    def text(self, file: File, begin: int = 0) -> Iterator[bytes]:
        """A file's text, in pieces. Only one that is not packed can be read from further on."""
        return packing.unpacked(file.path, self.read(file, begin, file.size))

    def head(self, file: File, size: int) -> bytes:
        """The first of a file's text."""
        step = 1 << 20 if file.path.endswith(".bz2") else size  # bzip2 needs a whole block
        if file not in self._heads:
            pieces = packing.unpacked(file.path, self.read(file, 0, file.size, step))
            self._heads[file] = next(filter(None, pieces), b"")[:size]
        return self._heads[file]


def _were_not_rotated(before: Sequence[File], after: Sequence[File]) -> bool:
    now = {(file.path, file.inode): file.size for file in after}
    return len(before) == len(after) and all(
        now.get((file.path, file.inode), -1) >= file.size for file in before
    )
