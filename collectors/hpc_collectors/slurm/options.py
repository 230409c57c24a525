"""How to ask sbatch for what a job should have had.

Slurm records totals, and not which options gave them. Most options exclude or multiply others, so
anything but more time comes as a line that replaces all those it could clash with.
"""

import math

from hpc_collectors.records import Edit, Job, Request
from hpc_collectors.slurm.resources import MIB
from hpc_collectors.slurm.why import words

_TIME = ("-t", "--time", "--time-min")
_SHAPE = ("-N", "--nodes", "-n", "--ntasks", "--ntasks-per-node", "-c", "--cpus-per-task")
_GPUS = ("-G", "--gpus", "--gres=gpu", "--gpus-per-node", "--gpus-per-task", "--gpus-per-socket")
_BY_GPUS = ("--ntasks-per-gpu", "--cpus-per-gpu")


def request_options(job: Job, request: Request) -> str | None:
    if not request.time_limit:
        return None
    clock = _clock(request.time_limit)
    # Slurm refuses a limit under the script's --time-min.
    is_cut = request.time_limit < (job.time_limit or 0)
    return f"--time={clock} --time-min={clock}" if is_cut else f"--time={clock}"


def request_edit(job: Job, request: Request) -> Edit | None:
    """Memory and GPUs may go by CPUs, nodes or each other, so to change one is to restate all."""
    # CPUs that came by --cpus-per-gpu look like hyper-threads that it did not ask for.
    had = job.cpus if job.gpus else job.usable_cpus or job.cpus
    nodes, cpus = request.nodes or job.nodes, request.cpus or had
    if not nodes or not cpus:
        return None
    nodes = min(nodes, cpus)
    reshapes = request.cpus or request.nodes or request.gpus is not None
    remove: list[str] = []
    add: list[str] = []
    if reshapes:
        remove += (*_SHAPE, *["--exclusive"] * job.whole_nodes)
        remove += ("-w", "--nodelist") if nodes < (job.nodes or 0) else ()
        add += _shape(job, cpus, nodes)
    if reshapes and job.gpus:
        gpus = _gpus(job, request.gpus)
        if 0 < sum(gpus.values()) < nodes:  # each node must get one
            return None
        remove += (*_GPUS, *_BY_GPUS)
        named = ",".join(f"{kind}:{count}".removeprefix(":") for kind, count in gpus.items())
        add += [f"--gpus={named}"] * bool(gpus)
    if memory := request.memory or (reshapes and job.memory):
        remove += ("--mem", "--mem-per-cpu", *["--mem-per-gpu"] * bool(job.gpus))
        if nodes == 1 or request.memory or request.cpus:
            add.append(f"--mem={math.ceil(memory / MIB / nodes)}M")
        else:  # the tasks keep theirs, however they are dealt to the nodes
            add.append(f"--mem-per-cpu={math.ceil(memory / MIB / (job.cpus or cpus))}M")
    if request.time_limit and (add or request.time_limit < (job.time_limit or 0)):
        remove += _TIME
        add.append(f"--time={_clock(request.time_limit)}")
    return Edit(tuple(remove), "#SBATCH " * (not job.interactive) + " ".join(add)) if add else None


def _shape(job: Job, cpus: int, nodes: int) -> list[str]:
    """Keeps the job's tasks while each can have a CPU."""
    tasks = job.tasks or (1 if nodes == 1 else cpus)
    tasks = max(nodes, min(tasks, cpus))
    return [f"--nodes={nodes}", f"--ntasks={tasks}", f"--cpus-per-task={cpus // tasks}"]


def _gpus(job: Job, wanted: int | None) -> dict[str, int]:
    """By type."""
    if wanted is None:
        return dict(job.gpus)
    return {job.gpus[0][0] if len(job.gpus) == 1 else "": wanted} if wanted else {}


def _clock(seconds: int) -> str:
    return words.clock(math.ceil(seconds / 60) * 60)
