"""The status page: a line and then a card for each cluster, from the daemon's Views."""

import time
from collections.abc import Sequence

from hpc_exporter.render.html import render
from hpc_exporter.reports.status.document import build
from hpc_exporter.view.asker import Asker
from hpc_exporter.view.view import View

_NOBODY = Asker()


def page(
    views: Sequence[View], is_ready: bool, asker: Asker = _NOBODY, reloads: bool = True
) -> str:
    """The Views decide what is shown, and the asker only what is a link."""
    # Whoever has a password is shown everybody's jobs here, but may not open them.
    links_jobs = asker.sees_all or (asker.may_ask and not asker.may_scrape)
    clusters = (build(view, links_jobs) for view in views)
    now = views[0].now.now if views else time.time()
    return render(
        __name__,
        "page.html",
        root="./",
        here="Status",
        is_open=asker.may_ask,
        may_scrape=asker.may_scrape,
        reloads=reloads,
        time=time.strftime("%F %T %Z", time.localtime(now)),
        ready=is_ready,
        clusters=sorted(clusters, key=lambda status: not status.health.broken),  # trouble first
    )
