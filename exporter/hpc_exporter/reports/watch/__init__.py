"""Follows one job with live bars for CPU, memory, GPUs and time, until it ends.

While the job is queued it says why, and it waits while the scheduler is down. It ends with a
summary and what to ask for next time, at once for a job that has finished. Piped, it prints a
line per poll.

  hpc-exporter watch 1234
  hpc-exporter watch 1234_7 --interval 2m
"""

from dataclasses import dataclass

from hpc_exporter.config.values import Period
from hpc_exporter.reports.query import OneJobQuery, option


def _interval(text: str) -> float:
    try:
        return Period.parse(f"{text}s" if text[-1:].isdecimal() else text)
    except ValueError:
        raise ValueError(
            f"expected a time above zero, such as 30, 30s or 10m, got {text!r}"
        ) from None


@dataclass(frozen=True, kw_only=True)
class Query(OneJobQuery):
    interval: float = option(
        60, "between polls, such as 30 (seconds) or 10m; default 60s", "TIME", _interval
    )
