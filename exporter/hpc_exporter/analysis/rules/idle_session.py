"""An interactive job in which nothing happens."""

from collections.abc import Sequence

from hpc_collectors.records import Job
from hpc_exporter.analysis.efficiency import (
    busy_cpus,
    elapsed_at_sample,
    gpu_idle_for,
    hours_at_limit,
    is_gpu_job,
    judged_cpus,
    units_per_hour,
)
from hpc_exporter.analysis.rules.rule import Policy, Rule, Verdict
from hpc_exporter.config.waste import IdleSession
from hpc_exporter.render.text import amount_text, count_text, duration_text


def _judge(tasks: Sequence[Job], limits: IdleSession, policy: Policy) -> Verdict | None:
    job = tasks[0]  # no scheduler has interactive arrays
    if not job.interactive:
        return None
    busy, cpus, elapsed = busy_cpus(job), judged_cpus(job), elapsed_at_sample(job) or 0
    if busy is None or not cpus or busy >= limits.busy_cpus_below or elapsed < limits.after:
        return None
    if is_gpu_job(job) and (gpu_idle_for(job) or 0) < max(1, limits.after):
        return None  # its work may be on the GPU
    units = (units_per_hour(job, policy.queues) or 0) * hours_at_limit(job)
    if units <= limits.min_wasted_service_units:
        return None
    outlook = "will cost {} service units at its limit" if job.time_limit else "has cost {} units"
    return Verdict(
        f"This interactive job has held {count_text(cpus, 'CPU')} for {duration_text(elapsed)},"
        f" and has kept {busy:.2f} busy on average. It {outlook.format(amount_text(units))}.",
        "End the session when you are not working in it, and start another when you are.",
        causes=("cpus", "gpus"),
    )


RULE = Rule(
    "idle_session",
    IdleSession(),
    running=_judge,
    heading="idle session",
    concerns=lambda job: job.interactive,
)
