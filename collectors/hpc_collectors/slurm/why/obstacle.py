"""One thing that is in a job's way, and what its owner can do about it."""

import math
from typing import NamedTuple

UNTIL_SOMEONE_ACTS = math.inf
UNTIL_JOBS_END = 0.0
UNTIL_ITS_TURN = -1.0


class Remedy(NamedTuple):
    text: str  # a sentence; before a command, only its purpose
    command: str = ""  # scontrol's arguments, in which `{}` stands for the job
    is_for_all: bool = False  # it goes to every component of a heterogeneous job
    time_limit: int = 0  # that the command sets


class Obstacle(NamedTuple):
    cause: str
    details: tuple[str, ...] = ()
    remedies: tuple[Remedy, ...] = ()
    until: float = UNTIL_JOBS_END  # in epoch seconds, where its end is known
    never: bool = False  # waiting cannot help

    @property
    def endurance(self) -> tuple[bool, float]:
        """Sorts the one that will last longest last."""
        return (self.never, UNTIL_SOMEONE_ACTS if self.never else self.until)

    @property
    def is_open_ended(self) -> bool:
        return self.never or self.until == UNTIL_SOMEONE_ACTS
