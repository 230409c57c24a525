"""When each reservation holds, and how much of it is used."""

from collections import Counter

from hpc_collectors.policies import Reservation
from hpc_exporter.collection.collected import Collected
from hpc_exporter.ledger.totals import Labels
from hpc_exporter.metrics.family import Built, Family, Group
from hpc_exporter.view.snapshot import Snapshot, records

_BY_KIND = ("reservation", "kind")

START = Family(
    "hpc_reservation_start_timestamp_seconds",
    _BY_KIND,
    "When a reservation begins; its kind is `maintenance` or `use`",
    summable=False,
)
END = Family(
    "hpc_reservation_end_timestamp_seconds", _BY_KIND, "When a reservation ends", summable=False
)
NODES = Family("hpc_reservation_nodes", _BY_KIND, "Nodes that a reservation holds, or a part of")
CPUS = Family(
    "hpc_reservation_cpus",
    ("reservation", "state"),
    "CPUs of an active reservation that are allocated to its jobs, or idle",
)


def _active(snapshot: Collected) -> list[Reservation]:
    return [
        reservation
        for reservation in records(snapshot.reservations)
        if reservation.start <= snapshot.now
        and (reservation.end is None or snapshot.now < reservation.end)
    ]


def _spans(snapshot: Snapshot) -> Built:
    listed = {(r.name, r.kind): r for r in records(snapshot.reservations)}
    return {
        START: {key: r.start for key, r in listed.items()},
        END: {key: r.end for key, r in listed.items() if r.end is not None},
        NODES: {key: len(r.hosts) for key, r in listed.items() if r.hosts},
    }


def _use(snapshot: Snapshot) -> Built:
    sizes = {r.name: r.cpus for r in snapshot.read(_active) if r.cpus}
    if snapshot.queue is None or not sizes:
        return {}
    allocated: Counter[str] = Counter()
    for job in snapshot.queue.records:
        if job.reservation and job.state in ("running", "completing"):
            allocated[job.reservation] += job.cpus or 0
    cpus: dict[Labels, float] = {}
    for name, size in sizes.items():
        # A job of a flexible reservation may also hold CPUs outside it.
        used = min(size, allocated[name])
        cpus[name, "allocated"], cpus[name, "idle"] = used, size - used
    return {CPUS: cpus}


GROUPS = (
    Group("Reservations", (START, END, NODES), _spans),
    Group("Reservations", (CPUS,), _use),
)
