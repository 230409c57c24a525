"""Jobs that ended while they waited are packed as sacct prints them, and come out the same."""

import pytest

from hpc_collectors import limits, packed_runs
from hpc_collectors.errors import TooMuch
from hpc_collectors.slurm.scheduler import Slurm
from tests.support.slurm import MadeToOrder, config_text

WAITED = {"User": "ann", "Partition": "cpu", "State": "CANCELLED by 0", "ReqMem": "2G"}
WAITED |= {"Submit": "100", "Start": "None", "End": "200", "ExitCode": "0:0"}
RAN = WAITED | {"Start": "150", "AllocTRES": "cpu=1,mem=2G,node=1"}
STUB = WAITED | {"Partition": ""}


@pytest.fixture(autouse=True)
def small_packs(monkeypatch):
    monkeypatch.setattr(packed_runs, "RUNS_PER_PACK", 4)


def slurm(rows, scheduled="CR_CORE_MEMORY"):
    rows = [row | {"JobID": str(n), "JobIDRaw": str(n)} for n, row in enumerate(rows)]
    config = config_text(SelectTypeParameters=scheduled)
    return Slurm(MadeToOrder({"sacct": rows, "sacct -e": "", "scontrol show config": config}))


@pytest.mark.parametrize(("scheduled", "memory"), [("CR_CORE_MEMORY", 2 << 30), ("CR_CORE", None)])
def test_packing_loses_and_changes_nothing(scheduled, memory):
    cluster = slurm([WAITED, RAN, WAITED, WAITED, STUB] * 3, scheduled)
    packed = cluster.packed_history(0, 300)
    assert [job.id for job in packed.records] == ["1", "4", "6", "9", "11", "13", "14"]
    runs = sorted(packed_runs.every_run(packed), key=lambda job: int(job.id))
    assert runs == cluster.history(0, 300).records
    assert [job.memory for job in runs] == [memory] * 15


def test_the_limit_on_records_counts_the_packed_ones(monkeypatch):
    monkeypatch.setattr(limits, "MAX_RECORDS", 10)
    with pytest.raises(TooMuch, match="limit of 10 records"):
        slurm([WAITED] * 20).packed_history(0, 300)
