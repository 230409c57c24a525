"""Local and remote licences, and hierarchical resources, from scontrol."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from hpc_collectors.policies import License
from hpc_collectors.records import Listing
from hpc_collectors.slurm.hostlist import parse_hosts
from hpc_collectors.slurm.one_liners import parse_records
from hpc_collectors.slurm.runner import Runner
from hpc_collectors.units import parse_count

QUERY = ("-o", "show", "licenses")
_UNLIMITED = 0xFFFF_FFFF


class Pool(NamedTuple):
    """A licence, or one layer of a hierarchical resource."""

    seats: License
    is_unlimited: bool
    mode: int  # 0 for a licence; in 1 a job draws on one layer, in 2 and 3 on all above its nodes
    hosts: frozenset[str]


def licenses(run: Runner) -> Listing[License]:
    return run("scontrol", QUERY, parse_licenses)


def parse_licenses(chunks: Iterable[bytes]) -> Listing[License]:
    pools = parse_pools(chunks)
    listing = Listing(list(totals(pools.records)))
    listing.add_skips_of(pools)
    return listing


def parse_pools(chunks: Iterable[bytes]) -> Listing[Pool]:
    return parse_records(chunks, "LicenseName", "No licenses", _pool)


def totals(pools: Iterable[Pool]) -> Iterator[License]:
    """One for each name, with every seat counted once. What is unlimited has no total."""
    by_name: dict[str, list[Pool]] = {}
    for pool in pools:
        by_name.setdefault(pool.seats.name, []).append(pool)
    for name, layers in by_name.items():
        counted = _top(layers) if layers[0].mode > 1 else layers
        if not any(layer.is_unlimited for layer in counted):
            yield License(
                name=name,
                used=sum(layer.seats.used for layer in counted),
                reserved=sum(layer.seats.reserved for layer in counted),
                free=sum(layer.seats.free for layer in counted),
            )


def _top(layers: Sequence[Pool]) -> list[Pool]:
    """The layers that lie under no other. Of two on the same nodes, the tighter one binds."""
    top: list[Pool] = []
    for layer in sorted(layers, key=lambda layer: (-len(layer.hosts), layer.seats.free)):
        if not any(layer.hosts <= wider.hosts for wider in top):
            top.append(layer)
    return top


def _pool(fields: Mapping[str, str]) -> Pool:
    total = parse_count(fields["Total"])
    # Free leaves out remote seats that are in use outside Slurm, which Used does not count.
    # It holds the reserved ones, and wraps round when Total is lowered below Used.
    unused = max(0, min(parse_count(fields["Free"]), total - parse_count(fields["Used"])))
    reserved = min(unused, parse_count(fields.get("Reserved", "0")))
    seats = License(
        name=fields["LicenseName"], used=total - unused, reserved=reserved, free=unused - reserved
    )
    return Pool(
        seats=seats,
        is_unlimited=total == _UNLIMITED,
        mode=parse_count(fields.get("Mode", "0")),
        hosts=frozenset(parse_hosts(fields.get("Nodes", ""))),
    )
