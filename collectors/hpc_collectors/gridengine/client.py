"""Runs Grid Engine's tools against the cell that the config names."""

import re
from collections.abc import Callable, Sequence
from typing import Annotated

from msgspec import Meta

from hpc_collectors import streams
from hpc_collectors.errors import CollectionError, CommandFailed
from hpc_collectors.scheduler import Settings
from hpc_collectors.tools import Command, Output, Parsed, Tools

_VERSION = re.compile(r"^([A-Z][\w/]* \d\S*).*\nusage: qstat \[options\]", re.MULTILINE)
_RESOURCE_NAME = re.compile(r"\w[\w.-]*", re.ASCII)


class GridEngineSettings(Settings, frozen=True):
    gpu_resource: str = "gpu"
    memory_resource: str = "h_vmem"
    # A service or a command over ssh has not read settings.sh, which sets these three.
    sge_root: str | None = None
    sge_cell: str | None = None
    qmaster_port: Annotated[int, Meta(ge=1, le=65535)] | None = None
    accounting_file: str | None = None

    def __post_init__(self) -> None:
        for key in ("gpu_resource", "memory_resource"):
            if not _RESOURCE_NAME.fullmatch(getattr(self, key)):
                raise ValueError(f"`{key}` must be one name from the first column of `qconf -sc`")
        for key in ("sge_root", "accounting_file"):
            if (path := getattr(self, key)) is not None and not path.startswith("/"):
                raise ValueError(f"`{key}` must be a full path, which begins with /")


class Client:
    def __init__(self, tools: Tools, settings: GridEngineSettings) -> None:
        self._tools = tools
        self.settings = settings
        cell = {
            "SGE_ROOT": settings.sge_root,
            "SGE_CELL": settings.sge_cell,
            "SGE_QMASTER_PORT": settings.qmaster_port,
        }
        # Times are printed in the tool's own zone, which is never named.
        self._env = {"TZ": "UTC", "LC_ALL": "C"} | {k: str(v) for k, v in cell.items() if v}

    def run(self, tool: str, args: Sequence[str], parse: Callable[[Output], Parsed]) -> Parsed:
        return self._tools.run(Command(tool, args, self._env), parse)

    def version(self) -> str:
        """Such as `SGE 8.1.9`. Needs no qmaster."""
        try:
            said = self.run("qstat", ["-help"], streams.text)
        except CommandFailed as error:
            if "usage" not in error.stderr:
                raise
            said = error.stderr
        if not (match := _VERSION.search(said)):
            raise CollectionError(f"qstat is not Grid Engine's: -help gave {said.strip()[:80]!r}")
        return match[1]
