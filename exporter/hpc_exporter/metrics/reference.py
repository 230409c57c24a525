"""Prints docs/metrics.md."""

from itertools import groupby

from hpc_exporter.metrics.catalog import GROUPS
from hpc_exporter.metrics.family import Family
from hpc_exporter.metrics.health import BUILD_INFO, RELOADED

_INTRODUCTION = """\
# Metrics

<!-- Written by `make generate` from exporter/hpc_exporter/metrics/. -->

Every family also has the label `cluster`. `queue` is a partition on Slurm, and `account` is a
project on the other schedulers. A value that is not known is absent, never 0.
[How it counts](counting.md) defines the states and the counters.
"""


def reference() -> str:
    lines = [_INTRODUCTION]
    for title, groups in groupby(GROUPS, lambda group: group.title):
        lines += [f"## {title}\n", "| name | type | labels | meaning |", "|---|---|---|---|"]
        lines += [_row(family) for group in groups for family in group.families]
        lines.append("")
    return "\n".join([*lines[:-1], _row(BUILD_INFO), _row(RELOADED), ""])


def _row(family: Family) -> str:
    return f"| `{family.name}` | {family.kind} | {', '.join(family.labels)} | {family.help} |"


if __name__ == "__main__":
    print(reference(), end="")
