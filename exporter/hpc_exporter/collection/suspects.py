"""Keeps the verdicts on the nodes up to date with the stored runs."""

from hpc_exporter.analysis.outcomes import Outcomes, window_start
from hpc_exporter.analysis.suspects import Verdicts, judge
from hpc_exporter.collection.collector import Source
from hpc_exporter.ledger.arrivals import Arrivals


class SuspectCollector:
    def __init__(self, source: Source) -> None:
        self._source = source
        self._arrivals = Arrivals(source.ledger, source.cluster.name)
        self._outcomes = Outcomes(0)

    def collect(self) -> Verdicts:
        start = window_start(self._source.now())
        if start < self._outcomes.start:  # the clock was set back
            self._arrivals = Arrivals(self._source.ledger, self._source.cluster.name)
        if not self._arrivals.are_unbroken():
            self._outcomes = Outcomes(start)
        elif start > self._outcomes.start:
            self._outcomes.forget_before(start)
        self._outcomes.add(self._arrivals.ended_since(start))
        return judge(self._outcomes)
