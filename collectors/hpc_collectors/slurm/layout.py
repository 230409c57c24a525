"""How nodes are built, without which a job's own row would mislead."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from hpc_collectors import streams
from hpc_collectors.records import Job
from hpc_collectors.slurm.resources import MIB

_NODE_NAME = re.compile(r"NodeName=(\S+)")
_NODE_FIGURE = re.compile(
    r" (CPUEfctv|CPUTot|CoreSpecCount|ThreadsPerCore|MemSpecLimit)=(\d{1,12})"
)
_CPU_LIST = re.compile(r" CPUSpecList=([\d,-]+)")


class Shape(NamedTuple):
    """A node as the jobs on it see it."""

    cpus: int  # that jobs can have
    cpus_per_core: int


class Specialised(NamedTuple):
    """The part of a node that is kept for the system."""

    cpus: int = 0
    memory: int = 0


def parse_specialised(chunks: Iterable[bytes]) -> dict[str, Specialised]:
    """From `scontrol -o show node`, since sinfo counts these cores and this memory as idle."""
    nodes = {}
    for line in streams.lines(chunks):
        if "Spec" in line and (name := _NODE_NAME.match(line)):
            # Free text comes last, so the first of a repeated key is Slurm's own.
            found = {key: int(value) for key, value in reversed(_NODE_FIGURE.findall(line))}
            if "CPUEfctv" in found:  # from 22.05
                cpus = found.get("CPUTot", 0) - found["CPUEfctv"]
            elif listed := _CPU_LIST.search(line):
                cpus = count_ids(listed[1])
            else:
                cpus = found.get("CoreSpecCount", 0) * found.get("ThreadsPerCore", 1)
            nodes[name[1]] = Specialised(max(0, cpus), found.get("MemSpecLimit", 0) * MIB)
    return nodes


def count_ids(ranges: str) -> int:
    """How many cores or CPUs `0-3,8` names."""
    pairs = re.findall(r"(\d{1,9})(?:-(\d{1,9}))?", ranges)
    return sum(int(last or first) - int(first) + 1 for first, last in pairs)


def fit_to_nodes(job: Job, shapes: Mapping[str, Shape]) -> None:
    """Settles `whole_nodes`, and `usable_cpus`, in which the parsers leave the job's request.

    A job gets whole cores, so it is judged by its request, but by no less than one CPU a core.
    """
    cpus, asked = job.cpus or 0, job.usable_cpus
    nodes = [shapes[host] for host in job.hosts if host in shapes]
    if nodes and len(nodes) == len(job.hosts):
        job.whole_nodes = cpus >= sum(node.cpus for node in nodes)
        if asked:
            cores = math.ceil(cpus * sum(1 / node.cpus_per_core for node in nodes) / len(nodes))
            job.usable_cpus = max(asked, cores) if cores < cpus else None
    elif asked and cpus > 2 * asked:  # more than the usual two threads can explain
        job.usable_cpus = None
