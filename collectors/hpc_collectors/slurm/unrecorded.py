"""How jobs ended that only the controller knows of, as on a cluster without accounting."""

from collections.abc import Iterable, Sequence
from contextlib import suppress

from hpc_collectors.errors import CollectionError
from hpc_collectors.records import Ending, Job, Listing
from hpc_collectors.slurm import outputs
from hpc_collectors.slurm.ending import parse_code
from hpc_collectors.slurm.runner import Runner
from hpc_collectors.slurm.table import Table

_FIELDS = (*outputs.LISTED_FIELDS, "exit_code")


def add_endings(run: Runner, jobs: Sequence[Job]) -> None:
    """For the tasks or parts of one job; it costs a call only if a failure lacks its ending."""
    failures = (job for job in jobs if job.started and job.ended and job.state != "completed")
    bare = {job.raw_id: job for job in failures if not job.ending}
    table = Table(_FIELDS)

    def parse(chunks: Iterable[bytes]) -> None:
        for *listed, code in table.rows(chunks, Listing()):
            if job := bare.get(listed[0]):
                exit_code, signal = _code(code) if job.state == "failed" else (None, None)
                job.ending = Ending(exit_code=exit_code, signal=signal)
                outputs.note(job.ending, job, outputs.listed_patterns(job, listed))

    if first := next(iter(bare.values()), None):
        whole = first.array_id if len(bare) > 1 and first.array_id else first.raw_id
        with suppress(CollectionError):
            run(
                "squeue",
                ["-a", "--local", "-t", "all", "-j", whole, *table.format_options()],
                parse,
            )


def _code(text: str) -> tuple[int | None, int | None]:
    """Older releases print the status as wait(2) gives it."""
    if text.isdecimal() and len(text) < 6:
        return int(text) >> 8, int(text) & 0x7F
    return parse_code(text)
