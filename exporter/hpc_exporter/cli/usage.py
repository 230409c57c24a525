"""Shows who used the cluster over a range of days, and what that cost; by default, last month.

Running jobs count too, and only the part of a job that lies in the range. A job's count and its
wait belong to the period in which it started. `share` is the part of all service units.

  hpc-exporter usage                                  last month, by account
  hpc-exporter usage --html usage.html                also as a page to mail or print
  hpc-exporter usage -s 2026-01-01 --by month,user --account physics --csv
"""

import argparse
import sys
import time
from contextlib import ExitStack
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress, TaskID

from hpc_collectors.spans import Span
from hpc_exporter.cli import options, streams
from hpc_exporter.cli.reports import add_report_options, print_json, print_table
from hpc_exporter.cli.session import Session
from hpc_exporter.config.strict_yaml import not_one_of
from hpc_exporter.outputs.files import whole_file
from hpc_exporter.render.text import printable, wrapped
from hpc_exporter.reports.usage import page, records, terminal, wording
from hpc_exporter.reports.usage.report import Question, Report, make_report
from hpc_exporter.reports.usage.tally import OWNERS, PERIODS

_COLUMNS = (*OWNERS, *PERIODS)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    options.add_days(parser, "the 1st of --end's month", "last month's last; today with -s")
    parser.add_argument(
        "--by",
        action="extend",
        type=_columns,
        metavar="COLUMNS",
        help=f"a row for each {', '.join(_COLUMNS)}; several with commas (default: account)",
    )
    options.add_filters(parser)
    options.add_top(parser, "rows by service units")
    parser.add_argument("--html", type=Path, metavar="FILE", help="also write a page with charts")
    add_report_options(parser).add_argument(
        "--csv", action="store_true", help="print CSV, for a spreadsheet"
    )


def run(args: argparse.Namespace) -> int:
    by = tuple(dict.fromkeys(args.by or ["account"]))
    question = Question(
        span=_span(args),
        zone=args.timezone,
        selection=options.selection(args),
        columns=(*by, *page.COLUMNS) if args.html else by,
        per_day=bool(args.html),
    )
    session = Session(args)
    with ExitStack() as files:
        # Opened first, so that a wrong path does not show only after minutes of reading.
        draft = files.enter_context(whole_file(args.html)) if args.html else None
        reports = _read(session, question)
        if draft:
            draft.write_text(page.render(reports, args.top, session.demo), encoding="utf-8")
    if args.json:
        print_json([records.as_json(report, by, args.top) for report in reports])
    elif args.csv:
        records.write_csv(sys.stdout, reports, by, args.top)
    else:
        for report in reports:
            _print(report, by, args.top)
        if args.html:
            print(printable(f"Wrote {args.html}"))
    sys.stdout.flush()
    for report in reports:
        for problem in report.problems:
            streams.report_error(f"{report.cluster.name}: {problem}")
    return int(any(report.failed for report in reports))


def _columns(text: str) -> list[str]:
    names = text.lower().replace(",", " ").split()
    for name in names or [text]:
        if name not in _COLUMNS:
            raise argparse.ArgumentTypeError(not_one_of("column", name, _COLUMNS))
    return names


def _span(args: argparse.Namespace) -> Span:
    now = int(time.time())
    first, last = args.start, args.end
    if first is None:
        today = datetime.fromtimestamp(now, args.timezone).date()
        last = last or today.replace(day=1) - timedelta(days=1)
        first = min(last, today).replace(day=1)
    return Span(*options.time_span(first, last, now, args.timezone))


def _read(session: Session, question: Question) -> list[Report]:
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not sys.stderr.isatty()) as progress:

        def advance(task: TaskID, fraction: float) -> None:
            progress.update(task, completed=fraction)

        reports = []
        for cluster in session.clusters():
            task = progress.add_task(escape(printable(f"Reading {cluster.name}")), total=1)
            reports.append(make_report(cluster, session.ledger, question, partial(advance, task)))
            advance(task, 1)
        return reports


def _print(report: Report, by: tuple[str, ...], top: int | None) -> None:
    if report.tally.is_empty:
        verdict = "No jobs could be found." if report.is_blank else "No jobs ran."
        print(printable(wording.title(report)), verdict, "", sep="\n")
    else:
        for table in terminal.tables(report, by, top):
            print_table(*table, left=range(len(by)))
    notes = [wording.selected(report.question.selection), wording.utilisation(report)]
    notes += (wording.cost_basis(report, currency) for currency in sorted(report.total.sums.costs))
    if notes := [wrapped(printable(note)) for note in notes if note]:
        print(*notes, "", sep="\n")
