"""Finished jobs that asked for several CPUs, and kept just one busy."""

from dataclasses import dataclass

from hpc_collectors.records import Job
from hpc_exporter.analysis.amounts import Amounts
from hpc_exporter.analysis.efficiency import busy_cpus, is_gpu_job, judged_cpus
from hpc_exporter.analysis.rules.rule import Policy, Rule, Verdict
from hpc_exporter.analysis.sizing import ONE_CPU, fewer_cpus
from hpc_exporter.config.waste import SerialCode
from hpc_exporter.render.text import amount_text, count_text

_LEAST_SECONDS = 60  # times come in whole seconds, which blurs the ratio of a shorter run


@dataclass(slots=True)
class _SerialRuns:
    limits: SerialCode
    policy: Policy
    jobs: int = 0
    wasted: float = 0
    widest: Job | None = None
    ran_in_parallel: bool = False

    def add(self, job: Job) -> None:
        busy, cpus = busy_cpus(job), judged_cpus(job) or 0
        if busy is None or cpus < 2 or (job.elapsed or 0) < _LEAST_SECONDS:
            return
        self.ran_in_parallel |= busy > ONE_CPU
        if self.ran_in_parallel or busy < self.limits.busy_cpus_above or self._is_excused(job):
            return
        if wasted := Amounts.of([job], self.policy.queues).wasted_units:
            self.jobs += 1
            self.wasted += wasted
            if not self.widest or cpus > (judged_cpus(self.widest) or 0):
                self.widest = job

    def verdict(self) -> Verdict | None:
        if (
            not self.widest
            or self.ran_in_parallel
            or self.wasted <= self.limits.min_wasted_service_units
        ):
            return None
        whole = " That helps only without whole nodes." if self.widest.whole_nodes else ""
        return Verdict(
            f"{count_text(self.jobs, 'job')} held up to {judged_cpus(self.widest)} CPUs and kept"
            f" one busy. That wasted {amount_text(self.wasted)} service units.",
            f"Ask for 1 CPU, or check that the program is told to run in parallel.{whole}",
            fewer_cpus(self.widest, 1),
            causes=("cpus",),
        )

    def _is_excused(self, job: Job) -> bool:
        """A job may have asked for its CPUs to get the memory that goes with them."""
        if self.policy.waste.exempt_gpu_jobs and is_gpu_job(job):
            return True
        share = self.policy.memory_share(job)
        return share is not None and (job.memory_used or 0) > share / 2


RULE = Rule("serial_code", SerialCode(), finished=_SerialRuns)
