"""What the daemon hands to the web server."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from hpc_exporter.collection.collected import Collected
from hpc_exporter.collection.explainer import Explainer
from hpc_exporter.config.schema import Config
from hpc_exporter.ledger.store import Ledger
from hpc_exporter.metrics.exposition import Body


class Published(NamedTuple):
    body: Body
    ready: bool
    snapshots: Sequence[Collected]
    ledger: Ledger
    config: Config = Config()
    is_demo: bool = False
    explainers: Mapping[str, Explainer] = {}  # by cluster
