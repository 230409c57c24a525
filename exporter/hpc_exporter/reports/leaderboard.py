"""Ranks users by their jobs: the active ones, and those that ended since the top of the hour."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec import Struct, field

from hpc_collectors.records import ACTIVE_STATES, FINAL_STATES
from hpc_exporter.analysis.leaderboard import leaderboard
from hpc_exporter.render.data import keys
from hpc_exporter.render.layout import Block, Table, if_cut
from hpc_exporter.reports.query import USERS_IN_A_TABLE, JobsQuery, top_option
from hpc_exporter.reports.report import Document, Report
from hpc_exporter.view.snapshot import records
from hpc_exporter.view.view import View

_STATES = dict.fromkeys(ACTIVE_STATES + FINAL_STATES, 0)
_STATES_IN_A_TABLE = 4  # the commonest, so that it fits 80 columns


@dataclass(frozen=True, kw_only=True)
class Query(JobsQuery):
    top: int | None = top_option(f"users (a table has {USERS_IN_A_TABLE})")


class Rank(Struct):
    rank: int
    user: str
    total: int
    states: dict[str, int]


class Leaderboard(Document):
    rows: list[Rank]
    in_all: int | None = field(name="_in_all")  # None if the jobs could not be listed
    since: int | None = field(default=None, name="_since")  # None if ended jobs are unknown


def build(view: View, query: Query) -> Leaderboard:
    now = view.now
    if now.queue is None:
        return Leaderboard([], None)
    counts = leaderboard(now.queue.records, records(now.history), now.hour, query.selection)
    users: dict[str, dict[str, int]] = defaultdict(dict)
    for (user, state), n in counts.items():
        users[user][state] = int(n)
    ranked = sorted(users, key=lambda user: (-sum(users[user].values()), user))[: query.top]
    rows = [
        Rank(n, name, sum(users[name].values()), users[name]) for n, name in enumerate(ranked, 1)
    ]
    return Leaderboard(rows, len(users), now.hour if now.history else None)


def layout(board: Leaderboard, query: Query) -> Iterator[Block]:
    if board.in_all is None:
        return
    shown = board.rows[: query.top or USERS_IN_A_TABLE]
    seen: Counter[str] = sum((Counter(row.states) for row in shown), Counter())
    commonest = dict(seen.most_common(_STATES_IN_A_TABLE))
    columns = {state: [state] for state in _STATES if state in commonest}
    if others := [state for state in seen if state not in commonest]:
        columns["other" if others[1:] else others[0]] = others
    ended = "only; ended ones are unknown"
    if board.since is not None:
        ended = f"and those ended since {time.strftime('%H:%M', time.localtime(board.since))}"
    rows = [
        [row.rank, row.user, row.total]
        + [sum(row.states.get(state, 0) for state in states) for states in columns.values()]
        for row in shown
    ]
    yield Table(
        f"{board.cluster}: active jobs {ended}", ["#", "user", "total", *columns], rows, (1,)
    )
    yield from if_cut(len(shown), board.in_all, "users")


REPORT = Report(
    Query,
    build,
    layout,
    columns=("rank", "user", "total", *_STATES),
    rows=lambda board: ({**keys(row), **_STATES, **row.states} for row in board.rows),
    json="rows",
)
