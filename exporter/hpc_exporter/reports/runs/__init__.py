"""Lists each run that ended in a range of days; by default, in the last week.

Each task of an array has its own row, and so has each run of a requeued job. The table has the
main columns; --csv and --json have all that is known of a run, with its cost and energy.

  hpc-exporter runs --user ann --state failed,timeout
  hpc-exporter runs -s 2026-11-01 -e 2026-11-30 --csv > november.csv
  hpc-exporter runs -s 2026-01-01 --anonymous --csv > trace.csv
"""

from hpc_exporter.reports.report import Report
from hpc_exporter.reports.runs.document import Query, build, missing
from hpc_exporter.reports.runs.layout import layout
from hpc_exporter.reports.runs.row import Run

REPORT = Report(
    Query,
    build,
    layout,
    columns=Run.__struct_fields__[1:],
    stream=lambda document: document.runs,
    missing=missing,
)
