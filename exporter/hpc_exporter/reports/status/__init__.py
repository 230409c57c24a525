"""The status page: a card for each cluster, from the daemon's Views."""

import time
from collections.abc import Sequence

from hpc_exporter.render.html import render
from hpc_exporter.reports.status.document import build
from hpc_exporter.view.view import View


def page(views: Sequence[View], is_ready: bool) -> str:
    clusters = sorted(map(build, views), key=lambda status: not status.broken)  # trouble first
    now = views[0].now.now if views else time.time()
    shown_time = time.strftime("%F %T %Z", time.localtime(now))
    return render(__name__, "page.html", time=shown_time, ready=is_ready, clusters=clusters)
