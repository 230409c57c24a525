"""The report's runs, each with its first cells in jobs.csv as sacct prints them."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from difflib import get_close_matches
from functools import cached_property
from operator import itemgetter
from typing import cast

from msgspec.structs import replace

from hpc_collectors.errors import CollectionError, NotApplicable
from hpc_collectors.records import Job, Listing, Node, Selection
from hpc_collectors.slurm import report, site
from hpc_collectors.slurm.report import utc
from hpc_collectors.slurm.scheduler import Slurm
from hpc_collectors.spans import Span
from hpc_exporter.analysis.same_run import with_unfinished
from hpc_exporter.config.strict_yaml import ConfigError
from hpc_exporter.render.stream import read_ahead
from hpc_exporter.view.view import View

Run = tuple[Job, list[str]]

_RUNS_PER_LOOK_UP = 10_000
_KNOWN = """jobid jobidraw jobname user account qos partition ncpus nnodes submit start end state
    cluster elapsedraw""".split()  # noqa: SIM905


def _known_cells(job: Job, cluster: str) -> tuple[str, ...]:
    """The last is empty: `elapsedraw` is the report's own."""
    end = job.ending
    return (
        job.id,
        job.raw_id,
        job.name,
        job.user,
        job.account,
        job.qos,
        ",".join(job.candidate_queues) if job.candidate_queues else job.queue,
        f"{job.cpus or 0}",
        f"{job.nodes or 0}",
        utc(job.submitted),
        utc((end and end.first_started) or job.started),
        utc(job.ended),
        end.state_word if end else job.state.upper(),
        cluster,
        "",
    )


class RunsWithCells:
    """Everyone's runs in a span. The ledger has no unfinished ones, and not every column."""

    def __init__(self, view: View, span: Span, fmt: str | None, who: Selection) -> None:
        self._view, self._span, self._who = view, span, who
        self._slurm = cast(Slurm, view.scheduler)
        self._problems: Listing[Job] = Listing()
        self.fields = list(report.DEFAULT_FIELDS) if fmt is None else self._checked(fmt)
        self.unreadable = 0

    def nodes(self) -> list[Node]:
        """Their partitions tell their sizes apart, where the config names several."""
        if len({size.vm for size in self._view.tariff.azure.partitions.values()}) > 1:
            try:
                return self._slurm.nodes().records
            except CollectionError as error:
                self._view.lacks("unpriced", f"a job's nodes are taken to be alike: {error}")
        return []

    def __iter__(self) -> Iterator[Run]:
        """Before the ledger begins sacct is asked directly, for no steps: that is much quicker."""
        view, (start, end) = self._view, self._span
        first = view.stored_from(self._span)
        if first == end:
            yield from self._sacct(self._span, active=True)
        else:
            earlier = self._sacct(Span(start, first))
            yield from (run for run in earlier if (run[0].ended or first) < first)
            yield from self._since(first)
        view.lacks_history(Span(start, first), self._who)
        view.lacks_records(self._problems)
        self.unreadable += self._problems.skipped.total()
        for failure in self._problems.failures:
            view.lacks("failed", failure)

    def _since(self, first: int) -> Iterator[Run]:
        """The runs that ended at `first` or later, and those that have not."""
        start, end = self._span
        unfinished: dict[tuple[str, int | None], Run] = {}
        try:
            for job, cells in self._sacct(Span(end - 1, end), active=True):
                if job.ended is None:
                    unfinished[job.raw_id, job.submitted] = job, cells
        except (CollectionError, NotApplicable) as error:
            self._view.lacks("failed", f"jobs that have not ended are missing: {error}")
        cluster = self._settings.get("ClusterName", "") if "cluster" in self.fields else ""
        places = [_KNOWN.index(name) if name in _KNOWN else -1 for name in self.fields]
        pick = itemgetter(*places) if places[1:] else lambda cells: [cells[places[0]]]
        lacking = [n for n in self.fields if n not in _KNOWN or (n == "cluster" and not cluster)]
        finished = self._view.runs(Span(first, end), Selection())
        listed = [job for job, _ in unfinished.values()]
        batch: list[Run] = []
        for job in read_ahead(with_unfinished(finished, listed)):
            if job.ended is None:
                yield job, unfinished[job.raw_id, job.submitted][1]
            elif job.started is None:
                if job.eligible and job.eligible <= job.ended:  # sacct leaves out held jobs
                    yield job, []
            elif job.ended > start or job.started >= start:
                run = job, [*pick(_known_cells(job, cluster))]
                if job.ending and not lacking:
                    yield run
                    continue
                batch.append(run)  # release 0.2.0 stored no endings
                if len(batch) == _RUNS_PER_LOOK_UP:
                    yield from self._looked_up(batch, lacking)
                    batch = []
        yield from self._looked_up(batch, lacking)
        self.unreadable += finished.problems.skipped.total()

    def _looked_up(self, batch: list[Run], lacking: list[str]) -> Iterable[Run]:
        """With sacct's own cells, as far as it still has these runs."""
        left = {job.run: cells for job, cells in batch}
        ends = [job.ended or 0 for job, _ in batch]
        cause = "sacct no longer has them"
        try:
            for job, cells in self._sacct(Span(min(ends) - 1, max(ends) + 1)) if batch else ():
                if job.run in left:
                    left.pop(job.run)[:] = cells
        except (CollectionError, NotApplicable) as error:
            self._view.lacks("failed", cause := str(error))
        if left and lacking:
            self._view.lacks("forgotten", f"some jobs lack {', '.join(lacking)}: {cause}")
        return batch

    def _sacct(self, span: Span, active: bool = False) -> Iterator[Run]:
        """With `active`, the unfinished runs are completed from squeue."""
        view, (start, end) = self._view, self._span
        by_memory = "largest" in (view.tariff.azure.share, *(r.rule for r in view.tariff.rules))
        lacks_memory = by_memory and not site.schedules_memory(self._settings)

        def advance(moment: int) -> None:
            if span.start == start:
                view.on_progress((moment - start) / (end - start))

        fields, problems = self.fields, self._problems
        runs = report.runs_between(self._slurm, span, fields, problems, active, advance)
        # As in any other record of a job: sacct then shows the memory of the whole node.
        return ((replace(job, memory=None), cells) for job, cells in runs) if lacks_memory else runs

    @cached_property
    def _settings(self) -> dict[str, str]:
        with suppress(CollectionError):  # sacct works while the controller is down
            return self._slurm.run("scontrol", ["show", "config"], site.parse_settings)
        return {}

    def _checked(self, fmt: str) -> list[str]:
        fields = [name.strip().lower() for name in fmt.split(",") if name.strip()]
        if not fields:
            raise ConfigError("--fmt: expected names from sacct -e, such as jobid,user")
        known = report.field_names(self._slurm)
        for name in fields:
            if name not in known:
                nearest = "".join(get_close_matches(name, known, 1, 0))
                raise ConfigError(
                    f"--fmt: sacct has no field `{name}`; the nearest is `{nearest}`,"
                    " and sacct -e lists all"
                )
        return fields
