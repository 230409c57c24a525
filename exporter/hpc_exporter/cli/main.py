"""Parses the command line, and turns errors into one line and an exit code."""

import argparse
import atexit
import errno
import gc
import os
import signal
import sys
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import NoReturn

from hpc_collectors.errors import CollectionError, NotApplicable
from hpc_exporter import __version__
from hpc_exporter.cli import streams
from hpc_exporter.config.strict_yaml import ConfigError
from hpc_exporter.reports.catalog import REPORTS, SERVED

# Each is a module here, with add_arguments() and run(); its docstring is its help. A report needs
# such a module only to do more than print, and its help is that of its module under reports/.
COMMANDS = {
    "serve": "run the daemon that Prometheus scrapes",
    "once": "collect once and print the metrics, or write them to a file",
    "check": "try the config and every collector, and say how to fix what fails",
    **REPORTS,
    "backup": "write a whole, checked copy of the ledger, also while the daemon runs",
    "validate": "read the config as `serve` would, and start nothing",
    "check-service": "check the systemd service, as its user and inside its sandbox",
    "files": "write the unit, example config, alert rules and dashboards to a folder",
}
_DESCRIPTION = "Metrics and reports on who uses, wastes and pays for an HPC cluster."
_EPILOG = """\
first steps:
  hpc-exporter serve --demo    simulated clusters at http://127.0.0.1:10342
  hpc-exporter check           see what works on this machine
  hpc-exporter serve           serve the schedulers whose tools are on PATH
  hpc-exporter COMMAND --help  more about one command

exit codes: 0 done; 1 a scheduler or service failed; 2 wrong call or config"""
_LEVELS = ("debug", "info", "warn", "warning", "error", "critical")
_DEFAULTS = {"config_file": None, "log_level": None, "state_dir": None, "demo": False}
_DEMO_JOBS = 120


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        with suppress(OSError):  # Python 3.10 lets a broken stderr change the exit code
            super().error(message)
        sys.exit(2)


def main(argv: Sequence[str] | None = None) -> int:
    atexit.register(gc.freeze)  # Python's last search for garbage takes a sixth of a short command
    streams.prepare()
    try:
        try:
            return _run(sys.argv[1:] if argv is None else argv)
        finally:
            sys.stdout.flush()
    except (ConfigError, CollectionError, NotApplicable) as error:
        streams.report_error(str(error))
        return 2 if isinstance(error, ConfigError) else 1
    except KeyboardInterrupt:
        return 130
    except OSError as error:  # output that cannot be written
        streams.discard(sys.stdout)
        if error.errno == errno.EBADF:
            streams.report_error("cannot write the output: stdout is closed")
        elif error.errno != errno.EPIPE:
            streams.report_error(str(error))
        return 1
    finally:
        streams.flush_errors()


def _run(argv: Sequence[str]) -> int:
    parser = make_parser(argv)
    args = parser.parse_args(argv, argparse.Namespace(**_DEFAULTS, demo_jobs=_DEMO_JOBS))
    if args.command is None:
        parser.print_help(sys.stderr)
        return 2
    streams.start_logging(args.log_level or ("info" if args.command == "serve" else "warning"))
    # Unwinding ends the tools that we started; dying of the signal would not.
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:
            signal.signal(number, lambda number, _: sys.exit(128 + number))
    if url := _server(args):
        from hpc_exporter.cli import remote

        return remote.run(url, args)
    code: int = args.run(args)
    return code


def _server(args: argparse.Namespace) -> str:
    """The daemon that is to answer, if any."""
    if args.command not in SERVED or getattr(args, "send", False):
        return ""
    usual = "" if args.demo else os.environ.get("HPC_EXPORTER_SERVER", "")
    return str(getattr(args, "server", usual)).strip()


def make_parser(wanted: Collection[str]) -> argparse.ArgumentParser:
    """The parser of the command line, with the options of the commands named in `wanted`."""
    raw = argparse.RawDescriptionHelpFormatter
    parser = _Parser("hpc-exporter", description=_DESCRIPTION, epilog=_EPILOG, formatter_class=raw)
    parser.add_argument("--version", action="version", version=f"hpc-exporter {__version__}")
    commands = parser.add_subparsers(dest="command", title="commands", metavar="COMMAND")
    _add_server(parser)
    _add_common_options(parser)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, formatter_class=raw, allow_abbrev=False)
        if name in wanted:  # the others' imports would cost the daemon memory
            _add_command(name, command)
        if name in REPORTS:
            _add_server(command, is_used=name in SERVED)
        _add_common_options(command)
    return parser


def _add_command(name: str, parser: argparse.ArgumentParser) -> None:
    own = f"hpc_exporter.cli.{name.replace('-', '_')}"
    described = import_module(f"hpc_exporter.reports.{name}" if name in REPORTS else own)
    parser.description = described.__doc__
    if find_spec(own):
        parser.set_defaults(run=import_module(own).run)
        import_module(own).add_arguments(parser)
    else:
        from hpc_exporter.cli import report

        parser.set_defaults(run=partial(report.run, described.REPORT))
        report.add_arguments(described.REPORT, parser)


def _add_server(parser: argparse.ArgumentParser, *, is_used: bool = True) -> None:
    """Every report takes it, so that an alias can give it to all."""
    text = "have this daemon answer a report (default: $HPC_EXPORTER_SERVER); '' for none"
    hidden = argparse.SUPPRESS
    parser.add_argument("--server", metavar="URL", default=hidden, help=text if is_used else hidden)


def _add_common_options(parser: argparse.ArgumentParser) -> None:
    # Without defaults here, an option may stand before the command or after it.
    group = parser.add_argument_group("for every command", argument_default=argparse.SUPPRESS)
    group.add_argument(
        "--config.file",
        dest="config_file",
        type=Path,
        metavar="FILE",
        help="default: /etc/hpc-exporter/config.yml if readable, else the schedulers on PATH",
    )
    group.add_argument(
        "-l",
        "--log.level",
        "--logger",
        dest="log_level",
        type=str.lower,
        choices=_LEVELS,
        metavar="LEVEL",
        help="debug, info, warning, error or critical; debug shows every command that is run",
    )
    group.add_argument("--state-dir", metavar="DIR", help="where the ledger is kept")
    group.add_argument("--demo", action="store_true", help="use simulated clusters")
    group.add_argument(
        "--demo.jobs",
        dest="demo_jobs",
        type=_demo_size,
        metavar="N",
        help=f"active jobs in each simulated cluster (default {_DEMO_JOBS})",
    )


def _demo_size(text: str) -> int:
    if not text.isdecimal() or not 1 <= int(text) <= 1_000_000:
        raise argparse.ArgumentTypeError("expected a number from 1 to 1000000")
    return int(text)
