import time

from hpc_collectors import reuse
from hpc_collectors.packed import unpacked
from hpc_collectors.slurm import squeue
from hpc_collectors.slurm.scheduler import Slurm
from tests.support.slurm import MadeToOrder


def test_no_row_is_parsed_again_though_each_call_has_its_own_separator(monkeypatch):
    monkeypatch.setattr(reuse, "_PACK_AFTER", 0)
    states = enumerate(["PENDING", "RUNNING"], 1)
    rows = [{"JobID": n, "JobArrayID": n, "State": state} for n, state in states]
    slurm = Slurm(MadeToOrder({"squeue": rows}))
    first = list(slurm.queue().records)
    assert len(first) == 2
    monkeypatch.delattr(squeue, "_job")
    assert list(slurm.queue().records) == first


def test_packed_jobs_follow_the_settings_as_those_change(monkeypatch):
    monkeypatch.setattr(reuse, "_PACK_AFTER", 0)
    row = {"State": "PENDING", "tres-alloc": "cpu=2,mem=1M"}
    tools = MadeToOrder({"squeue": [row | {"JobID": n, "JobArrayID": n} for n in range(1, 4)]})
    slurm, start = Slurm(tools), time.monotonic()
    for hour, (parameters, tres, expected) in enumerate(
        [
            ("CR_CORE", "cpu", (None, None)),
            ("CR_CORE", "cpu,billing", (None, 0)),
            ("CR_CORE_MEMORY", "cpu", (1 << 20, None)),
        ]
    ):
        settings = f"SelectTypeParameters = {parameters}\nAccountingStorageTRES = {tres}\n"
        tools.answers["scontrol show config"] = f"PrivateData = none\n{settings}"
        monkeypatch.setattr("hpc_collectors.remembered.monotonic", lambda h=hour: start + 3600 * h)
        slurm.queue()  # which learns of the change
        jobs = slurm.queue().records
        assert not unpacked(jobs)
        assert [(job.memory, job.billing) for job in jobs] == [expected] * 3
