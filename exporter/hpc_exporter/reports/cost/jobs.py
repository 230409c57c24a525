"""jobs.csv, and the sums that go with it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any

from hpc_collectors.azure.prices import Price
from hpc_collectors.azure.vm import Vm
from hpc_collectors.records import Job, Node, Selection
from hpc_exporter.cost.placement import BAD_COMMENT, NO_COMMENT, REASONS, Placement, billed_span
from hpc_exporter.cost.survey import Survey
from hpc_exporter.cost.tariff import Bill, Tariff, Unpriced
from hpc_exporter.ledger.record import job_of, record_of
from hpc_exporter.render.stream import read_ahead
from hpc_exporter.reports.cost.csv_text import PRICE_COLUMNS, leading_texts, line, price_cells
from hpc_exporter.reports.cost.document import Cost, Counts, LeftOut
from hpc_exporter.reports.cost.spool import Row, settled_first

_EXAMPLES = 3


@dataclass(slots=True, kw_only=True)
class _Sum:
    jobs: int = 0
    cost: float = 0


@dataclass(slots=True)
class _Size(_Sum):
    """Of a size of VM, with the price of its last row, which most often is that of the next."""

    vm: Vm
    tariff: Tariff
    price_text: str = ""
    backdated: bool = False
    since: float = 0  # that price holds for any run from then until `until`
    until: float = 0

    def look_up(self, start: int, stop: int) -> None:
        timeline = self.tariff.rates.known(self.vm)
        charge = timeline.charge(start, stop)
        self.price_text = _price_text(self.vm, charge.price, self.tariff.azure.currency)
        self.backdated, self.since = charge.backdated, 0
        for step in timeline.steps:
            if start < step.until:
                self.until = step.until if stop <= step.until else 0
                return
            self.since = step.until


@lru_cache(maxsize=1024)
def _price_text(vm: Vm, price: Price, currency: str) -> str:
    return line(price_cells(vm, price, currency)).rstrip()


class JobsFile:
    def __init__(
        self,
        tariff: Tariff,
        span: tuple[int, int],
        fields: Sequence[str],
        selection: Selection,
        nodes: Iterable[Node],
    ) -> None:
        self.runaways: list[str] = []
        self._tariff, self._span, self._fields, self._selection = tariff, span, fields, selection
        self._survey = Survey(tariff.azure, tariff.sizes, nodes)
        self._counts = Counts()
        self._left_out = {reason: LeftOut(reason) for reason in REASONS}
        self._by_vm: dict[Vm, _Size] = {}
        self._by_user: dict[str, _Sum] = defaultdict(_Sum)
        self._by_account: dict[str, _Sum] = defaultdict(_Sum)

    def lines(self, runs: Iterable[tuple[Job, list[str]]]) -> Iterator[str]:
        """One for each VM size of each priced run, with its cost and `elapsedraw` in the span.

        `runs` are everyone's, whatever is selected: until it is settled, a run's cost depends on
        its neighbours.
        """
        tariff, counts = self._tariff, self._counts
        by_vm, by_user, by_account = self._by_vm, self._by_user, self._by_account
        yield line((*self._fields, *PRICE_COLUMNS, "cost"))
        surveyed: Tariff | None = None
        for row in read_ahead(settled_first(self._rows(read_ahead(runs)))):
            bill: Bill | Unpriced | None = row.bill
            if bill is None:
                surveyed = surveyed or self._survey.applied_to(tariff)
                placed = _placed_anew(row, surveyed) if row.job else row.placed
                bill = surveyed.price(placed, row.start, row.stop)
            if isinstance(bill, Unpriced):
                group = self._left_out[bill.reason]
                group.jobs += 1
                if len(group.examples) < _EXAMPLES:
                    group.examples.append(f"{row.id} on {bill.vm.sku}" if bill.vm else row.id)
                continue
            whole, backdated = 0.0, False
            for vm, cost in bill.amounts:
                size = by_vm.get(vm) or by_vm.setdefault(vm, _Size(vm, tariff))
                if row.start < size.since or row.stop >= size.until:
                    size.look_up(row.start, row.stop)
                yield f"{row.cells}{size.price_text},{cost!r}\r\n"
                size.jobs += 1
                size.cost += cost
                whole, backdated = whole + cost, backdated or size.backdated
            counts.processed += 1
            counts.running += row.is_running
            counts.at_later_price += backdated
            counts.sized_by_partition += bill.from_partition
            counts.sized_by_vcpu_count += bill.cpus_guessed
            for owner in by_user[row.user], by_account[row.account]:
                owner.jobs += 1
                owner.cost += whole

    def sum_up(self, cost: Cost) -> None:
        """Fills in the document, after the last line."""
        counts = cost.jobs = self._counts
        cost.unpriced = [group for group in self._left_out.values() if group.jobs]
        counts.unprocessed = counts.never_started + sum(group.jobs for group in cost.unpriced)
        counts.total = counts.processed + counts.unprocessed
        counts.comment_errors = self._left_out[NO_COMMENT].jobs + self._left_out[BAD_COMMENT].jobs
        cost.skus = [vm._asdict() | figures for vm, figures in _ranked(self._by_vm)]
        cost.users = [{"user": name} | figures for name, figures in _ranked(self._by_user)]
        cost.accounts = [{"account": name} | figures for name, figures in _ranked(self._by_account)]
        if counts.processed or not cost.unpriced:
            cost.cost = sum(entry["cost"] for entry in cost.skus)

    def _rows(self, runs: Iterable[tuple[Job, list[str]]]) -> Iterator[Row]:
        """Surveys the runs that are not settled, and gives the selected ones that ran on Azure."""
        tariff, span, selection = self._tariff, self._span, self._selection
        elapsed_places = [place for place, name in enumerate(self._fields) if name == "elapsedraw"]
        covers, is_filtered = cache(tariff.azure.covers), any(selection)
        for job, cells in runs:
            bill = tariff.settled(job, span) if job.bill else None
            placed = self._survey.add(job) if bill is None and job.started is not None else ""
            if is_filtered and not selection.matches(job):
                continue
            if not covers(job.queue):
                self._counts.not_on_azure += job.count
            elif job.started is None:
                self._counts.never_started += job.count
            else:
                if job.runaway:
                    self.runaways.append(job.id)
                start, stop = billed_span(job, span)
                for place in elapsed_places:
                    cells[place] = str(stop - start)
                goes_on, text = job.ended is None and not job.runaway, leading_texts(cells)
                row = Row(job.id, job.user, job.account, start, stop, goes_on, text, bill, placed)
                if bill is None and len(job.hosts) > 1:
                    row.hosts, row.job = job.hosts, record_of(job)
                yield row


def _placed_anew(row: Row, tariff: Tariff) -> Placement | str:
    """A run on several nodes, of whose sizes later runs may have shown more."""
    placed = row.placed
    if isinstance(placed, str) or placed.from_partition or len(placed.parts) > 1:
        return tariff.place(job_of(row.job))
    still_holds = tariff.sizes.are_all(placed.parts[0].vm, row.hosts)
    return placed if still_holds else tariff.place(job_of(row.job))


def _ranked(sums: Mapping[Any, _Sum]) -> list[tuple[Any, dict[str, Any]]]:
    ranked = sorted(sums.items(), key=lambda entry: (-entry[1].cost, entry[0]))
    return [(key, {"jobs": total.jobs, "cost": total.cost}) for key, total in ranked]
