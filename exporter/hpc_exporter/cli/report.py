"""What makes a command of a report: flags from its query, and its documents on stdout."""

import argparse
import logging
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from hpc_collectors.azure.prices import Throttled
from hpc_collectors.errors import CollectionError
from hpc_collectors.records import WAITING_STATES
from hpc_exporter.cli import streams
from hpc_exporter.cli.session import Session
from hpc_exporter.render.terminal import print_layout
from hpc_exporter.render.text import printable
from hpc_exporter.reports.query import RangeQuery
from hpc_exporter.reports.report import D, Q, Report, lacks_of, missing_in, notes_on
from hpc_exporter.view.clusters import NotFound
from hpc_exporter.view.missing import Missing
from hpc_exporter.view.snapshot import records
from hpc_exporter.view.view import View


def add_arguments(
    report: Report[Any, Any], parser: argparse.ArgumentParser
) -> "argparse._MutuallyExclusiveGroup":
    """Returns the group of output formats, for a command to add its own."""
    add_query(report.query, parser)
    formats = add_cluster_and_json(parser)
    if report.columns:
        formats.add_argument("--csv", action="store_true", help="print CSV, for a spreadsheet")
    for name, (text, _) in report.other_layouts.items():
        formats.add_argument(f"--{name}", action="store_true", help=text)
    parser.set_defaults(csv=False)
    return formats


def add_query(query: type[Q], parser: argparse.ArgumentParser) -> None:
    for name, default, option in query.options():
        flags = [*filter(None, [option.short]), f"--{name.replace('_', '-')}"]
        if default is False:
            parser.add_argument(*flags, action="store_true", help=option.help)
            continue
        keywords: dict[str, Any] = {
            "type": partial(_parsed, option.parse),
            "metavar": option.metavar,
        }
        if option.is_positional:
            flags, keywords["nargs"] = [name], "*" if default == () else None
        elif default == ():
            keywords["action"] = "extend"
        parser.add_argument(*flags, help=option.help, **keywords)


def add_cluster_and_json(parser: argparse.ArgumentParser) -> "argparse._MutuallyExclusiveGroup":
    parser.add_argument("--cluster", metavar="NAME", help="only this cluster")
    formats = parser.add_mutually_exclusive_group()
    formats.add_argument("--json", action="store_true", help="print JSON, for scripts")
    return formats


def query_of(query: type[Q], args: argparse.Namespace, **more: Any) -> Q:
    given = ((name, getattr(args, name)) for name, _, _ in query.options())
    values = {name: tuple(v) if isinstance(v, list) else v for name, v in given if v is not None}
    return query(**values, **more)


def run(report: Report[Any, Any], args: argparse.Namespace) -> int:
    query = query_of(report.query, args)
    with open_views(Session(args, report.for_owners)) as views:
        show(report, documents(report, views, query), query, args)
        return say_what_is_missing(views, query, report.missing)


@contextmanager
def open_views(session: Session) -> Iterator[list[View]]:
    """A View for each chosen cluster. Whatever they have started ends with the context."""
    # Unless a level is asked for, the collectors are silent: a report says the same.
    collectors_log = logging.getLogger("hpc_exporter.collection")
    collectors_log.setLevel(logging.NOTSET if session.log_level else logging.CRITICAL)
    clusters, views = session.clusters(), []
    for cluster in clusters:
        scheduler = cluster.scheduler(cluster.config.timer("history").timeout)
        views.append(View(cluster.on_demand(), session.ledger, scheduler, session.asker))
        views[-1].prices.pause = _pause
    try:
        yield views
    except NotFound as error:
        raise (_demo_hint(error.job_id, views[0]) if session.demo else error) from None
    finally:
        collectors_log.setLevel(logging.NOTSET)
        for cluster, view in zip(clusters, views, strict=True):
            cluster.close()
            view.prices.save()


def documents(report: Report[Q, D], views: Sequence[View], query: Q) -> list[D]:
    """With a bar for each cluster whose history is read, on a terminal."""
    if report.stream or not (isinstance(query, RangeQuery) and sys.stderr.isatty()):
        return report.documents(views, query)
    from rich.console import Console  # slow to import
    from rich.markup import escape
    from rich.progress import Progress, TaskID

    with Progress(console=Console(stderr=True), transient=True) as progress:

        def advance(task: TaskID, fraction: float) -> None:
            progress.update(task, completed=fraction, visible=True)

        for view in views:
            title = escape(printable(f"Reading {view.name}"))
            view.on_progress = partial(advance, progress.add_task(title, total=1, visible=False))
        return report.documents(views, query)


def form_of(report: Report[Any, Any], args: argparse.Namespace) -> str:
    switches = (*report.formats, *report.other_layouts)
    return next((name for name in switches if getattr(args, name)), "text")


def show(report: Report[Q, D], answers: Sequence[D], query: Q, args: argparse.Namespace) -> None:
    if (form := form_of(report, args)) in report.formats:
        sys.stdout.writelines(report.as_text(answers, query, form))
    else:
        print_layout(report.as_blocks(answers, query, form))


def say_what_is_missing(
    views: Sequence[View], query: Q, of: Callable[[View, Q], list[Missing]] = missing_in
) -> int:
    """Returns the exit code."""
    return say(*notes_on(lacks_of(views, query, of)))


def say(notes: Sequence[str], exit_code: int) -> int:
    sys.stdout.flush()
    for note in notes:
        streams.report_error(note)
    return exit_code


def _pause(throttled: Throttled) -> None:
    logging.getLogger(__name__).warning("%s", throttled)
    time.sleep(throttled.seconds)


def _parsed(parse: Callable[[str], object], text: str) -> object:
    try:
        return parse(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _demo_hint(job_id: str, view: View) -> CollectionError:
    """The demo's ids change with the clock, and it has no squeue to look one up with."""
    jobs = [job for job in records(view.now.queue) if job.count == 1]  # a range is no job's id
    job = next((job for job in reversed(jobs) if job.state in WAITING_STATES), jobs[0])
    return CollectionError(
        f"the demo has no job {job_id}; try: why {job.id} --demo --cluster {view.name}"
    )
