"""One job: `why`'s words, `watch`'s bars, the sums of its rows in `runs`, and its advice."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import dropwhile
from typing import NamedTuple

from hpc_collectors.records import WAITING_STATES, Job, Selection
from hpc_collectors.units import local_time
from hpc_exporter.analysis.efficiency import gpu_count
from hpc_exporter.analysis.nodes import folded
from hpc_exporter.analysis.pieces import whole_runs
from hpc_exporter.analysis.progress import Progress, progress
from hpc_exporter.render.layout import Block, Table
from hpc_exporter.render.text import count_text, duration_text, figure_text, money_text, size_text
from hpc_exporter.reports import efficiency, why
from hpc_exporter.reports.pages.parts import advice, findings_on
from hpc_exporter.reports.query import OneJobQuery
from hpc_exporter.reports.runs.row import row_maker
from hpc_exporter.reports.watch.display import Gauge, Poll, gauges_of, notes_of
from hpc_exporter.view.missing import Missing
from hpc_exporter.view.view import View

_OF_ALL_ITS_OWNERS_JOBS = re.compile(r"the (GPU )?use of \d")  # its own are said beside the bars


class Sum(NamedTuple):
    name: str
    figure: str
    remark: str = ""


class JobPage(NamedTuple):
    progress: Progress
    why: why.Why
    story: list[Block]
    gauges: list[Gauge]
    notes: list[str]  # on the bars
    sums: list[Sum]
    advice: list[Block]
    facts: list[tuple[str, str]]
    hosts: str
    runs: list[Block]  # where it has several
    missing: list[Missing]


def build(view: View, job_id: str) -> JobPage:
    records, query = view.job(job_id), OneJobQuery(job_id=job_id)
    runs = list(whole_runs(records)) or records[-1:]
    now, reasons = progress(runs, view.now.cluster.queues), why.build(view, query)
    reasons.cluster = view.name
    suggestions = []
    if any(run.ended and run.started for run in runs):
        said = {remedy for ended in reasons.ended for remedy in ended.remedies}
        found = efficiency.build(view, efficiency.Query(job_id=(job_id,))).suggestions
        suggestions = [each for each in found if said.isdisjoint(each.advice)]
    has_started = any(run.started for run in runs)
    poll = Poll(job_id, progress=now._replace(service_units=None))  # the sums have those
    return JobPage(
        progress=now,
        why=reasons,
        story=list(dropwhile(bool, why.layout(reasons, query)))[1:],  # less the headline
        gauges=list(gauges_of(now)) if has_started else [],
        notes=list(notes_of(poll)) if has_started else [],
        sums=list(_sums(view, records, now)),
        advice=list(advice(findings_on(view, runs), suggestions)),
        facts=[(name, text) for name, text in _facts(now.job, runs) if text],
        hosts=folded({host for run in runs for host in run.hosts}),
        runs=[_table(runs)] if runs[1:] else [],
        missing=[
            lack
            for lack in view.missing(Selection(frozenset([now.job.user])))
            if not _OF_ALL_ITS_OWNERS_JOBS.match(lack.text)
        ],
    )


def _sums(view: View, records: Sequence[Job], now: Progress) -> Iterator[Sum]:
    row_of = row_maker(view.tariff, view.now.config.report_timezone)
    rows = [row_of(job) for job in records if job.started and job.state not in WAITING_STATES]

    def summed(name: str, parts: Iterable[float | None], remark: str = "") -> Iterator[Sum]:
        if sum(known := [part for part in parts if part is not None]):
            text = money_text if name.startswith("Cost") else figure_text
            if len(known) < len(rows):
                remark = f"of {len(known):,} of its {len(rows):,} runs"
            yield Sum(name, text(sum(known)), remark)

    wasted = now.wasted_service_units
    unused = "" if wasted is None else f"{figure_text(wasted)} of them wasted"
    yield from summed("CPU hours", (row.cpu_hours for row in rows))
    yield from summed("GPU hours", (row.gpu_hours for row in rows))
    yield from summed("Service units", (row.service_units for row in rows), unused)
    for currency in sorted({row.currency for row in rows if row.currency}):
        costs = (row.cost for row in rows if row.currency == currency)
        yield from summed(
            f"Cost in {currency}", costs, "an estimate" * bool(view.now.cluster.azure)
        )
    sources = " and ".join(sorted({row.energy_source for row in rows if row.energy_source}))
    yield from summed("Energy in kWh", (row.energy_kwh for row in rows), sources)
    cluster = view.now.cluster
    if (cluster.azure or cluster.price_per_service_unit) and (
        unpriced := sum(row.cost is None for row in rows)
    ):
        view.lacks("unpriced", f"there is no price for {count_text(unpriced, 'run')}")


def _facts(job: Job, runs: Sequence[Job]) -> Iterator[tuple[str, str]]:
    yield from (("Account", job.account), ("Queue", ", ".join(job.candidate_queues) or job.queue))
    yield "QOS", job.qos
    size = (
        job.cpus and count_text(job.cpus, "CPU"),
        job.memory and size_text(job.memory),
        job.gpus and count_text(gpu_count(job), "GPU"),
        job.nodes and count_text(job.nodes, "node"),
    )
    is_one = job.count == len({run.id for run in runs}) == 1
    text = ", ".join(part for part in size if part)
    yield (
        "Size",
        text if is_one or not text else f"{text} ({'each task' if job.count > 1 else job.id})",
    )
    yield "Time limit", duration_text(job.time_limit) if job.time_limit else ""
    has_ended = all(run.ended for run in runs)
    for name, moment in (
        ("Submitted", min((run.submitted for run in runs if run.submitted), default=None)),
        ("Started", min((run.started for run in runs if run.started), default=None)),
        ("Ended", has_ended and max((r.ended or 0 for r in runs if r.started), default=None)),
    ):
        yield name, local_time(moment) if moment else ""


def _table(runs: Sequence[Job]) -> Table:
    rows = [
        (
            run.id if run.count == 1 else f"{run.array_id or run.id} x{run.count}",
            run.state.replace("_", " "),
            folded(run.hosts),
            local_time(run.started) if run.started else None,
            duration_text(run.elapsed) if run.started and run.elapsed is not None else None,
        )
        for run in runs
    ]
    return Table("", ("job", "state", "nodes", "started", "elapsed"), rows, left=range(4))
