"""How large the cluster was and what of it was out, from the events that sreport goes by."""

from collections.abc import Iterable

from hpc_collectors import streams
from hpc_collectors.errors import CollectionError
from hpc_collectors.records import Listing, PastCapacity
from hpc_collectors.slurm.resources import parse_tres
from hpc_collectors.slurm.values import parse_time
from hpc_collectors.spans import Span

_HEADER = "NodeName|TimeStart|TimeEnd|StateRaw|TRES"


def query(span: Span) -> list[str]:
    times = [f"start=uts{span.start}", f"end=uts{span.end}"]
    return ["-P", "show", "event", *times, "format=NodeName,Start,End,StateRaw,TRES"]


def parse_events(span: Span, chunks: Iterable[bytes]) -> Listing[PastCapacity]:
    """Any event of a node takes it out, as does a state of the cluster: its controller was gone."""
    listing: Listing[PastCapacity] = Listing()
    lines = streams.lines(chunks)
    if not any(line.startswith(_HEADER) for line in lines):
        raise CollectionError("output lacks the table of events")
    for line in lines:
        try:
            node, start, end, state, tres = line.split("|")
            if (since := parse_time(start)) is None:
                raise ValueError("it has no start")
            since, until = max(since, span.start), min(parse_time(end) or span.end, span.end)
            size, is_out = parse_tres(tres), bool(node or int(state))
        except ValueError as error:
            listing.skip("bad_value", f"event {line[:80]!r}: {error}")
            continue
        if since < until:
            gpus = sum(count for _, count in size.gpus)
            listing.add(PastCapacity(since, until, size.cpus or 0, gpus, is_out))
    return listing.checked()
