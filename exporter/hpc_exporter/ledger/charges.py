"""What running jobs have been charged so far, and the runs that await their last charge."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import astuple

from hpc_collectors.azure.vm import Vm
from hpc_collectors.records import Listing
from hpc_exporter.config.azure import ShareRule
from hpc_exporter.ledger import clock
from hpc_exporter.ledger.intact import Amount, any_rows, intact_rows
from hpc_exporter.ledger.prices import VmKey, vm_key, vm_of
from hpc_exporter.ledger.store import Database, number

_TABS_KEPT_SECONDS = 35 * 86400
_WAITING_KEPT_SECONDS = 366 * 86400
_COLUMNS = "job, started, until, amount, seconds, currency, per_hour"
_TABS = f"SELECT {_COLUMNS} FROM charges WHERE cluster = ?"
# A tab with a damaged number keeps only its seconds, which then stand for its amount.
_IS_SOUND = """typeof(per_hour) = 'real' AND per_hour >= 0 AND typeof(amount) = 'real'
    AND typeof(until) = 'integer' AND typeof(seconds) = 'integer'"""
_TAKE_OFF_METER = f"""UPDATE charges SET
    amount = amount + per_hour * (:reading - until) / 3600,
    seconds = CASE WHEN {_IS_SOUND} THEN seconds + :reading - until ELSE :reading - started END,
    currency = CASE WHEN {_IS_SOUND} THEN currency ELSE 'lost' END,
    until = :reading, per_hour = NULL, updated = :updated
    WHERE cluster = :cluster AND per_hour IS NOT NULL"""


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
    # While it is on the meter: the rate at which it is also charged from `until` to the reading.
    per_hour: Amount | None = None


class Part(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """What a job holds of the VMs of one size."""

    vm: Vm
    by_cpus: float  # in VMs
    by_largest: float
    nodes: tuple[str, ...] = ()  # empty where it is unknown with whom the job shares them
    least_load: float = 0  # the share of each node's CPUs that it is sure to hold

    def vms(self, rule: ShareRule) -> float:
        return self.by_largest if rule == "largest" else self.by_cpus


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
    def raw_id(self) -> str:
        return self.key.rpartition("/")[0]


class Charges(NamedTuple):
    cluster: str

    def tabs(self, db: Database) -> dict[tuple[str, int], Tab]:
        """Those off the meter, by job and start. Only old releases left settled ones."""
        query = f"{_TABS} AND per_hour IS NULL AND settled = 0"
        return {(tab.job, tab.started): tab for tab in intact_rows(db, Tab, query, self.cluster)}

    def jobs_with_tabs(self, db: Database) -> set[str]:
        """Those off the meter for which `tab` may find one, be it settled or damaged."""
        query = "SELECT job FROM charges WHERE cluster = ? AND per_hour IS NULL"
        return {job for (job,) in any_rows(db, query, self.cluster)}

    def tab(self, db: Database, job: str, started: int, until: int) -> Tab:
        """Of a job off the meter: its tab for a time that overlaps this one, or an empty one."""
        query = f"{_TABS} AND job = ? AND (started = ? OR started < ? AND until > ?)"
        rows = any_rows(db, f"{query} ORDER BY started", self.cluster, job, started, until, started)
        if not rows:
            return Tab(job, started, until)
        try:
            return msgspec.convert(rows[-1], Tab)
        except msgspec.ValidationError:  # by what is left of it, so that nothing is charged twice
            _, since, last, _, seconds, *_ = rows[-1]
            last = last if isinstance(last, int) else until
            seconds = seconds if isinstance(seconds, int) else last - started
            return Tab(job, int(since), last, 0, seconds, "lost")

    def save(self, db: Database, tabs: Iterable[Tab], now: int) -> None:
        updated = clock.stamp(db, now)
        db.executemany(
            f"INSERT OR REPLACE INTO charges (cluster, {_COLUMNS}, settled, updated)"
            " VALUES (?, ?, ?, ?, ?, ?, ?, ?, 0, ?)",
            ((self.cluster, *astuple(tab), updated) for tab in tabs),
        )

    def meter_reading(self, db: Database, now: int) -> int:
        """One that is lost is taken to be the time of the last charge."""
        those = "WHERE cluster = ? AND {} BETWEEN 0 AND 1 << 40"
        return (
            number(db, f"SELECT max(reading) FROM meters {those.format('reading')}", *self)
            or number(db, f"SELECT max(until) FROM charged_rates {those.format('until')}", *self)
            or now
        )

    def meter_keeper(self, db: Database) -> object:
        rows = any_rows(db, "SELECT keeper FROM meters WHERE cluster = ?", *self)
        return rows[0][0] if rows else None

    def save_meter(self, db: Database, reading: int, keeper: str) -> None:
        db.execute("INSERT OR REPLACE INTO meters VALUES (?, ?, ?)", (*self, reading, keeper))

    def take_off_meter(
        self, db: Database, reading: int, now: int, jobs: Iterable[str] | None = None
    ) -> None:
        """Puts on the tabs of these jobs, or of all, what the meter has charged them."""
        values = {"cluster": self.cluster, "reading": reading, "updated": clock.stamp(db, now)}
        if jobs is None:
            db.execute(_TAKE_OFF_METER, values)
        else:
            db.executemany(f"{_TAKE_OFF_METER} AND job = :job", (values | {"job": j} for j in jobs))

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
        query = "DELETE FROM charges WHERE cluster = ? AND updated < ? AND per_hour IS NULL"
        db.execute(query, (self.cluster, now - _TABS_KEPT_SECONDS))
        query = "DELETE FROM waiting_runs WHERE cluster = ? AND ended < ?"
        db.execute(query, (self.cluster, now - _WAITING_KEPT_SECONDS))
