"""A site with allocations. It is 2027-01-15 08:00 UTC, and `bio` stands below `life`."""

from hpc_exporter.config.accounts import Account, Allocation, Day
from hpc_exporter.reports import balance
from hpc_exporter.view.view import View
from tests.support.history import DAY, HOUR, NOW, Site, run


def allocation(first="2027-01-01", last="2027-01-31", **amounts):
    return Allocation(first=Day.parse(first), last=Day.parse(last), **amounts)


def daily(days, **fields):
    """Runs of a day that have held 10 CPUs until now, the latest first."""
    ends = (NOW - n * DAY for n in range(days))
    fields = {"cpus": 10, "elapsed": DAY} | fields
    return [run(n, end, started=end - DAY, **fields) for n, end in enumerate(ends)]


def running(raw_id, **fields):
    """It has held 4 CPUs for one of three hours."""
    usual = {"state": "running", "started": NOW - HOUR, "elapsed": HOUR, "time_limit": 3 * HOUR}
    job = run(raw_id, NOW, **usual | fields)
    job.ended = None
    return job


class Allocated(Site):
    def __init__(self, folder, **config):
        super().__init__(folder, **config)
        self.grant(allocation(cpu_hours=5000))

    def grant(self, *allocations, leads=("lea",)):
        self.restart(accounts={"life": Account(None, leads, allocations), "bio": Account("life")})

    def document(self, report, query, asker=None):
        """As a command in a process of its own makes it."""
        daemon, self.cluster = (self.cluster, self.exposition), None
        self.reload()
        with self.clock():
            view = View(self.cluster.on_demand(), self.ledger, self.cluster.scheduler(), asker)
            document = report.REPORT.document(view, query)
        self.cluster, self.exposition = daemon
        return document

    def rows(self, asker=None, **query):
        return self.document(balance, balance.Query(**query), asker).rows
