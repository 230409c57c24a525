"""Validates the config, runs each collector once, and says how to fix what does not work.

It stores nothing. Run it as the daemon's user, since what a scheduler shows depends on who asks.
Give it the daemon's --web.config.file, if there is one.
"""

import argparse
import logging
import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from hpc_collectors.errors import CannotStart, CollectionError, TimedOut, TooMuch, Unreadable
from hpc_collectors.records import Advice, Listing
from hpc_exporter.cli import serve
from hpc_exporter.cli.check_access import access_advice
from hpc_exporter.cli.check_gpus import gpu_sources
from hpc_exporter.cli.report import add_cluster_and_json
from hpc_exporter.cli.session import Session, collect_once
from hpc_exporter.collection.cluster import Cluster
from hpc_exporter.collection.collected import COLLECTORS
from hpc_exporter.config.load import doubts_log
from hpc_exporter.config.schema import DROPPABLE_LABELS
from hpc_exporter.config.strict_yaml import ConfigError
from hpc_exporter.cost.advice import cost_advice
from hpc_exporter.ledger import checkup
from hpc_exporter.ledger.store import Ledger
from hpc_exporter.metrics.census import Census
from hpc_exporter.metrics.exposition import Exposition
from hpc_exporter.render.data import print_json
from hpc_exporter.render.text import count_text, printable, wrapped
from hpc_exporter.view.snapshot import Snapshot, records
from hpc_exporter.web.guard import Guard

_NARROWEST_TEXT = 40  # columns
# The first that fits.
_FIXES: tuple[tuple[type[Exception], str | None], ...] = (
    (CannotStart, None),  # its message holds the cure
    (TimedOut, "see whether the scheduler answers at all; if it is just slow, raise `timeout`"),
    (TooMuch, "see whether the tool prints what it should; docs/limits.md has the limits"),
    (Unreadable, "see whether a wrapper changes the tool's output; -l debug shows the command"),
    (CollectionError, "see whether its server is up; -l debug shows the command, to try by hand"),
    (Exception, "report it, with the trace from -l debug"),
)


class Item(NamedTuple):
    cluster: str | None
    name: str
    status: str  # ok, off, warning or failed
    detail: str
    fix: str | None = None


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_cluster_and_json(parser)
    serve.add_arguments(parser)


def run(args: argparse.Namespace) -> int:
    if not args.log_level:  # the report says the same
        logging.getLogger("hpc_exporter.collection").setLevel(logging.CRITICAL)
        doubts_log.setLevel(logging.CRITICAL)
    session = Session(args)
    source = session.config_file or "none; using " + ("the demo" if session.demo else "PATH")
    items = [Item(None, "config", "ok", str(source))]
    items += (Item(None, "config", "warning", doubt) for doubt in session.config.doubts)
    items.append(_state(session.ledger))
    try:
        guard = Guard(args.web_config_file)
        is_open = guard.admits_anyone
        items += (Item(None, "access", "warning", *a) for a in access_advice(session.config, guard))
    except ConfigError as error:
        fix = "mend it, or --web.config.file; the daemon's user must be able to read it"
        items.append(Item(None, "web config", "failed", str(error), fix))
        is_open = False  # since the daemon would not start
    with tempfile.TemporaryDirectory(prefix="hpc-exporter-check-") as scratch:
        clusters = session.clusters(Ledger(Path(scratch)))
        snapshots = collect_once(clusters, catch_up_seconds=0)
    exposition = Exposition()
    for cluster, snapshot in zip(clusters, exposition.update(snapshots), strict=True):
        items += _collectors(cluster, snapshot)
        if snapshot.queue:
            items.append(_series(exposition, snapshot))
        if "info" not in snapshot.health or snapshot.health["info"].up:
            with suppress(CollectionError):  # a scheduler that is down is reported above
                items += (Item(cluster.name, "settings", "warning", *a) for a in _advice(cluster))
                sources = gpu_sources(snapshot, cluster.scheduler())
                items += (Item(cluster.name, "gpus", *found) for found in sources)
                if is_open and not session.config.drop_labels.issuperset(DROPPABLE_LABELS):
                    items += _open_port(cluster, args.listen or session.config.listen)
        items += (Item(cluster.name, "azure", "warning", *a) for a in _cost_advice(snapshot))
    if args.json:
        print_json([item._asdict() for item in items])
    else:
        print_items(items)
    return int(any(item.status == "failed" for item in items))


def _state(ledger: Ledger) -> Item:
    nearest = next(path for path in (ledger.path, *ledger.path.parents) if os.path.exists(path))
    folder = nearest.parent if nearest == ledger.path else nearest
    fix = "run as the daemon's user, or choose another folder with `state_dir` or --state-dir"
    if not (folder.is_dir() and os.access(nearest, os.W_OK) and os.access(folder, os.W_OK)):
        return Item(None, "state", "failed", f"cannot write to {nearest}", fix)
    if problems := checkup.problems(ledger):
        return Item(None, "state", "failed", ". ".join(problems))
    return Item(None, "state", "ok", str(ledger.path.parent))


def _series(exposition: Exposition, snapshot: Snapshot) -> Item:
    census = Census(exposition, snapshot)
    owners = count_text(census.owners, "combination")
    detail = (
        f"{census.now():,} now, and about {census.expected():,} once the counters have filled"
        f" for the {owners} of user, account and queue that have jobs"
    )
    for labels in (["user"], ["user", "account"]):
        if not snapshot.config.drop_labels.issuperset(labels):
            detail += f"; {census.expected(labels):,} with drop_labels: [{', '.join(labels)}]"
    return Item(snapshot.cluster.name, "series", "ok", detail)


def _advice(cluster: Cluster) -> Iterator[Advice]:
    scheduler = cluster.scheduler()
    yield from scheduler.advice()
    if "history" in cluster.collectors and (kept := scheduler.history_lifetime()) is not None:
        poll = cluster.interval("history")
        if kept < poll + cluster.config.timeout:
            yield Advice(
                f"ended jobs are kept for {kept} s and read every {poll:g} s, so some are missed",
                "have the scheduler keep them for some hours, or shorten `interval`",
            )


def _open_port(cluster: Cluster, address: str) -> Iterator[Item]:
    """On 127.0.0.1 too, since users log in to a head node."""
    if setting := cluster.scheduler().privacy_setting():
        detail = (
            f"{setting} hides users from each other, but anyone who can reach {address},"
            " such as any local user, sees their names and jobs there without a password"
        )
        fix = (
            "ask for a password or a client certificate with --web.config.file, and give `check`"
            " that option too; or set `drop_labels: [user, account]`"
        )
        yield Item(cluster.name, "privacy", "warning", detail, fix)


def _cost_advice(snapshot: Snapshot) -> Iterator[Advice]:
    if config := snapshot.cluster.azure:
        jobs = records(snapshot.queue) + records(snapshot.history)
        yield from cost_advice(config, jobs, snapshot.nodes or Listing())


def _collectors(cluster: Cluster, snapshot: Snapshot) -> Iterator[Item]:
    for name in dict.fromkeys([*cluster.collectors, *snapshot.health]):
        is_up = name not in snapshot.health or snapshot.health[name].up
        if is_up and name in COLLECTORS and COLLECTORS[name].follows:  # `state` speaks for these
            continue
        if name in snapshot.not_applicable:
            yield Item(cluster.name, name, "off", snapshot.not_applicable[name])
            continue
        health, data = snapshot.health[name], snapshot.data.get(name)
        if not health.up:
            yield Item(
                cluster.name, name, "failed", health.last_error, fix_for(name, health.error_type)
            )
            continue
        found = f"{len(data.records):,} records " if isinstance(data, Listing) else ""
        if name == "info" and snapshot.info:
            found = f"{cluster.config.scheduler} {snapshot.info.version}, "
        yield Item(cluster.name, name, "ok", f"{found}in {health.duration:.2f} s")
        if skipped := sum(health.skipped.values()):
            yield Item(cluster.name, name, "warning", f"skipped {skipped}: {health.first_problem}")


def fix_for(collector: str, error_type: type[Exception] | None) -> str | None:
    error_type = error_type or CollectionError
    declared = COLLECTORS.get(collector)
    if declared and declared.fix and issubclass(error_type, CollectionError):
        return declared.fix
    return next(fix for kind, fix in _FIXES if issubclass(error_type, kind))


def print_items(items: Iterable[Item]) -> None:
    cluster = None
    for item in items:
        if item.cluster != cluster:
            cluster = item.cluster
            print(f"\ncluster {printable(cluster or '')}")
        _print_line(item.status, item.name, item.detail)
        if item.fix:
            _print_line("", "fix:", item.fix)


def _print_line(status: str, name: str, text: str) -> None:
    """Keeps the text in its column on a terminal, and on one line for grep."""
    start, text = f"  {status:<8} {name:<14} ", printable(text)
    if sys.stdout.isatty():
        room = max(_NARROWEST_TEXT, shutil.get_terminal_size().columns - len(start))
        text = wrapped(text, room).replace("\n", "\n" + " " * len(start))
    print(start + text)
