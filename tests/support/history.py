"""A scheduler held in lists, which the real collectors read into a real ledger."""

import sqlite3
from contextlib import closing, contextmanager
from unittest.mock import Mock, patch

from msgspec.structs import replace

from hpc_collectors.errors import NotApplicable
from hpc_collectors.records import Identity, Job, Listing, Selection
from hpc_collectors.registry import SCHEDULERS
from hpc_collectors.scheduler import Scheduler
from hpc_collectors.spans import Span
from hpc_exporter.collection.cluster import Cluster
from hpc_exporter.collection.run_reader import RunReader
from hpc_exporter.config.azure import Azure, PartitionVm, Rate
from hpc_exporter.config.schema import ClusterConfig, Config
from hpc_exporter.ledger import finished
from hpc_exporter.ledger.store import Ledger
from hpc_exporter.metrics.exposition import Exposition
from hpc_exporter.view.snapshot import Snapshot
from tests.support.scrape import Scrape

NOW = 1_800_000_000  # 2027-01-15 08:00 UTC
HOUR, DAY = 3600, 86400


def run(raw_id, ended, **fields):
    """Waited 100 s, then ran for 50 s on 4 CPUs."""
    usual = {"user": "ada", "account": "bio", "queue": "cpu", "state": "completed", "cpus": 4}
    usual |= {"submitted": ended - 150, "started": ended - 50, "elapsed": 50}
    return Job(id=str(raw_id), raw_id=str(raw_id), ended=ended, **usual | fields)


def azure_at(per_hour, **keys):
    """The queue `cpu` has VMs of 4 CPUs at this rate."""
    size = {"region": "westeurope", "sku": "Standard_F4s_v2"}
    rates, partitions = (Rate(**size, per_hour=per_hour),), {"cpu": PartitionVm(**size, cpus=4)}
    return Azure(prices_url=None, rates=rates, partitions=partitions, **keys)


class Listed(Scheduler):
    name, tool_names = "listed", ()
    backlog_statistic = "backlog"
    collectors = ("queue", "history", "controller")

    def detect(self):
        return None

    def info(self):
        return Identity("c", "1")

    def queue(self):
        return Listing(list(self.settings.active))

    def nodes(self):
        return Listing()

    def job(self, job_id):
        return []

    def history(self, start, end):
        return self.settings.history(start, end)

    def history_kept(self):
        return self.settings.kept

    def hidden_jobs(self, part):
        return self.settings.hidden_jobs()

    def outages(self, start, end):
        return self.settings.outages(start, end)

    def controller(self):
        return {"backlog": int(self.settings.has_backlog)}


class Site:
    """`jobs` have ended and `active` have not. Keywords are top-level config keys."""

    def __init__(self, folder, **config):
        self.ledger = Ledger(folder)
        self.config = Config(state_dir=str(folder), **config)
        self.settings = ClusterConfig("c", "listed", settings=self)
        self.jobs, self.active, self.windows = [], [], []
        self.now, self.has_backlog, self.kept = NOW, False, None
        self.clock_error = 0  # of the exporter's machine; `now` is the true time
        self.hidden = None  # a HiddenJobs
        self.cluster = None
        self.restart()

    def restart(self, **cluster_keys):
        self.cluster, self.exposition = None, Exposition()
        self.reload(**cluster_keys)

    def reload(self, **cluster_keys):
        self.settings = replace(self.settings, **cluster_keys)
        self.config = replace(self.config, clusters=(self.settings,))
        with self.clock():
            self.cluster = Cluster(self.config, self.settings, Mock(), self.ledger, self.cluster)

    @contextmanager
    def clock(self):
        reading = patch("time.time", lambda: self.now + self.clock_error)
        with reading, patch.dict(SCHEDULERS, listed=Listed):
            yield

    def history(self, start, end):
        self.windows.append((start, end))
        oldest = 0 if self.kept is None else self.now - self.kept
        jobs = [job for job in self.jobs if max(start, oldest) <= job.ended <= end]
        return Listing([j for j in jobs if not self.hidden or j.user == self.hidden.seen_user])

    def hidden_jobs(self):
        return self.hidden

    def outages(self, start, end):
        raise NotApplicable("no log")

    def poll(self, after=0):
        """One cycle of the daemon."""
        self.now += after
        self.windows.clear()
        with self.clock():
            for name in self.cluster.collectors:
                self.cluster.collect(name)
            return Snapshot.of(self.cluster.board.snapshot())

    def once(self, after=0):
        """The command `once`, in a new process."""
        self.now += after
        self.restart()
        with self.clock():
            return self.cluster.collect_once()

    def scrape(self):
        with self.clock():
            self.exposition.update([self.cluster.board.snapshot()])
        return Scrape(self.exposition.body.plain)

    def report(self, start, *, asks=True):
        """The ids of the runs since `start`, and the gaps as (start, end, kind)."""
        with self.clock():
            scheduler = self.cluster.scheduler() if asks else None
            reader = RunReader("c", scheduler, self.ledger, Span(start, self.now), Selection())
            ids = sorted(job.id for job in reader)
        return ids, [(gap.start, gap.end, gap.kind) for gap in reader.gaps]

    def sql(self, query, *values):
        with closing(sqlite3.connect(self.ledger.path, isolation_level=None)) as db:
            return db.execute(query, values).fetchall()

    def rows(self, table):
        return self.sql(f"SELECT count(*) FROM {table}")[0][0]

    def totals(self, total=finished.JOBS):
        return self.cluster.board.snapshot().ledger.totals[total]

    def count(self, after=0):
        failures = [
            health.last_error for health in self.poll(after).health.values() if not health.up
        ]
        assert not failures
        return sum(self.totals().values())
