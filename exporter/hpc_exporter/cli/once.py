"""Collects once and prints the metrics as Prometheus text.

If a collector fails, the rest is still printed and the exit code is 1.

  hpc-exporter once | grep hpc_queue_jobs
  hpc-exporter once --output /var/lib/node_exporter/hpc.prom
"""

import argparse
import sys
from pathlib import Path

from hpc_exporter.cli.session import Session, collect_once, exit_code
from hpc_exporter.ledger import checkup
from hpc_exporter.ledger.store import Ledger
from hpc_exporter.metrics.exposition import Exposition
from hpc_exporter.whole_file import whole_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="FILE",
        help="replace this file atomically, for node_exporter's textfile collector",
    )
    parser.add_argument(
        "--repair",
        action="store_true",
        help="first write the ledger anew from all that can be read in it, and keep the old file",
    )


def run(args: argparse.Namespace) -> int:
    session = Session(args)
    ledger = Ledger(session.config.state_folder)
    if args.repair:
        checkup.repair(ledger)
    ledger.prepare()
    clusters = session.clusters(ledger)
    exposition = Exposition()
    snapshots = exposition.update(collect_once(clusters))
    if args.output:
        with whole_file(args.output) as draft:
            draft.write_bytes(exposition.body.plain)
    else:
        sys.stdout.buffer.write(exposition.body.plain)
    return exit_code(snapshots)
