"""Charges runs to the counters. A run is due what it has cost so far, less what it was charged.

1. While it runs, `charge_running` adds what is due in each cycle, and notes the sum in `charges`.
2. Once it has ended, `charge_finished` takes it from the ledger, adds the rest, and stores a bill.
3. If a VM of its has no price yet, or a neighbour's end is unknown, it waits in the ledger for 2.

The counters, the charges and the mark of the last run taken change in one transaction, so each
second is charged once, whenever the process dies.
"""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from hpc_collectors.azure.vm import Vm
from hpc_collectors.records import Job, Listing
from hpc_exporter.analysis.efficiency import cpu_use
from hpc_exporter.config.schema import ClusterConfig
from hpc_exporter.cost import figures
from hpc_exporter.cost.figures import month_start, price_labels
from hpc_exporter.cost.idle import VmCount
from hpc_exporter.cost.placement import (
    COMMENT_DELAY_SECONDS,
    NOT_AZURE,
    Placement,
    billed_span,
    is_billing,
    place,
)
from hpc_exporter.cost.survey import Surveyed
from hpc_exporter.cost.tariff import Bill, Tariff, Unpriced, stored_rates
from hpc_exporter.ledger import consumers, totals
from hpc_exporter.ledger.charges import SETTLED_KEPT_SECONDS, Charged, Charges, FinishedRun
from hpc_exporter.ledger.fleet import Fleet
from hpc_exporter.ledger.prices import StoredPrices
from hpc_exporter.ledger.store import Database
from hpc_exporter.ledger.totals import Labels, Total

WAITING_RUNS_PER_TRANSACTION = 10_000


class CostCounter:
    """One transaction's charges. `save` comes last."""

    def __init__(self, db: Database, cluster: ClusterConfig, surveyed: Surveyed, now: int) -> None:
        self._db = db
        self._cluster = cluster
        self._surveyed = surveyed
        self._now = now
        self._charges, self._fleet = Charges(cluster.name), Fleet(cluster.name)
        self._rates = stored_rates(db, cluster)
        self._config = self._rates.config
        self._rules = self._fleet.settle_rule(db, self._config.share, now)
        self._added: dict[Total, dict[Labels, float]] = defaultdict(lambda: defaultdict(float))
        # By month, VM and owner: all that is due, and the part of it within that month.
        self._due: dict[tuple[int, Vm, Labels], list[float]] = defaultdict(lambda: [0.0, 0.0])

    def charge_finished(self, problems: Listing[Job]) -> bool:
        """Some of the runs that have ended. True once no more can be charged for now."""
        db = self._db
        waited: list[FinishedRun] = []
        for vm in self._charges.waiting_vms(db):
            if self._rates[vm]:
                room = WAITING_RUNS_PER_TRANSACTION - len(waited)
                waited += self._charges.take_waiting(db, vm, room)
        new: list[FinishedRun] = []
        consumer = consumers.Consumer(self._cluster.name, consumers.COST)
        is_done = consumer.take(db, lambda job: new.extend(self._finished_run(job)), problems)
        tariff = self._tariff(run.span[0] for run in waited + new)
        settled = [run for run in waited + new if self._settle(run, tariff)]
        return is_done and (len(waited) < WAITING_RUNS_PER_TRANSACTION or not settled)

    def charge_running(self) -> None:
        started, known_loads = self._surveyed.started.values(), self._surveyed.known_loads
        tariff = self._tariff(job.started or 0 for job, _ in started)
        still_open, changed = self._charges.open(self._db), []
        for job, placed in started:
            start, stop = billed_span(job)
            charged = still_open.get(job.raw_id)
            if charged is None or charged.started != start:
                charged = self._charges.find(self._db, job.raw_id, start, stop)
            if isinstance(placed, Placement) and _accrues(job, placed) and not charged.settled:
                known = known_loads.known_until(start, stop, placed.parts)
                if isinstance(bill := tariff.price(placed, start, known), Bill):
                    owner = (job.user, job.account, job.queue)
                    charged = Charged(
                        job=charged.job,
                        started=charged.started,
                        until=max(stop, charged.until),
                        amount=self._add(tariff, placed, owner, (start, known), bill, charged),
                        seconds=max(known - start, charged.seconds),
                        currency=bill.currency,
                    )
            if charged.currency or charged.settled:  # it must last while the job is listed
                changed.append(charged)
        self._charges.save(self._db, changed, self._now)

    def charge_idle(self, counts: Mapping[tuple[Vm, str], VmCount], longest_gap: float) -> None:
        """Nodes have no history, so they are taken to have been like this since the last look."""
        now, last = self._now, self._fleet.last_look(self._db)
        since = last if last is not None and abs(now - last) <= longest_gap else now
        until = max(since, now)  # a clock that was set back passes no second twice
        self._fleet.note_look(self._db, until)
        for (vm, queue), count in counts.items():
            if timeline := self._rates[vm]:
                labels = (*price_labels(vm, self._config.currency), queue)
                self._added[figures.IDLE][labels] += count.idle * timeline.charge(since, until).cost

    def save(self) -> None:
        currency = self._config.currency
        cost, monthly = self._added[figures.COST], self._added[figures.MONTHLY]
        for (month, vm, owner), (due, in_month) in self._due.items():
            labels = (*price_labels(vm, currency), *owner)
            cost[labels] += due
            month_labels = (str(month), *labels)
            monthly[month_labels] = in_month
        totals.add(self._db, self._cluster.name, self._added, self._now)
        self._rates.settle(self._db, StoredPrices(self._cluster.name, currency), self._now)

    def _finished_run(self, job: Job) -> Sequence[FinishedRun]:
        """What its charge depends on; nothing for a run that will never have one."""
        if job.started is None or job.ended is None:
            return ()
        placed = place(job, self._config, self._surveyed.sizes)
        if isinstance(placed, str):
            if placed != NOT_AZURE:
                self._added[figures.UNPLACED][str(month_start(job.ended)), placed] += 1
            return ()
        use = cpu_use(job)
        run = FinishedRun(
            key=f"{job.raw_id}/{job.submitted or ''}",
            owner=(job.user, job.account, job.queue),
            span=billed_span(job),
            ended=job.ended,
            vms=0,
            efficiency=use and use.ratio,
            parts=placed.parts,
            from_partition=placed.from_partition,
            cpus_guessed=placed.cpus_guessed,
        )
        return (run,)

    def _settle(self, run: FinishedRun, tariff: Tariff) -> bool:
        """Adds a run's last charge. False if it has to wait."""
        db, (start, stop) = self._db, run.span
        placed = Placement(run.parts, run.from_partition, run.cpus_guessed)
        bill = tariff.price(placed, start, stop)
        is_known = self._surveyed.known_loads.known_until(start, stop, run.parts) == stop
        if isinstance(bill, Unpriced) or not is_known:
            vm = bill.vm if isinstance(bill, Unpriced) and bill.vm else run.parts[0].vm
            self._charges.add_waiting(db, vm, run)
            return False
        before = self._charges.find(db, run.job, start, run.ended)
        cost, charged = bill.total, self._add(tariff, placed, run.owner, run.span, bill, before)
        if run.efficiency is not None:
            labels = (bill.currency, *run.owner)
            self._added[figures.MEASURED][labels] += cost
            self._added[figures.WASTED][labels] += cost * max(0, 1 - run.efficiency)
        may_be_listed = run.ended > self._now - SETTLED_KEPT_SECONDS
        if before.amount or may_be_listed or run.job in self._surveyed.started:
            until = max(before.until, run.ended)
            after = Charged(run.job, before.started, until, charged - cost, 0, bill.currency, True)
            self._charges.save(db, [after], self._now)
        return True

    def _add(
        self,
        tariff: Tariff,
        placed: Placement,
        owner: Labels,
        span: tuple[int, int],
        bill: Bill,
        before: Charged,
    ) -> float:
        """Adds what `before` lacks of the bill for `span`. Returns all that is then charged."""
        (start, stop), whole, charged = span, bill.total, before.amount
        if before.currency and before.currency != bill.currency:
            charged = tariff.total(placed, start, start + before.seconds)
        due = in_month = whole - charged if whole > charged else 0
        month = month_start(stop - 1 if stop > start else stop)  # the run's own, not the clock's
        if start < month:
            in_month = min(due, tariff.total(placed, month, stop))
        for vm, amount in bill.amounts:
            weight = amount / whole if whole else 0
            sums = self._due[month, vm, owner]
            sums[0] += due * weight
            sums[1] += in_month * weight
        return charged + due

    def _tariff(self, starts: Iterable[int]) -> Tariff:
        """For runs that began at these times."""
        overloads = self._fleet.overloads(self._db, min(starts, default=self._now))
        return Tariff(self._cluster, self._rates, self._surveyed.sizes, self._rules, overloads)


def _accrues(job: Job, placed: Placement) -> bool:
    awaits_comment = placed.from_partition and (job.elapsed or 0) < COMMENT_DELAY_SECONDS
    return is_billing(job) and not awaits_comment
