"""How likely a run was to fail anyway, going by the other nodes of its queue."""

import math
from collections import Counter
from typing import NamedTuple

from hpc_exporter.analysis.outcomes import (
    Outcome,
    Outcomes,
    Peers,
    Series,
    between,
    count,
    peers_of,
)

LEAST_RATE = 0.04  # nobody is trusted to fail less often
_FEWEST_COMPLETED = 2  # a user with fewer elsewhere is not compared
_ENOUGH_RUNS = 10
_USUAL_SECONDS, _LATELY_SECONDS = 12 * 3600, 1800
_USERS_SLOT, _QUEUES_SLOT = 1200, 300  # seconds; a slot is looked at with its two neighbours


class _Moment(NamedTuple):
    failing_nodes: frozenset[str] = frozenset()
    working_nodes: frozenset[str] = frozenset()
    failing_users: int = 0


class Excuses:
    """When a user or a whole queue was failing all over, and where a user failed most."""

    def __init__(self, outcomes: Outcomes) -> None:
        self._by_peers = outcomes.by_peers
        self._moments: dict[tuple[Peers, int], _Moment] = {}
        self._worst: dict[Peers, list[tuple[str, int]]] = {}

    def cover(self, run: Outcome) -> bool:
        """Nodes are counted and not runs, so that one black hole is no excuse for another."""
        own, everybody = peers_of(run)[:2]
        if _fails_all_over(self._moment(own, run.ended, _USERS_SLOT), run, 1):
            return True
        moment = self._moment(everybody, run.ended, _QUEUES_SLOT)
        return moment.failing_users >= 3 and _fails_all_over(moment, run, 0.5)

    def other_bad_node(self, peers: Peers, node: str) -> str | None:
        """One that has most of their failures elsewhere. It may kill jobs too, or have done so."""
        failures = self._by_peers[peers].failures
        if peers not in self._worst:
            self._worst[peers] = Counter(run.hosts[0] for run in failures).most_common(2)
        worst = dict(self._worst[peers])
        elsewhere = len(failures) - worst.pop(node, 0)
        return next((n for n, lost in worst.items() if lost >= 5 and 2 * lost > elsewhere), None)

    def _moment(self, peers: Peers, at: int, width: int) -> _Moment:
        start = at - at % width
        if (moment := self._moments.get((peers, start))) is None:
            series, span = self._by_peers[peers], (start - width, start + 2 * width)
            failures, runs = between(series.failures, *span), between(series.runs, *span)
            moment = _Moment()
            if len(failures) > 1 and 4 * len(failures) >= len(runs):
                # A run on several nodes counts for one: if it failed, the likeliest cause.
                blame = Counter(host for run in failures for host in run.hosts)
                moment = _Moment(
                    frozenset(max(run.hosts, key=blame.__getitem__) for run in failures),
                    frozenset(run.hosts[0] for run in runs if not run.has_failed),
                    len({run.user for run in failures}),
                )
            self._moments[peers, start] = moment
        return moment


def _fails_all_over(moment: _Moment, run: Outcome, for_each_working: float) -> bool:
    failing = len(moment.failing_nodes) - len(moment.failing_nodes.intersection(run.hosts))
    working = len(moment.working_nodes) - len(moment.working_nodes.intersection(run.hosts))
    return failing > min(1, working) and failing >= for_each_working * working


class Elsewhere:
    """All runs but those of one node; with `excuses`, nor those of another that looks bad."""

    def __init__(self, outcomes: Outcomes, node: str, excuses: Excuses | None = None) -> None:
        self._outcomes, self._node, self._excuses = outcomes, node, excuses
        self._left_out: dict[Peers, Series] = {}

    def failure_rate(self, run: Outcome) -> float | None:
        """What to expect of this run; None if its user hardly completes any on other nodes."""
        own, everybody, *wide = peers_of(run)
        failed, completed = self._known_at(own, run.ended)
        if completed < _FEWEST_COMPLETED and run.is_launched:
            return None
        rate = _rate(failed, completed)
        if wide:  # it has more ways to fail
            of_wide, of_all = (_rate(*self._known_at(p, run.ended)) for p in (*wide, everybody))
            rate += max(0, of_wide - of_all)
        failed, completed = self.counts(everybody, run.ended - _LATELY_SECONDS, run.ended)
        surely_lately = (failed - 2 * math.sqrt(failed)) / max(1, failed + completed)
        return min(1, max(LEAST_RATE, rate, surely_lately))

    def counts(self, peers: Peers, start: float = 0, end: float = math.inf) -> tuple[int, int]:
        """How many failed, and how many completed."""
        every, here = self._outcomes.by_peers[peers], self._not_elsewhere(peers)
        failed = count(every.failures, start, end) - count(here.failures, start, end)
        return failed, count(every.runs, start, end) - count(here.runs, start, end) - failed

    def _not_elsewhere(self, peers: Peers) -> Series:
        if peers not in self._left_out:
            by_node, node = self._outcomes.by_node, self._node
            runs = peers.among(by_node[node].runs)
            if self._excuses and (other := self._excuses.other_bad_node(peers, node)):
                runs += (run for run in peers.among(by_node[other].runs) if node not in run.hosts)
            self._left_out[peers] = Series(sorted(runs))
        return self._left_out[peers]

    def _known_at(self, peers: Peers, moment: int) -> tuple[int, int]:
        """If possible from a fixed stretch, so that a verdict does not shake as time goes on."""
        earlier = self.counts(peers, moment - _USUAL_SECONDS, moment)
        return earlier if earlier[1] >= _ENOUGH_RUNS else self.counts(peers)


def _rate(failed: int, completed: int) -> float:
    """Of a user who is little known, one run in five is taken to fail."""
    return (failed + 1) / (failed + completed + 5)
