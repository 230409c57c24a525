"""Prints the report, and with --html also writes it as a page."""

import argparse
from contextlib import nullcontext
from pathlib import Path

from hpc_exporter.cli import report
from hpc_exporter.cli.session import Session
from hpc_exporter.render.text import printable
from hpc_exporter.reports.usage import REPORT
from hpc_exporter.whole_file import whole_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    report.add_arguments(REPORT, parser)
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write a page with charts")


def run(args: argparse.Namespace) -> int:
    query = report.query_of(REPORT.query, args, for_page=bool(args.html))
    with report.open_views(Session(args)) as views:
        # Opened first, so that a wrong path does not show only after minutes of reading.
        with whole_file(args.html) if args.html else nullcontext() as draft:
            documents = report.documents(REPORT, views, query)
            if draft:
                from hpc_exporter.reports.usage.page import page  # Jinja2 is slow to import

                draft.write_text(page(documents, query, args.demo), encoding="utf-8")
        report.show(REPORT, documents, query, args)
        if args.html and not (args.json or args.csv):
            print(printable(f"Wrote {args.html}"))
        return report.say_what_is_missing(views, query)
