"""The report's figures, as the document that --json prints and the tables show."""

import time
from collections.abc import Mapping
from typing import Any

from hpc_exporter.cost.placement import BAD_COMMENT, NO_COMMENT, REASONS
from hpc_exporter.reports.cost.jobs import JobSummary, Sum


def summarize(jobs: JobSummary, span: tuple[int, int], unreadable: int) -> dict[str, Any]:
    unprocessed = sum(jobs.unpriced.values()) + jobs.never_started
    start, end = (time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(moment)) for moment in span)
    by_vm = sorted(jobs.by_vm.items(), key=lambda entry: (-entry[1].cost, entry[0]))
    unknown = jobs.unpriced and not jobs.processed
    return {
        "start": start,
        "end": end,
        "cost": None if unknown else sum(total.cost for _, total in by_vm),
        "jobs": {
            "total": jobs.processed + unprocessed,
            "processed": jobs.processed,
            "running": jobs.running,
            "unprocessed": unprocessed,
            "comment_errors": jobs.unpriced[NO_COMMENT] + jobs.unpriced[BAD_COMMENT],
            "never_started": jobs.never_started,
            "not_on_azure": jobs.not_azure,
            "at_later_price": jobs.backdated,
            "sized_by_partition": jobs.from_partition,
            "sized_by_vcpu_count": jobs.cpus_guessed,
            "unreadable_rows": unreadable,
        },
        "unpriced": [
            {"reason": reason, "jobs": jobs.unpriced[reason], "examples": jobs.examples[reason]}
            for reason in REASONS
            if jobs.unpriced[reason]
        ],
        "skus": [vm._asdict() | {"jobs": total.jobs, "cost": total.cost} for vm, total in by_vm],
        "users": _ranked("user", jobs.by_user),
        "accounts": _ranked("account", jobs.by_account),
    }


def _ranked(key: str, sums: Mapping[str, Sum]) -> list[dict[str, object]]:
    ranked = sorted(sums.items(), key=lambda entry: (-entry[1].cost, entry[0]))
    return [{key: name, "jobs": total.jobs, "cost": total.cost} for name, total in ranked]
