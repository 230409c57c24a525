"""Shows how much of what they held finished jobs used, and what to ask for next time.

By default these are your own jobs of the last week. It needs no config and no privilege.

  hpc-exporter efficiency
  hpc-exporter efficiency 1234 1240_7
  hpc-exporter efficiency --account physics --start 2026-01-01 --top 20
"""

import argparse
import logging
import os
import pwd
import time
from collections.abc import Sequence
from datetime import tzinfo

from hpc_collectors.errors import CollectionError, NotApplicable, UnknownJob
from hpc_collectors.records import Job, Selection
from hpc_exporter.analysis.job_efficiency import JobEfficiency
from hpc_exporter.cli import efficiency_report, options
from hpc_exporter.cli.efficiency_report import Report
from hpc_exporter.cli.job_search import owners_session
from hpc_exporter.cli.options import last_week
from hpc_exporter.cli.reports import add_report_options, print_json
from hpc_exporter.collection.cluster import Cluster
from hpc_exporter.collection.gpu_use import with_stored_mean
from hpc_exporter.config.strict_yaml import ConfigError
from hpc_exporter.ledger.store import Ledger
from hpc_exporter.outputs.mail_items import day_text

log = logging.getLogger(__name__)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("job_ids", nargs="*", metavar="JOBID", help="these, in place of some days")
    formats = add_report_options(parser)
    formats.add_argument(
        "--csv", action="store_true", help="print CSV, a row for each job or array"
    )
    options.add_filters(parser)
    parser.add_argument("--all-users", action="store_true", help="everybody's jobs, not your own")
    options.add_top(parser, "jobs and suggestions, those that waste most first")
    options.add_days(parser, "a week before the end", "today")


def run(args: argparse.Namespace) -> int:
    selection = options.selection(args)
    job_ids = list(dict.fromkeys(" ".join(args.job_ids).replace(",", " ").split()))
    if args.job_ids and not job_ids:
        raise ConfigError("expected a job id")
    if job_ids and (args.start or args.end):
        raise ConfigError("give job ids or --start and --end, not both")
    span = last_week(args, int(time.time()))
    if not (job_ids or selection.users or selection.accounts or args.all_users or args.demo):
        selection = selection._replace(users=frozenset([_caller()]))
    session = owners_session(args)
    clusters = session.clusters()
    try:
        if job_ids:
            reports, is_whole = _of_ids(clusters, job_ids, selection, session.ledger)
        else:
            reports = [_of_days(cluster, span, selection, args.timezone) for cluster in clusters]
            is_whole = not any(report.has_failed for report in reports)
    finally:
        for cluster in clusters:
            cluster.close()
    if args.json:
        print_json([efficiency_report.as_json(report, args.top) for report in reports])
    elif args.csv:
        efficiency_report.print_csv(reports, args.top)
    else:
        for report in reports:
            efficiency_report.print_text(report, args.top)
    return int(not is_whole)


def _of_days(cluster: Cluster, span: tuple[int, int], chosen: Selection, zone: tzinfo) -> Report:
    jobs, runs = JobEfficiency(cluster.config.queues), cluster.runs(*span, chosen)
    for job in runs:
        jobs.add(job)
    notes = [str(gap) for gap in runs.gaps]
    if skipped := runs.problems.skipped.total():
        notes.append(f"{skipped:,} of the records could not be read: {runs.problems.first_problem}")
    for note in notes:
        log.warning("%s: %s", cluster.name, note)
    whose = f" of {', '.join(sorted(chosen.users))}" if chosen.users else ""
    days = f" from {day_text(span[0], zone)} to {day_text(span[1] - 1, zone)}"
    has_failed = any(gap.is_failure for gap in runs.gaps)
    return Report(cluster.config, f"finished jobs{whose}{days}", jobs, notes, has_failed)


def _of_ids(
    clusters: Sequence[Cluster], job_ids: Sequence[str], chosen: Selection, ledger: Ledger
) -> tuple[list[Report], bool]:
    """A report for each cluster that knows any of them, and whether every id was answered."""
    reports, is_whole = [], True
    unknown: dict[str, list[str]] = {job_id: [] for job_id in job_ids}
    for cluster in clusters:
        scheduler = cluster.scheduler()
        runs: dict[str, Job] = {}  # an array and one of its tasks may both be named
        for job_id in job_ids:
            try:
                runs |= {f"{job.id} {job.run}": job for job in scheduler.job(job_id)}
            except UnknownJob as error:
                unknown[job_id].append(f"{cluster.name}: {error}")
            except (CollectionError, NotApplicable) as error:
                log.error("%s: job %s: %s", cluster.name, job_id, error)
                is_whole = False
        if runs:
            jobs = JobEfficiency(cluster.config.queues)
            for job in filter(chosen.matches, runs.values()):
                jobs.add(with_stored_mean(job, ledger, cluster.name))
            reports.append(Report(cluster.config, "jobs by id", jobs))
    for answers in unknown.values():
        if len(answers) == len(clusters):
            log.error("%s", "; ".join(answers))
            is_whole = False
    return reports, is_whole


def _caller() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        raise ConfigError(f"user id {os.getuid()} has no name here; give --user") from None
