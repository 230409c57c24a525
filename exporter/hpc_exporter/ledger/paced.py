"""The ledger as a client's question reads it."""

from collections.abc import Callable

from hpc_exporter.ledger.store import Ledger


class PacedLedger(Ledger):
    """It reads in small steps, and never converts or repairs the file.

    `pause` may wait for other threads, or raise. So it is called only in a walk through the runs,
    and no `cached_property` may take one: before Python 3.12, all its instances share one lock.
    """

    rows_per_reading = 1000

    def __init__(self, ledger: Ledger, pause: Callable[[], None]) -> None:
        super().__init__(ledger.path.parent, converts=False, name=ledger.path.name)
        self._lock, self._pause = ledger._lock, pause

    def give_way(self) -> None:
        self._pause()
