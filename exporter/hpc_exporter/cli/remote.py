"""`--server`: has the daemon answer a report, and prints what it says."""

import argparse
import os
import sys
from collections.abc import Iterator
from importlib import import_module
from tempfile import SpooledTemporaryFile
from typing import IO, Any
from urllib.parse import urlencode

from hpc_exporter.cli import streams
from hpc_exporter.cli.report import form_of, query_of, say
from hpc_exporter.cli.server import NoAnswer, Server
from hpc_exporter.cli.session import caller
from hpc_exporter.config.load import NoScheduler
from hpc_exporter.render.printout import Ending
from hpc_exporter.render.terminal import terminal_look
from hpc_exporter.render.text import printable
from hpc_exporter.reports.report import Report
from hpc_exporter.whole_file import whole_file

_MOST_IN_MEMORY = 8 << 20


def run(url: str, args: argparse.Namespace) -> int:
    """Prints nothing until the answer is whole, so the daemon never waits for a pager."""
    report = import_module(f"hpc_exporter.reports.{args.command}").REPORT
    server = Server(url)
    query_of(report.query, args)  # refuses a wrong call, which needs no daemon
    parameters = urlencode(list(_parameters(report, args)), errors="surrogateescape", safe=",/")
    with SpooledTemporaryFile(
        _MOST_IN_MEMORY, "w+", -1, "utf-8", "", errors="surrogatepass"
    ) as text:
        page, ending = "", None
        try:
            for piece in server.ask(f"/api/v1/{args.command}/printed?{parameters}"):
                text.write(piece.text)
                page, ending = page + piece.page, piece.ending
        except NoAnswer as error:
            lack = str(error)
        else:
            lack = ending.lack if ending else "broke off its answer"
        if lack:
            streams.report_error(f"the daemon at {server.name} {lack}; asking the scheduler")
            try:
                return int(args.run(args))
            except NoScheduler:
                if not ending:
                    raise
                streams.report_error("no scheduler answers here, so this is the daemon's answer")
        assert ending
        return _print(text, page, ending, args)


def _parameters(report: Report[Any, Any], args: argparse.Namespace) -> Iterator[tuple[str, str]]:
    for name, _, option in report.query.options():
        if value := getattr(args, name):
            yield option.parameter(name), ",".join(value) if isinstance(value, list) else str(value)
    if args.cluster:
        yield "cluster", args.cluster
    yield "format", (form := form_of(report, args))
    if form not in report.formats:
        yield "look", terminal_look()
    if getattr(args, "html", None):
        yield "page", "true"
    yield "me", caller() or str(os.getuid())


def _print(text: IO[str], page: str, ending: Ending, args: argparse.Namespace) -> int:
    if page:
        with whole_file(args.html) as draft:
            draft.write_text(page, encoding="utf-8")
    text.seek(0)
    sys.stdout.writelines(text)
    if page and not (args.json or args.csv):
        print(printable(f"Wrote {args.html}"))
    return say(ending.notes, ending.exit_code)
