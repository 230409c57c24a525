"""A running job that has never used its GPUs, or has stopped using them."""

from collections.abc import Sequence

from hpc_collectors.records import Job, Request
from hpc_exporter.analysis.efficiency import elapsed_at_sample, gpu_count, gpu_idle_for
from hpc_exporter.analysis.rules.rule import Policy, Rule, Verdict
from hpc_exporter.config.waste import IdleGpu
from hpc_exporter.render.text import amount_text, count_text, duration_text


def _judge(tasks: Sequence[Job], limits: IdleGpu, policy: Policy) -> Verdict | None:
    if not tasks[0].gpus:
        return None
    idle = [(task, time) for task in tasks if (time := gpu_idle_for(task)) and time >= limits.after]
    if not idle:
        return None
    gpus = count_text(gpu_count(idle[0][0]), "GPU")
    since = duration_text(min(time for _, time in idle))
    hours = sum(gpu_count(task) * time for task, time in idle) / 3600
    who = "It" if len(tasks) == 1 else f"Each of {len(idle):,} of its {len(tasks):,} running tasks"
    request = None
    if len(idle) == len(tasks) and all(
        time >= (elapsed_at_sample(task) or 0) for task, time in idle
    ):
        figures = f"{who} has held {gpus} for {since}, and no use was ever seen."
        advice = "Check that the program finds the GPUs. If it needs none, ask for none."
        request = Request(gpus=0)
    else:
        figures = f"{who} has left its {gpus} idle for the last {since}."
        advice = (
            "Check whether it is stuck, and cancel it if so."
            " Run work that needs no GPU as a job of its own, without one."
        )
    figures += f" That is {amount_text(hours)} GPU hours."
    return Verdict(figures, advice, request, causes=("gpus",))


RULE = Rule(
    "idle_gpu", IdleGpu(), running=_judge, heading="idle GPUs", concerns=lambda job: job.gpus
)
