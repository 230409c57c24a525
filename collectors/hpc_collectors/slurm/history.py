"""Asks sacct for the runs that have ended."""

import re
import time
from collections.abc import Callable, Sequence
from functools import partial

from hpc_collectors.errors import CommandFailed
from hpc_collectors.privacy import Sightings
from hpc_collectors.records import Job, Listing, Selection
from hpc_collectors.slurm import sacct, site
from hpc_collectors.slurm.gpus import GpuReader
from hpc_collectors.slurm.inventory import Inventory
from hpc_collectors.slurm.meter import Meter
from hpc_collectors.slurm.outputs import ControllerPaths
from hpc_collectors.slurm.runner import Runner

# sacct splits its lists at commas, drops quotes, and takes -1 for all users.
PLAIN_NAME = re.compile(r"\w[\w.@$+-]*")


class History:
    def __init__(
        self,
        run: Runner,
        inventory: Inventory,
        gpu_reader: Callable[[], GpuReader],
        sightings: Sightings,
    ) -> None:
        self._run = run
        self._inventory = inventory
        self._gpu_reader = gpu_reader
        self._sightings = sightings
        self._paths = ControllerPaths(run)

    def ended(
        self, start: int, end: int, selection: Selection, into: Listing[Job] | None = None
    ) -> Listing[Job]:
        window = ["-S", f"uts{start}", "-E", f"uts{end}", "-s", sacct.ENDED_STATES]
        return self._sacct(window, selection, into)

    def across(self, moment: int, selection: Selection) -> Listing[Job]:
        # These are the runs with started < -E and ended > -S, whatever state they ended in.
        return self._sacct(["-S", f"uts{moment - 1}", "-E", f"uts{moment}", "-s", "R"], selection)

    def add_paths(self, jobs: Sequence[Job]) -> None:
        if "StdOut" not in self._inventory.table_of_endings(refresh=False).fields:
            since = time.time() - site.listed_seconds(self._inventory.settings.get(refresh=False))
            self._paths.fill_in(job for job in jobs if (job.ended or 0) > since)

    def _sacct(
        self, window: Sequence[str], selection: Selection, into: Listing[Job] | None = None
    ) -> Listing[Job]:
        table = self._inventory.table_of_endings()
        args = [*_filters(selection), "-D", "--local", "--noconvert", *window]
        gpu_runs: list[sacct.Run] = []
        resized: set[str] = set()
        try:
            parse = partial(sacct.parse_ended, table, gpu_runs=gpu_runs, resized=resized, into=into)
            listing = self._run("sacct", [*args, *table.sacct_options()], parse)
        except CommandFailed as error:
            if not selection.users or "Invalid user id" not in error.stderr:
                raise
            # A user who has left is unknown to the system, but their jobs still carry their name.
            listing = self._sacct(window, selection._replace(users=frozenset()))
            listing.records = list(filter(selection.matches, listing.records))
        else:
            self._inventory.fit(listing.records)
            self._sightings.note(listing.records)
            reader = self._gpu_reader()
            for run in gpu_runs:
                reader.read_ended(run)
            # Where no job has steps, all that started at once would seem to have been resized.
            if resized and site.keeps_steps(self._inventory.settings.get()):
                meter = Meter(self._run, reader, partial(self._inventory.fit, refresh=False))
                pieces = meter.pieces(sorted(resized), table)
                listing.records = [pieces.get(job.run, job) for job in listing.records]
        return listing


def _filters(selection: Selection) -> list[str]:
    """sacct's options for as much of the selection as it can be trusted with."""
    options = ["-a"]  # a later -u narrows it
    for flag, names in (
        ("-u", selection.users),
        ("-A", selection.accounts),
        ("-r", selection.queues),
    ):
        if names and all(map(PLAIN_NAME.fullmatch, names)):
            options += (flag, ",".join(sorted(names)))
    return options
