"""Ranks users by their jobs: the active ones, and those that ended since the top of the hour."""

import argparse
import time
from collections import Counter, defaultdict

from hpc_collectors.records import ACTIVE_STATES, FINAL_STATES, Selection
from hpc_exporter.analysis.leaderboard import leaderboard, top_of_hour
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
from hpc_exporter.view.snapshot import Snapshot, records

_STATES = tuple(dict.fromkeys(ACTIVE_STATES + FINAL_STATES))
_STATES_IN_A_TABLE = 4  # the commonest, so that it fits 80 columns

Ranked = list[tuple[str, dict[str, int]]]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_report_options(parser).add_argument("--csv", action="store_true", help="print CSV")
    options.add_filters(parser)
    options.add_top(parser, f"users (a table has {USERS_IN_A_TABLE})")


def run(args: argparse.Namespace) -> int:
    snapshots = collect_once(Session(args).clusters(), ("queue", "history"))
    answered = [(s, _ranked(s, options.selection(args))) for s in snapshots if s.queue]
    lines = [
        (snapshot.cluster.name, rank, user, sum(jobs.values()), jobs)
        for snapshot, ranked in answered
        for rank, (user, jobs) in enumerate(ranked[: args.top], 1)
    ]
    keys = ("cluster", "rank", "user", "total")
    if args.json:
        print_json([dict(zip((*keys, "states"), line, strict=True)) for line in lines])
    elif args.csv:
        rows = ([*line, *(jobs.get(state, 0) for state in _STATES)] for *line, jobs in lines)
        print_csv([*keys, *_STATES], rows)
    else:
        for snapshot, ranked in answered:
            shown = ranked[: args.top or USERS_IN_A_TABLE]
            _print(snapshot, shown)
            print_if_cut(len(shown), len(ranked), "users")
    return exit_code(snapshots)


def _ranked(snapshot: Snapshot, selection: Selection) -> Ranked:
    active, ended = (
        list(filter(selection.matches, records(jobs)))
        for jobs in (snapshot.queue, snapshot.history)
    )
    users: dict[str, dict[str, int]] = defaultdict(dict)
    for (user, state), count in leaderboard(active, ended, top_of_hour(snapshot.now)).items():
        users[user][state] = int(count)
    return sorted(users.items(), key=lambda entry: (-sum(entry[1].values()), entry[0]))


def _print(snapshot: Snapshot, ranked: Ranked) -> None:
    seen: Counter[str] = sum((Counter(jobs) for _, jobs in ranked), Counter())
    commonest = dict(seen.most_common(_STATES_IN_A_TABLE))
    columns = {state: [state] for state in _STATES if state in commonest}
    if others := [state for state in seen if state not in commonest]:
        columns["other" if others[1:] else others[0]] = others
    since = time.strftime("%H:%M", time.localtime(top_of_hour(snapshot.now)))
    ended = f"and those ended since {since}" if snapshot.history else "only; ended ones are unknown"
    print_table(
        f"{snapshot.cluster.name}: active jobs {ended}",
        ["#", "user", "total", *columns],
        (
            [rank, user, sum(jobs.values())]
            + [sum(jobs.get(state, 0) for state in states) for states in columns.values()]
            for rank, (user, jobs) in enumerate(ranked, 1)
        ),
        left=(1,),
    )
