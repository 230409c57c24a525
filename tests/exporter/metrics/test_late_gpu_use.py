"""GPU use from Prometheus shows as soon as it is read, without waiting for another collector."""

from hpc_collectors.records import Job, Listing
from hpc_exporter.analysis.gpu_tally import GpuTally
from hpc_exporter.collection.board import Board
from hpc_exporter.collection.gpu_metrics import MeasuredGpus
from hpc_exporter.config.gpu_metrics import GpuMetrics
from hpc_exporter.config.schema import ClusterConfig, Config
from hpc_exporter.metrics.exposition import Exposition
from tests.support.scrape import Scrape


def test_gpu_use_that_arrives_after_the_listing_is_served():
    source = GpuMetrics(url="http://prometheus.invalid", exporter="dcgm")
    board = Board(Config(), ClusterConfig("c", "slurm", gpu_metrics=source))
    exposition = Exposition()
    held = {"cpus": 4, "gpus": (("a100", 2),), "started": 1000, "elapsed": 3600}
    job = Job("1", "1", "ada", "bio", "gpu", "running", **held)

    def used():
        exposition.update([board.snapshot()])
        return Scrape(exposition.body.plain).total("hpc_running_gpu_used_seconds")

    board.put("queue", Listing([job]))
    assert used() is None
    half_busy = GpuTally(until=4600, seconds=3600, busy_seconds=1800)
    board.put("gpu_metrics", MeasuredGpus([job], tallies={job.run: half_busy}))
    assert used() == 2 * 1800
