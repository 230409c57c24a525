"""A job that only waits its turn: its place in the queue, and the parts of its priority."""

from collections.abc import Iterable
from functools import partial

from hpc_collectors import streams
from hpc_collectors.errors import CollectionError
from hpc_collectors.policies import Explanation
from hpc_collectors.records import Listing
from hpc_collectors.slurm import values
from hpc_collectors.slurm.site import has_word
from hpc_collectors.slurm.table import Table
from hpc_collectors.slurm.why import words
from hpc_collectors.slurm.why.inquiry import Inquiry

QUEUE_FIELDS = ("JobID", "JobArrayID", "PriorityLong", "Reason")
# By sprio's letter. Each part is already weighted.
PRIORITY_FIELDS = {
    "i": "id",
    "r": "queue",
    "Y": "priority",
    "S": "site",
    "A": "age",
    "B": "association",
    "F": "fair share",
    "J": "job size",
    "P": "partition",
    "Q": "QOS",
    "N": "nice",
    "T": "resources",
}
_CAUSES = {
    "Priority": "Jobs with a higher priority are ahead of it.",
    "Resources": "It waits for enough of what it asks for to become free.",
    "None": "The scheduler has not yet given it a reason to wait.",
}


def awaits_turn(inquiry: Inquiry) -> Explanation:
    details = [_request(inquiry)] if inquiry.job.reason == "Resources" else []
    if has_word(inquiry.settings, "PrivateData", "jobs"):
        details.append("Slurm keeps other users' jobs private, so its place is unknown.")
    else:
        for queue in inquiry.queues:
            details += inquiry.ask("the queue", partial(_place, inquiry, queue)) or ()
    if inquiry.settings.get("PriorityType") == "priority/multifactor":
        details += inquiry.ask("the parts of its priority", partial(_priority, inquiry)) or ()
    return Explanation(cause=_CAUSES[inquiry.job.reason], details=tuple(details))


def _request(inquiry: Inquiry) -> str:
    job = inquiry.job
    gpus = [(count, f"gres/gpu:{kind}".rstrip(":")) for kind, count in job.gpus]
    sizes = [(job.nodes, "node"), (job.cpus, "cpu"), (job.memory, "mem"), *gpus]
    return f"It asks for {words.listed([words.amount(n, what) for n, what in sizes if n])}."


def _place(inquiry: Inquiry, queue: str) -> list[str]:
    table = Table(QUEUE_FIELDS)
    args = ["-a", "--local", "-t", "PD", f"--partition={queue}", *table.format_options()]
    own_id = int(inquiry.job.raw_id)

    def count(chunks: Iterable[bytes]) -> list[str]:
        ahead = others = 0
        for raw_id, job_id, priority, reason in table.rows(chunks, Listing()):
            if int(raw_id) != own_id and values.parse_reason(reason) not in values.NOT_ELIGIBLE:
                tasks = values.count_tasks(job_id) if "[" in job_id else 1
                others += tasks
                # Of two with the same priority, the older goes first.
                if (int(priority), -int(raw_id)) > (inquiry.wish.priority, -own_id):
                    ahead += tasks
        return [
            f"By priority it is number {ahead + 1:,} of {others + inquiry.job.count:,} in partition"
            f" {queue}, not counting jobs that are held, deferred or dependent."
        ]

    try:
        return inquiry.run("squeue", args, count)
    except ValueError as error:
        raise CollectionError(f"squeue: {error}") from None


def _priority(inquiry: Inquiry) -> list[str]:
    layout = "|".join(f"%{letter}" for letter in PRIORITY_FIELDS)
    args = ["-h", "--local", "-j", inquiry.job.raw_id, "-o", layout]
    sentences = []
    for line in inquiry.run("sprio", args, streams.text).splitlines():
        row = dict(zip(PRIORITY_FIELDS.values(), map(str.strip, line.split("|")), strict=False))
        if len(row) == len(PRIORITY_FIELDS) and row.pop("id") == inquiry.job.raw_id:
            queue, priority = row.pop("queue"), row.pop("priority")
            where = f" in {queue}" if inquiry.queues[1:] else ""
            row["nice"] = row["nice"][1:] if row["nice"][:1] == "-" else f"-{row['nice']}"
            row |= dict(entry.partition("=")[::2] for entry in row.pop("resources").split(","))
            parts = ", ".join(f"{name} {part}" for name, part in row.items() if part.strip("-0"))
            sentences.append(
                f"Its priority{where} is {priority}" + (f": {parts}." if parts else ".")
            )
    return sentences
