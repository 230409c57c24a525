"""Writes a whole, checked copy of the ledger to FILE, also while the daemon runs.

FILE appears only when the copy has passed its check. The ledger is the one in the state folder, or
the service's if you have chosen no folder and have no ledger of your own. It is never converted.
To restore it, stop the daemon and put FILE in its place; the manual's ledger.md has the commands.

  sudo hpc-exporter backup /srv/backup/ledger.sqlite
"""

import argparse
import logging
from pathlib import Path

from hpc_exporter.cli.session import Session, state_folder
from hpc_exporter.config.strict_yaml import ConfigError
from hpc_exporter.ledger.backup import back_up, is_part_of
from hpc_exporter.ledger.store import Ledger, LedgerError

log = logging.getLogger(__name__)

_SERVICES_FOLDER = Path("/var/lib/hpc-exporter")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="is replaced if it is there")


def run(args: argparse.Namespace) -> int:
    ledger = Session(args).ledger if args.demo else Ledger(state_folder(args), converts=False)
    is_unchosen = ledger.path.parent == Path("~/.local/state/hpc-exporter").expanduser()
    if is_unchosen and not ledger.is_readable and _SERVICES_FOLDER.exists():
        ledger = Ledger(_SERVICES_FOLDER, converts=False)
    if not ledger.is_readable:
        cure = "run as root or the daemon's user; `state_dir` or --state-dir names its folder"
        raise LedgerError(f"found no ledger to read at {ledger.path}; {cure}")
    if is_part_of(ledger, args.file):
        raise ConfigError(f"{args.file} is the ledger itself; name another file")
    for problem in back_up(ledger, args.file):
        log.warning("%s", problem)
    print(f"Copied {ledger.path} to {args.file} ({args.file.stat().st_size / 2**20:.1f} MiB).")
    return 0
