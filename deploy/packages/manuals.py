"""Writes the man page and the bash completion from the commands: manuals.py MAN COMPLETION"""

import argparse
import os
import sys
from pathlib import Path

import shtab

from hpc_exporter import __version__
from hpc_exporter.cli.main import COMMANDS, make_parser

_COMMON_OPTIONS = "\nfor every command:\n"
_FILES = """\
/etc/hpc-exporter/config.yml    the config
/etc/hpc-exporter/environment   the service's variables and options
/var/lib/hpc-exporter/          the service's ledger
/usr/share/hpc-exporter/        alert rules, dashboards and examples
/usr/share/doc/hpc-exporter/    the whole manual

The last two are under /usr/local/share when no package installed them."""


def man_page(parser: argparse.ArgumentParser, commands: dict[str, argparse.ArgumentParser]) -> str:
    usage, _, description = parser.format_help().partition("\n\n")
    parts = [
        f'.TH HPC-EXPORTER 1 "" "hpc-exporter {__version__}" "User Commands"',
        f".SH NAME\nhpc-exporter \\- {parser.description}",
        f".SH SYNOPSIS\n{_verbatim(usage)}",
        f".SH DESCRIPTION\n{_verbatim(description)}",
        ".SH COMMANDS",
    ]
    for name, command in commands.items():
        own_help = command.format_help().partition(_COMMON_OPTIONS)[0]
        parts.append(f".SS {name}\n{_verbatim(own_help)}")
    return "\n".join([*parts, f".SH FILES\n{_verbatim(_FILES)}\n"])


def _verbatim(text: str) -> str:
    """Keeps the layout of lines that are indented, and lets man fill the others."""
    paragraphs = []
    for paragraph in text.strip().split("\n\n"):
        escaped = paragraph.replace("\\", r"\e").replace("-", r"\-").replace("`", r"\(ga")
        lines = "\n".join(rf"\&{line}" for line in escaped.splitlines())
        paragraphs.append(f".nf\n{lines}\n.fi" if "  " in paragraph else lines)
    return "\n.PP\n".join(paragraphs)


def main(man_file: str, completion_file: str) -> None:
    os.environ["COLUMNS"] = "73"  # man indents by 7
    parser = make_parser(COMMANDS)
    (subparsers,) = (action for action in parser._actions if action.dest == "command")
    commands = subparsers.choices
    Path(man_file).write_text(man_page(parser, commands))
    for each in (parser, *commands.values()):
        for action in each._actions:
            if action.metavar == "DIR":
                action.complete = shtab.DIRECTORY
            elif action.type is Path or action.metavar == "FILE":
                action.complete = shtab.FILE
    Path(completion_file).write_text(shtab.complete(parser, "bash") + "\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
