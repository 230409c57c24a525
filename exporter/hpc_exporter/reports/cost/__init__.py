"""Writes what a Slurm cluster's jobs and partitions cost on Azure, as `azslurm cost` does.

The figures are estimates from list prices, or from the config's rates; they are not a bill.
jobs.csv leaves out idle VMs. partition.csv and partition_hourly.csv, which need CycleCloud,
include them. Days are UTC days, unless --timezone names another zone.

  hpc-exporter cost -o report                       today, until now
  hpc-exporter cost -s 2026-08-01 -e 2026-08-31 -o august
  hpc-exporter cost -s 2026-08-01 -o physics --account physics
  hpc-exporter cost -o report -f jobid,user,jobname,qos --json
"""

import os
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timezone, tzinfo
from pathlib import Path

from hpc_collectors.azure.cyclecloud import CycleCloud
from hpc_collectors.errors import CollectionError, NotApplicable
from hpc_collectors.slurm.scheduler import Slurm
from hpc_collectors.spans import Span
from hpc_exporter.config.strict_yaml import ConfigError
from hpc_exporter.config.values import parse_zone
from hpc_exporter.render.stream import batches
from hpc_exporter.reports.cost.document import Cost, Partitions, layout
from hpc_exporter.reports.cost.jobs import JobsFile
from hpc_exporter.reports.cost.partitions import PARTITION_FILES, partition_files
from hpc_exporter.reports.cost.runs import RunsWithCells
from hpc_exporter.reports.query import DaysQuery, days, end_option, option, start_option
from hpc_exporter.reports.report import Report
from hpc_exporter.view.view import View

Files = Mapping[str, Iterable[str]]  # the text of each, to be read in this order

_LINES_AT_ONCE = 64


def _discard(files: Files) -> None:
    for lines in files.values():
        for _ in lines:
            pass


@dataclass(frozen=True, kw_only=True)
class CostQuery(DaysQuery):
    start: date | None = start_option("today")
    end: date | None = end_option("until now")
    timezone: tzinfo | None = option(
        None, "where days begin, such as Europe/Paris (default: UTC)", "ZONE", parse_zone
    )
    fmt: str | None = option(
        None, "jobs.csv's first columns: names from sacct -e", "FIELDS", str, "-f"
    )
    # The files may be too large for a document, so the caller takes them as they are made.
    take: Callable[[Files], None] = _discard
    out: Path = Path()  # where it puts them
    cyclecloud: CycleCloud | Exception = NotApplicable("CycleCloud is not configured")
    is_demo: bool = False


def build(view: View, query: CostQuery) -> Cost:
    span = days(query.start, query.end, int(view.now.now), query.timezone or timezone.utc)
    start, end = (time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment)) for moment in span)
    cost = Cost(
        currency=view.tariff.azure.currency,
        estimated_from="made-up rates" if query.is_demo else "list prices or configured rates",
        start=start,
        end=end,
        only={kind: sorted(names) for kind, names in query.selection._asdict().items() if names},
        files=[str(query.out / "jobs.csv")],
    )
    runs = RunsWithCells(view, span, query.fmt, query.selection)
    jobs = JobsFile(view.tariff, span, runs.fields, query.selection, runs.nodes())
    query.take({"jobs.csv": map("".join, batches(jobs.lines(runs), _LINES_AT_ONCE))})
    jobs.sum_up(cost)
    cost.jobs.unreadable_rows = runs.unreadable
    cost.partitions = _partitions(view, query, span)
    if cost.partitions:
        cost.files += (str(query.out / name) for name in PARTITION_FILES)
    if jobs.runaways:
        more = len(jobs.runaways) - 10
        view.lacks(
            "unmeasured",
            "sacct shows runaway jobs, which squeue does not know; each is charged no more than its"
            " time limit, and `sacctmgr show runawayjobs` mends them: "
            + ", ".join(jobs.runaways[:10])
            + (f" and {more:,} more" if more > 0 else ""),
        )
    cost.problems = [missing.text for missing in view.missing(query.selection)]
    return cost


def _partitions(view: View, query: CostQuery, span: Span) -> Partitions | None:
    try:
        if any(query.selection):
            raise NotApplicable("they hold whole VMs, which no filter of jobs can divide")
        if isinstance(query.cyclecloud, Exception):
            raise query.cyclecloud
        partitions = Partitions()
        query.take(partition_files(query.cyclecloud, span, view.tariff, partitions))
        return partitions
    except (CollectionError, NotApplicable) as error:
        old = any(os.path.exists(query.out / name) for name in PARTITION_FILES)
        note = " (those in the folder are from an earlier report)" if old else ""
        text = f"{' and '.join(PARTITION_FILES)} were not written{note}: {error}"
        view.lacks("failed" if isinstance(error, CollectionError) else "off", text)
        return None


def choose(views: Sequence[View], query: CostQuery) -> Sequence[View]:
    slurms = [view for view in views if isinstance(view.scheduler, Slurm)]
    chosen = [view for view in slurms if view.now.cluster.azure] or slurms
    if not chosen:
        raise ConfigError("the cost report needs a Slurm cluster")
    if len(chosen) > 1:
        names = ", ".join(view.name for view in chosen)
        raise ConfigError(f"choose one cluster with --cluster: {names}")
    return chosen


REPORT = Report(CostQuery, build, layout, json="document", choose=choose)
