"""How the parts of the Slurm collector have a tool run."""

from collections.abc import Callable, Sequence
from typing import Protocol

from hpc_collectors.tools import Output, Parsed


class Runner(Protocol):
    def __call__(
        self, tool: str, args: Sequence[str], parse: Callable[[Output], Parsed]
    ) -> Parsed: ...
