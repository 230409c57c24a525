"""What a job asks for or holds, in each of the ways that PBS and Torque write it."""

import re
from functools import lru_cache
from sys import intern

from hpc_collectors.pbs import values
from hpc_collectors.pbs.attributes import Attributes
from hpc_collectors.records import WAITING_STATES, Job, untyped_gpus

_NODE_OPTION = re.compile(r":(ppn|gpus)=(\d+)")
_PERCENT = r"\d{1,9}(?:\.\d{1,9})?"
_SUMMED_PERCENT = re.compile(rf"({_PERCENT}) ?%?", re.ASCII)
_PERCENT_OF_ONE_GPU = re.compile(rf"gpu\d+:({_PERCENT}) ?%", re.ASCII)


def read_resources(record: Job, job: Attributes) -> None:
    get = job.get
    if cpus := get("Resource_List.ncpus"):
        record.cpus = values.count(cpus)
    if nodes := get("Resource_List.nodect"):
        record.nodes = values.count(nodes)
    if gpus := get("Resource_List.ngpus"):
        record.gpus = untyped_gpus(values.count(gpus))
    # A requeued job may still name the hosts of its last run.
    hosts = get("exec_host", "") if record.state not in WAITING_STATES else ""
    if "Resource_List.select" not in job:
        _torque_resources(record, job, hosts)
    if hosts:
        names = (intern(chunk.partition("/")[0]) for chunk in hosts.split("+"))
        record.hosts = tuple(dict.fromkeys(names))
        record.nodes = len(record.hosts)
    if record.memory is None:
        if memory := get("Resource_List.mem"):
            record.memory = values.size(memory)
        elif (each := get("Resource_List.pmem")) and record.cpus:
            record.memory = values.size(each) * record.cpus


def busy_gpus(text: str, gpus: int) -> float | None:
    """How many of a job's GPUs were busy on average; None unless the text can mean that.

    It is a percentage summed over the GPUs, or DCGM's `n1:(gpu0:80%+gpu1:60%)` for all of them.
    """
    if match := _SUMMED_PERCENT.fullmatch(text):
        percent = float(match[1])
    elif len(each := _PERCENT_OF_ONE_GPU.findall(text)) == gpus:
        percent = sum(map(float, each))
    else:
        return None
    return percent / 100 if percent <= 100 * gpus else None


def _torque_resources(record: Job, job: Attributes, hosts: str) -> None:
    """Torque leaves ncpus out, or says 1 beside `nodes=1:ppn=16`."""
    if request := job.get("Resource_List.nodes"):
        record.nodes, cpus, gpus = _node_request(request)
        record.cpus = max(cpus, record.cpus or 0)
        record.gpus = untyped_gpus(gpus) or record.gpus
    if processes := job.get("Resource_List.procs"):
        record.cpus = values.count(processes) + (record.cpus or 0 if request else 0)
    if "req_information.task_count.0" in job:
        _task_request(record, job)
    if hosts and "stime" not in job:
        record.cpus = sum(values.slots(chunk.rpartition("/")[2]) for chunk in hosts.split("+"))
        if devices := job.get("exec_gpus"):
            used = sum(values.slots(chunk.rpartition("/")[2]) for chunk in devices.split("+"))
            record.gpus = untyped_gpus(used)


def _task_request(record: Job, job: Attributes) -> None:
    """Each `qsub -L` is a numbered group of like tasks, whose amounts are those of one task."""
    cpus = memory = gpus = group = 0
    takes_all_cpus, names_all_memory = False, True
    while count := job.get(f"req_information.task_count.{group}"):
        tasks = values.count(count)
        processors = job.get(f"req_information.lprocs.{group}", "1")
        if processors == "all":  # as many as the nodes that it will get have
            takes_all_cpus = True
        else:
            cpus += tasks * values.count(processors)
        if each := job.get(f"req_information.memory.{group}"):
            memory += tasks * values.size(each)
        else:
            names_all_memory = False
        gpus += tasks * values.count(job.get(f"req_information.gpus.{group}", "0"))
        group += 1
    if group:
        record.cpus = None if takes_all_cpus else cpus
        record.memory = memory if names_all_memory else None
        record.gpus = untyped_gpus(gpus)


@lru_cache(maxsize=1024)
def _node_request(text: str) -> tuple[int, int, int]:
    """Nodes, CPUs and GPUs in `2:ppn=8:gpus=1+bignode:ppn=4`."""
    nodes = cpus = gpus = 0
    for part in text.partition("#")[0].split("+"):
        first = part.partition(":")[0]
        count = values.count(first) if first.isdecimal() else 1
        options = dict(_NODE_OPTION.findall(":" + part))
        nodes += count
        cpus += count * values.count(options.get("ppn", "1"))
        gpus += count * values.count(options.get("gpus", "0"))
    return nodes, cpus, gpus
