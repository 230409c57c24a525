"""Reservations from the output of `pbs_rstat -f`."""

import re
from collections.abc import Iterable
from zoneinfo import ZoneInfo

from hpc_collectors import streams
from hpc_collectors.pbs import values
from hpc_collectors.pbs.attributes import Attributes
from hpc_collectors.policies import Reservation
from hpc_collectors.records import Listing

_HEADING, _QUEUE = "Resv ID: ", "queue = "
_HOLD_NOTHING = ("RESV_NONE", "RESV_UNCONFIRMED", "RESV_FINISHED", "RESV_DELETED")
_HOST = re.compile(r"[(+]([^()+:\[]+)")  # in (n1[0]:ncpus=4+n1[1]:ncpus=4)+(n2:ncpus=4)
_CPUS = re.compile(r":ncpus=(\d{1,9})", re.ASCII)


def parse_reservations(chunks: Iterable[bytes], zone: ZoneInfo | None) -> Listing[Reservation]:
    """A standing reservation is its current or next occurrence."""
    listing: Listing[Reservation] = Listing()
    name = ""
    fields: Attributes = {}
    for line in streams.lines(chunks):
        if not name:
            if line.startswith(_HEADING):
                name, fields = line.removeprefix(_HEADING).partition(".")[0], {}
        elif line:
            key, _, value = line.partition(" = ")
            if key.startswith(("reserve_", "resv_nodes", "Resource_List.ncpus")):
                fields.setdefault(key, value)
        else:
            try:
                if fields.get("reserve_state") not in _HOLD_NOTHING:
                    listing.add(_reservation(name, fields, zone))
            except ValueError as error:
                listing.skip("malformed", f"reservation {name}: {error}")
            name = ""
    if name:
        raise streams.cut_off()
    return listing.checked()


def parse_queue_names(chunks: Iterable[bytes]) -> set[str]:
    """The queues that belong to reservations, in whatever state those are."""
    return {line[len(_QUEUE) :] for line in streams.lines(chunks) if line.startswith(_QUEUE)}


def _reservation(name: str, fields: Attributes, zone: ZoneInfo | None) -> Reservation:
    nodes, end = fields.get("resv_nodes", ""), fields.get("reserve_end")
    cpus = fields.get("Resource_List.ncpus")
    return Reservation(
        name=name,
        kind="maintenance" if name.startswith("M") else "use",
        start=values.moment(fields.get("reserve_start", ""), zone),
        end=values.moment(end, zone) if end else None,
        hosts=tuple(dict.fromkeys(_HOST.findall(nodes))),
        cpus=values.count(cpus) if cpus else sum(map(int, _CPUS.findall(nodes))) or None,
    )
