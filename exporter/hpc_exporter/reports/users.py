"""Shows each user's time reserved, and per queue their jobs, resources, GPUs and priority.

Time reserved is the time limit less the elapsed time, over all active jobs. The table shows the
users who hold most, and what they hold apart from what they wait for. In the other formats,
`resources` (CPUs) and `gpus` cover waiting jobs too.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

from msgspec import Struct, field

from hpc_exporter.analysis.users import QueueUse, use_by_user
from hpc_exporter.render.data import keys
from hpc_exporter.render.layout import Block, Paragraph, Table, if_cut
from hpc_exporter.render.text import duration_text
from hpc_exporter.reports.query import USERS_IN_A_TABLE, JobsQuery, top_option
from hpc_exporter.reports.report import Document, Report, Row
from hpc_exporter.view.snapshot import records
from hpc_exporter.view.view import View

_UNWRAPPED = 100_000  # columns


@dataclass(frozen=True, kw_only=True)
class Query(JobsQuery):
    top: int | None = top_option(f"users, by what they hold (a table has {USERS_IN_A_TABLE})")


class User(Struct):
    user: str
    reserved_seconds: int | None
    queues: dict[str, QueueUse]


class Users(Document):
    rows: list[User]  # by name
    in_all: int | None = field(name="_in_all")  # None if the jobs could not be listed


def build(view: View, query: Query) -> Users:
    if view.now.queue is None:
        return Users([], None)
    jobs = filter(query.selection.matches, view.now.queue.records)
    users = [
        User(name, use.reserved_seconds, dict(sorted(use.queues.items())))
        for name, use in use_by_user(jobs, records(view.now.fairshare)).items()
    ]
    shown = sorted(users, key=_rank)[: query.top]
    return Users(sorted(shown, key=lambda user: user.user), len(users))


def layout(users: Users, query: Query) -> Iterator[Block]:
    if users.in_all is None:
        return
    shown = sorted(users.rows, key=_rank)[: query.top or USERS_IN_A_TABLE]
    by_share = any(use.fairshare is not None for user in shown for use in user.queues.values())
    rows = []
    for user in shown:
        reserved = None if user.reserved_seconds is None else duration_text(user.reserved_seconds)
        for place, (queue, use) in enumerate(user.queues.items()):
            priority, wanted = use.fairshare if by_share else use.karma, use.gpus - use.held_gpus
            rows.append(
                [
                    *(("", "") if place else (user.user, reserved)),
                    *(queue or None, use.running, use.waiting, use.held_resources),
                    f"{use.held_gpus}+{wanted}" if wanted else use.held_gpus,
                    None if priority is None else f"{priority:.3f}",
                ]
            )
    header = ["user", "reserved", "queue", "run", "wait", "CPUs", "GPUs"]
    if any(row[-1] for row in rows):  # else the scheduler gives users no priority
        header.append("share" if by_share else "karma")
    title = f"{users.cluster}: jobs, and what they hold (+ GPUs waited for)"
    yield Table(title, header, [row[: len(header)] for row in rows], left=(0, 2))
    yield from if_cut(len(shown), users.in_all, "users")


def _as_oarstats(users: Users, query: Query) -> Iterator[Block]:
    for user in users.rows:
        reserved = timedelta(seconds=min(user.reserved_seconds or 0, timedelta.max.days * 86400))
        yield f"User {user.user} :: Total Time Reserved: {reserved}"
        for queue, use in user.queues.items():
            karma = (use.fairshare if use.karma is None else use.karma) or 0.0
            figures = f"Running {use.running}, Resources: {use.resources}, GPUs: {use.gpus}"
            yield Paragraph(f"{queue} - {figures}, Karma: {karma}", indent="\t", width=_UNWRAPPED)
        yield ""


def _csv_rows(users: Users) -> Iterator[Row]:
    for user in users.rows:
        for queue, use in user.queues.items():
            yield {**keys(user), "queue": queue, **keys(use)}


def _rank(user: User) -> tuple[int, int, str]:
    uses = user.queues.values()
    return -sum(use.held_resources for use in uses), -sum(use.resources for use in uses), user.user


REPORT = Report(
    Query,
    build,
    layout,
    columns=("user", "reserved_seconds", "queue", *QueueUse.__struct_fields__),
    rows=_csv_rows,
    json="rows",
    other_layouts={"plain": ("print in the layout of the oarstats script", _as_oarstats)},
)
