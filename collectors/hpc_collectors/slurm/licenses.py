"""Local and remote licences from scontrol."""

from collections.abc import Iterable, Mapping

from hpc_collectors.policies import License
from hpc_collectors.records import Listing
from hpc_collectors.slurm.one_liners import parse_records
from hpc_collectors.slurm.runner import Runner
from hpc_collectors.units import parse_count


def licenses(run: Runner) -> Listing[License]:
    return run("scontrol", ["-o", "show", "licenses"], parse_licenses)


def parse_licenses(chunks: Iterable[bytes]) -> Listing[License]:
    return parse_records(chunks, "LicenseName", "No licenses", _license)


def _license(fields: Mapping[str, str]) -> License:
    total = parse_count(fields["Total"])
    # Free leaves out remote seats that are in use outside Slurm, which Used does not count.
    # It holds the reserved ones, and wraps round when Total is lowered below Used.
    unused = max(0, min(parse_count(fields["Free"]), total - parse_count(fields["Used"])))
    reserved = min(unused, parse_count(fields.get("Reserved", "0")))
    return License(
        name=fields["LicenseName"], used=total - unused, reserved=reserved, free=unused - reserved
    )
