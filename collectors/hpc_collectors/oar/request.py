"""What a job asked for, from `wanted_resources`, its oarsub line and `message`."""

import re
from functools import lru_cache
from typing import NamedTuple

# -l "{type = 'default'}/host=1/gpu=2+{...}/core=4,walltime=2:0:0" once for each moldable choice
_CHOICE = re.compile(r'-l "(.*?),walltime=(\d{1,9}):(\d\d?):(\d\d?)"(?= -l "| ?$)', re.ASCII | re.S)
_OPTION = re.compile(r" (?:-l ?|--resource[ =])((?:\{[^{}]*\}|\S)+)")
_WALLTIME = re.compile(r"walltime=(\d{1,9})(?::(\d{1,9}))?(?::(\d{1,9}))?", re.ASCII)
_FILTER = re.compile(r"\{[^{}]*\}")
_GROUP = re.compile(r"(?:\{[^{}]*\}|[^+])+")
_OTHER_TYPE = re.compile(r"\btype *= *['\"]?(?!default\b)\w", re.IGNORECASE)
_LEVEL = re.compile(r"(?:^|/)(\w+)=(-?\w+)", re.ASCII)
NODE_LEVELS = ("host", "network_address", "nodes")
RESOURCE_LEVELS = ("resource_id", "core")
_MAX_COUNT = 1 << 31
_LEVELS = r"(?:\{[^{}]+\})?/?\w+=\w+(?:/\w+=\w+)*"
_GROUPS = re.compile(rf"(?:{_LEVELS}(?:\+{_LEVELS})*)?", re.ASCII)
# What the stock admission rules make of each group's filter.
_DEFAULT_TYPE = re.compile(r"\{(?:\(([^{}]*)\) AND )?type = 'default'\}/")
_PROPERTY = re.compile(r"'[^']*'|\b([a-z_]\w*)", re.ASCII)
_SQL_WORDS = {"", "and", "or", "not", "is", "null", "in", "like", "between"}
_STOCK_PROPERTIES = {"besteffort", "desktop_computing", "drain"}  # which admission rules add

# OAR 2 writes W=h:m:s; OAR 3 writes seconds, or leaves W out.
_SUMMARY = re.compile(r"R=(\d{1,9}),(?:W=(?:(\d{1,9}):(\d\d?):)?(\d{1,9}),)?J=", re.ASCII)
_KARMA = re.compile(r"(-?\d{1,9}(?:\.\d+)?(?:e-\d+)?)(?:,[^()]*)?\)\s*", re.ASCII)


class Shape(NamedTuple):
    """None where the request leaves the number open."""

    cores: int | None = None
    nodes: int | None = None
    gpus: int | None = None


def read_request(wanted: str, walltime: int | None, gpu_property: str) -> tuple[Shape, int | None]:
    """The shape and time limit of the choice that has `walltime`, or else of the first."""
    if wanted.count('-l "') == 1 and walltime:
        return read_shape(wanted[4 : wanted.rfind(",")], gpu_property), walltime
    choices = [(groups, _seconds(*clock)) for groups, *clock in _CHOICE.findall(wanted)]
    if not choices:
        return Shape(), walltime
    groups, limit = next((choice for choice in choices if choice[1] == walltime), choices[0])
    return read_shape(groups, gpu_property), walltime or limit


def read_oarsub_line(line: str, gpu_property: str) -> tuple[Shape, int | None]:
    """The same from the first -l that the user typed, which is all that OAR 3 tells."""
    option = _OPTION.search(line)
    if not option:
        return Shape(), None
    walltime = _WALLTIME.search(option[1])
    limit = _seconds(*walltime.groups("0")) if walltime else None
    return read_shape(_WALLTIME.sub("", option[1]), gpu_property), limit


def read_choices(wanted: str, walltime: int | None, line: str) -> tuple[str, ...]:
    """Each -l that has `walltime`, without it, as oarsub takes it; none unless all can be read."""
    if wanted:
        return _choices_wanted(wanted, walltime)
    typed = [_WALLTIME.sub("", option).strip(",;") for option in _OPTION.findall(line)]
    return tuple(typed) if len(typed) == 1 and _is_request(typed[0]) else ()


@lru_cache(maxsize=1024)
def _choices_wanted(wanted: str, walltime: int | None) -> tuple[str, ...]:
    found = dict.fromkeys(
        _DEFAULT_TYPE.sub(lambda match: f"{{{match[1]}}}/" if match[1] else "", groups)
        for groups, *clock in _CHOICE.findall(wanted)
        if walltime in (None, _seconds(*clock))
    )
    return tuple(found) if all(map(_is_request, found)) else ()


def _is_request(groups: str) -> bool:
    return groups.isprintable() and bool(_GROUPS.fullmatch(groups))


def _seconds(hours: str, minutes: str, seconds: str) -> int:
    return int(hours) * 3600 + int(minutes) * 60 + int(seconds)


@lru_cache(maxsize=1024)
def read_shape(groups: str, gpu_property: str) -> Shape:
    of_cores, with_gpus = [], []
    for group in _GROUP.findall(groups) or [""]:
        levels = _LEVEL.findall(_FILTER.sub("", group))
        if not asks_for_other_types(group):
            of_cores.append(levels)
        if gpu_property in dict(levels):
            with_gpus.append(levels)
    return Shape(
        cores=_total(of_cores, RESOURCE_LEVELS),
        nodes=_total(of_cores, NODE_LEVELS),
        gpus=_total(with_gpus, (gpu_property,)) if with_gpus else None,
    )


@lru_cache(maxsize=1024)
def asks_for_other_types(request: str) -> bool:
    """Whether it names resources that are no cores, such as disks, subnets or licences."""
    return bool(_OTHER_TYPE.search(request))


def named_properties(condition: str) -> tuple[str, ...]:
    """The properties by which the user's own filter picks resources."""
    return tuple(sorted(set(_PROPERTY.findall(condition.lower())) - _SQL_WORDS - _STOCK_PROPERTIES))


def takes_whole_nodes(wanted: str) -> bool:
    """Whether it asks for nodes and nothing else, with no filter that might leave cores out."""
    level, _, count = " ".join(_choices_wanted(wanted, None)).partition("=")
    return level in NODE_LEVELS and count.isdecimal()


def _total(groups: list[list[tuple[str, str]]], names: tuple[str, ...]) -> int | None:
    """Groups add up, and the levels of a group multiply, down to the one that is named."""
    total = 0
    for group in groups:
        product = 1
        for name, count in group:
            if not count.isdecimal() or len(count) > 9:  # ALL or BEST
                return None
            product *= int(count)
            if name in names:
                break
        else:
            return None
        total += product
    return total if total < _MAX_COUNT else None


def is_summary(message: str) -> bool:
    return bool(_SUMMARY.match(message))


def read_summary(message: str) -> tuple[int, int | None] | None:
    """Resources and time limit from `R=4,W=2:0:0,J=B,...`; None if the message is prose."""
    match = _SUMMARY.match(message)
    if not match:
        return None
    resources, hours, minutes, seconds = match.groups("0")
    return int(resources), _seconds(hours, minutes, seconds) or None


def read_karma(message: str, name: str, project: str) -> float | None:
    if "Karma" in name or "Karma" in project:  # the message quotes both without escaping them
        message = message.replace(f",N={name}", "", 1).replace(f",P={project}", "", 1)
    _, found, rest = message.rpartition(" (Karma=")
    match = found and _KARMA.fullmatch(rest)
    return float(match[1]) if match else None
