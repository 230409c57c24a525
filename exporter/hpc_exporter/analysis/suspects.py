"""Finds the nodes that kill jobs; docs/suspects.md has the method and what it reaches.

A verdict follows from the runs alone, so whoever has the same runs comes to the same one.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NamedTuple

from msgspec import Struct

from hpc_exporter.analysis.elsewhere import Elsewhere, Excuses
from hpc_exporter.analysis.outcomes import Outcome, Outcomes, Peers, Series, peers_of
from hpc_exporter.analysis.streak import (
    HINT,
    MOST_TO_CLEAR,
    PROOF,
    Streak,
    Trial,
    may_weigh,
    streaks,
)

_FEWEST_FAILURES = 5
_IN_A_ROW = 10  # where one user's failures are all there is


class Suspect(Struct, frozen=True):
    node: str
    since: int  # when the first of these jobs failed
    failed_jobs: int
    users: int  # whose jobs those were
    evidence: str  # a sentence that names no user and no job


class Verdicts(Struct, frozen=True):
    """The strongest first. A hint falls short of proof, and must raise no alarm."""

    suspects: tuple[Suspect, ...] = ()
    hints: tuple[Suspect, ...] = ()


class _Case(NamedTuple):
    weight: float
    failures: Sequence[Outcome]
    jobs: str = "jobs"  # which ones it is about, in words and as a test
    is_about: Callable[[Outcome], bool] = lambda run: True


def judge(outcomes: Outcomes) -> Verdicts:
    judging = _Judging(outcomes)
    cases = {
        node: case
        for node, series in outcomes.by_node.items()
        if len(series.failures) >= _FEWEST_FAILURES and judging.is_worth_a_look(series)
        if (case := judging.case(node))
    }
    suspects: dict[str, Suspect] = {}
    hints = []
    for node in sorted(cases, key=lambda node: (-cases[node].weight, node)):
        # A failure on several nodes is charged to the strongest suspect among them.
        is_shared = any(host in suspects for run in cases[node].failures for host in run.hosts)
        if case := judging.case(node, suspects) if is_shared else cases[node]:
            # It must hold without a partner in most of them, which may have been the cause.
            partners = _partners(node, case.failures)
            own = judging.case(node, {*suspects, *partners}) if partners else case
            if own and min(case.weight, own.weight) >= PROOF:
                suspects[node] = _suspect(outcomes, node, case)
            else:
                hints.append(_suspect(outcomes, node, case))
    return Verdicts(tuple(suspects.values()), tuple(hints))


def _partners(node: str, failures: Sequence[Outcome]) -> list[str]:
    hosts = Counter(host for run in failures for host in run.hosts)
    return [host for host, count in hosts.items() if host != node and 2 * count > len(failures)]


def _suspect(outcomes: Outcomes, node: str, case: _Case) -> Suspect:
    """It counts every run since the first failure, as whoever asks the scheduler would."""
    first, elsewhere = case.failures[0], Elsewhere(outcomes, node)
    runs = [run for run in outcomes.by_node[node].runs if run >= first and case.is_about(run)]
    failures = [run for run in runs if run.has_failed]
    users = len({run.user for run in failures})
    counts = [elsewhere.counts(own) for own in {peers_of(run)[0] for run in failures}]
    failed, completed = map(sum, zip(*counts, strict=True))
    verb = "failed" if any(run.is_launched for run in failures) else "failed to launch"
    whose = f"{users} users" if users > 1 else "1 user"
    evidence = f"{len(failures):,} of {len(runs):,} {case.jobs} {verb} there, for {whose}; "
    if failed + completed:
        evidence += f"on other nodes, {failed:,} of their {failed + completed:,} jobs failed."
    else:
        evidence += "none of their jobs has ended on another node."
    return Suspect(node, first.ended, len(failures), users, evidence)


class _Judging:
    """Remembers what is looked up for one node, since the next may need it too."""

    def __init__(self, outcomes: Outcomes) -> None:
        self._outcomes = outcomes
        self._excuses = Excuses(outcomes)
        self._completed: dict[Peers, dict[int, list[Outcome]]] = {}

    def is_worth_a_look(self, series: Series) -> bool:
        """Only saves time, which counts where each node has hundreds of runs."""
        if may_weigh(series.runs) or may_weigh([run for run in series.runs if len(run.hosts) > 1]):
            return True
        scripts = Counter(run.script for run in series.failures if run.script)
        often = (run for run in series.failures if scripts[run.script] >= _IN_A_ROW)
        return sum(not self._excuses.cover(run) for run in often) >= _IN_A_ROW

    def case(self, node: str, accused: Collection[str] = ()) -> _Case | None:
        """The best that can be said against a node, if that is worth a hint."""
        runs = [
            run
            for run in self._outcomes.by_node[node].runs
            if not (run.has_failed and self._excuses.cover(run))
            if not (accused and any(host in accused for host in run.hosts))
        ]
        if sum(run.has_failed for run in runs) < _FEWEST_FAILURES:
            return None
        elsewhere = Elsewhere(self._outcomes, node, self._excuses)
        trials = self._trials(node, runs, elsewhere)
        of_all = streaks(trials)
        if mended := [streak.last for streak in of_all if streak.last and _shows_repair(streak)]:
            runs = [run for run in runs if run > max(mended)]
        wide = [trial for trial in trials if _is_wide(trial.run) and runs and trial.run >= runs[0]]
        cases = [_Case(each.weight, each.failures) for each in of_all if not each.is_over]
        cases += (
            _Case(each.weight, each.failures, "jobs on several nodes", _is_wide)
            for each in streaks(wide)
            if not each.is_over
        )
        cases += *self._of_one_script(node, runs), _of_last_failures(runs, elsewhere)
        worthy = (c for c in cases if c.weight >= HINT and len(c.failures) >= _FEWEST_FAILURES)
        return max(worthy, key=lambda case: case.weight, default=None)

    def _trials(self, node: str, runs: Sequence[Outcome], elsewhere: Elsewhere) -> list[Trial]:
        trials = []
        in_a_row: Counter[str] = Counter()  # a node may eat thousands, of which the first tell all
        for run in runs:
            if not run.has_failed:
                trials.append(Trial(run))
                in_a_row.clear()
            elif in_a_row[run.user] < 2 * _IN_A_ROW:
                in_a_row[run.user] += 1
                if (rate := elsewhere.failure_rate(run)) is not None:
                    trials.append(Trial(run, rate, self._may_be_broken(run, node)))
        return trials

    def _of_one_script(self, node: str, runs: Sequence[Outcome]) -> Iterator[_Case]:
        """A script that keeps failing there while it keeps starting and completing elsewhere.

        An array's bad inputs pile onto one node too, but nothing else starts in the meantime.
        """
        in_a_row: dict[tuple[str, str, int], list[Outcome]] = defaultdict(list)
        for run in runs:
            if not run.has_failed:
                in_a_row.pop(_script(run), None)
            elif run.script:
                in_a_row[_script(run)].append(run)
        for script, failures in in_a_row.items():
            if len(failures) < _IN_A_ROW:
                continue
            first, last = failures[2].started, failures[-1].started
            meanwhile = [r for r in self._namesakes(failures[0]) if first < r.started < last]
            hosts = {host for run in meanwhile for host in run.hosts} - {node}
            later = sum(not run.has_failed and run.started > last for run in runs)
            lost_elsewhere = sum(
                run.script == script[2] and node not in run.hosts and first < run.started < last
                for run in self._outcomes.by_peers[peers_of(failures[0])[0]].failures
            )
            works = len(meanwhile) >= max(_IN_A_ROW, 9 * (lost_elsewhere - 1)) and len(hosts) >= 2
            if works and later < MOST_TO_CLEAR:
                yield _Case(PROOF, failures, "jobs of one name", _is_of(script))

    def _may_be_broken(self, run: Outcome, node: str) -> bool:
        """Whether its script began, and has never completed on another node."""
        is_known = run.is_launched and bool(run.script)
        return is_known and all(node in other.hosts for other in self._namesakes(run))

    def _namesakes(self, run: Outcome) -> list[Outcome]:
        """Those of a failed run that completed."""
        if (own := peers_of(run)[0]) not in self._completed:
            series = self._outcomes.by_peers[own]
            scripts = self._completed[own] = {failure.script: [] for failure in series.failures}
            for other in series.runs:
                if other.script in scripts and not other.has_failed:
                    scripts[other.script].append(other)
        return self._completed[own][run.script]


def _shows_repair(streak: Streak) -> bool:
    """Where only runs on several nodes failed, those on one do not show that all is well."""
    return streak.is_over and sum(not _is_wide(run) for run in streak.failures) >= _FEWEST_FAILURES


def _of_last_failures(runs: Sequence[Outcome], elsewhere: Elsewhere) -> _Case:
    """No more than a hint: a broken script that always asks for this node looks the same."""
    good = max((place for place, run in enumerate(runs, 1) if not run.has_failed), default=0)
    last = runs[good:]
    is_telling = len(last) >= _IN_A_ROW and (
        len({run.user for run in last}) > 1 or elsewhere.failure_rate(last[0]) is not None
    )
    return _Case(HINT if is_telling else 0, last)


def _is_wide(run: Outcome) -> bool:
    return len(run.hosts) > 1


def _script(run: Outcome) -> tuple[str, str, int]:
    return run.queue, run.user, run.script


def _is_of(script: tuple[str, str, int]) -> Callable[[Outcome], bool]:
    return lambda run: _script(run) == script
