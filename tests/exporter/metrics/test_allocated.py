"""The gauges that complete the counters of CPU and GPU time with jobs that have not ended."""

from hpc_collectors.records import Job
from tests.support.jobs import snapshot_of
from tests.support.scrape import Scrape


def test_jobs_count_for_what_they_have_held_until_they_complete():
    def job(account, state, **fields):
        usual = {"cpus": 4, "elapsed": 100, "gpus": (("a100", 2),)}
        return Job("1", "1", "ada", account, "gpu", state, **usual | fields)

    jobs = [
        job("bio", "running"),
        job("bio", "suspended", elapsed=10, gpus=()),
        job("geo", "running", cpus=None),
        job("booting", "running", booting=True),
        job("ending", "completing"),
        job("unknown", "running", elapsed=None),
        job("waiting", "pending", elapsed=0),
    ]
    shown = Scrape.of(snapshot_of(*jobs))
    assert shown.by("hpc_running_cpu_allocated_seconds", "account") == {"bio": 440}
    assert shown.by("hpc_running_gpu_allocated_seconds", "account") == {"bio": 200, "geo": 200}
