"""The page at `/`: a card for each cluster."""

import gzip
import threading

from hpc_exporter.metrics.exposition import Body
from hpc_exporter.web.published import Published

HEADERS = {
    "Content-Type": "text/html; charset=utf-8",
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:",
}


class Page:
    """Rendered only when somebody asks, and then once for each publication."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._moment: object = None
        self._body = Body(b"", b"")

    def body(self, published: Published) -> Body:
        from hpc_exporter.reports import status  # with Jinja2, which costs the daemon memory
        from hpc_exporter.view.view import View

        # Holding on to `published` itself would keep a whole listing of jobs alive.
        moment = (published.ready, [snapshot.now for snapshot in published.snapshots])
        with self._lock:
            if moment != self._moment:
                views = [View(snapshot, published.ledger) for snapshot in published.snapshots]
                plain = status.page(views, published.ready).encode()
                self._moment, self._body = moment, Body(plain, gzip.compress(plain, 1))
            return self._body
