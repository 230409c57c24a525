"""Whose running jobs waste most. The figures and the advice are those of `waste`."""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hpc_exporter.analysis.amounts import Amounts, ratio_of
from hpc_exporter.analysis.sizing import how_to_ask
from hpc_exporter.reports.waste import ShownFinding
from hpc_exporter.view.snapshot import Snapshot

TOP = 6
_JOBS_NAMED = 2  # of each user
_GPU_RULES = {"idle_gpu", "low_gpu", "stranded_gpus"}


class JobAdvice(NamedTuple):
    id: str
    rule: str
    advice: str


class Waster(NamedTuple):
    """The figures are of the jobs that break a rule, and of no others."""

    name: str
    jobs_by_rule: Counter[str]
    efficiency: float | None
    wasted: float | None  # service units, or GPU hours
    worst: list[JobAdvice]  # none under `drop_labels`
    unnamed_jobs: int


def wasters(
    now: Snapshot, findings: Sequence[ShownFinding], owner: str, of_gpus: bool
) -> list[Waster]:
    # By owner and job, since a job may break several rules.
    found: dict[str, dict[str, list[ShownFinding]]] = defaultdict(lambda: defaultdict(list))
    for shown in findings:
        if (shown.rule in _GPU_RULES) == of_gpus:
            found[getattr(shown, owner)][shown.job_id].append(shown)

    def figures(jobs: Iterable[list[ShownFinding]]) -> tuple[float | None, float | None]:
        tasks = {task.run: task for job in jobs for each in job for task in each.finding.tasks}
        sums = Amounts.of(tasks.values(), now.cluster.queues)
        if of_gpus:
            return ratio_of(sums.gpu), sums.idle_gpu_hours
        return ratio_of(sums.cpu), sums.wasted_service_units

    def waster(name: str) -> Waster:
        jobs = found[name].values()
        rules = Counter(shown.rule for job in jobs for shown in job)
        count = _JOBS_NAMED if owner == "user" else 0
        worst = heapq.nlargest(count, jobs, lambda job: figures([job])[1] or 0)
        advice = [
            JobAdvice(shown.job_id, shown.rule, _what_to_ask_for(now, shown))
            for job in worst
            for shown in job
        ]
        return Waster(name, rules, *figures(jobs), advice, len(jobs) - len(worst))

    def rank(name: str) -> tuple[float, str]:
        return -(figures(found[name].values())[1] or 0), name

    return list(map(waster, heapq.nsmallest(TOP, found, rank)))


def _what_to_ask_for(now: Snapshot, shown: ShownFinding) -> str:
    """Without the long list of options that a script would have to lose."""
    finding = shown.finding
    if not (finding.edit and finding.request):
        return shown.advice
    how = how_to_ask(now.cluster.scheduler, finding.job, finding.request)
    return shown.advice.removesuffix(how.sentence).rstrip()
