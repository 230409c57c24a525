"""`reliability` on real Slurm, against the events and jobs in slurmdbd."""

import time

import pytest

from tests.support.program import eventually
from tests.system.slurm_lab import SlurmLab

LAB = {"name": "lab", "scheduler": "slurm", "interval": "1s", "planned_reasons": ["^maint"]}


@pytest.fixture(scope="module")
def lab():
    with SlurmLab(release="24.11", profile="site", settings=["ReturnToService=0"]) as lab:
        yield lab


def change(lab, node, *settings):
    """Slurm keeps one event a second, and stretches within five seconds are one outage."""
    seconds = 6 if settings[0] != "state=resume" and not is_out(lab, node) else 1
    last = max((end or start for start, end, _ in events(lab, node)), default=0)
    eventually(lambda: time.time() > last + seconds + 1)
    before = events(lab, node)
    lab.run("scontrol", "update", f"node={node}", *settings)
    eventually(lambda: events(lab, node) != before)
    # A resumed node counts as down until it has answered a ping, which takes a second or so.
    if settings[0] == "state=resume":
        eventually(lambda: "NOT_RESPONDING" not in lab.node_state(node))


def is_out(lab, node):
    return any(end is None for _, end, _ in events(lab, node))


def events(lab, node):
    """Each with its start, end and reason."""
    what = ("event=node", f"nodes={node}", "all_time", "format=Start,End,Reason")
    rows = lab.rows("sacctmgr", "-nP", "show", "event", *what)
    return sorted((int(a), int(b) if b.isdigit() else None, why) for a, b, why in rows)


def seconds_out(lab, node):
    return sum(end - start for start, end, _ in events(lab, node))


def test_the_report_and_the_metrics_agree_with_the_events(lab, program_as):
    fresh, watcher = (program_as("nobody", lab.env) for _ in range(2))
    for program in (fresh, watcher):
        program.configure(LAB)
    daemon = watcher.serve()
    job_id = lab.submit("sleep 600", "-p", "cpu", "-w", "n1", "-c", "4", "--no-requeue")
    lab.wait_for(job_id, "RUNNING")
    lab.let_run(job_id, 2)
    change(lab, "n1", "state=down", "reason=power supply")
    change(lab, "n2", "state=drain", "reason=fan")
    change(lab, "spec1", "state=drain", "reason=Maintenance: BIOS")
    # Slurm does not close the event of a node that is resumed while it is powered down.
    change(lab, "cloud1", "state=drain", "reason=forgotten")
    lab.run("scontrol", "update", "node=cloud1", "state=resume")
    change(lab, "n1", "state=resume")
    change(lab, "n2", "state=drain", "reason=maintenance: new fan")  # a second event
    change(lab, "n1", "state=drain", "reason=power supply again")
    for node in ("n2", "spec1", "n1"):
        change(lab, node, "state=resume")
    assert [why for _, end, why in events(lab, "cloud1") if end is None] == ["forgotten"]
    ((cpu_seconds,),) = lab.rows("sacct", "-XnP", "-j", job_id, "-s", "NF", "-o", "CPUTimeRAW")

    (report,) = fresh.json("reliability")
    assert not fresh.state.exists()
    n1, n2, spec1 = report["nodes"]
    assert [(n["node"], n["outages"], n["out_seconds"]) for n in report["nodes"]] == [
        ("n1", 2, seconds_out(lab, "n1")),
        ("n2", 1, pytest.approx(seconds_out(lab, "n2"), abs=1)),
        ("spec1", 0, 0),
    ]
    assert (n1["last_reason"], n2["last_reason"]) == ("power supply again", "maintenance: new fan")
    assert n1["mean_repair_seconds"] == seconds_out(lab, "n1") / 2
    assert (n1["killed_jobs"], n1["lost_cpu_hours"]) == (1, pytest.approx(int(cpu_seconds) / 3600))
    assert spec1["planned_out_seconds"] == pytest.approx(seconds_out(lab, "spec1"), abs=1)
    began = lab.rows("sacctmgr", "-nP", "show", "event", "event=cluster", "format=Start")
    node_days = 10 * (time.time() - min(int(start) for (start,) in began)) / 86400
    assert report["total"]["node_days"] == pytest.approx(node_days, rel=0.3)

    daemon.stop()
    scrape = watcher.once()  # it reads the log anew
    assert scrape.by("hpc_node_recent_outages", "node") == {"n1": 2, "n2": 1}
    (from_ledger,) = watcher.json("reliability")
    faults = [[n for n in each["nodes"] if n["outages"]] for each in (report, from_ledger)]
    for node in faults[0] + faults[1]:
        del node["failures_per_1000_node_days"]  # time has gone on
    assert faults[0] == faults[1]
    # The polls may also have caught cloud1 while it was drained.
    counted = scrape.by("hpc_node_outages_total", "planned")["false"]
    assert counted == scrape.total("hpc_node_repair_seconds_count") in (3, 4)
