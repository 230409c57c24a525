"""What the tests of cost share, beside the mock of Azure."""

import csv

from hpc_exporter.config.schema import ClusterConfig
from hpc_exporter.cost.on_demand import OnDemand
from hpc_exporter.reports.cost.csv_file import PRICE_COLUMNS
from hpc_exporter.reports.cost.jobs import JobSummary, job_lines


def prices_for(config, ledger=None):
    return OnDemand(ClusterConfig("c", "slurm", azure=config), ledger)


def jobs_csv(runs, fields, span, tariff, **options):
    """The rows of jobs.csv for these jobs with their cells, and the sums that go with them."""
    summary = JobSummary()
    lines = job_lines(runs, fields, span, tariff, summary, **options)
    return list(csv.DictReader(lines, (*fields, *PRICE_COLUMNS, "cost"))), summary
