"""Shows who used the cluster over a range of days, and what that cost; by default, last month.

Running jobs count too, and only the part of a job that lies in the range. A job's count and its
wait belong to the period in which it started. `share` is the part of all service units.

  hpc-exporter usage                                  last month, by account
  hpc-exporter usage --html usage.html                also as a page to mail or print
  hpc-exporter usage --tree --department physics      each account with all below it
  hpc-exporter usage -s 2026-01-01 --by month,user --department physics --csv
"""

from collections.abc import Iterator

from hpc_exporter.reports.report import Report, Row
from hpc_exporter.reports.usage.document import PLACES, Query, Usage, build
from hpc_exporter.reports.usage.layout import layout

_FIGURES = """jobs cpu_hours gpu_hours service_units cpu_efficiency memory_efficiency gpu_efficiency
    wait_median_seconds wait_p90_seconds cost currency
    memory_gib_hours energy_kwh co2_kg""".split()  # noqa: SIM905


def _csv_rows(usage: Usage) -> Iterator[Row]:
    """Numbers are written out, as a spreadsheet shows them."""
    for row in usage.rows:
        numbers = {key: f"{n:.{PLACES}f}" for key, n in row.items() if isinstance(n, float)}
        yield row | {key: text.rstrip("0").removesuffix(".") for key, text in numbers.items()}


REPORT = Report(
    Query,
    build,
    layout,
    columns=lambda query: (*query.columns, *_FIGURES, *["parent"] * query.tree),
    rows=_csv_rows,
)
