"""The base of the simulated tools."""

import time
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice

from hpc_collectors.tools import Command, Output, Tools
from hpc_exporter.demo.world import World


class SimulatedTools(Tools):
    seat_cpus = 16

    def __init__(self, name: str, world: World, clock: Callable[[], float] | None = None) -> None:
        self.name = name
        self.world = world
        self._clock = clock or time.time

    @abstractmethod
    def answer(self, command: Command, now: int) -> Iterable[str]:
        """What the real tool would print, in pieces; raises CommandFailed where it would fail."""

    @contextmanager
    def start(self, command: Command) -> Iterator[Output]:
        yield Output(self._chunks(command))

    def _chunks(self, command: Command) -> Iterator[bytes]:
        pieces = iter(self.answer(command, int(self._clock())))
        while batch := list(islice(pieces, 256)):
            # A lone surrogate stands for a byte that is not UTF-8, as in a real job's name.
            yield "".join(batch).encode("utf-8", "surrogateescape")
