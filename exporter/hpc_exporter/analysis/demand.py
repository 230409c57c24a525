"""What active jobs want of the licences, and hold of the reservations."""

from collections import Counter
from collections.abc import Iterable, Sequence

from hpc_collectors.packed import Key, unpacked
from hpc_collectors.policies import Reservation
from hpc_collectors.records import Job
from hpc_exporter.analysis.job_sums import LikeJobs, sums_of


def wanted_licenses(jobs: Sequence[Job]) -> Counter[str]:
    """The seats that pending jobs ask for. Of alternatives, each counts."""
    return Counter({name: seats for (name,), seats in _seats(jobs)["seats"].items()})


@sums_of
def _seats(job: LikeJobs) -> Iterable[tuple[str, Key, int]]:
    if not job.licenses or job.state != "pending":
        return ()
    return [("seats", (name,), n * job.count) for name, n in job.licenses + job.other_licenses]


def reserved_cpus(active: Iterable[Reservation], jobs: Sequence[Job]) -> dict[str, dict[str, int]]:
    """By reservation, its CPUs that are allocated and those that are idle."""
    sizes = {reservation.name: reservation.cpus for reservation in active if reservation.cpus}
    held: Counter[str] = Counter()
    for job in unpacked(jobs) if sizes else ():
        if job.reservation and job.state in ("running", "completing"):
            held[job.reservation] += job.cpus or 0
    # A job of a flexible reservation may also hold CPUs outside it.
    return {
        name: {"allocated": min(size, held[name]), "idle": max(0, size - held[name])}
        for name, size in sizes.items()
    }
