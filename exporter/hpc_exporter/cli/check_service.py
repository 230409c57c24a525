"""Checks the systemd service as it really runs, and says how to fix what fails. Needs root.

It says whether the service is up. Then it tries the config, the web config, the port and the state
folder, and runs `check`, all with the unit's user, variables, options and sandbox.

  sudo hpc-exporter check-service
"""

import argparse
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NoReturn

from hpc_collectors.errors import CollectionError
from hpc_exporter import service_unit
from hpc_exporter.cli import check, serve
from hpc_exporter.cli.session import Session
from hpc_exporter.config.strict_yaml import ConfigError
from hpc_exporter.web.server import WebServer

_ENVIRONMENT_FILE = "/etc/hpc-exporter/environment"
_PRIVATE_FOLDERS = ("/tmp", "/var/tmp")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    # For the half that runs in the place of `serve`, and so is given its options.
    parser.add_argument("--in-place-of-serve", choices=("up", "down"), help=argparse.SUPPRESS)
    known = len(parser._actions)
    serve.add_arguments(parser)
    for action in parser._actions[known:]:
        action.help = argparse.SUPPRESS


def run(args: argparse.Namespace) -> int:
    if args.in_place_of_serve:
        return _check_from_inside(args)
    if os.geteuid():
        raise ConfigError("check-service needs root; `check` tries the config as yourself")
    status = service_unit.status()
    state = "up" if status.is_up else "down"
    passed, report = service_unit.run_in_place_of_serve(
        f"check-service --in-place-of-serve {state}"
    )
    failures = list(_service_failures(status))
    for failure in failures:
        _print_failure("service", *failure)
    if not failures:
        check.print_items([check.Item(None, "service", "ok", "it is running")])
    print(report, end="")
    return int(bool(failures) or not passed)


def _service_failures(status: service_unit.Status) -> Iterator[tuple[str, str]]:
    if not status.is_up:
        yield (
            f"it is not running: {status.state}",
            "mend what fails below, then `systemctl restart hpc-exporter`;"
            " its log is in `journalctl -u hpc-exporter`",
        )
    elif status.text.startswith("reload failed"):
        yield status.text, "mend the config, then `systemctl reload hpc-exporter`"
    if status.is_outdated:
        yield (
            "its unit has changed since systemd read it",
            "`systemctl daemon-reload`, then `systemctl restart hpc-exporter`",
        )


def _check_from_inside(args: argparse.Namespace) -> int:
    try:
        config = Session(args).config
    except ConfigError as error:
        _print_failure("config", str(error), "mend it; the service's user must be able to read it")
        return 1
    except CollectionError as error:
        fix = f"the service has none of your shell's settings: set PATH in {_ENVIRONMENT_FILE}"
        _print_failure("scheduler", str(error), f"{fix}, and SLURM_CONF if you use it")
        return 1
    failures = list(_state_failures(config.state_folder))
    if args.in_place_of_serve == "down":  # otherwise the service itself has the port
        try:
            WebServer(args.listen or config.listen, _never_asked, None).server_close()
        except CollectionError as error:
            fix = "stop what has the port (`ss -ltnp` names it), or change `listen`"
            failures.append(("port", str(error), fix))
    for failure in failures:
        _print_failure(*failure)
    defaults = argparse.ArgumentParser()
    check.add_arguments(defaults)
    return check.run(defaults.parse_args([], args)) or int(bool(failures))


def _never_asked() -> NoReturn:
    raise AssertionError("a server that only tries its port takes no request")


def _state_failures(folder: Path) -> Iterator[tuple[str, str, str]]:
    """What the sandbox does to the state folder."""
    folder = Path(os.path.realpath(folder))
    nearest = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    fix = "leave `state_dir` out, or add ReadWritePaths=FOLDER with `systemctl edit hpc-exporter`"
    if os.statvfs(nearest).f_flag & os.ST_RDONLY:
        yield "sandbox", f"{folder} is read-only for the service", fix
    elif "INVOCATION_ID" in os.environ and any(map(folder.is_relative_to, _PRIVATE_FOLDERS)):
        yield "sandbox", f"{folder} is emptied whenever the service stops", "leave `state_dir` out"


def _print_failure(name: str, detail: str, fix: str) -> None:
    check.print_items([check.Item(None, name, "failed", detail, fix)])
