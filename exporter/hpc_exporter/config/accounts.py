"""A cluster's `accounts:` section: the tree, who leads each account, and what it is granted."""

import sys
from collections.abc import Iterator, Mapping
from datetime import date, datetime
from itertools import pairwise
from typing import Annotated

from msgspec import Meta, field

from hpc_exporter.config.section import Name, Section

ROOT = "root"
RESOURCES = ("service_units", "cpu_hours", "gpu_hours")

_Grant = Annotated[float, Meta(gt=0, le=sys.float_info.max)]


class Day(date):
    @classmethod
    def parse(cls, value: object) -> "Day":
        try:
            day = datetime.strptime(str(value), "%Y-%m-%d")
        except ValueError:
            raise ValueError(f"expected a date as YYYY-MM-DD, got {value!r:.60}") from None
        if not 2000 <= day.year < 2200:
            raise ValueError(f"expected a year from 2000 to 2199, got {day.year}")
        return cls(day.year, day.month, day.day)


class Allocation(Section, frozen=True, kw_only=True):
    service_units: _Grant | None = None
    cpu_hours: _Grant | None = None
    gpu_hours: _Grant | None = None
    first: Day = field(name="from")
    last: Day = field(name="until")

    def __post_init__(self) -> None:
        if not any(self.grants()):
            raise ValueError(f"expected one of {', '.join(RESOURCES)}")
        if self.first > self.last:
            raise ValueError(f"`from` is {self.first}, which is after `until`, {self.last}")

    def grants(self) -> Iterator[tuple[str, float]]:
        return ((name, amount) for name in RESOURCES if (amount := getattr(self, name)))


class Account(Section, frozen=True):
    parent: Name | None = None
    leads: tuple[Name, ...] = ()
    allocations: tuple[Allocation, ...] = ()

    def __post_init__(self) -> None:
        for resource in RESOURCES:
            periods = sorted((a.first, a.last) for a in self.allocations if getattr(a, resource))
            for (first, last), (next_first, _) in pairwise(periods):
                if next_first <= last:
                    raise ValueError(
                        f"the allocations of {resource} from {first} and from {next_first}"
                        " overlap; the day of `until` is part of a period"
                    )


def check_tree(accounts: Mapping[str, Account]) -> None:
    if ROOT in accounts and accounts[ROOT].parent:
        raise ValueError(f"`accounts`: {ROOT} stands above all others, and has no parent")
    for name in accounts:
        path = [name]
        while path[-1] in accounts and (parent := accounts[path[-1]].parent):
            if parent in path:
                loop = " -> ".join([*path[path.index(parent) :], parent])
                raise ValueError(f"`accounts`: the parents make a loop: {loop}")
            path.append(parent)
