"""A web server with the demo's data, in the process of `tests.support.frozen`.

It has collected at the frozen moment, so it and a command there see the same.
"""

import argparse
import dataclasses
import os
import threading
from unittest.mock import patch

from msgspec.structs import replace

from tests.support import frozen

CLUSTERS = ("demo-slurm", "demo-oar")
JOBS = 16


def serve(folder):
    """Gives its URL, and that of a public site with the same jobs and mail every two hours.

    The demo has only CLUSTERS from then on.
    """
    from hpc_exporter.cli.session import Session
    from hpc_exporter.config.mail import Mail
    from hpc_exporter.config.values import Address, Period
    from hpc_exporter.demo import site
    from hpc_exporter.ledger.store import Ledger
    from hpc_exporter.metrics.exposition import Body
    from hpc_exporter.view.snapshot import Snapshot
    from hpc_exporter.web.published import Published
    from hpc_exporter.web.server import WebServer

    site.CLUSTERS = tuple(cluster for cluster in site.CLUSTERS if cluster.name in CLUSTERS)
    frozen.set_clock(frozen.NOW)
    options = {"config_file": None, "log_level": None, "state_dir": str(folder)}
    session = Session(argparse.Namespace(**options, demo=True, demo_jobs=JOBS))
    ledger = Ledger(session.config.state_folder)
    clusters = session.clusters(ledger)
    for _ in range(2):  # the collectors run side by side, and some read what others have stored
        snapshots = [Snapshot.of(cluster.collect_once()) for cluster in clusters]
    published = Published(Body(b"", b""), True, snapshots, ledger, session.config, True)
    config = replace(
        session.config, mail=Mail(sender="hpc@example.org", finished_every=Period(7200))
    )
    snapshots = [dataclasses.replace(snapshot, config=config) for snapshot in snapshots]
    public = published._replace(snapshots=snapshots, config=config, is_demo=False)

    def url_of(published):
        server = WebServer(Address.parse("127.0.0.1:0"), lambda: published, None)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        return server.url

    return url_of(published), url_of(public)


def run(folder, line, env=None):
    """As `frozen.run`, on the same demo and ledger."""
    with patch.dict(os.environ, env or {}):
        return frozen.run(folder, f"{line} --demo --demo.jobs {JOBS} --state-dir .")
