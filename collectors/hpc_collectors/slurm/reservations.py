"""Reservations from `scontrol -o show reservation`."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from hpc_collectors import streams
from hpc_collectors.errors import CollectionError
from hpc_collectors.policies import Reservation
from hpc_collectors.records import Listing
from hpc_collectors.slurm.hostlist import parse_hosts
from hpc_collectors.slurm.layout import count_ids
from hpc_collectors.slurm.resources import parse_tres
from hpc_collectors.slurm.values import parse_time

# A name may hold spaces, and a comment, which comes last, anything.
_RESERVATION = re.compile(
    r"ReservationName=(?P<name>.+?) StartTime=(?P<start>\S+) EndTime=(?P<end>\S+)"
    r" Duration=(?P<duration>\S+) +Nodes=(?P<hosts>\S*) .*? Flags=(?P<flags>\S*)"
    r"(?P<cores>.*?) TRES=(?P<tres>\S*) .*?\bState=(?P<state>\w+)"
)
_CORES = re.compile(r"NodeName=(\S+) CoreIDs=([\d,-]+)")
_ENDLESS = ("365-00:00:00", "UNLIMITED")


class Booking(NamedTuple):
    """A reservation, with what only the nodes' capacity needs of it."""

    reservation: Reservation
    is_active: bool
    cores: Mapping[str, int]  # by node, for those of which it has only a part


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
    return Booking(reservation, match["state"] == "ACTIVE", cores)


def reserved_cores(bookings: Iterable[Booking]) -> dict[str, int | None]:
    """How many cores are reserved now on each node that a reservation names; None is all."""
    reserved: dict[str, int | None] = {}
    for booking in bookings:
        for host in booking.reservation.hosts:
            before = reserved.get(host, 0)
            cores = booking.cores.get(host) if booking.is_active else 0
            reserved[host] = None if before is None or cores is None else before + cores
    return reserved
