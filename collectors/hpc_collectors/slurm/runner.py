"""How the parts of the Slurm collector have a tool run."""

import re
from collections.abc import Callable, Sequence
from typing import Protocol

from hpc_collectors.errors import CommandFailed, NotApplicable, TooMuch
from hpc_collectors.slurm.access import NO_ACCOUNTING
from hpc_collectors.tools import Command, Output, Parsed, Tools

# Epoch seconds hold in any time zone, and a BITSTR_LEN of 0 keeps array ranges whole.
_FORMATS = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}
_TOOLS_WITH_TIMES = ("squeue", "sacct", "sinfo", "scontrol", "sacctmgr")
_FILTERS = {
    "squeue": "ACCOUNT ARRAY FEDERATION LICENSES NAMES PARTITION PRIORITY QOS SIBLING SORT STATES"
    " USERS *",
    "sinfo": "FEDERATION PARTITION SORT *",
    "sacct": "FEDERATION *",
    "scontrol": "FEDERATION *",
    "sprio": "FEDERATION SIBLING SORT *",
}
_FAILS_WITH_EXIT_0 = (
    r"Invalid job format|Invalid node format|slurm_load_\w+|Unable to contact|fatal:"
)
_TOO_MUCH = "Too wide of a date range|Query result exceeds size limit"
_SACCT_FAILS_WITH_EXIT_0 = (
    rf"^sacct: error: (slurmdbd|Problem talking|.*[Pp]ersist|Sending|.*({_TOO_MUCH}))"
)


class Runner(Protocol):
    def __call__(
        self, tool: str, args: Sequence[str], parse: Callable[[Output], Parsed]
    ) -> Parsed: ...


def run_tool(
    tools: Tools, tool: str, args: Sequence[str], parse: Callable[[Output], Parsed]
) -> Parsed:
    filters = [f"{tool.upper()}_{name}" for name in _FILTERS.get(tool, "*").split()]
    command = Command(
        tool,
        args,
        env=_FORMATS if tool in _TOOLS_WITH_TIMES else {},
        unset=("SLURM_CLUSTERS", "SLURM_TIME_FORMAT", *filters),
        fails_on=_SACCT_FAILS_WITH_EXIT_0 if tool == "sacct" else _FAILS_WITH_EXIT_0,
    )
    try:
        return tools.run(command, parse)
    except CommandFailed as error:
        if "accounting storage is disabled" in error.stderr:
            raise NotApplicable(NO_ACCOUNTING) from None
        if re.search(_TOO_MUCH, error.stderr):
            raise TooMuch(str(error)) from None
        raise
