"""Finished jobs whose time limits were far above what any of them needed."""

from dataclasses import dataclass

from hpc_collectors.records import Job, Request
from hpc_exporter.analysis.efficiency import units_per_hour
from hpc_exporter.analysis.rules.rule import Policy, Rule, Verdict
from hpc_exporter.analysis.sizing import AFTER_HITTING_A_LIMIT, HEADROOM, in_words, time_to_ask
from hpc_exporter.config.waste import ExcessTime
from hpc_exporter.render.text import amount_text, count_text, duration_text


@dataclass(slots=True)
class _Limits:
    limits: ExcessTime
    policy: Policy
    jobs: int = 0  # only a completed run shows how long the work takes
    limit_seconds: float = 0
    units_per_hour: float = 0
    units_at_limit: float = 0
    longest: int = 0
    needed: float = 0

    def add(self, job: Job) -> None:
        if job.elapsed is None:
            return
        self.longest = max(self.longest, job.elapsed)
        margin = AFTER_HITTING_A_LIMIT if job.state == "timeout" else HEADROOM
        self.needed = max(self.needed, job.elapsed * margin)
        if job.state == "completed" and job.time_limit and not job.interactive:
            per_hour = units_per_hour(job, self.policy.queues) or 0
            self.jobs += 1
            self.limit_seconds += job.time_limit
            self.units_per_hour += per_hour
            self.units_at_limit += per_hour * job.time_limit / 3600

    def verdict(self) -> Verdict | None:
        if self.jobs < self.limits.min_jobs:
            return None
        limit, enough = self.limit_seconds / self.jobs, time_to_ask(self.needed)
        excess = self.units_at_limit - self.units_per_hour * enough / 3600
        if (
            self.longest >= limit * self.limits.time_below
            or enough >= limit
            or excess <= self.limits.min_excess_service_units
        ):
            return None
        request = Request(time_limit=enough)
        return Verdict(
            f"{count_text(self.jobs, 'job')} completed with a limit of {duration_text(limit)} on"
            f" average, and the longest ran for {duration_text(self.longest)}"
            f" ({self.longest / limit:.0%}). The scheduler had to plan for"
            f" {amount_text(excess)} service units too many, so they may have waited longer.",
            f"Ask for {in_words(request)}.",
            request,
            causes=("time",),
        )


RULE = Rule("excess_time", ExcessTime(), finished=_Limits)
