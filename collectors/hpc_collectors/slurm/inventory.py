"""Asks about nodes and reservations, and remembers what seldom changes about the cluster."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import takewhile

from hpc_collectors import streams
from hpc_collectors.errors import CollectionError
from hpc_collectors.records import Job, Listing, Node
from hpc_collectors.remembered import Remembered, may_be_on_new_node
from hpc_collectors.slurm import gpus, partitions, reservations, sacct, sinfo, site
from hpc_collectors.slurm.layout import Shape, Specialised, fit_to_nodes, parse_specialised
from hpc_collectors.slurm.runner import Runner
from hpc_collectors.slurm.table import Table

_SETTINGS_SECONDS, _SHAPES_SECONDS = 120, 300  # `scontrol reconfigure` tells nobody


class Inventory:
    def __init__(self, run: Runner) -> None:
        self._run = run
        self.settings = Remembered(
            lambda: run("scontrol", ["show", "config"], site.parse_settings), _SETTINGS_SECONDS
        )
        self.dbd_settings = Remembered(
            lambda: run("sacctmgr", ["show", "config"], site.parse_settings)
        )
        self.has_mig = Remembered(lambda: gpus.nodes_with_mig(self.nodes().records))
        self._sacct_fields = Remembered(self._ask_sacct_fields)
        self._specialised = Remembered(self._ask_specialised)
        self._shapes = Remembered(self._ask_shapes, _SHAPES_SECONDS)
        self._shares_cpus = Remembered(
            lambda: {p.name: p.shares_cpus for p in partitions.read_partitions(run).records}
        )

    def forget(self) -> None:
        for each in vars(self).values():
            if isinstance(each, Remembered):
                each.forget()

    def nodes(self) -> Listing[Node]:
        rows = self._sinfo()
        specialised = self._specialised.get(row.name for row in rows.records)
        return sinfo.nodes_of(rows, specialised, self._visible_bookings)

    def fit(self, jobs: Sequence[Job], refresh: bool = True) -> None:
        """Corrects the jobs by what their rows do not tell: the site's settings and nodes."""
        if jobs:
            self.fit_to_settings(jobs, refresh)
        placed = [job for job in jobs if job.hosts or job.usable_cpus]
        shapes = self.shapes_for(placed, refresh) if any(job.hosts for job in placed) else {}
        for job in placed:
            fit_to_nodes(job, shapes)
            if job.whole_nodes and job.ending and job.ending.energy:
                is_shared = self._shares_cpus.get(refresh=refresh).get(job.queue)
                job.ending.energy = None if is_shared else job.ending.energy

    def fit_to_settings(self, jobs: Sequence[Job], refresh: bool = True) -> object:
        """Returns what it went by. While that stays the same, a second call changes nothing."""
        settings = self.settings.get(refresh=refresh)
        if lacks_memory := not site.schedules_memory(settings):
            for job in jobs:
                job.memory = None
        if bills := site.has_word(settings, "AccountingStorageTRES", "billing"):
            for job in jobs:
                if job.billing is None and job.cpus:  # Slurm leaves out whatever is 0
                    job.billing = 0.0
        return lacks_memory, bills

    def shapes_for(self, jobs: Sequence[Job], refresh: bool = True) -> Mapping[str, Shape]:
        hosts = (host for job in jobs if may_be_on_new_node(job) for host in job.hosts)
        return self._shapes.get(hosts, refresh)

    def table_of_endings(self, refresh: bool = True) -> Table:
        """sacct's fields for runs that may have ended. One that it lacks would fail the call."""
        known = self._sacct_fields.get(refresh=refresh)
        newer = takewhile(lambda name: name.lower() in known, sacct.NEWER_FIELDS)
        last = [sacct.SUBMIT_LINE] if sacct.SUBMIT_LINE.lower() in known else []
        return Table([*sacct.FIELDS, *newer, *last])

    def _sinfo(self) -> Listing[sinfo.Row]:
        is_20_11 = self.settings.get().get("SLURM_VERSION", "").startswith("20.")
        table = Table(sinfo.FIELDS_OF_20_11 if is_20_11 else sinfo.FIELDS)
        args = ["-a", "-N", "--local", *table.format_options()]
        return self._run("sinfo", args, partial(sinfo.parse_rows, table))

    def _ask_sacct_fields(self) -> dict[str, None]:
        return dict.fromkeys(self._run("sacct", ["-e"], streams.text).lower().split())

    def _ask_shapes(self) -> dict[str, Shape]:
        rows = self._sinfo()
        return sinfo.shapes_of(rows, self._specialised.get(row.name for row in rows.records))

    def _ask_specialised(self) -> dict[str, Specialised]:
        return self._run("scontrol", ["-a", "-o", "show", "node"], parse_specialised)

    def bookings(self) -> Listing[reservations.Booking]:
        return self._run("scontrol", ["-o", "show", "reservation"], reservations.parse_bookings)

    def _visible_bookings(self) -> list[reservations.Booking]:
        with suppress(CollectionError):  # then a reserved node counts as wholly reserved
            return self.bookings().records
        return []
