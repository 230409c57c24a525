"""Names the nodes that seem to kill jobs, and says how often nodes were out and what that cost.

Nodes that failed most often come first. Saving power is no outage, and planned work is counted
apart. The last table says how the runs that ended in the range spent their hours.

  hpc-exporter reliability
  hpc-exporter reliability --start 2026-10-01 --end 2026-12-31 --top 50
  hpc-exporter reliability --csv > outages.csv
"""

from hpc_exporter.reports.reliability.document import NodeRow, Query, build
from hpc_exporter.reports.reliability.layout import layout
from hpc_exporter.reports.report import Report

REPORT = Report(
    Query, build, layout, columns=NodeRow.__struct_fields__, rows=lambda document: document.nodes
)
