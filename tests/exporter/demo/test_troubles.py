"""The default demo shows each kind of trouble, at any time."""

import pytest

from hpc_collectors.slurm.scheduler import Slurm
from hpc_exporter.analysis.endings import REASONS, reason_of
from hpc_exporter.analysis.outcomes import Outcomes, window_start
from hpc_exporter.analysis.suspects import judge
from hpc_exporter.demo.slurm import SimulatedSlurm
from hpc_exporter.demo.world import World

DAY = 86400
MOMENTS = [1_800_000_000 + n * 208_765 for n in range(4)]


@pytest.mark.parametrize("now", MOMENTS[:2])
def test_slurm_has_each_kind_of_death_and_a_repeat_offender(now):
    slurm = Slurm(SimulatedSlurm("demo", World(1, 120), lambda: now))
    reasons = {reason_of(job) for job in slurm.history(now - 9 * DAY, now).records}
    assert reasons == set(REASONS) - {"unknown"}
    recent = [out for out in slurm.outages(0, now).records if out.start > now - 28 * DAY]
    assert [out.node for out in recent if out.state == "down"][:3] == ["node00008"] * 3


@pytest.mark.parametrize("now", MOMENTS)
def test_the_black_hole_is_the_only_suspect(now):
    slurm = Slurm(SimulatedSlurm("demo", World(1, 120), lambda: now))
    outcomes = Outcomes(window_start(now))
    outcomes.add(slurm.history(window_start(now), now).records)
    assert [suspect.node for suspect in judge(outcomes).suspects] == ["node00009"]
