"""A finding on its way to its owner, and how it is known again."""

from collections.abc import Iterable
from typing import NamedTuple

from hpc_exporter.analysis.waste import Finding
from hpc_exporter.ledger.notices import Notice
from hpc_exporter.render.text import printable
from hpc_exporter.reports.waste import Waste


class Item(NamedTuple):
    cluster: str
    finding: Finding
    title: str
    is_reminder: bool = False

    @property
    def notice(self) -> Notice:
        job = self.finding.job
        if self.finding.series:  # one for all that a user's finished jobs show
            return Notice("", f"user {job.user}", "finished jobs")
        if job.array_id:  # its tasks come and go, and need not share a submit time
            return Notice(self.cluster, f"array {job.array_id} of {job.user}", self.finding.rule)
        return Notice(self.cluster, job.run, self.finding.rule)

    @property
    def task_notices(self) -> list[Notice]:
        """Those of an array's single tasks, as earlier releases recorded them."""
        tasks = self.finding.tasks if self.finding.job.array_id else ()
        return [Notice(self.cluster, task.run, self.finding.rule) for task in tasks]


def items_of(documents: Iterable[Waste]) -> list[Item]:
    """Without those about finished jobs if some were not read: the advice could be too low."""
    return [
        Item(
            document.cluster, shown.finding, printable(f"{shown.subject}: {shown.finding.heading}")
        )
        for document in documents
        for shown in document.every_finding
        if not (shown.finding.series and document.past and document.past.has_failed)
    ]
