"""`runs` and energy on real Slurm, against sacct. The node gpu1 has a sensor of our making."""

import csv
import io
from collections import Counter
from datetime import date, datetime, timedelta

import pytest

from tests.support.program import eventually
from tests.system.slurm_lab import SlurmLab

SETTINGS = (
    "AcctGatherEnergyType=acct_gather_energy/pm_counters",
    "PartitionName=crowded Nodes=gpu1 OverSubscribe=FORCE:2",
)
ODD_NAME = "=cmd|a, b"
WATTS, PUE = 10, 1.5


@pytest.fixture(scope="module")
def lab():
    with SlurmLab(release="24.11", profile="site", settings=SETTINGS) as lab:
        counters = lab.folder / "sys/cray/pm_counters"
        counters.mkdir(parents=True)
        (counters / "power").write_text("300 W\n")
        (counters / "energy").write_text("1000 J\n")
        yield lab


def while_the_node_draws(lab, joules, *jobs):
    """Runs the jobs side by side on gpu1. Each is its number of steps, and then its options."""
    out, counter = lab.folder / "out", lab.folder / "sys/cray/pm_counters/energy"
    ids = []
    for steps, *options in jobs:
        step = "touch began-$SLURM_JOB_ID-$SLURM_STEP_ID; until [ -e done-$SLURM_JOB_ID ]"
        step = f"srun --overlap -n1 sh -c '{step}; do sleep .2; done; sleep 3' & "
        ids.append(lab.submit(step * steps + "wait", "--mem=100", *options))
        eventually(lambda n=steps: len(list(out.glob(f"began-{ids[-1]}-*"))) == n, seconds=90)
    lab.let_run(ids[-1], 3)
    (out / "draft").write_text(f"{int(counter.read_text().split()[0]) + joules} J\n")
    (out / "draft").replace(counter)
    for job in ids:
        (out / f"done-{job}").touch()
    for job in ids:
        lab.wait_for(job, "COMPLETED")
    return ids


def by_sacct(lab, *jobs):
    fields = "JobID,User,Account,State,Submit,End,ElapsedRaw,CPUTimeRAW,ConsumedEnergyRaw"
    rows = lab.rows("sacct", "-aXDnP", "-j", ",".join(jobs), "-o", fields)
    return {row[0]: dict(zip(fields.split(","), row, strict=True)) for row in rows}


def test_rows_sums_and_energy(lab, program_as):
    array = lab.submit("sleep 2; exit $SLURM_ARRAY_TASK_ID", "-a0-2", "-c4", "--mem=9", user="bob")
    held = lab.submit("true", "--hold", "-J", ODD_NAME)
    lab.run("scancel", held, user="alice")
    shared = while_the_node_draws(lab, 7000, (1, "-pgpu", "--gpus=1"), (1, "-pgpu", "-c4"))
    (whole,) = while_the_node_draws(lab, 5000, (2, "-pgpu", "--exclusive"))
    crowded = while_the_node_draws(lab, 3000, *[(1, "-pcrowded", "-c16")] * 2)

    program = program_as("root", lab.env)
    queues = {"gpu": {"watts_per_cpu": WATTS, "watts_per_gpu": 100}}
    program.configure(
        {"name": "lab", "scheduler": "slurm", "queues": queues, "energy": {"pue": PUE}}
    )

    def agrees():
        done = program.run("runs", "--csv")
        assert done.returncode == 0, done.stderr
        rows = {row["job_id"]: row for row in csv.DictReader(io.StringIO(done.stdout))}
        truth = by_sacct(lab, array, held, *shared, whole, *crowded)
        assert rows.keys() == truth.keys()
        for job, row in rows.items():
            times = (datetime.fromisoformat(row[key]).timestamp() for key in ("submitted", "ended"))
            assert [*times] == [int(truth[job][key]) for key in ("Submit", "End")]
            assert (row["user"], row["account"]) == (truth[job]["User"], truth[job]["Account"])
            assert row["state"] == truth[job]["State"].split()[0].lower()
            assert round(float(row["cpu_hours"]) * 3600) == int(truth[job]["CPUTimeRAW"])
        # Slurm charges each job the node's draw, and the one that was alone for each of its steps.
        charged = [truth[job]["ConsumedEnergyRaw"] for job in (*shared, whole, *crowded)]
        assert charged == ["7000", "7000", "10000", "3000", "3000"]
        return rows, truth

    rows, truth = eventually(agrees, seconds=30, pause=2)
    assert [rows[f"{array}_{task}"]["exit_code"] for task in range(3)] == ["0", "1", "2"]
    assert (rows[held]["name"], rows[held]["started"]) == (f"'{ODD_NAME}", "")
    assert [rows[job]["cpus"] for job in (whole, *crowded)] == ["16"] * 3

    estimated = {job: WATTS * int(truth[job]["CPUTimeRAW"]) for job in shared}
    estimated[shared[0]] += 100 * int(truth[shared[0]]["ElapsedRaw"])
    known = {job: row for job, row in rows.items() if row["energy_kwh"]}
    joules = {job: float(row["energy_kwh"]) * 3.6e6 / PUE for job, row in known.items()}
    assert joules == pytest.approx(estimated | {whole: 5000})
    assert Counter(row["energy_source"] for row in known.values()) == {
        "measured": 1,
        "estimated": 2,
    }

    (usage,) = program.json("usage", "-s", date.today() - timedelta(days=2))
    for column in ("cpu_hours", "gpu_hours", "service_units", "memory_gib_hours", "energy_kwh"):
        summed = sum(float(row[column] or 0) for row in rows.values())
        assert summed == pytest.approx(usage["total"][column], abs=1e-6)
        assert summed
    expected = {"measured": 5000 * PUE, "estimated": sum(estimated.values()) * PUE}
    eventually(lambda: program.once().by("hpc_energy_joules_total", "source") == expected)
    assert agrees()[0] == rows  # now from the ledger
