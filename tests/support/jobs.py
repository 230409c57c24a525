"""Jobs and snapshots of them, for tests of what is worked out from records."""

from hpc_collectors.records import Job, Listing
from hpc_exporter.collection.snapshot import Snapshot
from hpc_exporter.config.schema import ClusterConfig, Config

GIB, HOUR = 1 << 30, 3600


def running(job_id="1", **fields):
    """Unmeasured, 2 h into 48, with 16 CPUs and 32 GiB."""
    fields = {
        "user": "ann",
        "account": "x11",
        "queue": "normal",
        "state": "running",
        "cpus": 16,
        "memory": 32 * GIB,
        "elapsed": 2 * HOUR,
        "time_limit": 48 * HOUR,
        "submitted": 1000,
        "started": 2000,
        **fields,
    }
    return Job(job_id, job_id, **fields)


def finished(job_id="1", **fields):
    """The same job, completed after its 2 h."""
    return running(job_id, **{"state": "completed", "ended": 2000 + 2 * HOUR, **fields})


def snapshot_of(*jobs, cluster="alpha", nodes=None, config=None, scheduler="plain", **keys):
    """No scheduler has the default name, so advice comes in plain words."""
    data = {"queue": Listing(list(jobs))} | ({"nodes": Listing(nodes)} if nodes else {})
    return Snapshot(config or Config(), ClusterConfig(cluster, scheduler, **keys), 0, data)
