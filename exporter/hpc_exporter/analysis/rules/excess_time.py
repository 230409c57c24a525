"""Finished jobs whose time limits were far above what any of them needed."""

from dataclasses import dataclass, field

from hpc_collectors.records import Job, Request
from hpc_exporter.analysis.efficiency import units_per_hour
from hpc_exporter.analysis.endings import reason_of
from hpc_exporter.analysis.rules.rule import Blamed, Policy, Rule, Verdict
from hpc_exporter.analysis.sizing import in_words
from hpc_exporter.config.waste import ExcessTime
from hpc_exporter.render.text import amount_text, count_text, duration_text


@dataclass(slots=True)
class _Limits:
    limits: ExcessTime
    policy: Policy
    # Only a completed run shows how long the work takes.
    blamed: Blamed = field(default_factory=Blamed)
    limit_seconds: float = 0
    units_per_hour: float = 0
    units_at_limit: float = 0

    def add(self, job: Job) -> None:
        is_proof = reason_of(job) == "completed" and job.elapsed is not None and not job.interactive
        if is_proof and job.time_limit:
            per_hour = units_per_hour(job, self.policy.queues) or 0
            self.blamed.add(job)
            self.limit_seconds += job.time_limit
            self.units_per_hour += per_hour
            self.units_at_limit += per_hour * job.time_limit / 3600

    def verdict(self) -> Verdict | None:
        jobs, past = self.blamed.jobs, self.policy.past
        if jobs < self.limits.min_jobs or not past.latest:
            return None
        limit, enough = self.limit_seconds / jobs, past.time_to_ask()
        excess = self.units_at_limit - self.units_per_hour * enough / 3600
        if (
            past.longest >= limit * self.limits.time_below
            or enough >= min(limit, past.latest.time_limit or limit)
            or excess <= self.limits.min_excess_service_units
        ):
            return None
        request = Request(time_limit=enough)
        return Verdict(
            f"{count_text(jobs, 'job')} completed with a limit of {duration_text(limit)} on"
            f" average, and the longest ran for {duration_text(past.longest)}"
            f" ({past.longest / limit:.0%}). The scheduler had to plan for"
            f" {amount_text(excess)} service units too many, so they may have waited longer.",
            f"Ask for {in_words(request)}.",
            request,
            causes=("time",),
            blamed=self.blamed,
        )


RULE = Rule("excess_time", ExcessTime(), finished=_Limits, heading="time limit far too long")
