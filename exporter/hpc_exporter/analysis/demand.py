"""What active jobs want of the licences, and hold of the reservations."""

from collections import Counter
from collections.abc import Iterable

from hpc_collectors.policies import Reservation
from hpc_collectors.records import Job


def wanted_licenses(jobs: Iterable[Job]) -> Counter[str]:
    """The seats that pending jobs ask for."""
    wanted: Counter[str] = Counter()
    for job in jobs:
        if job.licenses and job.state == "pending":
            for name, count in job.licenses:
                wanted[name] += count * job.count
    return wanted


def reserved_cpus(active: Iterable[Reservation], jobs: Iterable[Job]) -> dict[str, dict[str, int]]:
    """By reservation, its CPUs that are allocated and those that are idle."""
    sizes = {reservation.name: reservation.cpus for reservation in active if reservation.cpus}
    held: Counter[str] = Counter()
    for job in jobs if sizes else ():
        if job.reservation and job.state in ("running", "completing"):
            held[job.reservation] += job.cpus or 0
    # A job of a flexible reservation may also hold CPUs outside it.
    return {
        name: {"allocated": min(size, held[name]), "idle": max(0, size - held[name])}
        for name, size in sizes.items()
    }
