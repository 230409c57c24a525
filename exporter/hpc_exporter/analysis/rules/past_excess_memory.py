"""Finished jobs that held far more memory than they used, or than goes with their busy CPUs."""

import math
from dataclasses import dataclass, field

from hpc_collectors.records import Job, Request
from hpc_exporter.analysis.efficiency import busy_cpus
from hpc_exporter.analysis.rules.rule import Blamed, Policy, Rule, Verdict
from hpc_exporter.analysis.sizing import GIB, in_words
from hpc_exporter.analysis.suggestion import has_true_peak
from hpc_exporter.config.waste import PastExcessMemory
from hpc_exporter.render.text import amount_text, count_text, size_text


@dataclass(slots=True)
class _UnusedMemory:
    limits: PastExcessMemory
    policy: Policy
    blamed: Blamed = field(default_factory=Blamed)
    gib_hours: float = 0
    most_asked: int = 0
    most_used: int = 0

    def add(self, job: Job) -> None:
        if excess := self._excess(job):
            self.blamed.add(job)
            self.gib_hours += excess / GIB * (job.elapsed or 0) / 3600
            self.most_asked = max(self.most_asked, job.memory or 0)
            self.most_used = max(self.most_used, job.memory_used or 0)

    def verdict(self) -> Verdict | None:
        latest = self.policy.past.latest
        if (
            not latest
            or self.blamed.jobs < self.limits.min_jobs
            or self.gib_hours <= self.limits.min_excess_gib_hours
        ):
            return None
        request = Request(memory=self.policy.past.other_memory(latest))
        if not request.memory or request.memory >= (latest.memory or 0):
            return None  # the owner has mended it, or some runs need that much
        return Verdict(
            f"{count_text(self.blamed.jobs, 'job')} asked for up to {size_text(self.most_asked)} of"
            f" memory and used at most {size_text(self.most_used)}. That kept"
            f" {amount_text(self.gib_hours)} GiB hours from other jobs.",
            f"Ask for {in_words(request)}.",
            request,
            causes=("memory",),
            blamed=self.blamed,
        )

    def _excess(self, job: Job) -> int:
        asked, used, below = job.memory or 0, job.memory_used or 0, self.limits.memory_below
        if used >= asked * (self.policy.waste.memory_below if below is None else below):
            return 0
        share, cpus, busy = self.policy.memory_share(job), job.cpus, busy_cpus(job)
        if not (share and cpus and has_true_peak(job)) or self.policy.holds_whole_nodes(job):
            return 0
        if busy is not None and not self.policy.excuses_idle_cpus(job):
            # As many CPUs as `low_cpu` would let it keep.
            kept = busy / (self.policy.waste.cpu_below or 1)
            share = share * min(cpus, math.ceil(kept) or 1) // cpus
        return asked - used if asked > share else 0


RULE = Rule(
    "past_excess_memory", PastExcessMemory(), finished=_UnusedMemory, heading="unused memory"
)
