"""What questions to the daemon cost a real Slurm."""

import json
import re

import pytest

from hpc_collectors import reuse
from hpc_exporter import limits
from hpc_exporter.collection.collected import Collected
from hpc_exporter.config.schema import ClusterConfig, Config
from hpc_exporter.reports.catalog import SERVED
from hpc_exporter.view.known_job import known_job
from tests.support.program import eventually
from tests.system.slurm_lab import SlurmLab


@pytest.fixture(scope="module")
def lab():
    with SlurmLab(release="24.11") as lab:
        yield lab


def test_only_why_of_a_waiting_job_reaches_slurm_and_within_its_ration(lab, program):
    failed, running = lab.submit("exit 3"), lab.submit("sleep 600")
    lab.wait_for(failed, "FAILED")
    lab.wait_for(running, "RUNNING")
    array = lab.submit("true", "--array=1-199:2", "-d", f"afterok:{running}")
    eventually(lambda: lab.run("squeue", "-hj", array, "-o", "%r").strip() == "Dependency")
    eventually(lambda: lab.ended_jobs("-S", "now-1hour"))
    log = program.folder / "calls"
    noting = ["sh", "-c", f'echo "$*" | head -1 >>{log}; exec "$@"', "sh"]
    commands = {tool: [*noting, *argv] for tool, argv in lab.commands().items()}
    cluster = {"name": "lab", "scheduler": "slurm", "commands": commands, "interval": "1h"}
    program.configure(cluster, access={"public": True})
    daemon = program.serve()

    def calls():
        return log.read_text().splitlines()

    def why(job_id):
        status, body = daemon.get(f"/api/v1/why?job_id={job_id}")
        return json.loads(body) if status == 200 else status

    log.write_text("")
    for name in set(SERVED) - {"why"}:
        assert daemon.get(f"/api/v1/{name}")[0] == 200, name
    assert why(running)["states"] == {"running": 1}
    assert why(failed)["ended"][0]["exit_code"] == 3
    assert why(f"{array}_2") == why(int(array) + 1000) == 404
    assert calls() == []

    first, once = why(f"{array}_3"), calls()
    assert why(f"{array}_3") == first
    assert calls() == once != []
    *_, last = (why(f"{array}_{task}") for task in range(5, 200, 2))
    assert len(once) < len(calls()) <= limits.WHY_CALLS_A_MINUTE
    assert last["waiting"][0]["cause"] == "The scheduler says: Dependency"
    answers = (json.dumps(each) for each in (first, program.json("why", f"{array}_3")))
    ours, theirs = (re.sub(r"[\d:]+ more", "", each) for each in answers)  # the time that is left
    assert ours == theirs


def test_a_packed_job_is_found_as_slurm_has_it(lab, monkeypatch):
    monkeypatch.setattr(reuse, "_PACK_AFTER", 0)
    ids = [lab.submit("true", "--hold", f"-c{1 + n % 2}", user="bob") for n in range(6)]
    queue = lab.scheduler().queue()
    assert [job.count for job in queue.records if job.user == "bob"] == [1] * 6
    latest = Collected(Config(), ClusterConfig("lab", "slurm"), 0, {"queue": queue})
    for job_id in ids:
        (ours,), (theirs,) = known_job(latest, [], job_id), lab.scheduler().job(job_id)
        assert ours == theirs
