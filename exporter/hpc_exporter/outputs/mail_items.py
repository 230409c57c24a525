"""A finding on its way to its owner: how it is headed, and how it is known again."""

from datetime import datetime, timezone, tzinfo
from typing import NamedTuple

from hpc_exporter.analysis.waste import Finding
from hpc_exporter.ledger.notices import Notice
from hpc_exporter.render.text import count_text, printable


class Item(NamedTuple):
    cluster: str
    finding: Finding
    since: str = ""  # for finished jobs, the first day that was looked at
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

    @property
    def title(self) -> str:
        finding, job = self.finding, self.finding.job
        if series := finding.series:
            names = {None: "of various names", "": "without a name"}
            name = names.get(series.name, f"named {series.name}")
            what = f"{count_text(series.runs, 'job')} {name} since {self.since}"
        else:
            name = f" ({job.name})" if job.name else ""
            kind = "Array" if job.array_id else "Job"
            what = f"{kind} {finding.job_id}{name} in queue {job.queue}"
        return printable(f"{what} on {self.cluster}: {finding.rule}")


def day_text(moment: float, zone: tzinfo = timezone.utc) -> str:
    return datetime.fromtimestamp(moment, zone).date().isoformat()
