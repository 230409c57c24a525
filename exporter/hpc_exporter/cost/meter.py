"""Charges all jobs that burn at a steady rate at once, and leaves their tabs as they are.

The meter's reading is a moment. A tab that is on the meter has a rate, and counts as charged at
that rate up to the reading. Each owner's counters have the sum of those rates. So a cycle stores
one new reading, and lets the counters accrue for the seconds that the reading has gained.
"""

from collections.abc import Iterable
from statistics import median_high
from uuid import uuid4

from msgspec.structs import replace

from hpc_collectors.azure.vm import Vm
from hpc_collectors.records import Job
from hpc_exporter.cost.crowding import LISTING_SECONDS
from hpc_exporter.cost.figures import COST, MONTHLY, month_start, price_labels
from hpc_exporter.cost.placed_jobs import PlacedJob, VmsHeld
from hpc_exporter.cost.placement import is_billing
from hpc_exporter.cost.tariff import Tariff
from hpc_exporter.ledger import totals
from hpc_exporter.ledger.charges import Charges, Tab
from hpc_exporter.ledger.store import Database
from hpc_exporter.ledger.totals import Labels, Total, Totals


class Meter:
    """A transaction that uses it begins with `open`, and ends with `save`."""

    def __init__(self, cluster: str) -> None:
        self.jobs: dict[str, PlacedJob] = {}  # those that are on it, by raw id
        self._cluster, self._charges = cluster, Charges(cluster)
        self._per_hour: dict[Vm, float] = {}
        self._held: VmsHeld = {}  # from which the counters' rates were set
        self._rates: dict[Total, dict[Labels, float]] = {}
        self._reading = self._now = 0
        self._keeper = uuid4().hex

    def is_kept(self, db: Database) -> bool:
        """Whether its own transaction was the last to be stored, so that what we remember holds.

        It was not after a restart, a failure, a repair or another process's turn.
        """
        return self._charges.meter_keeper(db) == self._keeper

    def open(self, db: Database, now: int) -> None:
        self._reading, self._now = self._charges.meter_reading(db, now), now
        if not self.is_kept(db):
            self.take_all_off(db)
        self._keeper = uuid4().hex

    def save(self, db: Database) -> None:
        self._charges.save_meter(db, self._reading, self._keeper)

    def is_steady(self, tariff: Tariff, moment: int) -> bool:
        """Whether the rates, the value of `share` and the month stay as they are until `moment`."""
        since = self._reading
        return (
            since <= moment
            and month_start(since) == month_start(moment)
            and all(rule == tariff.azure.share for until, rule in tariff.rules if until > since)
            and all(
                (timeline := tariff.rates[vm])
                and timeline.charge(since, moment).price.per_hour == per_hour
                for vm, per_hour in self._per_hour.items()
            )
        )

    def advance(self, db: Database, moment: int, held: VmsHeld, currency: str) -> Totals:
        """Charges the jobs on it, which hold these VMs, until `moment`. Returns what it adds."""
        since, self._reading = self._reading, moment
        if since // 3600 != moment // 3600:  # so that a damaged rate does not last
            self._clear_rates(db)
        self._set_rates(db, held, currency)
        return totals.accrue(db, self._cluster, self._rates, moment - since, self._now)

    def put_on(self, tariff: Tariff, job: PlacedJob, tab: Tab) -> Tab:
        """For a tab that is charged just up to the reading. Returns it as it is to be stored."""
        per_hour = 0.0
        for part in job.billed_parts:
            rate = self._per_hour.setdefault(part.vm, tariff.rates.known(part.vm).per_hour)
            per_hour += rate * part.vms(tariff.azure.share)
        self.jobs[tab.job] = job
        return replace(tab, per_hour=per_hour)

    def take_off(self, db: Database, raw_ids: Iterable[str]) -> None:
        """Their tabs then hold all that they have been charged."""
        were_on = [raw_id for raw_id in raw_ids if self.jobs.pop(raw_id, None)]
        self._charges.take_off_meter(db, self._reading, self._now, were_on)

    def take_all_off(self, db: Database) -> None:
        self.jobs, self._per_hour = {}, {}
        self._charges.take_off_meter(db, self._reading, self._now)
        self._clear_rates(db)

    def _set_rates(self, db: Database, held: VmsHeld, currency: str) -> None:
        """Of the owners whose jobs hold more or less than before."""
        before, self._held, month = self._held, held, str(month_start(self._reading))
        changes = {key: vms for key, vms in held.items() if before.pop(key, None) != vms}
        per_hour = {
            price_labels(vm, currency) + owner: vms * self._per_hour[vm]
            for (vm, owner), vms in (changes | dict.fromkeys(before, 0)).items()
        }
        changed = {COST: per_hour, MONTHLY: {(month, *key): n for key, n in per_hour.items()}}
        totals.set_rates(db, self._cluster, changed, self._now)
        for total, series in changed.items():
            self._rates[total] |= series

    def _clear_rates(self, db: Database) -> None:
        self._held, self._rates = {}, {COST: {}, MONTHLY: {}}
        totals.clear_rates(db, self._cluster, self._rates)


def moment_of(listed: Iterable[Job], default: int) -> int:
    """When a listing was made: the earliest by its jobs' ages, which differ by some seconds."""
    stops = [(job.started or 0) + (job.elapsed or 0) for job in listed if is_billing(job)]
    earliest = median_high(stops) - LISTING_SECONDS if stops else default
    return min((stop for stop in set(stops) if stop >= earliest), default=default)


def is_in_step(job: Job, moment: int) -> bool:
    """Whether its age is that of the listing's moment, as it is unless it was once suspended."""
    return 0 <= (job.started or 0) + (job.elapsed or 0) - moment <= 2 * LISTING_SECONDS
