"""What each run has been charged so far, and the finished runs that await their last charge."""

from collections.abc import Iterable
from typing import NamedTuple

import msgspec
from msgspec.structs import astuple

from hpc_collectors.azure.vm import Vm
from hpc_exporter.ledger.prices import vm_key, vm_of
from hpc_exporter.ledger.store import Database

SETTLED_KEPT_SECONDS = 86400  # far longer than a queue listing is served
_OPEN_KEPT_SECONDS = 35 * 86400
_WAITING_KEPT_SECONDS = 366 * 86400


class Charged(msgspec.Struct, frozen=True, gc=False):
    """What has been charged for one job in a stretch of time.

    A run is matched by its job and its time, since no key holds on every scheduler: a rerun on PBS
    keeps its submit time, and Slurm gives a resized job a new one.
    """

    job: str  # its raw id
    started: int
    until: int
    amount: float = 0  # once it is settled: what was charged beyond the run's cost
    seconds: int = 0
    currency: str = ""
    settled: bool = False  # the run has ended, whatever a queue listing says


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

    @property
    def job(self) -> str:
        return self.key.rpartition("/")[0]


_decode_run = msgspec.json.Decoder(FinishedRun).decode


class Charges(NamedTuple):
    cluster: str

    def find(self, db: Database, job: str, started: int, until: int) -> Charged:
        """What that job has been charged for a time that overlaps this one, if anything."""
        row = db.execute(
            "SELECT job, started, until, amount, seconds, currency, settled FROM charges"
            " WHERE cluster = ? AND job = ? AND (started = ? OR started < ? AND until > ?)"
            " ORDER BY started DESC",
            (self.cluster, job, started, until, started),
        ).fetchone()
        return Charged(*row) if row else Charged(job, started, until)

    def open(self, db: Database) -> dict[str, Charged]:
        """By job, its latest charge if that is not settled: quicker than a `find` for each."""
        rows = db.execute(
            "SELECT job, max(started), until, amount, seconds, currency, settled FROM charges"
            " WHERE cluster = ? GROUP BY job HAVING NOT settled",
            (self.cluster,),
        )
        return {row[0]: Charged(*row) for row in rows}

    def save(self, db: Database, charges: Iterable[Charged], now: int) -> None:
        db.executemany(
            "INSERT OR REPLACE INTO charges VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            ((self.cluster, *astuple(charged), now) for charged in charges),
        )

    def add_waiting(self, db: Database, vm: Vm, run: FinishedRun) -> None:
        row = (self.cluster, vm_key(vm), run.ended, msgspec.json.encode(run))
        db.execute("INSERT INTO waiting_runs VALUES (?, ?, ?, ?)", row)

    def waiting_vms(self, db: Database) -> list[Vm]:
        """Hops from one VM to the next in the index, however many runs wait."""
        query = "SELECT min(vm) FROM waiting_runs WHERE cluster = ? AND vm > ?"
        vms, key = [], ""
        while key := db.execute(query, (self.cluster, key)).fetchone()[0]:
            vms.append(vm_of(key))
        return vms

    def count_waiting(self, db: Database, vm: Vm, since: int) -> int:
        query = "SELECT count(*) FROM waiting_runs WHERE cluster = ? AND vm = ? AND ended >= ?"
        return int(db.execute(query, (self.cluster, vm_key(vm), since)).fetchone()[0])

    def take_waiting(self, db: Database, vm: Vm, limit: int) -> list[FinishedRun]:
        query = "SELECT rowid, run FROM waiting_runs WHERE cluster = ? AND vm = ? LIMIT ?"
        rows = db.execute(query, (self.cluster, vm_key(vm), limit)).fetchall()
        db.executemany("DELETE FROM waiting_runs WHERE rowid = ?", (row[:1] for row in rows))
        runs = [_decode_run(run) for _, run in rows]
        for run in runs:
            run.parts = run.parts or (Part(vm, run.vms, run.vms),)
        return runs

    def prune(self, db: Database, now: int) -> None:
        db.execute(
            "DELETE FROM charges WHERE cluster = ?"
            " AND updated < CASE WHEN settled THEN ? ELSE ? END",
            (self.cluster, now - SETTLED_KEPT_SECONDS, now - _OPEN_KEPT_SECONDS),
        )
        db.execute(
            "DELETE FROM waiting_runs WHERE cluster = ? AND ended < ?",
            (self.cluster, now - _WAITING_KEPT_SECONDS),
        )
