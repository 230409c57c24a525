"""Jobs that keep their GPUs busy for a small part of the time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from hpc_collectors.records import Job, Request
from hpc_exporter.analysis.efficiency import (
    elapsed_at_sample,
    gpu_count,
    gpu_use,
    hours_at_limit,
    known_gpu_use,
)
from hpc_exporter.analysis.rules.rule import Blamed, Policy, Rule, Verdict, subject
from hpc_exporter.config.waste import LowGpu
from hpc_exporter.render.text import amount_text, count_text


@dataclass(slots=True)
class _GpuTime:
    limits: LowGpu
    policy: Policy
    blamed: Blamed = field(default_factory=Blamed)
    used: float = 0  # GPU seconds
    held: float = 0
    seconds: float = 0
    most_gpus: int = 0
    most_busy: float = 0

    def add(self, job: Job) -> None:
        if use := known_gpu_use(job):
            gpus = gpu_count(job)
            self.blamed.add(job)
            self.used += use.used
            self.held += use.held
            self.seconds += use.held / gpus
            self.most_gpus = max(self.most_gpus, gpus)
            self.most_busy = max(self.most_busy, use.ratio * gpus)

    def verdict(self) -> Verdict | None:
        wasted = (self.held - self.used) / 3600
        latest = self.policy.past.latest
        is_mended = latest and gpu_count(latest) <= math.ceil(self.most_busy) < self.most_gpus
        if is_mended or not self.is_low(wasted):
            return None
        if not self.used:
            return Verdict(
                f"{count_text(self.blamed.jobs, 'job')} held GPUs for {amount_text(wasted)}"
                " GPU hours, and no use was ever seen.",
                "Check that the program finds the GPUs. Where it needs none, ask for none.",
                causes=("gpus",),
                blamed=self.blamed,
            )
        return self.advised(
            f"{count_text(self.blamed.jobs, 'job')} kept the GPUs {self.used / self.held:.0%} busy,"
            f" and left {amount_text(wasted)} GPU hours unused."
        )

    def is_low(self, wasted_hours: float) -> bool:
        return (
            self.used < self.held * self.limits.gpu_below
            and wasted_hours > self.limits.min_wasted_gpu_hours
        )

    def advised(self, figures: str) -> Verdict:
        enough = max(1, math.ceil(self.most_busy))
        gpus = count_text(enough, "GPU")
        request = Request(gpus=enough) if enough < self.most_gpus else None
        if request and self.used >= self.seconds * enough * self.limits.gpu_below:
            advice = f"Ask for {gpus}, if the data fit into that much GPU memory."
        else:
            advice = "Check what the GPUs wait for, such as input or too few CPUs."
            advice += f" If the data fit, {gpus} would do." if request else ""
        return Verdict(figures, advice, request, causes=("gpus",), blamed=self.blamed)


def _judge(tasks: Sequence[Job], limits: LowGpu, policy: Policy) -> Verdict | None:
    if not tasks[0].gpus:
        return None
    # Loading its data may take a job's first minutes.
    settled = [t for t in tasks if gpu_use(t) and (elapsed_at_sample(t) or 0) >= limits.after]
    if not settled:
        return None
    time = _GpuTime(limits, policy)
    for task in settled:
        time.add(task)
    ratio = time.used / time.held
    at_limit = (1 - ratio) * sum(gpu_count(task) * hours_at_limit(task) for task in settled)
    if not time.is_low(at_limit):
        return None
    outlook = ""
    if settled[0].time_limit:
        outlook = f", and {amount_text(at_limit)} if it runs to its limit"
    return time.advised(
        f"{subject(settled)} keeps its {count_text(time.most_gpus, 'GPU')} {ratio:.0%} busy."
        f" That leaves {amount_text((time.held - time.used) / 3600)} GPU hours unused"
        f" so far{outlook}."
    )


RULE = Rule(
    "low_gpu",
    LowGpu(),
    running=_judge,
    finished=_GpuTime,
    heading="little use of GPUs",
    concerns=lambda job: job.gpu_used is not None,
)
