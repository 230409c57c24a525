"""Writes the files that go with the program into a new folder.

They are the systemd unit, an example config, the sudoers file, Prometheus's config and alert rules,
Grafana's dashboards and the Diamond collector.

  hpc-exporter files hpc-files
"""

import argparse
import os
import shlex
import sys
from collections.abc import Iterator
from pathlib import Path

import hpc_exporter
from hpc_collectors.errors import CollectionError
from hpc_exporter.config.strict_yaml import ConfigError

_PROGRAM_IN_UNIT = "/opt/hpc-exporter/current/bin/hpc-exporter"
# Where the files are in the repository, and where they go.
_FOLDERS = {
    "deploy": ".",
    "grafana/dashboards": "grafana/dashboards",
    "grafana/provisioning": "grafana/provisioning",
}
_NOT_FOR_SITES = frozenset({"install", "service.sh", "packages", "tests", "__pycache__"})


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="a new or empty folder")
    parser.add_argument(
        "--program",
        type=Path,
        metavar="FILE",
        help="the command that the unit runs (default: this one)",
    )


def run(args: argparse.Namespace) -> int:
    program = shlex.quote(os.path.abspath(args.program or sys.argv[0])).replace("%", "%%")
    try:
        if args.folder.exists() and any(args.folder.iterdir()):
            raise ConfigError(f"{args.folder} is not empty; name a new folder")
        for source, name in _shipped():
            content = source.read_bytes()
            if source.suffix == ".service":
                content = content.replace(_PROGRAM_IN_UNIT.encode(), os.fsencode(program))
            target = args.folder / name
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(content)
    except OSError as error:
        raise CollectionError(f"cannot write to {args.folder}: {error.strerror}") from None
    print(f"Wrote {', '.join(sorted(os.listdir(args.folder)))} to {args.folder}")
    return 0


def _shipped() -> Iterator[tuple[Path, Path]]:
    """Each file, with its name in the new folder."""
    package = Path(hpc_exporter.__file__).parent
    # A wheel carries copies; an editable install runs from the repository itself.
    top = package / "shipped" if (package / "shipped").is_dir() else package.parents[1]
    for folder, place in _FOLDERS.items():
        for source in sorted((top / folder).rglob("*")):
            name = source.relative_to(top / folder)
            if source.is_file() and _NOT_FOR_SITES.isdisjoint(name.parts):
                yield source, place / name
