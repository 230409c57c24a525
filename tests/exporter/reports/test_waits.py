import random
import statistics

import pytest

from hpc_exporter.reports.usage import waits
from hpc_exporter.reports.usage.waits import Waits


@pytest.mark.parametrize("few", [0, 5000])
@pytest.mark.parametrize("count", [2, 11, 2000])
def test_percentiles_of_several_groups_are_exact(monkeypatch, few, count):
    monkeypatch.setattr(waits, "_FEW", few)
    chance, groups = random.Random(count), [Waits(), Waits(), Waits()]
    seconds = [int(chance.lognormvariate(6, 3)) for _ in range(count)]
    for wait in seconds:
        chance.choice(groups).own.append(wait)
    cuts = statistics.quantiles(seconds, n=10, method="inclusive")
    whole = Waits([Waits(groups[:2]), groups[2]])
    assert whole.percentiles(50, 90) == pytest.approx([cuts[4], cuts[8]])
