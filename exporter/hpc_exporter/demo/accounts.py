"""The demo's tree of accounts, and allocations whose six weeks began two or three weeks ago."""

import time
from datetime import datetime, timedelta, timezone

from hpc_exporter.config.accounts import Account, Allocation, Day

PARENTS = {"astro": "physics", "climate": "physics", "bio": "life", "chem": "life"}
DEPARTMENTS = ("physics", "life", "ml")

_TODAY = datetime.fromtimestamp(time.time(), timezone.utc).date()
_MONDAY = _TODAY - timedelta(days=14 + _TODAY.weekday())
_FIRST, _LAST = (Day.parse(_MONDAY + timedelta(days=days)) for days in (0, 41))
_GRANTED = {
    "physics": Allocation(service_units=55_000, first=_FIRST, last=_LAST),
    "life": Allocation(cpu_hours=200_000, first=_FIRST, last=_LAST),
    "ml": Allocation(gpu_hours=1000, first=_FIRST, last=_LAST),
}


def accounts_of(scheduler: str) -> dict[str, Account]:
    """Slurm has the tree itself."""
    if scheduler == "slurm":
        return {name: Account(allocations=(each,)) for name, each in _GRANTED.items()}
    tree = {name: Account(parent) for name, parent in PARENTS.items()}
    return tree | (
        {"physics": Account(allocations=(_GRANTED["physics"],))} if scheduler == "pbs" else {}
    )
