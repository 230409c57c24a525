"""Nodes' outages, from the log of their resources' states that `oarstat --gantt` prints."""

import re
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import dropwhile, takewhile
from typing import Any

import msgspec

from hpc_collectors import spans, streams
from hpc_collectors.errors import Unreadable
from hpc_collectors.oar.entry import Event, Seconds
from hpc_collectors.oar.resources import Resource, means_standby
from hpc_collectors.records import Outage
from hpc_collectors.spans import Span

StateLog = Mapping[str, Sequence[tuple[Seconds, Seconds, str]]]  # by resource; 0 while it lasts

SUSPECTED = "Suspected"
EVENT_LEAD_SECONDS = 60  # an event is logged first, and acted on in the server's next round

_OPEN = 1 << 62
_LOG_KEY = '   "dead_resources" : '
_EVENTS_START = re.compile(r"^\{", re.MULTILINE)
_CAUSES = ("LOG_SUSPECTED", "FINAUD_ERROR")


def date(moment: int) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(max(86400, moment)))


def parse_state_log(chunks: Iterable[bytes]) -> StateLog:
    """The rest of the document, which has every job of that time, is passed over."""
    lines = dropwhile(lambda line: not line.startswith(_LOG_KEY), streams.lines(chunks))
    if (first := next(lines, None)) is None:
        raise Unreadable("--gantt printed no dead_resources")
    if "}" in first:
        return {}
    body = "".join(takewhile(lambda line: not line.startswith("   }"), lines))
    log: StateLog = _decode(f"{{{body}}}", dict[str, list[tuple[Seconds, Seconds, str]]])
    return log


def parse_events(chunks: Iterable[bytes]) -> Mapping[str, list[Event]]:
    """From `oarnodes --events`, by node."""
    text = streams.text(chunks)
    start = _EVENTS_START.search(text)
    events: dict[str, list[Event]] = _decode(
        text[start.start() :] if start else "", dict[str, list[Event]]
    )
    return events


def of_nodes(
    resources: Iterable[tuple[str, Resource]], log: StateLog, now: int
) -> Iterator[Outage]:
    """A node is out for as long as all of its cores are in the same state."""
    cores: dict[str, list[dict[str, list[Span]]]] = defaultdict(list)
    for key, resource in resources:
        if resource.network_address and resource.type == "default":
            states = defaultdict(list)
            for start, stop, state in log.get(key, ()):
                if not means_standby(state, resource, now):
                    states[state].append(Span(start, stop or _OPEN))
            cores[resource.network_address].append(states)
    for node, (first, *others) in cores.items():
        for state, shared in first.items():
            for other in others:
                shared = spans.without(shared, spans.without(shared, other[state]))
            for start, stop in shared:
                end = None if stop == _OPEN else stop
                yield Outage(node=node, start=start, end=end, state="down", reason=state)


def add_cause(outage: Outage, events: Iterable[Event]) -> None:
    causes = [
        event.description
        for event in events
        if event.type in _CAUSES and abs(event.date - outage.start) <= EVENT_LEAD_SECONDS
    ]
    if causes and causes[-1]:
        outage.reason += f": {causes[-1]}"


def _decode(text: str, kind: Any) -> Any:
    try:
        return msgspec.json.decode(text, type=kind, strict=False)
    except (ValueError, RecursionError) as error:
        raise Unreadable(f"its log cannot be read: {error}") from None
