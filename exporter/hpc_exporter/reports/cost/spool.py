"""Keeps a report's runs in a file until all are known: a run's cost depends on its neighbours."""

import tempfile
from collections.abc import Iterable, Iterator

import msgspec

from hpc_collectors.errors import CollectionError
from hpc_exporter.cost.placement import Placement
from hpc_exporter.cost.tariff import Bill

_RUNS_PER_BATCH = 200


class Row(msgspec.Struct, array_like=True, gc=False):
    """A run that has started, with all of its row that needs no price."""

    id: str
    user: str
    account: str
    start: int  # of what it is charged for within the range
    stop: int
    is_running: bool
    cells: str  # as CSV
    bill: Bill | None  # where it is settled
    placed: Placement | str  # else, by what was known of its nodes when it was read
    hosts: tuple[str, ...] = ()  # these two only where it has several nodes, to place it anew
    job: bytes = b""


def settled_first(rows: Iterable[Row]) -> Iterator[Row]:
    """The rows that have a bill at once, and the others once all are read."""
    batch, sizes = [], []
    decode = msgspec.msgpack.Decoder(list[Row]).decode
    try:
        with tempfile.TemporaryFile() as file:
            for row in rows:
                if row.bill:
                    yield row
                    continue
                batch.append(row)
                if len(batch) == _RUNS_PER_BATCH:
                    sizes.append(file.write(msgspec.msgpack.encode(batch)))
                    batch = []
            file.seek(0)
            for size in sizes:
                yield from decode(file.read(size))
            yield from batch
    except OSError as error:
        folder = tempfile.gettempdir()
        raise CollectionError(f"cannot keep the runs in {folder}: {error.strerror}") from None
