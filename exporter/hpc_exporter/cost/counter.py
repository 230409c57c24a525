"""Charges runs to the counters. A run is due what it has cost so far, less what is on its tab.

1. While it runs, `charge_running` adds what is due, and puts that on the tab. If it burns at a
   steady rate, the tab then goes on the meter (meter.py), which charges it until something changes.
2. Once it has ended, `charge_finished` takes it from the ledger, adds the rest, closes the tab and
   stores the bill with the run.
3. If a VM of its has no price yet, or a neighbour's end is unknown, it waits in the ledger for 2.

The counters, the tabs, the meter and the mark of the last run taken change in one transaction, so
each second is charged once, whenever the process dies.
"""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Mapping

from hpc_collectors.azure.vm import Vm
from hpc_collectors.records import Job, Listing
from hpc_exporter.analysis.efficiency import cpu_use
from hpc_exporter.analysis.same_run import with_unfinished
from hpc_exporter.config.schema import ClusterConfig
from hpc_exporter.cost import figures
from hpc_exporter.cost.figures import month_start, price_labels
from hpc_exporter.cost.idle import VmCount
from hpc_exporter.cost.meter import Meter, is_in_step
from hpc_exporter.cost.placement import NOT_AZURE, Placement, billed_span, is_accruing, place
from hpc_exporter.cost.surveyor import Surveyed
from hpc_exporter.cost.tariff import Bill, Tariff, Unpriced, stored_rates
from hpc_exporter.ledger import consumers, runs, totals
from hpc_exporter.ledger.charges import Charges, FinishedRun, Tab
from hpc_exporter.ledger.fleet import Fleet
from hpc_exporter.ledger.prices import StoredPrices
from hpc_exporter.ledger.store import Database
from hpc_exporter.ledger.totals import Labels, Total, Totals

WAITING_RUNS_PER_TRANSACTION = 10_000


class CostCounter:
    """One transaction's charges. `save` comes last."""

    def __init__(
        self, db: Database, cluster: ClusterConfig, surveyed: Surveyed, meter: Meter, now: int
    ) -> None:
        self._db = db
        self._cluster = cluster
        self._surveyed = surveyed
        self._now = now
        self._meter = meter
        meter.open(db, now)
        self._charges, self._fleet = Charges(cluster.name), Fleet(cluster.name)
        self._rates = stored_rates(db, cluster)
        self._config = self._rates.config
        self._rules = self._fleet.settle_rule(db, self._config.share, now)
        self._added: dict[Total, dict[Labels, float]] = defaultdict(lambda: defaultdict(float))
        self._accrued: Totals = {}
        self._bills: dict[str, bytes] = {}

    def charge_running(self, listed: Mapping[str, Job]) -> None:
        """`listed` are the jobs that have started, by raw id."""
        db, meter = self._db, self._meter
        placed, moment = self._surveyed.placed, self._surveyed.moment
        tariff = self._tariff([self._surveyed.first_start])
        sharing = self._sharing(tariff, listed)
        if not meter.is_steady(tariff, moment):
            meter.take_all_off(db)
        others = sharing | {
            key: job
            for key, job in listed.items()
            if meter.jobs.get(key) is not placed.jobs[key] or not is_in_step(job, moment)
        }
        meter.take_off(db, [*others, *(key for key in meter.jobs if key not in listed)])
        held = placed.vms(without=map(placed.jobs.__getitem__, others)) if meter.jobs else {}
        self._accrued = meter.advance(db, moment, held, self._config.currency)
        self._charge_each(tariff, others.values(), sharing)

    def charge_finished(self, problems: Listing[Job]) -> bool:
        """Some of the runs that have ended. True once no more can be charged for now."""
        ended: list[FinishedRun] = []
        for vm in filter(self._rates.__getitem__, self._charges.waiting(self._db)):
            room = WAITING_RUNS_PER_TRANSACTION - len(ended)
            ended += self._charges.take_waiting(self._db, vm, room, problems)
        more_wait = len(ended) == WAITING_RUNS_PER_TRANSACTION
        consumer = consumers.Consumer(self._cluster.name, consumers.COST)
        took_all = consumer.take(self._db, lambda job: ended.extend(self._placed(job)), problems)
        tariff = self._tariff(run.span[0] for run in ended)
        self._meter.take_off(self._db, (run.raw_id for run in ended))
        for run in ended:
            self._settle(tariff, run)
        return took_all and not (more_wait and self._bills)

    def charge_idle(
        self, counts: Mapping[tuple[Vm, str], VmCount], now: int, longest_gap: float
    ) -> None:
        """Nodes have no history, so they are taken to have been like this since the last look."""
        last = self._fleet.last_look(self._db)
        since = last if last is not None and abs(now - last) <= longest_gap else now
        until = max(since, now)  # a clock that was set back passes no second twice
        self._fleet.note_look(self._db, until)
        for (vm, queue), count in counts.items():
            if timeline := self._rates[vm]:
                labels = (*price_labels(vm, self._config.currency), queue)
                self._added[figures.IDLE][labels] += count.idle * timeline.charge(since, until).cost

    def save(self) -> list[Totals]:
        """Returns what it has added to the counters, in that order."""
        db, name = self._db, self._cluster.name
        totals.add(db, name, self._added, self._now)
        runs.save_bills(db, name, self._bills)
        self._rates.settle(db, StoredPrices(name, self._config.currency), self._now)
        self._meter.save(db)
        return [self._accrued, self._added]

    def _sharing(self, tariff: Tariff, listed: Mapping[str, Job]) -> dict[str, Job]:
        """The listed jobs whose cost depends on their neighbours."""
        until: dict[str, float] = {node: past[-1].stop for node, past in tariff.overloads.items()}
        for job in self._surveyed.known_loads.awaited:
            until |= dict.fromkeys(job.hosts, math.inf)
        return {
            key: job
            for key, job in (listed.items() if until else ())
            for node in job.hosts
            if node in until and until[node] > (job.started or 0)
        }

    def _charge_each(self, tariff: Tariff, jobs: Iterable[Job], sharing: Container[str]) -> None:
        """The listed jobs that are not on the meter. Those that can be are then put on it."""
        db, charges = self._db, self._charges
        known_tabs, with_tabs, tabs = charges.tabs(db), charges.jobs_with_tabs(db), []
        for listed in jobs:
            key, held = listed.raw_id, self._surveyed.placed.jobs[listed.raw_id]
            if isinstance(held.placed, str) and key not in with_tabs:
                continue
            job, tab = listed, known_tabs.get((key, listed.started or 0))
            if tab is None:  # it is new, or the listing is older than the end of its run
                if (rest := self._unfinished(listed)) is None:
                    continue
                job, span = rest, billed_span(rest)
                tab = charges.tab(db, key, *span) if key in with_tabs else Tab(key, *span)
            if isinstance(held.placed, Placement) and is_accruing(job, held.placed):
                tab, is_level = self._accrue(tariff, job, held.placed, tab)
                if is_level and key not in sharing:
                    tab = self._meter.put_on(tariff, held, tab)
            if tab.currency:  # it must last while the job is listed, even if that is suspended
                tabs.append(tab)
        charges.save(db, tabs, self._now)

    def _unfinished(self, listed: Job) -> Job | None:
        """What the stored runs leave of a listed job: all, none, or its time since a resize."""
        if not (finished := runs.with_raw_id(self._db, self._cluster.name, listed.raw_id)):
            return listed
        return next((job for job in with_unfinished(finished, [listed]) if not job.ended), None)

    def _accrue(self, tariff: Tariff, job: Job, placed: Placement, tab: Tab) -> tuple[Tab, bool]:
        """A running job's charge, for as long as its neighbours are known.

        Also says whether the tab then holds just what the job has cost until the listing's moment.
        """
        (start, stop), moment = billed_span(job), self._surveyed.moment
        if is_in_step(job, moment):
            stop = max(start, moment)
        known = self._surveyed.known_loads.known_until(start, stop, placed.parts)
        if not isinstance(bill := tariff.price(placed, start, known), Bill):
            return tab, False
        owner = (job.user, job.account, job.queue)
        amount = self._add_due(tariff, placed, owner, (start, known), bill, tab)
        until = max(stop, tab.until) if tab.currency else stop
        seconds = max(known - start, tab.seconds)
        is_level = known == until == start + seconds == moment and math.isclose(amount, bill.total)
        return Tab(tab.job, tab.started, until, amount, seconds, bill.currency), is_level

    def _placed(self, job: Job) -> list[FinishedRun]:
        """What a finished run's charge depends on; nothing for one that will never have any."""
        if job.started is None or job.ended is None:
            return []
        placed = place(job, self._config, self._surveyed.sizes)
        if isinstance(placed, str):
            if placed != NOT_AZURE:
                self._added[figures.UNPLACED][str(month_start(job.ended)), placed] += 1
            return []
        key, owner = job.run.rpartition("/")[0], (job.user, job.account, job.queue)
        efficiency = use.ratio if (use := cpu_use(job)) else None
        placement = placed.parts, placed.from_partition, placed.cpus_guessed
        return [FinishedRun(key, owner, billed_span(job), job.ended, 0, efficiency, *placement)]

    def _settle(self, tariff: Tariff, run: FinishedRun) -> None:
        """A finished run's last charge, unless it has to wait."""
        db, (start, stop) = self._db, run.span
        placed = Placement(run.parts, run.from_partition, run.cpus_guessed)
        bill = tariff.price(placed, start, stop)
        known = self._surveyed.known_loads.known_until(start, stop, run.parts)
        if isinstance(bill, Unpriced) or known < stop:
            vm = bill.vm if isinstance(bill, Unpriced) and bill.vm else run.parts[0].vm
            self._charges.add_waiting(db, vm, run)
            return
        tab = self._charges.tab(db, run.raw_id, start, run.ended)
        excess = self._add_due(tariff, placed, run.owner, run.span, bill, tab) - bill.total
        self._charges.close(db, tab)
        if excess > 0 and tab.until > run.ended:  # it was resized, and its next size has paid this
            rest = Tab(tab.job, run.ended, tab.until, excess, tab.until - run.ended, bill.currency)
            self._charges.save(db, [rest], self._now)
        if run.efficiency is not None:
            labels = (bill.currency, *run.owner)
            self._added[figures.MEASURED][labels] += bill.total
            self._added[figures.WASTED][labels] += bill.total * max(0, 1 - run.efficiency)
        self._bills[f"{run.key}/{start}"] = bill.encoded()

    def _add_due(
        self,
        tariff: Tariff,
        placed: Placement,
        owner: Labels,
        span: tuple[int, int],
        bill: Bill,
        tab: Tab,
    ) -> float:
        """Adds to the counters what the tab lacks of the bill. Returns all that is then charged."""
        (start, stop), whole, charged = span, bill.total, tab.amount
        if tab.seconds and tab.currency != bill.currency:
            charged = tariff.total(placed, start, start + tab.seconds)
        due = in_month = max(0, whole - charged)
        month = month_start(max(start, stop - 1))  # the run's own, not the clock's
        if start < month:
            in_month = min(due, tariff.total(placed, month, stop))
        for vm, amount in bill.amounts:
            share = amount / whole if whole else 0
            labels = price_labels(vm, bill.currency) + owner
            month_labels = (str(month), *labels)
            self._added[figures.COST][labels] += due * share
            self._added[figures.MONTHLY][month_labels] += in_month * share
        return charged + due

    def _tariff(self, starts: Iterable[int]) -> Tariff:
        """For runs that began at these times."""
        overloads = self._fleet.overloads(self._db, min(starts, default=self._now))
        return Tariff(self._cluster, self._rates, self._surveyed.sizes, self._rules, overloads)
