"""Asks about nodes and reservations, and remembers what seldom changes about the cluster."""

import math
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from time import monotonic
from typing import Generic, TypeVar

from hpc_collectors.errors import CollectionError
from hpc_collectors.records import Job, Listing, Node
from hpc_collectors.slurm import reservations, sinfo, site
from hpc_collectors.slurm.layout import Shape, Specialised, fit_to_nodes, parse_specialised
from hpc_collectors.slurm.meter import Runner
from hpc_collectors.slurm.table import Table

_KEEP_SECONDS = 900
_RETRY_SECONDS = 120

Value = TypeVar("Value")


class Remembered(Generic[Value]):
    """An answer that is asked for again only now and then. In an outage the last one serves."""

    def __init__(self, ask: Callable[[], Mapping[str, Value]]) -> None:
        self._ask = ask
        self._answer: Mapping[str, Value] = {}
        self._due = -math.inf

    def get(self, refresh: bool = True) -> Mapping[str, Value]:
        now = monotonic()
        if now >= self._due and (refresh or not self._answer):
            self._due = now + _RETRY_SECONDS
            with suppress(CollectionError):  # the collectors that own these commands report it
                self._answer = self._ask()
                self._due = now + _KEEP_SECONDS
        return self._answer


class Inventory:
    def __init__(self, run: Runner) -> None:
        self._run = run
        self.settings = Remembered(self._ask_settings)
        self._specialised = Remembered(self._ask_specialised)
        self._shapes = Remembered(self._ask_shapes)

    def nodes(self) -> Listing[Node]:
        return sinfo.nodes_of(self._sinfo(), self._specialised.get(), self._visible_bookings)

    def fit(self, jobs: Sequence[Job], refresh: bool = True) -> object:
        """Corrects the jobs by what their rows do not tell: the site's settings and nodes.

        Returns what it went by. While that stays the same, a second call changes nothing.
        """
        lacks_memory = bool(jobs) and not site.schedules_memory(self.settings.get(refresh))
        if lacks_memory:
            for job in jobs:
                job.memory = None
        placed = [job for job in jobs if job.hosts or job.usable_cpus]
        shapes = self._shapes.get(refresh) if any(job.hosts for job in placed) else {}
        for job in placed:
            fit_to_nodes(job, shapes)
        return lacks_memory, shapes

    def _sinfo(self) -> Listing[sinfo.Row]:
        is_20_11 = self.settings.get().get("SLURM_VERSION", "").startswith("20.")
        table = Table(sinfo.FIELDS_OF_20_11 if is_20_11 else sinfo.FIELDS)
        args = ["-a", "-N", "--local", *table.format_options()]
        return self._run("sinfo", args, partial(sinfo.parse_rows, table))

    def _ask_settings(self) -> dict[str, str]:
        return self._run("scontrol", ["show", "config"], site.parse_settings)

    def _ask_shapes(self) -> dict[str, Shape]:
        return sinfo.shapes_of(self._sinfo(), self._specialised.get())

    def _ask_specialised(self) -> dict[str, Specialised]:
        return self._run("scontrol", ["-a", "-o", "show", "node"], parse_specialised)

    def bookings(self) -> Listing[reservations.Booking]:
        return self._run("scontrol", ["-o", "show", "reservation"], reservations.parse_bookings)

    def _visible_bookings(self) -> list[reservations.Booking]:
        with suppress(CollectionError):  # then a reserved node counts as wholly reserved
            return self.bookings().records
        return []
