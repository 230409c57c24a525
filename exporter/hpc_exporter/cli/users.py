"""Shows each user's time reserved, and per queue their jobs, resources, GPUs and priority.

Time reserved is the time limit less the elapsed time, over all active jobs. Resources are CPUs,
or on OAR its own count. They and the GPUs cover waiting jobs too.
"""

import argparse
from dataclasses import asdict
from datetime import timedelta

from hpc_exporter.analysis.users import UserUse, use_by_user
from hpc_exporter.cli.reports import add_report_options, print_json, print_table
from hpc_exporter.cli.session import Session, collect_once, exit_code
from hpc_exporter.collection.snapshot import records
from hpc_exporter.text import duration_text, printable

Users = list[tuple[str, UserUse]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_report_options(parser).add_argument(
        "--plain", action="store_true", help="print in the layout of the oarstats script"
    )


def run(args: argparse.Namespace) -> int:
    snapshots = collect_once(Session(args).clusters(), ("queue", "fairshare"))
    clusters = {
        s.cluster.name: sorted(use_by_user(s.queue.records, records(s.fairshare)).items())
        for s in snapshots
        if s.queue
    }
    if args.json:
        print_json(
            [
                {"cluster": cluster, "user": name, "reserved_seconds": user.reserved_seconds}
                | {"queues": {queue: asdict(use) for queue, use in sorted(user.queues.items())}}
                for cluster, users in clusters.items()
                for name, user in users
            ]
        )
    elif args.plain:
        for users in clusters.values():
            _print_plain(users)
    else:
        for cluster, users in clusters.items():
            _print_table(cluster, users)
    return exit_code(snapshots)


def _print_plain(users: Users) -> None:
    for name, user in users:
        reserved = timedelta(seconds=min(user.reserved_seconds or 0, timedelta.max.days * 86400))
        print(f"User {printable(name)} :: Total Time Reserved: {reserved}")
        for queue, use in sorted(user.queues.items()):
            karma = use.fairshare if use.karma is None else use.karma
            print(
                f"\t{printable(queue)} - Running {use.running}, Resources: {use.resources},"
                f" GPUs: {use.gpus}, Karma: {karma or 0.0}"
            )
        print()


def _print_table(cluster: str, users: Users) -> None:
    by_share = any(use.fairshare is not None for _, u in users for use in u.queues.values())
    rows = []
    for name, user in users:
        reserved = None if user.reserved_seconds is None else duration_text(user.reserved_seconds)
        for place, (queue, use) in enumerate(sorted(user.queues.items())):
            priority = use.fairshare if by_share else use.karma
            rows.append(
                [
                    *(("", "") if place else (name, reserved)),
                    *(queue, use.running, use.waiting, use.resources, use.gpus),
                    None if priority is None else f"{priority:.3f}",
                ]
            )
    header = ["user", "time reserved", "queue", "running", "waiting", "resources", "GPUs"]
    print_table(cluster, [*header, "fair share" if by_share else "karma"], rows, left=(0, 2))
