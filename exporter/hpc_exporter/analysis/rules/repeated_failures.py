"""Finished jobs that fail again and again."""

from collections import Counter
from dataclasses import dataclass, field

from hpc_collectors.records import Job, Request
from hpc_exporter.analysis.amounts import Amounts
from hpc_exporter.analysis.endings import reason_of
from hpc_exporter.analysis.needs import Fit
from hpc_exporter.analysis.rules.rule import Blamed, Policy, Rule, Verdict
from hpc_exporter.analysis.sizing import in_words
from hpc_exporter.config.waste import RepeatedFailures
from hpc_exporter.render.text import amount_text, count_text

_WORDS = {
    "failed": "ended with an error",
    "out_of_memory": "ran out of memory",
    "timeout": "ran out of time",
}
_NOT_ITS_FAULT = ("launch_failed", "node_failure")


@dataclass(slots=True)
class _Failures:
    limits: RepeatedFailures
    policy: Policy
    completed: int = 0
    failures: Counter[str] = field(default_factory=Counter)  # by state
    wasted: float = 0
    blamed: Blamed = field(default_factory=Blamed)
    # When the latest of each was submitted.
    last_failure: int = 0
    last_success: int = 0

    def add(self, job: Job) -> None:
        if (reason := reason_of(job)) in _NOT_ITS_FAULT:
            return
        state = "out_of_memory" if reason == "out_of_memory" else job.state
        if state == "completed":
            self.completed += 1
            if not job.array_id:  # one task's success says nothing of the others
                self.last_success = max(self.last_success, job.submitted or 0)
        elif state in self.limits.states and not job.interactive:
            self.failures[state] += 1
            self.blamed.add(job)
            self.last_failure = max(self.last_failure, job.submitted or job.ended or 0)
            self.wasted += Amounts.of([job], self.policy.queues).units

    def verdict(self) -> Verdict | None:
        failed = self.failures.total()
        if (
            failed < self.limits.min_jobs
            or failed <= (failed + self.completed) * self.limits.failed_above
            or self.wasted <= self.limits.min_wasted_service_units
            or self.last_success > self.last_failure  # the owner has mended it
        ):
            return None
        advice = "Read the output of one of them, and try a single job before you submit more."
        request, _, limits = self._more()
        if any(request):
            advice += f" For those that hit a limit, ask for {in_words(request)}."
        how = ", ".join(
            f"{count:,} {_WORDS[state]}" for state, count in self.failures.most_common()
        )
        return Verdict(
            f"{count_text(failed, 'job')} failed, which is {failed / (failed + self.completed):.0%}"
            f" of those that ran to an end: {how}. They cost {amount_text(self.wasted)} service"
            " units.",
            " ".join((advice, *limits)),
            request if any(request) else None,
            causes=("cpus", "gpus", "time", "memory"),  # the figures of failing jobs mislead
            blamed=self.blamed,
        )

    def _more(self) -> Fit:
        """Of what the jobs ran out of, unless the latest already asks for that much."""
        past = self.policy.past
        if not (job := past.latest):
            return Fit(Request())
        memory = (
            self.failures["out_of_memory"] and job.memory and past.memory_to_ask(job.nodes or 1)
        )
        time = self.failures["timeout"] and past.time_to_ask()
        wanted = Request(
            memory=memory if memory and memory > (job.memory or 0) else None,
            time_limit=time if time > (job.time_limit or 0) else None,
        )
        return past.fitted(job, wanted, self.policy.ceilings)


RULE = Rule(
    "repeated_failures", RepeatedFailures(), finished=_Failures, heading="repeated failures"
)
