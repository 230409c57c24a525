"""What the daemon hands to the web server."""

from collections.abc import Sequence
from typing import NamedTuple

from hpc_exporter.collection.collected import Collected
from hpc_exporter.ledger.store import Ledger
from hpc_exporter.metrics.exposition import Body


class Published(NamedTuple):
    body: Body
    ready: bool
    snapshots: Sequence[Collected]
    ledger: Ledger
