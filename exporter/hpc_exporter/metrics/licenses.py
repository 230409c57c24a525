"""The seats of each licence, and the demand that waits for them."""

from hpc_exporter.analysis.demand import wanted_licenses
from hpc_exporter.metrics.family import Built, Family, Group, sums
from hpc_exporter.view.snapshot import Snapshot, records

SEATS = Family(
    "hpc_licenses",
    ("license", "state"),
    "Seats that are used, reserved or free; they add up to the total",
)
WANTED = Family("hpc_licenses_wanted", ("license",), "Seats that pending jobs ask for")


def _licenses(snapshot: Snapshot) -> Built:
    seats, wanted = sums(), sums()
    for license in records(snapshot.licenses):
        seats[license.name, "used"] += license.used
        seats[license.name, "reserved"] += license.reserved
        seats[license.name, "free"] += license.free
        if snapshot.queue is not None:
            wanted[(license.name,)] = 0
    wanted.update(((name,), n) for name, n in wanted_licenses(records(snapshot.queue)).items())
    return {SEATS: seats, WANTED: wanted}


GROUPS = (Group("Licences", (SEATS, WANTED), _licenses),)
