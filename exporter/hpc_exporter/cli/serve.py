"""Runs the daemon: collects on timers, and serves /metrics and a status page at /.

SIGHUP reloads the config. Since the metrics name people, it listens on 127.0.0.1 unless told
otherwise:

  hpc-exporter serve --web.listen-address :10342
"""

import argparse
import signal
from pathlib import Path

from hpc_exporter.cli.session import Session
from hpc_exporter.config.values import Address
from hpc_exporter.daemon import Daemon


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--web.listen-address",
        dest="listen",
        type=_address,
        metavar="HOST:PORT",
        help="default: the config's `listen`, else 127.0.0.1:10342",
    )
    parser.add_argument(
        "--web.config.file",
        dest="web_config_file",
        type=Path,
        metavar="FILE",
        help="TLS and passwords, in the format of Prometheus's exporter-toolkit",
    )


def run(args: argparse.Namespace) -> int:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # there is nothing to reload yet
    session = Session(args)
    daemon = Daemon(session.config, session.read_config, session.make_tools, session.demo)
    daemon.run(args.listen, args.web_config_file)
    return 0


def _address(text: str) -> Address:
    try:
        return Address.parse(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
