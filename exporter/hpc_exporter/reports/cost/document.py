"""The sums that go with the files, and how they are printed."""

from collections.abc import Iterator
from typing import Any

from msgspec import Struct, field

from hpc_exporter.cost.placement import REASONS
from hpc_exporter.render.layout import Block, Paragraph, Table
from hpc_exporter.render.text import count_text
from hpc_exporter.reports.query import JobsQuery
from hpc_exporter.reports.report import Document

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


class Counts(Struct):
    total: int = 0
    processed: int = 0
    running: int = 0
    unprocessed: int = 0
    comment_errors: int = 0
    never_started: int = 0
    not_on_azure: int = 0
    at_later_price: int = 0
    sized_by_partition: int = 0
    sized_by_vcpu_count: int = 0
    unreadable_rows: int = 0


class LeftOut(Struct):
    reason: str
    jobs: int = 0
    examples: list[str] = []


class Partitions(Struct):
    cost: float = 0
    unpriced: list[str] = []  # a nodearray for each entry left out


class Cost(Document, kw_only=True):
    currency: str
    estimated_from: str
    start: str
    end: str
    cost: float | None = None
    jobs: Counts = field(default_factory=Counts)
    unpriced: list[LeftOut] = []
    # Each entry has what it is named by, `jobs` and `cost`; the dearest comes first.
    skus: list[dict[str, Any]] = []
    users: list[dict[str, Any]] = []
    accounts: list[dict[str, Any]] = []
    only: dict[str, list[str]]
    partitions: Partitions | None = None
    files: list[str]
    problems: list[str] = []  # the texts of `missing`


def layout(cost: Cost, query: JobsQuery) -> Iterator[Block]:
    counts = [
        [text, f"{count:,}"]
        for key, text in (_USUAL_COUNTS | _OTHER_COUNTS).items()
        if (count := getattr(cost.jobs, key)) or key in _USUAL_COUNTS
    ]
    yield Table(f"{cost.cluster}: {cost.start} to {cost.end}", ["", "jobs"], counts)
    if cost.unpriced:
        yield "Left out of the cost"
        for group in cost.unpriced:
            yield Paragraph(f"{count_text(group.jobs, 'job')}: {REASONS[group.reason]}", "  ", "  ")
            yield Paragraph(f"such as {', '.join(group.examples)}", "    ")
        yield ""
    for title, entries, names in (
        ("Cost by region and SKU", cost.skus, ("region", "sku", "spot")),
        ("Top users", cost.users[:_TOP], ("user",)),
        ("Top accounts", cost.accounts[:_TOP], ("account",)),
    ):
        if rows := [[*map(e.get, names), f"{e['jobs']:,}", _money(e["cost"])] for e in entries]:
            yield Table(title, [*names, "jobs", cost.currency], rows, left=range(len(names)))
    if cost.only:
        yield query.in_words
    total = "unknown" if cost.cost is None else f"{_money(cost.cost)} {cost.currency}"
    yield f"Jobs: {total}, without idle VMs"
    if cost.partitions:
        yield f"Partitions: {_money(cost.partitions.cost)} {cost.currency}, with idle VMs"
        if unpriced := cost.partitions.unpriced:
            where = ", ".join(dict.fromkeys(unpriced))
            yield f"  left out, for want of a size or a Linux price: {len(unpriced)} in {where}"
    yield f"These are estimates from {cost.estimated_from}, not a bill."
    yield f"Wrote {', '.join(cost.files)}"


def _money(amount: float) -> str:
    """A small cost must not read as none."""
    return f"{amount:.6f}" if 0 < amount < 0.01 else f"{amount:,.2f}"
