"""The settings of a PBS server that make figures incomplete."""

from hpc_collectors.records import Advice, Job

NO_HISTORY = Advice(
    "job history is off, so ended jobs are not counted",
    'turn it on with: qmgr -c "set server job_history_enable = True"',
)
NO_TORQUE_HISTORY = Advice(
    "completed jobs are not kept, so ended jobs are not counted",
    'keep them with: qmgr -c "set server keep_completed = 3600"',
)
HIDDEN_JOBS = Advice(
    "query_other_jobs is off, so only operators and managers see other users' jobs",
    'run: qmgr -c "set server query_other_jobs = True", or add the user that runs qstat with: '
    'qmgr -c "set server operators += USER@HOST"',
)


def on_gpu_use(resource: str | None, jobs: list[Job]) -> list[Advice]:
    """For a `gpu_mean_attribute` that none of these active jobs has."""
    sampled = [job for job in jobs if job.gpus and job.cpu_used]
    if not (resource and sampled) or any(job.gpu_used is not None for job in sampled):
        return []
    problem = f"no running GPU job has a percentage in resources_used.{resource}"
    return [Advice(problem, "compare `gpu_mean_attribute` with `qstat -f` for such a job")]
