"""The report for programs: CSV and JSON, which have the same rows.

A row has one currency, so a group with costs in two has two rows, each with its own jobs.
"""

import csv
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any, TextIO

from hpc_exporter.render.text import as_text, printable
from hpc_exporter.reports.usage.report import Report
from hpc_exporter.reports.usage.sums import Figures

_PLACES = 6  # a second of one CPU still shows


def write_csv(file: TextIO, reports: Sequence[Report], by: Sequence[str], top: int | None) -> None:
    columns = ("cluster", *by, *Figures._fields, "cost", "currency")
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(columns)
    for report in reports:
        for record in _records(report, by, top):
            record["cluster"] = report.cluster.name
            writer.writerow(_cell(record[column]) for column in columns)


def as_json(report: Report, by: Sequence[str], top: int | None) -> dict[str, Any]:
    def moment(seconds: int) -> str:
        return datetime.fromtimestamp(seconds, report.question.zone).isoformat()

    seen = report.utilisation
    total = report.total.figures._asdict() | {"costs": _rounded(report.total.sums.costs)}
    return {
        "cluster": report.cluster.name,
        "start": moment(report.question.span.start),
        "end": moment(report.question.span.end),
        "by": list(by),
        "rows": list(_records(report, by, top)),
        "total": None if report.is_blank else _rounded(total),
        "utilisation": _rounded(seen._asdict()) if seen else None,
        "gaps": [
            {"start": moment(gap.start), "end": moment(gap.end), "cause": gap.cause}
            for gap in report.gaps
        ],
        "problems": report.problems,
    }


def _records(report: Report, by: Sequence[str], top: int | None) -> Iterator[dict[str, Any]]:
    rows = report.rows((*by, "currency"))
    if top:  # the same groups as in the table, each with all its currencies
        largest = {row.names for row in report.rows(by, top)}
        rows = [row for row in rows if row.names[:-1] in largest]
    for row in rows:
        *names, currency = row.names
        cost = row.sums.costs.get(currency)
        yield _rounded(
            dict(zip(by, names, strict=True))
            | row.figures._asdict()
            | {"share": row.share, "cost": cost, "currency": None if cost is None else currency}
        )


def _rounded(record: dict[str, Any]) -> dict[str, Any]:
    return {k: round(v, _PLACES) if isinstance(v, float) else v for k, v in record.items()}


def _cell(value: str | float | None) -> str:
    if isinstance(value, str):
        return as_text(printable(value))
    return "" if value is None else f"{value:.{_PLACES}f}".rstrip("0").removesuffix(".")
