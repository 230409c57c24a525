"""Finds the rules of `qconf -srqs` that are sure to hold for a job, wherever it runs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from hpc_collectors.gridengine.site import attributes, joined

_RULE = re.compile(r"^\s*limit\s+(.*?)\s*\bto\s+(.*)", re.MULTILINE)
_FILTER = re.compile(r"(name|users|projects|pes|queues|hosts)\s+(\{.*?\}|[^\s,]+(?:,\s*[^\s,]+)*)")
_PLAIN_PATTERN = re.compile(r"!?[\w.*?-]+")


class Subject(NamedTuple):
    """What rules select a job by. It has one value of each list, but which is not known yet."""

    users: Sequence[str]
    projects: Sequence[str]
    pes: Sequence[str]
    queues: Sequence[str]
    one_host: bool
    one_slot: bool


class Rule(NamedTuple):
    name: str  # as qquota gives it: `per_user/2`
    limits: Mapping[str, str]  # by resource
    has_one_count: bool  # for a user in a project; not one for each queue, host or environment


def rules_for(subject: Subject, shown: str) -> Iterator[Rule]:
    """Of each set, only the first rule that matches counts."""
    for text in re.split(r"(?m)^\{", joined(shown))[1:]:
        heading = attributes(re.sub(r"(?m)^[ \t]+", "", text))
        if heading.get("enabled", "").upper() != "TRUE":
            continue
        for number, (selection, limits) in enumerate(_RULE.findall(text), 1):
            filters = dict(_FILTER.findall(selection))
            name = f"{heading.get('name')}/{filters.pop('name', number)}"
            verdicts = {_selects(kind, value, subject) for kind, value in filters.items()}
            if False in verdicts:
                continue
            if None not in verdicts:
                amounts = dict(re.findall(r"([\w.-]+)=([^,\s]+)", limits))
                yield Rule(name, amounts, filters.keys() <= {"users", "projects"})
            break


def _selects(kind: str, text: str, subject: Subject) -> bool | None:
    """None if that depends on where the job runs, or on the members of a list."""
    is_for_each = text.startswith("{")
    patterns = text.strip("{}").replace(",", " ").split()
    if kind == "hosts":
        return True if patterns == ["*"] and (subject.one_host or not is_for_each) else None
    names: Sequence[str] = getattr(subject, kind)
    if not all(map(_PLAIN_PATTERN.fullmatch, patterns)):
        return None
    wanted = [each for each in patterns if not each.startswith("!")]
    barred = [each[1:] for each in patterns if each.startswith("!")]
    if not wanted:
        return None
    verdicts = {_is_among(name, wanted) and not _is_among(name, barred) for name in names}
    # A parallel job may be spread over queues that each have a count of their own.
    may_spread = kind == "queues" and is_for_each and len(names) > 1 and not subject.one_slot
    return False if True not in verdicts else None if False in verdicts or may_spread else True


def _is_among(name: str, patterns: Sequence[str]) -> bool:
    return any(fnmatchcase(name, pattern) for pattern in patterns)
