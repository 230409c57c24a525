"""What `/me` and a job's page share."""

from collections.abc import Iterable, Iterator, Sequence

from hpc_collectors.records import Job
from hpc_exporter.render.layout import Block, Paragraph
from hpc_exporter.reports import waste
from hpc_exporter.reports.advice import advice_blocks
from hpc_exporter.reports.efficiency import ShownSuggestion
from hpc_exporter.view.view import View


def findings_on(view: View, jobs: Sequence[Job]) -> list[waste.AboutRunning]:
    """What `waste --running` says of these jobs of one user, the most costly first."""
    if not (running := {job.id for job in jobs if job.state == "running"}):
        return []
    query = waste.Query(user=(jobs[0].user,), running=True, top=1 << 30)
    found = waste.build(view, query).findings or ()
    return [finding for finding in found if not running.isdisjoint(finding.task_ids)]


def advice(
    findings: Iterable[waste.AboutRunning], suggestions: Iterable[ShownSuggestion]
) -> Iterator[Block]:
    for finding in findings:
        yield from ("", Paragraph(finding.subject), Paragraph(finding.figures, "  "))
        yield from advice_blocks(finding.advice, finding.edit, "  ")
    for suggestion in suggestions:
        yield from ("", Paragraph(suggestion.title))
        for sentence in suggestion.advice:
            yield from advice_blocks(sentence, suggestion.edit, "  ")
