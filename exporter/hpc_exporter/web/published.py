"""What the daemon hands to the web server."""

from collections.abc import Sequence
from typing import NamedTuple

from hpc_exporter.metrics.exposition import Body, Exposition
from hpc_exporter.view.snapshot import Snapshot


class Published(NamedTuple):
    body: Body
    ready: bool = False
    exposition: Exposition | None = None
    snapshots: Sequence[Snapshot] = ()
