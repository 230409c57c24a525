"""Slurm's short form for a list of nodes, such as `gpu1,rack[1-2]n[01-03,07]`."""

import re
from functools import lru_cache
from itertools import product
from sys import intern

from hpc_collectors.slurm.values import NO_VALUE

_MAX_HOSTS = 1 << 20
_PATTERN = re.compile(r"(?:[^,\[\]]|\[[^\[\]]*\])+")
_BRACKETS = re.compile(r"\[([^\]]*)\]")
_RANGE = re.compile(r"(\d{1,18})(?:-(\d{1,18}))?", re.ASCII)


@lru_cache(maxsize=8192)
def parse_hosts(text: str) -> tuple[str, ...]:
    return expand_hosts(text, _MAX_HOSTS)


def expand_hosts(text: str, most: int) -> tuple[str, ...]:
    """Keeps nothing, and so is for text that anybody may send."""
    if text in NO_VALUE or text == "None assigned":
        return ()
    patterns = _PATTERN.findall(text)
    if ",".join(patterns) != text:
        raise ValueError(f"{text[:80]!r} is not a list of nodes")
    hosts: list[str] = []
    for pattern in patterns:
        parts = _BRACKETS.split(pattern)  # every second one stood in brackets
        choices, count = [], 1
        for place, part in enumerate(parts):
            choices.append(_numbers(part, most) if place % 2 else [part])
            _check_size(len(hosts) + (count := count * len(choices[-1])), most)
        hosts += (intern("".join(choice)) for choice in product(*choices))
    return tuple(hosts)


def _numbers(ranges: str, most: int) -> list[str]:
    numbers: list[str] = []
    for part in ranges.split(","):
        match = _RANGE.fullmatch(part)
        if not match:
            raise ValueError(f"{part[:80]!r} is not a range of nodes")
        first, last = match[1], match[2] or match[1]
        span = range(int(first), int(last) + 1)
        _check_size(len(numbers) + len(span), most)
        numbers += (str(number).zfill(len(first)) for number in span)
    return numbers


def _check_size(count: int, most: int) -> None:
    if count > most:
        raise ValueError(f"a list of more than {most:,} nodes")
