"""Weighs a node's runs one by one, from a failure on, for as long as they speak against it.

A weight is the logarithm of how much likelier the runs are if the node kills a share of all.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from hpc_exporter.analysis.elsewhere import LEAST_RATE
from hpc_exporter.analysis.outcomes import Outcome

PROOF, HINT = 16, 11
KILLED_SHARES = (0.5, 0.9)  # each finds soonest the nodes that kill about so many

_MOST_OF_A_USER = 6  # one person's failures have common causes, so a proof takes three people
_FEWEST_TO_CLEAR, MOST_TO_CLEAR = 5, 15  # completed runs in a row
_BY_LUCK = 1e-4  # the chance of so many, if the node were as bad as ever
_NEXT_TRY = range(20, 1800)  # seconds from a failure until a person submits again


class Trial(NamedTuple):
    run: Outcome
    usual_rate: float = 0  # of failures; this and the next are only known of one that failed
    may_be_broken: bool = False


class Streak:
    """Once proven, it is over only when the node has run well for longer than luck explains."""

    def __init__(self, killed_share: float) -> None:
        self._killed = killed_share
        self.failures: list[Outcome] = []
        self.last: Outcome | None = None
        self._runs = self._completed_in_a_row = 0
        self._weight = self._peak = 0.0
        self._to_clear = _FEWEST_TO_CLEAR
        self._by_user: dict[str, float] = defaultdict(float)
        self._last_of_script: dict[tuple[str, int], Outcome] = {}
        self._tries: dict[str, tuple[Outcome, float]] = {}  # a user's last, and what they all weigh

    @property
    def is_proven(self) -> bool:
        return self._peak >= PROOF

    @property
    def weight(self) -> float:
        return self._peak if self.is_proven else self._weight

    @property
    def is_over(self) -> bool:
        if self.is_proven:
            return self._completed_in_a_row >= self._to_clear
        return self._weight <= 0

    def completed(self, run: Outcome) -> None:
        # One that was under way before the trouble began does not show that it is over.
        if not self.is_proven or run.started >= self.failures[0].started:
            # Whoever tried until it worked, and on this very node, has mended a fault of their own.
            self._add(run, math.log(1 - self._killed) - self._earlier_tries(run))
            self._completed_in_a_row += 1

    def failed(self, run: Outcome, usual_rate: float, may_be_broken: bool) -> None:
        last = self._last_of_script.get((run.user, run.script))
        is_no_news = last and (may_be_broken or _is_next_try(last, run))
        odds = 1 if is_no_news else self._killed / usual_rate + 1 - self._killed
        weight = self._add(run, math.log(odds))
        self._tries[run.user] = run, weight + self._earlier_tries(run)
        self._last_of_script[run.user, run.script] = run
        self.failures.append(run)
        self._completed_in_a_row = 0
        if self._weight >= self._peak:
            self._peak = self._weight
            spared = 1 - len(self.failures) / (self._runs + 1)
            unlikely = math.ceil(math.log(_BY_LUCK) / math.log(spared))
            self._to_clear = min(max(unlikely, _FEWEST_TO_CLEAR), MOST_TO_CLEAR)

    def _earlier_tries(self, run: Outcome) -> float:
        if (tries := self._tries.get(run.user)) and _is_next_try(tries[0], run):
            return self._tries.pop(run.user)[1]
        return 0

    def _add(self, run: Outcome, weight: float) -> float:
        weight = min(weight, _MOST_OF_A_USER - self._by_user[run.user])
        self._by_user[run.user] += weight
        self._weight += weight
        self._runs += 1
        self.last = run
        return weight


def streaks(trials: Sequence[Trial]) -> list[Streak]:
    """Those that are still open or were proven, for each of KILLED_SHARES."""
    found = []
    for share in KILLED_SHARES:
        streak = None
        for run, usual_rate, may_be_broken in trials:
            if run.has_failed:
                streak = streak or Streak(share)
                streak.failed(run, usual_rate, may_be_broken)
            elif streak:
                streak.completed(run)
                if streak.is_over:
                    found += [streak] * streak.is_proven
                    streak = None
        found += [streak] if streak else []
    return found


def may_weigh(runs: Sequence[Outcome]) -> bool:
    """A quick bound: False if no open streak is worth a hint, even of users who never fail."""
    for share in KILLED_SHARES:
        against, in_favour = math.log(share / LEAST_RATE + 1 - share), math.log(1 - share)
        weight, to_clear, latest = 0.0, 0, 0
        for run in runs:
            if run.has_failed:
                weight, latest = weight + against, max(latest, run.started)
                to_clear = MOST_TO_CLEAR if to_clear or weight >= PROOF else 0
            elif to_clear:  # a proven streak weighs no less for what was under way
                if run.started >= latest:
                    weight, to_clear = max(0, weight + in_favour), to_clear - 1
            elif weight:
                weight = weight + in_favour if weight > -in_favour else 0
        if to_clear or weight >= HINT:
            return True
    return False


def _is_next_try(failure: Outcome, run: Outcome) -> bool:
    return run.submitted - failure.ended in _NEXT_TRY and len(run.hosts) == len(failure.hosts)
