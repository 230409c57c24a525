"""Writes what a Slurm cluster's jobs and partitions cost on Azure, as `azslurm cost` does.

The figures are estimates from list prices, or from the config's rates; they are not a bill.
jobs.csv leaves out idle VMs. partition.csv and partition_hourly.csv, which need CycleCloud,
include them. Days are UTC days, unless --timezone names another zone.

  hpc-exporter cost -o report                       today, until now
  hpc-exporter cost -s 2026-08-01 -e 2026-08-31 -o august
  hpc-exporter cost -s 2026-08-01 -o physics --account physics
  hpc-exporter cost -o report -f jobid,user,jobname,qos --json
"""

import argparse
import logging
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from rich.console import Console
from rich.progress import Progress

from hpc_collectors.azure.cyclecloud import AUTOSCALE_FILE, CycleCloud, read_access
from hpc_collectors.errors import CollectionError, NotApplicable
from hpc_collectors.records import Job, Listing, Node
from hpc_collectors.slurm import report
from hpc_collectors.slurm.scheduler import Slurm
from hpc_collectors.spans import Span
from hpc_exporter.cli.options import add_days, add_filters, selection, time_span
from hpc_exporter.cli.reports import add_report_options, print_json, print_table, print_wrapped
from hpc_exporter.cli.session import Session
from hpc_exporter.collection.cluster import Cluster
from hpc_exporter.config.azure import Azure
from hpc_exporter.config.strict_yaml import ConfigError
from hpc_exporter.cost.on_demand import OnDemand
from hpc_exporter.cost.placement import REASONS
from hpc_exporter.render.text import count_text, printable
from hpc_exporter.reports.cost.csv_file import PRICE_COLUMNS, csv_file
from hpc_exporter.reports.cost.jobs import JobSummary, job_lines
from hpc_exporter.reports.cost.partitions import PARTITION_FILES, write_partitions
from hpc_exporter.reports.cost.summary import summarize
from hpc_exporter.reports.query import JobsQuery

log = logging.getLogger(__name__)

_TOP = 10
_USUAL_COUNTS = {
    "total": "Total jobs",
    "processed": "Processed jobs",
    "running": "Processed running jobs",
    "unprocessed": "Unprocessed jobs",
    "comment_errors": "Jobs with AdminComment errors",
}
_OTHER_COUNTS = {
    "never_started": "Jobs that never started",
    "not_on_azure": "Jobs outside only_partitions (not in the total)",
    "at_later_price": "Jobs at a price first seen after they began",
    "sized_by_partition": "Jobs on their partition's configured VM size",
    "sized_by_vcpu_count": "Jobs whose comment lacks cpus (vcpu_count used)",
    "unreadable_rows": "Rows of sacct that could not be read",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_days(parser, "today", "until now")
    add("-o", "--out", type=Path, required=True, metavar="DIR", help="folder for the CSV files")
    add("-f", "--fmt", metavar="FIELDS", help="jobs.csv's first columns: names from sacct -e")
    add_filters(parser)
    add("-c", "--config", metavar="FILE", help=f"CycleCloud's login (default: {AUTOSCALE_FILE})")
    trust = parser.add_mutually_exclusive_group().add_argument
    trust("--cacert", metavar="FILE", help="check CycleCloud's certificate against this CA file")
    trust("--insecure", action="store_true", help="do not check CycleCloud's certificate")
    add("--prices-url", metavar="URL", help="a mirror of Azure's Retail Prices API")
    add_report_options(parser)


def run(args: argparse.Namespace) -> int:
    span = time_span(args.start, args.end, int(time.time()), args.timezone)
    session = Session(args)
    cluster, slurm = _slurm_cluster(session)
    config = _azure_config(cluster, args)
    fields = _fields(args.fmt, slurm)
    chosen = selection(args)
    cyclecloud = _cyclecloud(config, args, cluster.config.timeout)
    if any(chosen):
        cyclecloud = NotApplicable("they hold whole VMs, which no filter of jobs can divide")
    try:
        args.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"--out: cannot make the folder {args.out}: {error.strerror}") from None
    prices = OnDemand(replace(cluster.config, azure=config), session.ledger)
    skipped: Listing[Job] = Listing()
    nodes = _nodes(slurm, config)
    with _progress(span) as on_progress:
        runs, jobs = (
            report.runs_between(slurm, [Span(*span)], fields, skipped, on_progress),
            JobSummary(),
        )
        with csv_file(args.out / "jobs.csv", (*fields, *PRICE_COLUMNS, "cost")) as file:
            file.writelines(job_lines(runs, fields, span, prices.tariff, jobs, nodes, chosen))
    basis = "made-up rates" if session.demo else "list prices or configured rates"
    figures = {"cluster": cluster.name, "currency": config.currency, "estimated_from": basis}
    document: dict[str, Any] = figures | summarize(jobs, span, skipped.skipped.total())
    document["only"] = {kind: sorted(names) for kind, names in chosen._asdict().items() if names}
    document |= {"partitions": None, "files": [str(args.out / "jobs.csv")]}
    problems, failed = [], False
    try:
        if isinstance(cyclecloud, Exception):
            raise cyclecloud
        partitions = write_partitions(args.out, cyclecloud, span, prices.tariff)
        document["partitions"] = vars(partitions)
        document["files"] += (str(args.out / name) for name in PARTITION_FILES)
    except (CollectionError, NotApplicable) as error:
        failed = isinstance(error, CollectionError)
        old = any(os.path.exists(args.out / name) for name in PARTITION_FILES)
        names = " and ".join(PARTITION_FILES)
        note = " (those in the folder are from an earlier report)" if old else ""
        problems.append(f"{names} were not written{note}: {error}")
    problems += (f"no current price for {failure}" for failure in prices.failures)
    problems += skipped.failures
    prices.save()
    if jobs.runaways:
        problems.append(
            "sacct shows runaway jobs, which squeue does not know; each is charged no more than its"
            " time limit, and `sacctmgr show runawayjobs` mends them: "
            + ", ".join(jobs.runaways[:_TOP])
            + (f" and {len(jobs.runaways) - _TOP:,} more" if len(jobs.runaways) > _TOP else "")
        )
    if skipped.skipped:
        problems.append(f"skipped rows of sacct, first: {skipped.first_problem}")
    (print_json if args.json else _print)(document | {"problems": problems})
    sys.stdout.flush()
    for problem in problems:
        print(f"hpc-exporter: {printable(problem)}", file=sys.stderr)
    return int(failed or bool(prices.failures or skipped.failures))


def _slurm_cluster(session: Session) -> tuple[Cluster, Slurm]:
    clusters = [(c, s) for c in session.clusters() if isinstance(s := c.scheduler(), Slurm)]
    clusters = [pair for pair in clusters if pair[0].config.azure] or clusters
    if not clusters:
        raise ConfigError("the cost report needs a Slurm cluster")
    if len(clusters) > 1:
        names = ", ".join(cluster.name for cluster, _ in clusters)
        raise ConfigError(f"choose one cluster with --cluster: {names}")
    return clusters[0]


def _azure_config(cluster: Cluster, args: argparse.Namespace) -> Azure:
    config = cluster.config.azure or Azure()
    if args.prices_url:
        try:
            Azure(prices_url=args.prices_url)
        except ValueError as error:
            raise ConfigError(f"--prices-url: {error}") from None
        config = replace(config, prices_url=args.prices_url)
    return config


def _nodes(slurm: Slurm, config: Azure) -> list[Node]:
    """Their partitions tell their sizes apart, where the config names several."""
    if len({size.vm for size in config.partitions.values()}) < 2:
        return []
    try:
        return slurm.nodes().records
    except CollectionError as error:
        log.warning("a job's nodes may be taken to be alike, though they are not: %s", error)
        return []


def _fields(text: str | None, slurm: Slurm) -> list[str]:
    if text is None:
        return list(report.DEFAULT_FIELDS)
    fields = [name.strip().lower() for name in text.split(",") if name.strip()]
    if not fields:
        raise ConfigError("--fmt: expected names from sacct -e, such as jobid,user")
    known = report.field_names(slurm)
    for name in fields:
        if name not in known:
            nearest = "".join(get_close_matches(name, known, 1, 0))
            raise ConfigError(
                f"--fmt: sacct has no field `{name}`; the nearest is `{nearest}`,"
                " and sacct -e lists all"
            )
    return fields


def _cyclecloud(
    config: Azure, args: argparse.Namespace, timeout: float
) -> CycleCloud | NotApplicable | CollectionError:
    """Or why there is none, which is a failure only if the user has named a file."""
    path = args.config or config.cyclecloud_config
    if path is None and (args.demo or not os.path.exists(AUTOSCALE_FILE)):
        return NotApplicable("CycleCloud is not configured; name its autoscale.json with -c")
    ca_file = args.cacert or config.cyclecloud_ca_file
    if ca_file and not os.access(ca_file, os.R_OK):
        raise ConfigError(f"cannot read CycleCloud's CA file {ca_file}")
    insecure = args.insecure or (config.cyclecloud_insecure and not args.cacert)
    if insecure:  # it was asked for
        warnings.filterwarnings("ignore", "Unverified HTTPS request")
    try:
        access = read_access(Path(path or AUTOSCALE_FILE))
    except ValueError as error:
        if args.config:
            raise ConfigError(str(error)) from None
        return CollectionError(str(error)) if path else NotApplicable(str(error))
    return CycleCloud(access, timeout, False if insecure else ca_file or True)


@contextmanager
def _progress(span: tuple[int, int]) -> Iterator[Callable[[int], None]]:
    console = Console(stderr=True)
    with Progress(console=console, transient=True, disable=not sys.stderr.isatty()) as progress:
        task = progress.add_task("Reading jobs", total=span[1] - span[0])
        yield lambda moment: progress.update(task, completed=moment - span[0])


def _print(figures: dict[str, Any]) -> None:
    counts, currency = figures["jobs"], figures["currency"]
    shown = _USUAL_COUNTS | {key: text for key, text in _OTHER_COUNTS.items() if counts[key]}
    print_table(
        f"{figures['cluster']}: {figures['start']} to {figures['end']}",
        ["", "jobs"],
        ([text, f"{counts[key]:,}"] for key, text in shown.items()),
    )
    if figures["unpriced"]:
        print("Left out of the cost")
        for group in figures["unpriced"]:
            jobs, examples = count_text(group["jobs"], "job"), ", ".join(group["examples"])
            print_wrapped(f"{jobs}: {REASONS[group['reason']]}", indent="  ", hang="  ")
            print_wrapped(f"such as {examples}", indent="    ")
        print()
    for title, entries, names in (
        ("Cost by region and SKU", figures["skus"], ("region", "sku", "spot")),
        ("Top users", figures["users"][:_TOP], ("user",)),
        ("Top accounts", figures["accounts"][:_TOP], ("account",)),
    ):
        if entries:
            rows = ([*map(e.get, names), f"{e['jobs']:,}", _money(e["cost"])] for e in entries)
            print_table(title, [*names, "jobs", currency], rows, left=range(len(names)))
    cost = "unknown" if figures["cost"] is None else f"{_money(figures['cost'])} {currency}"
    if figures["only"]:
        print(printable(JobsQuery(**{k[:-1]: v for k, v in figures["only"].items()}).in_words))
    print(f"Jobs: {cost}, without idle VMs")
    if partitions := figures["partitions"]:
        print(f"Partitions: {_money(partitions['cost'])} {currency}, with idle VMs")
        if unpriced := partitions["unpriced"]:
            where = printable(", ".join(dict.fromkeys(unpriced)))
            print(f"  left out, for want of a size or a Linux price: {len(unpriced)} in {where}")
    print(f"These are estimates from {figures['estimated_from']}, not a bill.")
    print(printable(f"Wrote {', '.join(figures['files'])}"))


def _money(amount: float) -> str:
    """A small cost must not read as none."""
    return f"{amount:.6f}" if 0 < amount < 0.01 else f"{amount:,.2f}"
