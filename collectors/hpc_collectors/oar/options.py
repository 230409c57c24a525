"""How to ask oarsub for what a job should have had.

Each -l is a whole request, and a second one only gives OAR a choice between the two. So advice
restates the -l that the job ran with, and replaces all that it had.
"""

import math
import re
import shlex
from functools import lru_cache

import msgspec

from hpc_collectors.oar.entry import Entry
from hpc_collectors.oar.request import (
    NODE_LEVELS,
    RESOURCE_LEVELS,
    named_properties,
    read_choices,
    read_shape,
)
from hpc_collectors.records import Edit, Job, Request
from hpc_collectors.units import clock_text

_IN_SCRIPT = re.compile(r"#OAR\s+(-l|--resource)")
_ONE_GROUP = re.compile(r"(?:\{([^{}]*)\})?/?(\w+=\d{1,9}(?:/\w+=\d{1,9})*)", re.ASCII)


class _Form(msgspec.Struct, array_like=True, frozen=True):
    """A job's `request_form`."""

    choices: tuple[str, ...]  # each -l that it may have run with, less the walltime
    typed: bool  # no line of a script has an -l
    gpu_property: str
    constrained: tuple[str, ...]  # the properties that its -p names
    fits_without_gpus: bool = False


def request_form(entry: Entry, gpu_property: str) -> str:
    line = entry.initial_request or ""  # which OAR 2 shows to the job's owner alone
    is_interactive = (entry.jobType or entry.type) == "INTERACTIVE"
    choices = read_choices(entry.wanted_resources or "", entry.walltime, line)
    typed = not _IN_SCRIPT.search(line) if line else is_interactive
    return _encoded(choices, typed, gpu_property, entry.properties or "")


@lru_cache(maxsize=1024)  # jobs share the strings
def fitting_without_gpus(form: str) -> str:
    """The form of a job for which the cluster has enough cores that are tied to no GPU."""
    changed = msgspec.structs.replace(_decoded(form), fits_without_gpus=True)
    return msgspec.json.encode(changed).decode()


def request_options(job: Job, request: Request) -> str | None:
    edit = _edit(job, request)
    return edit.add if edit and edit.add.startswith("-l") and "-p" not in edit.remove else None


def request_edit(job: Job, request: Request) -> Edit | None:
    return None if request_options(job, request) else _edit(job, request)


def _edit(job: Job, request: Request) -> Edit | None:
    limit = request.time_limit or job.time_limit
    if not (job.request_form and limit) or request._replace(memory=None) == Request():
        return None
    form = _decoded(job.request_form)
    groups = _choice_that_ran(job, form)
    if groups and (request.cpus or request.nodes or request.gpus is not None):
        groups = _reshaped(groups, job, request, form)
    if groups is None:
        return None
    value = f"{groups},walltime={clock_text(limit)}".removeprefix(",")
    remove = ["-l", "--resource"]
    if request.gpus == 0 and form.constrained:
        remove += ["-p", "--property"]
    # In a script, oarsub would take quotes for a part of the request.
    return Edit(tuple(remove), f"-l {shlex.quote(value)}" if form.typed else f"#OAR -l {value}")


def _choice_that_ran(job: Job, form: _Form) -> str | None:
    """OAR does not say which; the runs prove nothing of the others."""
    held = (job.cpus, job.nodes, sum(count for _, count in job.gpus))
    fitting = [
        groups
        for groups in form.choices
        if not form.choices[1:]
        or all(
            a in (None, b) for a, b in zip(read_shape(groups, form.gpu_property), held, strict=True)
        )
    ]
    return fitting[0] if len(fitting) == 1 else None


def _reshaped(groups: str, job: Job, request: Request, form: _Form) -> str | None:
    """None unless it is plain which figure to change."""
    if not (match := _ONE_GROUP.fullmatch(groups)) or "deploy" in job.kinds:
        return None
    where, gpu = match[1] or "", form.gpu_property
    levels = {name: int(count) for name, count in re.findall(r"(\w+)=(\d+)", match[2])}
    constrained = {*named_properties(where), *form.constrained}
    if request.gpus:
        if request.cpus or request.nodes or not _set_gpus(levels, gpu, request.gpus):
            return None
        if gpu not in constrained:  # OAR would take all cores without a GPU for one
            where = f"({where}) AND {gpu} IS NOT NULL".removeprefix("() AND ")
    else:
        cpus, nodes = request.cpus or job.cpus, request.nodes or job.nodes
        if request.gpus == 0:
            if not form.fits_without_gpus or any(gpu not in name for name in constrained):
                return None
            where = f"{gpu} IS NULL"
        elif job.gpus:  # other cores may have other GPUs
            return None
        is_plain = levels.keys() <= {*NODE_LEVELS, *RESOURCE_LEVELS, gpu}
        if not (is_plain and cpus and nodes) or cpus % nodes or job.resources != job.cpus:
            return None
        # Every site has these two levels, while `host` and `core` are its own to define.
        levels = {"network_address": nodes, "resource_id": cpus // nodes}
    spelt = "/".join(f"{name}={count}" for name, count in levels.items())
    return f"{{{where}}}/{spelt}" if where else spelt


def _set_gpus(levels: dict[str, int], gpu: str, total: int) -> bool:
    """Whether so many can be dealt evenly to the levels above them, such as nodes."""
    if list(levels)[-1] in NODE_LEVELS:
        levels.setdefault(gpu, 0)
    if gpu not in levels:
        return False
    above = math.prod(list(levels.values())[: list(levels).index(gpu)])
    levels[gpu], rest = divmod(total, above or total + 1)
    return not rest


@lru_cache(maxsize=1024)  # jobs share the strings
def _encoded(choices: tuple[str, ...], typed: bool, gpu_property: str, properties: str) -> str:
    form = _Form(choices, typed, gpu_property, named_properties(properties))
    return msgspec.json.encode(form).decode()


def _decoded(form: str) -> _Form:
    return msgspec.json.decode(form, type=_Form)
