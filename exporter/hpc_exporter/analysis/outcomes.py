"""The last day's runs as far as they tell of their nodes, and what the same users got elsewhere."""

from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from operator import attrgetter
from sys import intern
from typing import NamedTuple
from zlib import crc32

from msgspec import Struct

from hpc_collectors.records import Ending, Job
from hpc_exporter.analysis.endings import reason_of

_HOUR = 3600
_WIDEST = 16  # a run on more nodes says next to nothing of any one
_FAILURES = ("exit_code", "signal", "output_file", "launch_failed")
STOCK_NAMES = ("", "wrap", "sbatch", "STDIN", "bash", "sh", "python", "python3", "allocation")

_ended = attrgetter("ended")


class Outcome(Struct, frozen=True, order=True, gc=False):
    ended: int
    started: int
    submitted: int  # 0 if unknown
    queue: str
    user: str
    script: int  # stands for its name; 0 if that tells nothing of what it runs
    hosts: tuple[str, ...]
    has_failed: bool
    is_launched: bool  # False if it failed before anything of its user's was tried


class Peers(NamedTuple):
    """The runs that one is compared with."""

    queue: str
    user: str | None = None  # None for everybody's
    are_wide: bool = False  # only those on several nodes

    def among(self, runs: list[Outcome]) -> list[Outcome]:
        queue, user, are_wide = self
        return [
            run
            for run in runs
            if (user is None or run.user == user) and run.queue == queue
            if not are_wide or len(run.hosts) > 1
        ]


class Series:
    """Runs in the order of their ends."""

    __slots__ = ("failures", "runs")

    def __init__(self, runs: Iterable[Outcome] = ()) -> None:
        self.runs = list(runs)
        self.failures = [run for run in self.runs if run.has_failed]

    def add(self, run: Outcome) -> None:
        for runs in (self.runs, self.failures) if run.has_failed else (self.runs,):
            if runs and run < runs[-1]:
                insort(runs, run)
            else:
                runs.append(run)


class Outcomes:
    """What it holds depends on the runs and on `start`, not on the order in which they came."""

    def __init__(self, start: int) -> None:
        self.start = start
        self.by_node: dict[str, Series] = defaultdict(Series)
        self.by_peers: dict[Peers, Series] = defaultdict(Series)

    def add(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            if (run := _outcome(job)) and run.ended >= self.start:
                for host in run.hosts:
                    self.by_node[host].add(run)
                for peers in peers_of(run):
                    self.by_peers[peers].add(run)

    def forget_before(self, start: int) -> None:
        self.start = start
        for series in (*self.by_node.values(), *self.by_peers.values()):
            for runs in (series.runs, series.failures):
                del runs[: bisect_left(runs, start, key=_ended)]
        self.by_node = defaultdict(Series, {k: s for k, s in self.by_node.items() if s.runs})
        self.by_peers = defaultdict(Series, {k: s for k, s in self.by_peers.items() if s.runs})


def window_start(now: float) -> int:
    """Within the default `backfill`. It moves once an hour, so that verdicts stand still."""
    return int(now) // _HOUR * _HOUR - 23 * _HOUR


def peers_of(run: Outcome) -> tuple[Peers, ...]:
    return _peers(run.queue, run.user, len(run.hosts) > 1)


def count(runs: list[Outcome], start: float, end: float) -> int:
    return bisect_right(runs, end, key=_ended) - bisect_right(runs, start, key=_ended)


def between(runs: list[Outcome], start: int, end: int) -> list[Outcome]:
    return runs[bisect_right(runs, start, key=_ended) : bisect_right(runs, end, key=_ended)]


@lru_cache(maxsize=4096)
def _peers(queue: str, user: str, is_wide: bool) -> tuple[Peers, ...]:
    own_and_all = Peers(queue, user), Peers(queue)
    return (*own_and_all, Peers(queue, are_wide=True)) if is_wide else own_and_all


def _outcome(job: Job) -> Outcome | None:
    """None for a run that neither blames its nodes nor speaks for them."""
    if job.ended is None or not 0 < len(job.hosts) <= _WIDEST or job.provisional:
        return None
    reason = reason_of(job)
    has_failed = reason in _FAILURES or (reason == "unknown" and job.state == "failed")
    # A shell ends with the status of whatever was typed last.
    if not (has_failed or reason == "completed") or (job.interactive and reason == "exit_code"):
        return None
    name = job.array_id if job.name in STOCK_NAMES else job.name
    return Outcome(
        job.ended,
        job.ended if job.started is None else job.started,
        job.submitted or 0,
        intern(job.queue),
        intern(job.user),
        crc32(name.encode(errors="replace")),
        tuple(map(intern, sorted(set(job.hosts)))),
        has_failed,
        is_launched=reason != "launch_failed" or _names_a_bad_path(job.ending),
    )


def _names_a_bad_path(end: Ending | None) -> bool:
    """A home, shell or working directory that is missing, on PBS, Grid Engine and OAR."""
    return end is not None and (end.failure_code in (-2, 27, 28) or "WORKING_DIR" in end.cause)
