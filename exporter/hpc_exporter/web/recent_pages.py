"""Keeps a page until the daemon has new data, since people reload while they wait for a job."""

import threading
import weakref
from collections.abc import Callable, Hashable
from functools import wraps

from hpc_exporter.collection.collected import Collected
from hpc_exporter.web.request import Reply, Request

_MOST_PAGES = 100  # of some 30 KiB each

_lock = threading.Lock()
# With weak references to what each was made of, which holds a whole listing of jobs.
_pages: dict[Hashable, tuple[list[weakref.ref[Collected]], Reply]] = {}


def kept(route: Callable[..., Reply]) -> Callable[..., Reply]:
    """A page is only ever given again to whoever asked for it, with the same rights."""

    @wraps(route)
    def answer(request: Request, **parts: str) -> Reply:
        key = (request.asker, request.path, *request.parameters)
        snapshots = request.published.snapshots
        sources, reply = _pages.get(key, ([], None))
        if reply and [id(source()) for source in sources] == list(map(id, snapshots)):
            return reply
        reply = route(request, **parts)
        with _lock:
            _pages.pop(key, None)
            _pages[key] = list(map(weakref.ref, snapshots)), reply
            if len(_pages) > _MOST_PAGES:
                del _pages[next(iter(_pages))]
        return reply

    return answer
