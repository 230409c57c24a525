"""When each reservation holds, and how much of it is used."""

from hpc_collectors.policies import Reservation
from hpc_exporter.analysis.demand import reserved_cpus
from hpc_exporter.collection.collected import Collected
from hpc_exporter.metrics.family import Built, Family, Group
from hpc_exporter.view.anonymity import reservation_names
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
    names = snapshot.read(reservation_names)
    listed = {(names[r.name], r.kind): r for r in records(snapshot.reservations)}
    return {
        START: {key: r.start for key, r in listed.items()},
        END: {key: r.end for key, r in listed.items() if r.end is not None},
        NODES: {key: len(r.hosts) for key, r in listed.items() if r.hosts},
    }


def _use(snapshot: Snapshot) -> Built:
    active, names = snapshot.read(_active), snapshot.read(reservation_names)
    use = reserved_cpus(active, snapshot.queue.records) if active and snapshot.queue else {}
    return {CPUS: {(names[r], state): n for r, cpus in use.items() for state, n in cpus.items()}}


GROUPS = (
    Group("Reservations", (START, END, NODES), _spans),
    Group("Reservations", (CPUS,), _use),
)
