"""Finished jobs that asked for several CPUs, and kept just one busy."""

from dataclasses import dataclass, field

from hpc_collectors.records import Job, Request
from hpc_exporter.analysis.amounts import Amounts
from hpc_exporter.analysis.efficiency import busy_cpus, judged_cpus
from hpc_exporter.analysis.rules.rule import Blamed, Policy, Rule, Verdict
from hpc_exporter.analysis.sizing import ONE_CPU
from hpc_exporter.config.waste import SerialCode
from hpc_exporter.render.text import amount_text, count_text

_LEAST_SECONDS = 60  # times come in whole seconds, which blurs the ratio of a shorter run


@dataclass(slots=True)
class _SerialRuns:
    limits: SerialCode
    policy: Policy
    blamed: Blamed = field(default_factory=Blamed)
    wasted: float = 0
    widest: Job | None = None
    ran_in_parallel: bool = False

    def add(self, job: Job) -> None:
        busy, cpus = busy_cpus(job), judged_cpus(job) or 0
        if busy is None or cpus < 2 or (job.elapsed or 0) < _LEAST_SECONDS:
            return
        self.ran_in_parallel |= busy > ONE_CPU
        is_serial = not self.ran_in_parallel and busy >= self.limits.busy_cpus_above
        if not is_serial or self.policy.excuses_idle_cpus(job):
            return
        if wasted := Amounts.of([job], self.policy.queues).wasted_units:
            self.blamed.add(job)
            self.wasted += wasted
            if not self.widest or cpus > (judged_cpus(self.widest) or 0):
                self.widest = job

    def verdict(self) -> Verdict | None:
        if (
            not self.widest
            or self.ran_in_parallel
            or judged_cpus(self.policy.past.latest or self.widest) == 1  # the owner has mended it
            or self.wasted <= self.limits.min_wasted_service_units
        ):
            return None
        whole = " That helps only without whole nodes." if self.widest.is_exclusive else ""
        return Verdict(
            f"{count_text(self.blamed.jobs, 'job')} held up to {judged_cpus(self.widest)}"
            f" CPUs and kept one busy. That wasted {amount_text(self.wasted)} service units.",
            f"Ask for 1 CPU, or check that the program is told to run in parallel.{whole}",
            Request(cpus=1),
            causes=("cpus",),
            blamed=self.blamed,
        )


RULE = Rule("serial_code", SerialCode(), finished=_SerialRuns, heading="only one CPU in use")
