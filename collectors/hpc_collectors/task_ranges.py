"""Tasks of an array as the schedulers write them: `7`, `7-20` or `7-20:2`."""

import re

TASK_RANGE = re.compile(r"(\d{1,9})(?:-(\d{1,9})(?::([1-9]\d{0,8}))?)?", re.ASCII)


def tasks_in(match: re.Match[str]) -> range:
    """Of a match of TASK_RANGE."""
    first, last, step = match.groups()
    return range(int(first), int(last or first) + 1, int(step or 1))
