"""jobs.csv, and the sums that go with it."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from hpc_collectors.azure.prices import Price
from hpc_collectors.azure.vm import Vm
from hpc_collectors.records import Job, Node, Selection
from hpc_exporter.cost.placement import Placement, billed_span
from hpc_exporter.cost.survey import Survey
from hpc_exporter.cost.tariff import Bill, Tariff, Unpriced
from hpc_exporter.ledger.runs import job_of, record_of
from hpc_exporter.reports.cost.csv_file import LINE_END, joined, leading_texts, price_cells
from hpc_exporter.reports.cost.spool import Row, settled_first

_EXAMPLES = 3
_EVERY_JOB = Selection()


@dataclass(slots=True)
class Sum:
    jobs: int = 0
    cost: float = 0

    def add(self, cost: float) -> None:
        self.jobs += 1
        self.cost += cost


@dataclass
class JobSummary:
    processed: int = 0
    running: int = 0
    never_started: int = 0
    not_azure: int = 0
    backdated: int = 0
    from_partition: int = 0
    cpus_guessed: int = 0
    runaways: list[str] = field(default_factory=list)
    unpriced: Counter[str] = field(default_factory=Counter)  # by reason
    examples: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    by_vm: dict[Vm, Sum] = field(default_factory=lambda: defaultdict(Sum))
    by_user: dict[str, Sum] = field(default_factory=lambda: defaultdict(Sum))
    by_account: dict[str, Sum] = field(default_factory=lambda: defaultdict(Sum))


def job_lines(
    runs: Iterable[tuple[Job, list[str]]],
    fields: Sequence[str],
    span: tuple[int, int],
    tariff: Tariff,
    summary: JobSummary,
    nodes: Iterable[Node] = (),
    selection: Selection = _EVERY_JOB,
) -> Iterator[str]:
    """A line for each VM size of each priced run, with its cost and `elapsedraw` within `span`.

    `runs` are everyone's, whatever is selected: until it is settled, a run's cost depends on its
    neighbours. The selected ones are counted in `summary`.
    """

    @lru_cache(maxsize=1024)
    def price_text(vm: Vm, price: Price) -> str:
        return joined(price_cells(vm, price, tariff.azure.currency))

    survey = Survey(tariff.azure, tariff.sizes, nodes)
    surveyed: Tariff | None = None
    for row in settled_first(_rows(runs, fields, span, tariff, survey, selection, summary)):
        bill: Bill | Unpriced | None = row.bill
        if bill is None:
            surveyed = surveyed or survey.applied_to(tariff)
            placed = _placed_anew(row, surveyed) if row.job else row.placed
            bill = surveyed.price(placed, row.start, row.stop)
        if isinstance(bill, Unpriced):
            summary.unpriced[bill.reason] += 1
            if len(examples := summary.examples[bill.reason]) < _EXAMPLES:
                examples.append(f"{row.id} on {bill.vm.sku}" if bill.vm else row.id)
            continue
        whole, backdated = 0.0, False
        for vm, cost in bill.amounts:
            charge = tariff.rates.known(vm).charge(row.start, row.stop)
            yield f"{row.cells}{price_text(vm, charge.price)},{cost!r}{LINE_END}"
            summary.by_vm[vm].add(cost)
            whole, backdated = whole + cost, backdated or charge.backdated
        summary.processed += 1
        summary.running += row.is_running
        summary.backdated += backdated
        summary.from_partition += bill.from_partition
        summary.cpus_guessed += bill.cpus_guessed
        summary.by_user[row.user].add(whole)
        summary.by_account[row.account].add(whole)


def _rows(
    runs: Iterable[tuple[Job, list[str]]],
    fields: Sequence[str],
    span: tuple[int, int],
    tariff: Tariff,
    survey: Survey,
    selection: Selection,
    summary: JobSummary,
) -> Iterator[Row]:
    """Surveys the runs that are not settled, and gives the selected ones that started on Azure."""
    elapsed_places = [number for number, name in enumerate(fields) if name == "elapsedraw"]
    covers, is_filtered = tariff.azure.covers, any(selection)
    for job, cells in runs:
        bill = tariff.settled(job, span) if job.bill else None
        placed = survey.add(job) if bill is None and job.started is not None else ""
        if is_filtered and not selection.matches(job):
            continue
        if not covers(job.queue):
            summary.not_azure += job.count
        elif job.started is None:
            summary.never_started += job.count
        else:
            if job.runaway:
                summary.runaways.append(job.id)
            start, stop = billed_span(job, span)
            for number in elapsed_places:
                cells[number] = str(stop - start)
            is_running, text = job.ended is None and not job.runaway, leading_texts(cells)
            row = Row(job.id, job.user, job.account, start, stop, is_running, text, bill, placed)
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
