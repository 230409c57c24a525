"""The page at `/`, for whoever asks."""

import gzip
import threading

from hpc_exporter.metrics.exposition import Body
from hpc_exporter.view.asker import Asker
from hpc_exporter.web.published import Published

HEADERS = {
    "Content-Type": "text/html; charset=utf-8",
    "Content-Security-Policy": "default-src 'none'; style-src 'unsafe-inline'; img-src data:",
}
_MOST_KEPT = 64


class Page:
    """Rendered only when somebody asks, one at a time, and once a publication for like askers."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._moment: object = None
        self._bodies: dict[tuple[Asker, bool], Body] = {}

    def body(self, published: Published, asker: Asker, reloads: bool = True) -> Body:
        # Holding on to `published` itself would keep a whole listing of jobs alive.
        moment = (published.ready, [snapshot.now for snapshot in published.snapshots])
        if asker.may_scrape and asker.name:  # they share the whole page, which is dear to build
            asker = Asker("anyone", asker.sees_all)
        key = (asker, reloads)
        with self._lock:
            if moment != self._moment or len(self._bodies) > _MOST_KEPT:
                self._moment, self._bodies = moment, {}
            if key not in self._bodies:
                self._bodies[key] = _rendered(published, *key)
            return self._bodies[key]


def _rendered(published: Published, asker: Asker, reloads: bool) -> Body:
    from hpc_exporter.reports import status  # with Jinja2, which costs the daemon memory
    from hpc_exporter.view.view import View

    if asker.may_scrape:
        views = [View(snapshot, published.ledger) for snapshot in published.snapshots]
    else:
        from hpc_exporter.view.restricted import view_for

        views = [view_for(asker, snapshot, published.ledger) for snapshot in published.snapshots]
    plain = status.page(views, published.ready, asker, reloads).encode()
    return Body(plain, gzip.compress(plain, 1))
