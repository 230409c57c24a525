"""What the tests of cost share, beside the mock of Azure."""

import csv

import msgspec

from hpc_collectors.records import Selection
from hpc_exporter.config.schema import ClusterConfig
from hpc_exporter.cost.on_demand import OnDemand
from hpc_exporter.reports.cost.document import Cost
from hpc_exporter.reports.cost.jobs import JobsFile


def prices_for(config, ledger=None):
    return OnDemand(ClusterConfig("c", "slurm", azure=config), ledger)


def jobs_csv(runs, fields, span, tariff, nodes=(), selection=None):
    """The rows of jobs.csv for these jobs with their cells, and the sums that go with them."""
    file = JobsFile(tariff, span, fields, selection or Selection(), nodes)
    rows = list(csv.DictReader(file.lines(runs)))
    file.sum_up(cost := Cost(currency="", estimated_from="", start="", end="", only={}, files=[]))
    return rows, msgspec.to_builtins(cost)
