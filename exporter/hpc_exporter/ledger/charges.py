"""What running jobs have been charged so far, and the runs that await their last charge."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import astuple

from hpc_collectors.azure.vm import Vm
from hpc_collectors.records import Listing
from hpc_exporter.ledger import clock
from hpc_exporter.ledger.intact import Amount, any_rows, intact_rows
from hpc_exporter.ledger.prices import VmKey, vm_key, vm_of
from hpc_exporter.ledger.store import Database

_TABS_KEPT_SECONDS = 35 * 86400
_WAITING_KEPT_SECONDS = 366 * 86400
_TABS = "SELECT job, started, until, amount, seconds, currency FROM charges WHERE cluster = ?"


class Tab(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """What a job has been charged ahead of its run's end.

    It goes by job and time, since no key holds on every scheduler: a rerun on PBS keeps its submit
    time, and Slurm gives a resized job a new one.
    """

    job: str  # its raw id
    started: int
    until: int
    amount: Amount = 0
    seconds: int = 0  # that the amount is for
    currency: str = ""  # if it is not today's, the seconds stand for the amount


class Part(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """What a job holds of the VMs of one size."""

    vm: Vm
    by_cpus: float  # in VMs
    by_largest: float
    nodes: tuple[str, ...] = ()  # empty where it is unknown with whom the job shares them
    least_load: float = 0  # the share of each node's CPUs that it is sure to hold


class FinishedRun(msgspec.Struct, array_like=True, gc=False):
    """What is needed to charge a run once its VMs have prices."""

    key: str  # "job/submitted"
    owner: tuple[str, str, str]
    span: tuple[int, int]  # the seconds that it is charged for
    ended: int
    vms: float  # what format 1 had in place of `parts`, of the VM that the run waits for
    efficiency: float | None
    parts: tuple[Part, ...] = ()
    from_partition: bool = False
    cpus_guessed: bool = False


class Charges(NamedTuple):
    cluster: str

    def tabs(self, db: Database) -> dict[tuple[str, int], Tab]:
        """By job and start: quicker than a `tab` for each. Only old releases left settled ones."""
        found = intact_rows(db, Tab, f"{_TABS} AND settled = 0", self.cluster)
        return {(tab.job, tab.started): tab for tab in found}

    def tab(self, db: Database, job: str, started: int, until: int) -> Tab:
        """The job's tab for a time that overlaps this one, or else an empty one."""
        query = f"{_TABS} AND job = ? AND (started = ? OR started < ? AND until > ?)"
        rows = any_rows(db, f"{query} ORDER BY started", self.cluster, job, started, until, started)
        if not rows:
            return Tab(job, started, until)
        try:
            return msgspec.convert(rows[-1], Tab)
        except msgspec.ValidationError:  # by what is left of it, so that nothing is charged twice
            _, since, last, _, seconds, _ = rows[-1]
            last = last if isinstance(last, int) else until
            seconds = seconds if isinstance(seconds, int) else last - started
            return Tab(job, int(since), last, 0, seconds, "lost")

    def save(self, db: Database, tabs: Iterable[Tab], now: int) -> None:
        updated = clock.stamp(db, now)
        db.executemany(
            "INSERT OR REPLACE INTO charges VALUES (?, ?, ?, ?, ?, ?, ?, 0, ?)",
            ((self.cluster, *astuple(tab), updated) for tab in tabs),
        )

    def close(self, db: Database, tab: Tab) -> None:
        query = "DELETE FROM charges WHERE cluster = ? AND job = ? AND started = ?"
        db.execute(query, (self.cluster, tab.job, tab.started))

    def add_waiting(self, db: Database, vm: Vm, run: FinishedRun) -> None:
        row = (self.cluster, vm_key(vm), run.ended, msgspec.json.encode(run))
        db.execute("INSERT INTO waiting_runs VALUES (?, ?, ?, ?)", row)

    def waiting(self, db: Database, since: int = 0) -> dict[Vm, int]:
        """Each VM that runs wait for, with how many of them ended at `since` or later."""
        query = "SELECT vm, sum(ended >= ?) FROM waiting_runs WHERE cluster = ? GROUP BY vm"
        rows = intact_rows(db, tuple[VmKey, int], query, since, self.cluster)
        return {vm_of(key): count for key, count in rows}

    def take_waiting(
        self, db: Database, vm: Vm, limit: int, problems: Listing[Any]
    ) -> list[FinishedRun]:
        query = "SELECT rowid, CAST(run AS BLOB) FROM waiting_runs WHERE cluster = ? AND vm = ?"
        rows = db.execute(f"{query} LIMIT ?", (self.cluster, vm_key(vm), limit)).fetchall()
        db.executemany("DELETE FROM waiting_runs WHERE rowid = ?", (row[:1] for row in rows))
        taken = []
        for _, stored in rows:
            try:
                run = msgspec.json.decode(stored, type=FinishedRun)
                run.parts = run.parts or (Part(vm, run.vms, run.vms),)
                taken.append(run)
            except (ValueError, TypeError, msgspec.DecodeError) as error:
                problems.skip("bad_value", f"a run that waited for its price: {error}")
        return taken

    def prune(self, db: Database, now: int) -> None:
        query = "DELETE FROM charges WHERE cluster = ? AND updated < ?"
        db.execute(query, (self.cluster, now - _TABS_KEPT_SECONDS))
        query = "DELETE FROM waiting_runs WHERE cluster = ? AND ended < ?"
        db.execute(query, (self.cluster, now - _WAITING_KEPT_SECONDS))
