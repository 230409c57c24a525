"""The listed jobs that have started, each placed on its VMs once, and what they hold in all."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from operator import attrgetter
from typing import TypeVar

from msgspec import Struct

from hpc_collectors.azure.vm import Vm
from hpc_collectors.packed import unpacked
from hpc_collectors.records import Job
from hpc_exporter.config.azure import Azure
from hpc_exporter.cost.placement import Placement, is_billing, place, sizes_of_nodes
from hpc_exporter.cost.vm_sizes import VmSizes
from hpc_exporter.ledger.charges import Part
from hpc_exporter.ledger.totals import Labels

Key = TypeVar("Key", bound=Hashable)
VmsHeld = dict[tuple[Vm, Labels], float]  # by size, and user, account and queue

# Sums are kept in whole parts of this, so that a job that leaves takes out just what it put in.
_ONE = 2.0**80
_what_placing_reads = attrgetter(
    *("id", "array_id", "user", "account", "queue", "state", "booting", "submitted", "started"),
    *("ended", "cpus", "memory", "nodes", "gpus", "hosts", "admin_comment"),
)


class PlacedJob(Struct, gc=False, eq=False):
    """Stays the same object from listing to listing, until the job or its nodes' sizes change."""

    fingerprint: int
    placed: Placement | str
    user: str
    account: str
    queue: str
    hosts: tuple[str, ...]
    booting: bool
    is_billing: bool

    @property
    def owner(self) -> Labels:
        return self.user, self.account, self.queue

    @property
    def billed_parts(self) -> tuple[Part, ...]:
        return self.placed.parts if self.is_billing and isinstance(self.placed, Placement) else ()


class PlacedJobs:
    """Those of one listing. It never changes, so the metrics can go on from the counters' own."""

    def __init__(self, config: Azure) -> None:
        self.config = config
        self.jobs: dict[str, PlacedJob] = {}  # by raw id
        self._vms: dict[tuple[Vm, Labels], int] = {}
        self._loads: dict[str, int] = {}  # by node

    def after(self, listed: Mapping[str, Job], sizes: VmSizes) -> "PlacedJobs":
        """Those of a later listing, which `started_jobs` gives."""
        config, later = self.config, PlacedJobs(self.config)
        later._vms, later._loads, gone = self._vms.copy(), self._loads.copy(), self.jobs.copy()
        for key, job in listed.items():
            of_nodes = len(job.hosts) > 1 and tuple(sizes_of_nodes(job, config, sizes))
            fingerprint = hash((_what_placing_reads(job), job.elapsed is None, of_nodes))
            if (known := gone.get(key)) and known.fingerprint == fingerprint:
                later.jobs[key] = gone.pop(key)
                continue
            placed, owner = place(job, config, sizes), (job.user, job.account, job.queue)
            new = PlacedJob(fingerprint, placed, *owner, job.hosts, job.booting, is_billing(job))
            later.jobs[key] = new
            later._count(new, _ONE)
        for known in gone.values():
            later._count(known, -_ONE)
        return later

    def vms(self, without: Iterable[PlacedJob] = ()) -> VmsHeld:
        """What the jobs that are being billed hold, by the config's `share`."""
        sums = self._vms.copy()
        for job in without:
            for part in job.billed_parts:
                _add(sums, (part.vm, job.owner), part.vms(self.config.share) * -_ONE)
        return {key: parts / _ONE for key, parts in sums.items()}

    @property
    def sizes(self) -> set[Vm]:
        return {vm for vm, _ in self._vms}

    @property
    def crowded(self) -> set[str]:
        """The nodes on which they hold more CPUs than there are, beyond any rounding."""
        full = int(_ONE * (1 + 1e-10))
        return {node for node, load in self._loads.items() if load > full}

    def _count(self, job: PlacedJob, unit: float) -> None:
        for part in job.billed_parts:
            _add(self._vms, (part.vm, job.owner), part.vms(self.config.share) * unit)
            for node in part.nodes:
                _add(self._loads, node, part.least_load * unit)


def started_jobs(queue: Sequence[Job]) -> dict[str, Job]:
    return {job.raw_id: job for job in unpacked(queue) if job.started is not None}


def _add(sums: dict[Key, int], key: Key, amount: float) -> None:
    if total := sums.get(key, 0) + int(amount):
        sums[key] = total
    else:
        sums.pop(key, None)
