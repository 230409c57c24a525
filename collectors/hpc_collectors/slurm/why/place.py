"""A job that waits its turn: what it is short of, its place in the queue, and its priority."""

from collections.abc import Iterator
from functools import partial

from hpc_collectors import streams
from hpc_collectors.slurm.site import has_word
from hpc_collectors.slurm.why import words
from hpc_collectors.slurm.why.inquiry import Inquiry
from hpc_collectors.slurm.why.obstacle import UNTIL_ITS_TURN, Obstacle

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


def awaits_turn(inquiry: Inquiry, shortages: dict[str, str]) -> Obstacle:
    cluster, reason = inquiry.cluster, inquiry.job.reason
    cause = _CAUSES.get(reason, "")
    if shortages and reason != "Priority":
        cause = f"It waits for {words.listed([words.kind(r) for r in shortages])} to become free."
    details = [_request(inquiry)] if shortages or reason == "Resources" else []
    details += shortages.values()
    if has_word(cluster.settings, "PrivateData", "jobs"):
        details.append("Slurm keeps other users' jobs private, so its place is unknown.")
    else:
        details += (sentence for queue in inquiry.queues for sentence in _place(inquiry, queue))
    if cluster.settings.get("PriorityType") == "priority/multifactor":
        details += cluster.ask("the parts of its priority", partial(_priority, inquiry)) or ()
    return Obstacle(cause, tuple(details), until=UNTIL_ITS_TURN)


def _request(inquiry: Inquiry) -> str:
    job = inquiry.job
    gpus = [(count, f"gres/gpu:{kind}".rstrip(":")) for kind, count in job.gpus]
    count = job.nodes if inquiry.most_nodes == job.nodes else None
    sizes = [(count, "node"), (job.cpus, "cpu"), (job.memory, "mem"), *gpus]
    return f"It asks for {words.listed([words.amount(n, what) for n, what in sizes if n])}."


def _place(inquiry: Inquiry, queue: str) -> Iterator[str]:
    others = inquiry.rivals_in(queue)
    if others is None:
        return
    rivals = [other for other in others if other.can_start]
    # Of two with the same priority, the older goes first.
    own = (inquiry.wish.priority, -int(inquiry.job.raw_id))
    ahead = sum(rival.tasks for rival in rivals if (rival.priority, -rival.raw_id) > own)
    count = sum(rival.tasks for rival in rivals) + inquiry.job.count
    yield (
        f"By priority it is number {ahead + 1:,} of {count:,} in partition {queue},"
        " not counting jobs that are held, deferred or dependent."
    )
    if stuck := sum(other.tasks for other in others if not other.can_start):
        yield f"That also leaves out {words.counted(stuck, 'job')} that cannot start now."


def _priority(inquiry: Inquiry) -> list[str]:
    layout = "|".join(f"%{letter}" for letter in PRIORITY_FIELDS)
    args = ["-h", "--local", "-j", inquiry.job.raw_id, "-o", layout]
    sentences = []
    for line in inquiry.cluster.run("sprio", args, streams.text).splitlines():
        row = dict(zip(PRIORITY_FIELDS.values(), map(str.strip, line.split("|")), strict=False))
        if len(row) == len(PRIORITY_FIELDS) and row.pop("id") == inquiry.job.raw_id:
            queue, priority = row.pop("queue"), int(row.pop("priority"))
            where = f" in {queue}" if inquiry.queues[1:] else ""
            row |= dict(entry.partition("=")[::2] for entry in row.pop("resources").split(","))
            parts = {name: round(float(part)) for name, part in row.items() if part}
            parts["nice"] = -parts.get("nice", 0)
            shown = ", ".join(f"{name} {n}" for name, n in _adding_up(parts, priority).items() if n)
            sentences.append(
                f"Its priority{where} is {priority}" + (f": {shown}." if shown else ".")
            )
    # sprio has a row for each QOS too.
    return list(dict.fromkeys(sentences))


def _adding_up(parts: dict[str, int], total: int) -> dict[str, int]:
    """sprio rounds each part but cuts off their sum, so the largest make up for that.

    Parts that are further off do not explain the total, and are left out.
    """
    excess = sum(parts.values()) - total
    largest = sorted((name for name in parts if parts[name] > 0), key=lambda name: -parts[name])
    if abs(excess) > len(largest):
        return {}
    return parts | {name: parts[name] - excess // abs(excess) for name in largest[: abs(excess)]}
