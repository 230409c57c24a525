"""Reads the config as `serve` would, and starts nothing. It is silent if all is well.

It takes the options of `serve`. The unit runs it, so that `systemctl reload` fails when the daemon
has rejected a config. An ambiguous value is named on stderr, and is no failure: `serve` runs on it.

  hpc-exporter validate --config.file new.yml
"""

import argparse

from hpc_exporter.cli import serve
from hpc_exporter.cli.session import Session, state_folder
from hpc_exporter.web.guard import Guard


def add_arguments(parser: argparse.ArgumentParser) -> None:
    serve.add_arguments(parser)
    parser.add_argument(
        "--print-state-dir",
        action="store_true",
        help="look for no scheduler, and print the folder of the ledger",
    )


def run(args: argparse.Namespace) -> int:
    if args.print_state_dir:
        print(state_folder(args))
    else:
        Session(args)
        Guard(args.web_config_file)
    return 0
