"""Jobs and snapshots of them, for tests of what is worked out from records."""

import time
from dataclasses import replace
from pathlib import Path

from hpc_collectors.errors import UnknownJob
from hpc_collectors.records import Identity, Job, Listing
from hpc_collectors.scheduler import Scheduler
from hpc_exporter.analysis.ceilings import Ceilings
from hpc_exporter.analysis.suggestion import PastRuns
from hpc_exporter.config.schema import ClusterConfig, Config
from hpc_exporter.ledger.store import Ledger
from hpc_exporter.outputs.mail_items import items_of
from hpc_exporter.reports import waste
from hpc_exporter.view.snapshot import Snapshot
from hpc_exporter.view.view import View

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


def suggest(runs, ceilings=None):
    """For these runs of one program."""
    past = PastRuns()
    for job in runs:
        past.add(job)
    return past.suggestion(ceilings or Ceilings())


def snapshot_of(*jobs, cluster="alpha", nodes=None, config=None, scheduler="plain", **keys):
    """No scheduler has the default name, so advice comes in plain words."""
    data = {"queue": Listing(list(jobs))} | ({"nodes": Listing(nodes)} if nodes else {})
    return Snapshot(config or Config(), ClusterConfig(cluster, scheduler, **keys), 0, data)


def view_of(*jobs, ledger=None, now=0, **keys):
    """As the daemon has it."""
    return View(replace(snapshot_of(*jobs, **keys), now=now), ledger or Ledger(Path("/nowhere")))


def flagged(*jobs):
    """What mail is made of, about these running jobs."""
    return items_of([waste.REPORT.document(view_of(*jobs), waste.Query(running=True))])


def just_ended(job_id="1", ago=HOUR, **fields):
    ended = int(time.time()) - ago
    started = ended - fields.get("elapsed", 2 * HOUR)
    return finished(job_id, **{"submitted": started, "started": started, "ended": ended} | fields)


def scheduler_with(jobs):
    """A scheduler that has the jobs in this list. Its `asked` lists the calls for history."""

    class Listed(Scheduler):
        name, tool_names, asked, outage = "listed", (), [], None

        def detect(self):
            return None

        def info(self):
            return Identity("listed", "1")

        def queue(self):
            return Listing([job for job in jobs if job.ended is None])

        def nodes(self):
            return Listing()

        def history(self, start, end):
            self.asked.append((start, end))
            if self.outage and end > time.time() - HOUR:
                raise self.outage
            return Listing([job for job in jobs if job.ended and start <= job.ended <= end])

        def job(self, job_id):
            if found := [job for job in jobs if job_id in (job.id, job.array_id)]:
                return found
            raise UnknownJob(f"there is no job {job_id}")

    return Listed
