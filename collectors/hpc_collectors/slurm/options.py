"""The options of sbatch that ask for what a job should have had."""

import math
from collections.abc import Iterator

from hpc_collectors.records import Job, Request
from hpc_collectors.slurm.resources import MIB


def request_options(job: Job, request: Request) -> str | None:
    nodes = request.nodes or job.nodes
    cpus = request.cpus or job.usable_cpus or job.cpus
    if not nodes or not cpus:
        return None
    options = []
    if request.nodes or cpus < nodes:
        nodes = min(nodes, cpus)
        options.append(f"--nodes={nodes}")
    if request.cpus:
        options += _cpu_options(job, request.cpus, nodes)
    if request.memory and nodes == 1:
        options.append(f"--mem={math.ceil(request.memory / MIB)}M")
    elif request.memory:  # --mem is for each node, however few of the tasks land there
        held = request.cpus or job.cpus or cpus
        options.append(f"--mem-per-cpu={math.ceil(request.memory / MIB / held)}M")
    if request.gpus is not None:
        options.append(_gpu_option(job, request.gpus))
    if request.time_limit:
        days, minutes = divmod(math.ceil(request.time_limit / 60), 24 * 60)
        clock = f"{minutes // 60:02}:{minutes % 60:02}:00"
        options.append(f"--time={days}-{clock}" if days else f"--time={clock}")
    return " ".join(options) or None


def _cpu_options(job: Job, cpus: int, nodes: int) -> Iterator[str]:
    """Keeps the job's tasks while each can have a CPU. Both are named, since they multiply."""
    tasks = job.tasks or (1 if nodes == 1 else cpus)
    tasks = max(nodes, min(tasks, cpus))
    yield f"--ntasks={tasks}"
    yield f"--cpus-per-task={math.ceil(cpus / tasks)}"


def _gpu_option(job: Job, gpus: int) -> str:
    if not gpus:
        return "--gres=none"
    kinds = [kind for kind, _ in job.gpus]
    return f"--gpus={kinds[0]}:{gpus}" if len(kinds) == 1 and kinds[0] else f"--gpus={gpus}"
