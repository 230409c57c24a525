"""What a job's part of some VMs costs, by the `share` of the time and by who else ran there."""

import math
from collections.abc import Mapping, Sequence

from hpc_exporter.config.azure import ShareRule
from hpc_exporter.cost.crowding import within
from hpc_exporter.cost.rates import Timeline
from hpc_exporter.ledger.charges import Part
from hpc_exporter.ledger.fleet import Overload, RulePeriod


class Shares:
    def __init__(
        self,
        settled: Sequence[RulePeriod],
        rule: ShareRule,
        overloads: Mapping[str, Sequence[Overload]],
    ) -> None:
        """`rule` holds for the time after the settled ones."""
        self._rules = [*settled, RulePeriod(math.inf, rule)]
        self._overloads = overloads

    def cost(self, part: Part, timeline: Timeline, start: float, stop: float) -> float:
        cost = 0.0
        for until, rule in self._rules:
            if start < (end := stop if stop < until else until):
                whole = timeline.charge(start, end).cost
                if self._overloads:
                    whole -= self._paid_by_others(part, timeline, start, end)
                cost += whole * part.vms(rule)
                start = end
        return cost

    def _paid_by_others(self, part: Part, timeline: Timeline, start: float, stop: float) -> float:
        """Of one VM's cost, on average over the nodes."""
        return sum(
            timeline.charge(max(start, overload.start), min(stop, overload.stop)).cost
            * (1 - 1 / overload.load)
            / len(part.nodes)
            for node in part.nodes
            for overload in within(self._overloads.get(node, ()), start, stop)
        )
