"""Keeps a report's runs in a file until all are known: a run's cost depends on its neighbours."""

import tempfile
from collections.abc import Iterable, Iterator
from itertools import islice

import msgspec

from hpc_collectors.errors import CollectionError
from hpc_exporter.cost.placement import Placement

_RUNS_PER_BATCH = 200


class PlacedRun(msgspec.Struct, array_like=True, gc=False):
    """A run that has started, with all of its row that needs no price."""

    id: str
    user: str
    account: str
    start: int  # of what it is charged for within the range
    stop: int
    is_running: bool
    cells: str  # as CSV
    placed: Placement | str  # by what was known of its nodes when it was read
    hosts: tuple[str, ...] = ()  # these two only where it has several nodes, to place it anew
    job: bytes = b""


def spooled(runs: Iterable[PlacedRun]) -> Iterator[PlacedRun]:
    """Takes all of `runs` before it gives the first."""
    unread, sizes = iter(runs), []
    decode = msgspec.msgpack.Decoder(list[PlacedRun]).decode
    try:
        with tempfile.TemporaryFile() as file:
            while batch := list(islice(unread, _RUNS_PER_BATCH)):
                sizes.append(file.write(msgspec.msgpack.encode(batch)))
            file.seek(0)
            for size in sizes:
                yield from decode(file.read(size))
    except OSError as error:
        folder = tempfile.gettempdir()
        raise CollectionError(f"cannot keep the runs in {folder}: {error.strerror}") from None
