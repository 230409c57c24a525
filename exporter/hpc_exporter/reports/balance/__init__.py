"""Shows what is left of each budget and allocation, and when it runs out at the recent pace.

These are Slurm's budgets (GrpTRESMins), and the config's allocations and Azure budgets. An
account's use includes all below it. Without options it shows those that bind you; root sees all.

  hpc-exporter balance
  hpc-exporter balance --account physics              also who used it
  hpc-exporter balance --all --csv
"""

from hpc_exporter.analysis.balance import Balance
from hpc_exporter.reports.balance.document import Query, build
from hpc_exporter.reports.balance.layout import layout
from hpc_exporter.reports.report import Report

_COLUMNS = [key for key in Balance.__struct_encode_fields__ if key != "users" and key[0] != "_"]

REPORT = Report(Query, build, layout, columns=_COLUMNS, for_owners=True)
