"""Writes the report's files, and prints its sums."""

import argparse
import dataclasses
import os
import warnings
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from hpc_collectors.azure.cyclecloud import AUTOSCALE_FILE, CycleCloud, read_access
from hpc_collectors.errors import CollectionError, NotApplicable
from hpc_exporter.cli import report
from hpc_exporter.cli.session import Session
from hpc_exporter.config.azure import Azure
from hpc_exporter.config.strict_yaml import ConfigError
from hpc_exporter.reports.cost import REPORT, Files
from hpc_exporter.whole_file import whole_file


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-o", "--out", type=Path, required=True, metavar="DIR", help="folder for the CSV files")
    report.add_arguments(REPORT, parser)
    add("-c", "--config", metavar="FILE", help=f"CycleCloud's login (default: {AUTOSCALE_FILE})")
    trust = parser.add_mutually_exclusive_group().add_argument
    trust("--cacert", metavar="FILE", help="check CycleCloud's certificate against this CA file")
    trust("--insecure", action="store_true", help="do not check CycleCloud's certificate")
    add("--prices-url", metavar="URL", help="a mirror of Azure's Retail Prices API")


def run(args: argparse.Namespace) -> int:
    write = partial(_write, args.out)
    query = report.query_of(REPORT.query, args, take=write, out=args.out, is_demo=args.demo)
    with report.open_views(Session(args)) as views:
        (view,) = REPORT.choose(views, query)
        cluster = view.now.cluster
        config = cluster.azure or Azure()
        if args.prices_url:
            try:
                Azure(prices_url=args.prices_url)
            except ValueError as error:
                raise ConfigError(f"--prices-url: {error}") from None
            config = replace(config, prices_url=args.prices_url)
        view.prices.cluster = replace(cluster, azure=config)
        query = dataclasses.replace(query, cyclecloud=_cyclecloud(config, args, cluster.timeout))
        report.show(REPORT, report.documents(REPORT, [view], query), query, args)
        return report.say_what_is_missing([view], query)


def _write(folder: Path, files: Files) -> None:
    """All of them, or none."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise ConfigError(f"--out: cannot make the folder {folder}: {error.strerror}") from None
    with ExitStack() as drafts:
        for name, lines in files.items():
            draft = drafts.enter_context(whole_file(folder / name))
            with draft.open("w", encoding="utf-8", newline="") as file:
                file.writelines(lines)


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
