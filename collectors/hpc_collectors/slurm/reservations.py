"""Reservations from `scontrol -o show reservation`."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from hpc_collectors import streams
from hpc_collectors.errors import CollectionError
from hpc_collectors.policies import Reservation
from hpc_collectors.records import Listing
from hpc_collectors.slurm.hostlist import parse_hosts
from hpc_collectors.slurm.layout import Shape, count_ids
from hpc_collectors.slurm.one_liners import fields_of
from hpc_collectors.slurm.resources import parse_licenses, parse_tres
from hpc_collectors.slurm.values import parse_time

# A name may hold spaces, and a comment, which comes last, anything.
_RESERVATION = re.compile(
    r"ReservationName=(?P<name>.+?) StartTime=(?P<start>\S+) EndTime=(?P<end>\S+)"
    r" Duration=(?P<duration>\S+) +Nodes=(?P<hosts>\S*) .*? Flags=(?P<flags>\S*)"
    r"(?P<cores>.*?) TRES=(?P<tres>\S*) .*?\bState=\w+"
)
_CORES = re.compile(r"NodeName=(\S+) CoreIDs=([\d,-]+)")
_ENDLESS = ("365-00:00:00", "UNLIMITED")


class Booking(NamedTuple):
    """A reservation, with what the nodes' capacity and a waiting job need of it."""

    reservation: Reservation
    settings: Mapping[str, str]  # from after Nodes up to State
    cores: Mapping[str, int]  # by node, for those of which it has only a part

    @property
    def is_active(self) -> bool:
        return self.settings["State"] == "ACTIVE"

    @property
    def flags(self) -> list[str]:
        return self.settings["Flags"].split(",")

    @property
    def licenses(self) -> dict[str, int]:
        return dict(parse_licenses(self.settings.get("Licenses", "")))


def parse_bookings(chunks: Iterable[bytes]) -> Listing[Booking]:
    listing: Listing[Booking] = Listing()
    says_none = False
    for line in streams.lines(chunks):
        says_none = says_none or line.startswith("No reservations")
        if not line.startswith("ReservationName="):
            continue
        try:
            listing.add(_booking(line))
        except ValueError as error:
            listing.skip("bad_value", f"{line[:60]}: {error}")
    if not (listing.records or listing.skipped or says_none):
        raise CollectionError("output holds no list of reservations")
    return listing.checked()


def _booking(line: str) -> Booking:
    match = _RESERVATION.match(line)
    start = match and parse_time(match["start"])
    if not match or not start:
        raise ValueError("it is not laid out as a reservation")
    reservation = Reservation(
        name=match["name"],
        kind="maintenance" if "MAINT" in match["flags"].split(",") else "use",
        start=start,
        end=None if match["duration"] in _ENDLESS else parse_time(match["end"]),
        hosts=parse_hosts(match["hosts"]),
        cpus=parse_tres(match["tres"]).cpus,
    )
    cores = {host: count_ids(ids) for host, ids in _CORES.findall(match["cores"])}
    return Booking(reservation, fields_of(line[match.end("hosts") : match.end()]), cores)


def reserved_cpus(bookings: Iterable[Booking], shapes: Mapping[str, Shape]) -> dict[str, int]:
    """How many CPUs are reserved now on each node that a reservation names."""
    reserved: dict[str, int] = {}
    for booking in bookings:
        reservation, _, cores = booking
        nodes = {host: shapes[host] for host in reservation.hosts if host in shapes}
        # Slurm 22.05 does not always list the cores, but the total shows that it has only some.
        total = reservation.cpus or 0
        is_part = not cores and 0 < total < sum(node.cpus for node in nodes.values())
        for host, node in nodes.items():
            if not booking.is_active:
                cpus = 0
            elif host in cores:
                cpus = cores[host] * node.cpus_per_core
            else:
                cpus = math.ceil(total / len(nodes)) if is_part else node.cpus
            reserved[host] = reserved.get(host, 0) + cpus
    return reserved
