"""Keeps the balances of the config's allocations that are in force.

A period's stored runs are read once. After that a cycle adds only the runs that are new.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from hpc_collectors.records import Job, Listing, Selection
from hpc_exporter.analysis.account_tree import AccountTree
from hpc_exporter.analysis.balance import Balance, Grant, Use, balance_of, configured
from hpc_exporter.analysis.same_run import is_under_way, with_unfinished
from hpc_exporter.analysis.spending import Spending, add_runs, held
from hpc_exporter.collection.collector import Source
from hpc_exporter.collection.run_reader import lacking_in_ledger
from hpc_exporter.ledger import progress, runs
from hpc_exporter.ledger.arrivals import Arrivals
from hpc_exporter.ledger.progress import OVERLAP_SECONDS

_LOOK_UPS_PER_READING = 2000  # a reader holds writers off


class AllocationCollector:
    def __init__(self, source: Source) -> None:
        self._source, self._cluster = source, source.cluster.name
        self._arrivals = Arrivals(source.ledger, self._cluster)
        self._finished: dict[Grant, Spending] = {}
        # By raw id: the jobs that were lately listed, with when, and their finished runs.
        self._listed: dict[str, tuple[Job, int]] = {}
        self._ended: dict[str, list[Job]] = {}

    def collect(self, queue: Sequence[Job], tree: AccountTree, has_tree: bool) -> Listing[Balance]:
        source, now = self._source, self._source.now()
        allocations = configured(source.cluster.accounts, source.config.report_timezone)
        with source.ledger.transaction(write=False) as db:
            read = progress.load(db, self._cluster)
        self._catch_up([grant for grant in allocations if grant.is_in_force(now)], tree, now)
        totals = {
            grant: replace(each, by_day=each.by_day.copy(), by_member=each.by_member.copy())
            for grant, each in self._finished.items()
        }
        add_runs(list(totals.values()), self._unfinished(queue, now), now)
        balances: Listing[Balance] = Listing()
        for grant, spending in totals.items():
            is_whole = has_tree and not lacking_in_ledger(read, spending.span.start, now)
            balances.add(balance_of(grant, Use.of(spending, is_whole), now))
        return balances

    def _catch_up(self, grants: Iterable[Grant], tree: AccountTree, now: int) -> None:
        # Sums that a failure leaves half made are not kept.
        before, self._finished = self._finished, {}
        if not (goes_on := self._arrivals.are_unbroken()):
            before, self._ended = {}, {}
        kept, fresh = {}, {}
        for grant in grants:
            assert grant.period
            accounts = tree.with_all_below([grant.account])
            if grant in before and before[grant].accounts == accounts:
                kept[grant] = before[grant]
            else:
                measure = held(grant.resource, self._source.cluster.queues)
                fresh[grant] = Spending(grant.period.span, accounts, measure)
        add_runs(list(kept.values()), self._new_runs(0 if goes_on else now), now)
        if new := list(fresh.values()):
            span, accounts = Spending.reach(new)
            who, up_to = Selection(accounts=accounts), self._arrivals.seq or 0
            stored = runs.overlapping(self._source.ledger, self._cluster, *span, who, up_to)
            add_runs(new, stored, now)
        self._finished = kept | fresh

    def _new_runs(self, ended_since: int) -> Iterator[Job]:
        for job in self._arrivals.ended_since(ended_since):
            self._ended.pop(job.raw_id, None)
            yield job

    def _unfinished(self, queue: Sequence[Job], now: int) -> Iterator[Job]:
        """A job that has left the queue still counts, until its run is stored."""
        awaited = {k: v for k, v in self._listed.items() if abs(now - v[1]) < OVERLAP_SECONDS}
        self._listed = awaited | {job.raw_id: (job, now) for job in filter(is_under_way, queue)}
        self._ended = {key: found for key, found in self._ended.items() if key in self._listed}
        new = [key for key in self._listed if key not in self._ended]
        up_to = self._arrivals.seq or 0  # a later run is not yet in the sums
        for start in range(0, len(new), _LOOK_UPS_PER_READING):
            with self._source.ledger.transaction(write=False) as db:
                for key in new[start : start + _LOOK_UPS_PER_READING]:
                    found = runs.with_raw_id(db, self._cluster, key)
                    counted = (j for j in found if runs.contains(db, self._cluster, j, up_to))
                    self._ended[key] = list(counted)
        ended = (run for found in self._ended.values() for run in found)
        jobs = with_unfinished(ended, (job for job, _ in self._listed.values()))
        return (job for job in jobs if job.ended is None)
