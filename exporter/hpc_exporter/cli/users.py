"""Shows each user's time reserved, and per queue their jobs, resources, GPUs and priority.

Time reserved is the time limit less the elapsed time, over all active jobs. The table shows the
users who hold most, and what they hold apart from what they wait for. In the other formats,
`resources` (CPUs) and `gpus` cover waiting jobs too.
"""

import argparse
from dataclasses import asdict, astuple, fields
from datetime import timedelta

from hpc_exporter.analysis.users import QueueUse, UserUse, use_by_user
from hpc_exporter.cli import options
from hpc_exporter.cli.reports import (
    USERS_IN_A_TABLE,
    add_report_options,
    print_csv,
    print_if_cut,
    print_json,
    print_table,
)
from hpc_exporter.cli.session import Session, collect_once, exit_code
from hpc_exporter.render.text import duration_text, printable
from hpc_exporter.view.snapshot import records

Users = list[tuple[str, UserUse]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    formats = add_report_options(parser)
    formats.add_argument("--csv", action="store_true", help="print a row per user and queue")
    formats.add_argument(
        "--plain", action="store_true", help="print in the layout of the oarstats script"
    )
    options.add_filters(parser)
    options.add_top(parser, f"users, by what they hold (a table has {USERS_IN_A_TABLE})")


def run(args: argparse.Namespace) -> int:
    snapshots = collect_once(Session(args).clusters(), ("queue", "fairshare"))
    wanted = options.selection(args).matches
    ranked = {
        s.cluster.name: _ranked(use_by_user(filter(wanted, s.queue.records), records(s.fairshare)))
        for s in snapshots
        if s.queue
    }
    clusters = {name: sorted(users[: args.top]) for name, users in ranked.items()}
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
    elif args.csv:
        print_csv(
            ["cluster", "user", "reserved_seconds", "queue", *(f.name for f in fields(QueueUse))],
            (
                [cluster, name, user.reserved_seconds, queue, *astuple(use)]
                for cluster, users in clusters.items()
                for name, user in users
                for queue, use in sorted(user.queues.items())
            ),
        )
    else:
        for cluster, users in ranked.items():
            shown = users[: args.top or USERS_IN_A_TABLE]
            _print_table(cluster, shown)
            print_if_cut(len(shown), len(users), "users")
    return exit_code(snapshots)


def _ranked(users: dict[str, UserUse]) -> Users:
    def order(entry: tuple[str, UserUse]) -> tuple[int, int, str]:
        uses = entry[1].queues.values()
        return -sum(u.held_resources for u in uses), -sum(u.resources for u in uses), entry[0]

    return sorted(users.items(), key=order)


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
                    *(queue or None, use.running, use.waiting, use.held_resources),
                    _held_and_wanted(use),
                    None if priority is None else f"{priority:.3f}",
                ]
            )
    header = [
        "user",
        "reserved",
        "queue",
        "run",
        "wait",
        "CPUs",
        "GPUs",
        "share" if by_share else "karma",
    ]
    if all(row[-1] is None for row in rows):  # the scheduler gives users no priority
        header, rows = header[:-1], [row[:-1] for row in rows]
    print_table(f"{cluster}: jobs, and what they hold (+ GPUs waited for)", header, rows, (0, 2))


def _held_and_wanted(use: QueueUse) -> str:
    wanted = use.gpus - use.held_gpus
    return f"{use.held_gpus}+{wanted}" if wanted else str(use.held_gpus)
