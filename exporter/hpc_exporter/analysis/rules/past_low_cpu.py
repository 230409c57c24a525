"""Finished jobs that left most of their CPUs idle."""

from dataclasses import dataclass, field

from hpc_collectors.records import Job, Request
from hpc_exporter.analysis.amounts import Amounts
from hpc_exporter.analysis.efficiency import cpu_use
from hpc_exporter.analysis.rules.rule import Blamed, Policy, Rule, Verdict
from hpc_exporter.analysis.sizing import in_words
from hpc_exporter.config.waste import PastLowCpu
from hpc_exporter.render.text import amount_text, count_text


@dataclass(slots=True)
class _IdleCpus:
    limits: PastLowCpu
    policy: Policy
    blamed: Blamed = field(default_factory=Blamed)
    amounts: Amounts = field(default_factory=Amounts)

    def add(self, job: Job) -> None:
        if self._is_low(job) and not job.interactive and not self.policy.excuses_idle_cpus(job):
            self.blamed.add(job)
            self.amounts.add(job, self.policy.queues)

    def verdict(self) -> Verdict | None:
        latest, use, wasted = self.policy.past.latest, self.amounts.cpu, self.amounts.wasted_units
        if (
            not (latest and use and self._is_low(latest))  # else the owner has mended it
            or self.blamed.jobs < self.limits.min_jobs
            or wasted <= self.limits.min_wasted_service_units
        ):
            return None
        request = None
        advice = "Check what the program waits for, such as input, and that it runs in parallel."
        if cpus := self.policy.past.fewer_cpus(latest):
            request = Request(cpus=cpus)
            advice = f"Ask for {in_words(request)}, or check that the program runs in parallel."
        return Verdict(
            f"{count_text(self.blamed.jobs, 'job')} kept {use.ratio:.0%} of the CPUs busy."
            f" That wasted {amount_text(wasted)} service units.",
            advice,
            request,
            causes=("cpus",),
            blamed=self.blamed,
        )

    def _is_low(self, job: Job) -> bool:
        use, below = cpu_use(job), self.limits.cpu_below
        return bool(use and use.ratio < (self.policy.waste.cpu_below if below is None else below))


RULE = Rule("past_low_cpu", PastLowCpu(), finished=_IdleCpus, heading="idle CPUs")
