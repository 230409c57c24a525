"""Finished jobs that fail again and again."""

from collections import Counter
from dataclasses import dataclass, field

from hpc_collectors.records import Job, Request
from hpc_exporter.analysis.amounts import Amounts
from hpc_exporter.analysis.rules.rule import Policy, Rule, Verdict
from hpc_exporter.analysis.sizing import AFTER_HITTING_A_LIMIT, in_words, memory_to_ask, time_to_ask
from hpc_exporter.config.waste import RepeatedFailures
from hpc_exporter.render.text import amount_text, count_text

_WORDS = {
    "failed": "ended with an error",
    "out_of_memory": "ran out of memory",
    "timeout": "ran out of time",
}


@dataclass(slots=True)
class _Failures:
    limits: RepeatedFailures
    policy: Policy
    completed: int = 0
    failures: Counter[str] = field(default_factory=Counter)  # by state
    wasted: float = 0
    too_little_memory: int = 0
    too_little_time: int = 0
    # When the latest of each was submitted.
    last_failure: int = 0
    last_success: int = 0

    def add(self, job: Job) -> None:
        if job.state == "completed":
            self.completed += 1
            if not job.array_id:  # one task's success says nothing of the others
                self.last_success = max(self.last_success, job.submitted or 0)
        elif job.state in self.limits.states and not job.interactive:
            self.failures[job.state] += 1
            self.last_failure = max(self.last_failure, job.submitted or job.ended or 0)
            self.wasted += Amounts.of([job], self.policy.queues).units
            if job.state == "out_of_memory" and job.memory:
                memory = max(job.memory, job.memory_used or 0)
                self.too_little_memory = max(self.too_little_memory, memory)
            elif job.state == "timeout":
                time = max(job.time_limit or 0, job.elapsed or 0)
                self.too_little_time = max(self.too_little_time, time)

    def verdict(self) -> Verdict | None:
        failed = self.failures.total()
        if (
            failed < self.limits.min_jobs
            or failed <= (failed + self.completed) * self.limits.failed_above
            or self.wasted <= self.limits.min_wasted_service_units
            or self.last_success > self.last_failure  # the owner has mended it
        ):
            return None
        memory, time = self.too_little_memory, self.too_little_time
        request = Request(
            memory=memory_to_ask(memory * AFTER_HITTING_A_LIMIT) if memory else None,
            time_limit=time_to_ask(time * AFTER_HITTING_A_LIMIT) if time else None,
        )
        advice = "Read the output of one of them, and try a single job before you submit more."
        if any(request):
            advice += f" For those that hit a limit, ask for {in_words(request)}."
        how = ", ".join(
            f"{count:,} {_WORDS[state]}" for state, count in self.failures.most_common()
        )
        return Verdict(
            f"Of {count_text(failed + self.completed, 'job')}, {how}."
            f" Those cost {amount_text(self.wasted)} service units.",
            advice,
            request if any(request) else None,
            causes=("cpus", "gpus", "time"),  # the figures of failing jobs mislead
        )


RULE = Rule("repeated_failures", RepeatedFailures(), finished=_Failures)
