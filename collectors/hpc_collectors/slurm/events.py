"""Nodes' outages, from slurmdbd's log of events."""

import re
from collections.abc import Callable, Iterable
from sys import intern
from typing import NamedTuple

from hpc_collectors import streams
from hpc_collectors.errors import CollectionError
from hpc_collectors.records import Listing, Node, Outage
from hpc_collectors.slurm.values import parse_time

# State would hide DOWN behind DRAIN. sacctmgr escapes nothing, so the free text comes last.
_FORMAT = "format=NodeName,Start,End,StateRaw,User,Reason"
_HEADER = "NodeName|"
_RECORD = re.compile(r"([^|\s]+)\|([^|\s]+)\|([^|\s]+)\|(\d{1,10})\|([^|]*)\|(.*)", re.ASCII)
EARLIEST = 1_000_000_000  # for a much smaller time, sacctmgr silently takes yesterday
_BASE, _DOWN = 0xF, 1
_DRAIN, _NOT_RESPONDING, _POWERED_DOWN, _FAIL, _MAINTENANCE = 512, 2048, 4096, 8192, 32768
_REBOOT_ISSUED = 1 << 20


def query(start: int, end: int) -> list[str]:
    """It selects events that began before the end and ended after the start."""
    times = [f"start=uts{max(EARLIEST, start - 1)}", f"end=uts{max(EARLIEST, end) + 1}"]
    return ["-P", "show", "event", "event=node", *times, _FORMAT]


class Log(NamedTuple):
    listing: Listing[Outage]
    asleep: set[str]  # the nodes that were powered down when their open event began

    def outages(self, nodes: Callable[[], Listing[Node]]) -> Listing[Outage]:
        """Slurm closes no event of a node that is resumed while it is powered down.

        Nobody knows when such an outage ended, so it is left out.
        """
        if self.asleep:
            back = self.asleep & {n.name for n in nodes().records if n.state == "powered_down"}
            self.listing.records = [o for o in self.listing.records if o.end or o.node not in back]
        return self.listing


def parse_log(chunks: Iterable[bytes]) -> Log:
    listing: Listing[Outage] = Listing()
    lines = streams.lines(chunks)
    if not any(line.startswith(_HEADER) for line in lines):
        raise CollectionError("output lacks the table of events")
    last = None
    asleep = set()
    for line in lines:
        if match := _RECORD.fullmatch(line):
            last = None
            try:
                if last := _outage(*match.groups()):
                    listing.add(last)
                    if last.end is None and int(match[4]) & _POWERED_DOWN:
                        asleep.add(last.node)
            except ValueError as error:
                listing.skip("bad_value", f"event of node {match[1][:40]}: {error}")
        elif last:
            last.reason += f"\n{line}"
    listing.records.sort(key=lambda outage: outage.start)
    return Log(listing.checked(), asleep)


def _outage(node: str, start: str, end: str, raw: str, user: str, reason: str) -> Outage | None:
    """None for an event that is no outage, such as a cloud node's being powered down."""
    flags = int(raw)
    if flags & (_MAINTENANCE | _REBOOT_ISSUED):
        state = "maintenance"
    elif flags & _BASE == _DOWN or flags & (_NOT_RESPONDING | _POWERED_DOWN) == _NOT_RESPONDING:
        state = "down"
    elif flags & (_DRAIN | _FAIL):
        state = "drained"
    else:
        return None
    if (began := parse_time(start)) is None:
        raise ValueError("it has no start")
    return Outage(
        node=intern(node),
        start=began,
        end=parse_time(end),
        state=state,
        reason=reason,
        reason_by=user.partition("(")[0],  # root(0)
    )
