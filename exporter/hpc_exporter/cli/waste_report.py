"""What `waste` prints: one cluster's findings as text, JSON or CSV."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import tzinfo
from functools import cached_property
from typing import NamedTuple

from hpc_collectors.records import Job, Selection
from hpc_exporter.analysis.efficiency import (
    ServiceUnits,
    Use,
    cpu_use,
    gpu_count,
    gpu_idle_for,
    gpu_use,
    is_gpu_job,
    memory_use,
    service_units,
    size,
    total,
)
from hpc_exporter.analysis.review import Review
from hpc_exporter.analysis.waste import Finding, arrays_as_one, watched
from hpc_exporter.cli.reports import print_csv_records, print_wrapped
from hpc_exporter.outputs.mail import flagged, reviewed
from hpc_exporter.outputs.mail_items import Item, day_text
from hpc_exporter.outputs.mail_outbox import by_user
from hpc_exporter.render.text import count_text
from hpc_exporter.view.snapshot import Snapshot

_CSV_COLUMNS = (
    *("cluster", "scope", "job_id", "name", "user", "account", "queue"),
    *("rule", "figures", "advice", "options"),
)


class Past(NamedTuple):
    review: Review
    notes: Sequence[str]
    has_failed: bool = False  # some runs could not be read


@dataclass
class Report:
    """The part of one cluster that the options select."""

    snapshot: Snapshot
    selection: Selection
    past: Past | None
    top: int | None
    zone: tzinfo

    @cached_property
    def running(self) -> list[Job]:
        return list(filter(self.selection.matches, self.snapshot.running))

    @cached_property
    def watched(self) -> list[Job]:
        return list(watched(self.running, self.snapshot.config.waste))

    @cached_property
    def items(self) -> list[Item]:
        """Those about running jobs, then those about finished ones."""
        now = [
            item for item in flagged([self.snapshot]) if self.selection.matches(item.finding.job)
        ]
        return now + (reviewed([self.past.review], self.zone) if self.past else [])

    @property
    def shown(self) -> list[Item]:
        return (
            sorted(self.items, key=self._cost, reverse=True)[: self.top] if self.top else self.items
        )

    @property
    def to_be_mailed(self) -> list[Item]:
        """Advice that overlooks some runs could be too low."""
        is_sound = not (self.past and self.past.has_failed)
        return [item for item in self.items if is_sound or not item.finding.series]

    def _cost(self, item: Item) -> tuple[bool, float]:
        finding, queues = item.finding, self.snapshot.cluster.queues
        jobs = finding.series.runs if finding.series else len(finding.tasks)
        return not finding.series, jobs * size(finding.job, queues)[0]


def print_text(report: Report) -> None:
    name = report.snapshot.cluster.name
    if report.snapshot.queue is None:
        print_wrapped(f"{name}: unknown, since its jobs could not be listed")
    else:
        running = [item.finding for item in report.items if not item.finding.series]
        wasteful = {finding.job.run for finding in running}
        checked = sum(
            tasks[0].run in wasteful or any(map(_is_measured, tasks))
            for tasks in arrays_as_one(report.watched)
        )
        verdict = f"{len(wasteful):,} wasteful of {count_text(checked, 'job')} checked"
        if report.watched and not checked:
            verdict = "unknown, since no job could be checked"
        print_wrapped(f"{name}: {verdict} ({len(report.running):,} running)", hang="  ")
    if report.past and (review := report.past.review).runs:
        print_wrapped(
            f"{count_text(len(review.findings), 'finding')} about"
            f" {count_text(review.runs, 'finished job')}"
            f" since {day_text(review.start, report.zone)}.",
            indent="  ",
        )
    for note in _notes(report):
        print_wrapped(note, indent="  ", hang="  ")
    for user, items in by_user(report.shown).items():
        print()
        print_wrapped(f"User {user}", indent="  ")
        for item in items:
            print_wrapped(item.title, indent="    ", hang="    ")
            print_wrapped(item.finding.figures, indent="      ")
            print_wrapped(item.finding.advice, indent="      ")
    if left_out := len(report.items) - len(report.shown):
        print(f"\n  --top leaves out {count_text(left_out, 'finding')}.")
    print()


def print_csv(reports: Sequence[Report]) -> None:
    rows = (
        {"cluster": cluster, "scope": "finished" if finding.series else "running"}
        | _common_keys(finding)
        for report in reports
        for cluster, finding, *_ in report.shown
    )
    print_csv_records(_CSV_COLUMNS, rows)


def as_json(report: Report) -> dict[str, object]:
    listed = report.snapshot.queue is not None
    findings = [item.finding for item in report.shown]
    running = [_running_keys(f, report.snapshot) for f in findings if not f.series]
    finished = [_common_keys(f) | {"jobs": f.series.runs} for f in findings if f.series]
    past = report.past
    is_read = past and (past.review.runs or not past.notes)
    return {
        "cluster": report.snapshot.cluster.name,
        "running_jobs": len(report.running) if listed else None,
        "unmeasured_jobs": sum(cpu_use(job) is None for job in report.watched) if listed else None,
        "notes": list(_running_notes(report)),
        "findings": running if listed else None,
        "finished_jobs": past.review.runs if past and is_read else None,
        "finished_notes": list(_finished_notes(past)),
        "finished_findings": finished if is_read else None,
    }


def _common_keys(finding: Finding) -> dict[str, object]:
    job = finding.job
    return {
        "job_id": finding.job_id,
        "name": finding.series.name if finding.series else job.name,
        "user": job.user,
        "account": job.account,
        "queue": job.queue,
        "rule": finding.rule,
        "figures": finding.figures,
        "advice": finding.advice,
        "options": finding.options,
    }


def _running_keys(finding: Finding, snapshot: Snapshot) -> dict[str, object]:
    """Of an array: the request of one task, the highest peak, and ratios and units over all."""
    job, tasks = finding.job, finding.tasks
    units = [u for task in tasks if (u := service_units(task, snapshot.cluster.queues))]
    sums = {name: _known_sum([getattr(u, name) for u in units]) for name in ServiceUnits._fields}
    peaks = [task.memory_used for task in tasks if task.memory_used is not None]
    return _common_keys(finding) | {
        "task_ids": [task.id for task in tasks],
        "cpus": job.cpus,
        "cpu_efficiency": _ratio(total(map(cpu_use, tasks))),
        "memory_bytes": job.memory,
        "memory_used_bytes": max(peaks, default=None),
        "memory_efficiency": _ratio(total(map(memory_use, tasks))),
        "gpus": gpu_count(job),
        "gpu_efficiency": _ratio(total(map(gpu_use, tasks))),
        "service_units": sums if units else None,
    }


def _notes(report: Report) -> Iterator[str]:
    yield from _running_notes(report)
    yield from _finished_notes(report.past)


def _running_notes(report: Report) -> Iterator[str]:
    """What keeps the rules from seeing all jobs; silence would pass for a clean cluster."""
    snapshot, jobs = report.snapshot, report.watched
    if left_alone := len(report.running) - len(jobs):
        yield f"Within the grace period, or ignored: {count_text(left_alone, 'job')}."
    if unmeasured := sum(cpu_use(job) is None for job in jobs):
        health = snapshot.health.get("usage")
        cause = snapshot.not_applicable.get("usage") or (health.last_error if health else "")
        if not cause and snapshot.cluster.collectors.get("usage") is False:
            cause = "the config turns the usage collector off"
        elif not cause:
            beyond = ", or they are beyond `usage_budget`" if health else ""
            cause = f"the scheduler reports none{beyond}"
        yield f"The use of {count_text(unmeasured, 'job')} is unknown: {cause}."
    if unmeasured := sum(is_gpu_job(job) and not _has_gpu_figures(job) for job in jobs):
        yield f"The GPU use of {count_text(unmeasured, 'job')} is unknown."
    share = snapshot.waste_policy.memory_share
    if unshared := sorted({job.queue for job in jobs if memory_use(job) and not share(job)}):
        yield (
            f"Memory is not checked in {', '.join(unshared)}:"
            " give each its `memory_per_cpu` under `queues:`."
        )
    for rule, fault in snapshot.rule_faults.items():
        yield f"The rule {rule} failed on some running jobs: {fault!r}."


def _finished_notes(past: Past | None) -> Iterator[str]:
    if past:
        yield from past.notes
        for rule, fault in past.review.faults.items():
            yield f"The rule {rule} failed on some finished jobs: {fault!r}."


def _is_measured(job: Job) -> bool:
    return bool(cpu_use(job) or memory_use(job)) or _has_gpu_figures(job)


def _has_gpu_figures(job: Job) -> bool:
    return bool(gpu_use(job)) or gpu_idle_for(job) is not None


def _ratio(use: Use | None) -> float | None:
    return use.ratio if use else None


def _known_sum(amounts: Sequence[float | None]) -> float | None:
    known = [amount for amount in amounts if amount is not None]
    return sum(known) if known else None
