"""The View of a user or a lead. It is the one place that decides what they are told.

It takes every answer from a View of the whole cluster, and cuts it down.
"""

import dataclasses
import heapq
import math
from collections.abc import Callable, Iterator
from contextlib import suppress

from msgspec.structs import replace

from hpc_collectors.errors import CollectionError
from hpc_collectors.policies import Explanation
from hpc_collectors.records import Job, Listing, Outage, Selection
from hpc_collectors.spans import Span
from hpc_exporter.analysis.outages import is_planned
from hpc_exporter.analysis.outcomes import STOCK_NAMES
from hpc_exporter.collection.collected import Collected
from hpc_exporter.ledger.outages import Recorded
from hpc_exporter.ledger.runs import Hint
from hpc_exporter.ledger.store import Ledger
from hpc_exporter.view.asker import Asker
from hpc_exporter.view.discretion import Discretion, describes_vms, job_ids_in
from hpc_exporter.view.known_job import known_job
from hpc_exporter.view.missing import Kind, Missing
from hpc_exporter.view.outages import Lacks
from hpc_exporter.view.own_part import OwnData
from hpc_exporter.view.rights import Rights
from hpc_exporter.view.view import Runs, View


def view_for(
    asker: Asker,
    collected: Collected,
    ledger: Ledger,
    explainer: Callable[[Job], Explanation] | None = None,
) -> View:
    """The daemon's View for whoever asks."""
    whole = View(collected, ledger, None, asker.name)
    whole.explainer = explainer
    return whole if asker.sees_all else RestrictedView(whole)


class RestrictedView(View):
    sees_all = False

    def __init__(self, whole: View) -> None:
        self._whole = whole
        self._rights = Rights(whole.asker, whole.now, whole.ledger)
        self._discretion = Discretion(self._rights, whole.now, whole.ledger, self._has_met)
        self._data = OwnData(whole.now, self._rights, self._discretion)
        self._selected: list[Selection] = []
        self._owners: dict[str, str] = {}  # of the jobs that were looked up and seen, by each id
        super().__init__(self._data.collected(), whole.ledger, None, self._rights.user)
        self.explainer = whole.explainer

    def sees(self, user: str, account: str) -> bool:
        return self._rights.sees(user, account)

    def has_part_in(self, account: str) -> bool:
        return self._rights.has_part_in(account)

    def runs(
        self, span: Span, who: Selection, *, running: bool = False, hint: Hint | None = None
    ) -> Runs:
        self._selected.append(who)
        hint = hint and hint._replace(summer=None)  # it would get a lead's own runs twice
        first, *more = (
            super(RestrictedView, self).runs(span, part, running=running, hint=hint)
            for part in self._rights.selections(who)
        )

        def jobs() -> Iterator[Job]:
            rest = (job for own in more for job in own if not self._rights.leads(job.account))
            both = heapq.merge(first, rest, key=lambda job: job.ended or math.inf)
            return map(self._discretion.job, both)

        return _Changed(first, jobs)

    def counted_runs(self, span: Span, who: Selection, *, running: bool = False) -> Runs:
        self._selected.append(Selection(frozenset([self._rights.user])))  # nothing is left out
        self._whole.on_progress = self.on_progress
        runs = self._whole.counted_runs(span, who, running=running)
        return _Changed(runs, lambda: map(self.as_counted, runs))

    def as_counted(self, job: Job) -> Job:
        if self.sees(job.user, job.account):
            return self._discretion.job(job)
        counted = _nameless(job)
        if job.user == next(
            iter(self._owners.values()), None
        ):  # no "other user" to the job in question
            counted.user = job.user
        return self._discretion.job(counted)

    def explain(self, job: Job) -> Explanation:
        found = super().explain(job)
        for job_id in job_ids_in(" ".join((found.cause, *found.details, *found.remedies))):
            with suppress(CollectionError):
                self.job(job_id)  # so that those which they may see keep their ids
        return self._discretion.explanation(found, job)

    def outages(self, span: Span, lacks: Lacks | None = None) -> Recorded:
        planned = self.now.cluster.planned_reasons

        def shown(phase: Outage) -> Outage:
            by = phase.reason_by if self._rights.led else ""
            told = replace(phase, reason=self._discretion.remark(phase.reason), reason_by=by)
            if is_planned(phase, planned) and not is_planned(told, planned):
                told.state = "maintenance"  # the words that said so are withheld
            return told

        found = self._whole.outages(span, lacks or self.lacks)
        return found._replace(outages=[list(map(shown, stay)) for stay in found.outages])

    def lacks(self, kind: Kind, text: str, *, is_failure: bool = False) -> None:
        super().lacks(kind, self._discretion.without_names(text), is_failure=is_failure)

    def missing(self, who: Selection) -> list[Missing]:
        is_listed = not self._jobs and not {"queue", "history"}.isdisjoint(self._data.read)
        if not all(map(self._rights.covers, self._selected or [who] * is_listed)):
            led = " and those of the accounts that you lead" * bool(self._rights.led)
            self.lacks("not_yours", f"you may see only your own jobs{led}")
        self._take_notes(self._whole, self._discretion.text)
        return super().missing(who)

    def _look_up(self, job_id: str, live: bool) -> list[Job]:
        # Even what was lacking in the search would show that there is such a job.
        search, jobs = View(self._whole.now, self.ledger), []
        with suppress(CollectionError):
            jobs = [job for job in search.job(job_id) if self.sees(job.user, job.account)]
        if not jobs:
            no_jobs = {"queue": self._whole.now.queue and Listing()}
            return known_job(dataclasses.replace(self._whole.now, data=no_jobs), [], job_id)
        self._take_notes(search, str)
        for job in jobs:
            self._owners |= dict.fromkeys((job_id, job.id, job.raw_id, job.array_id), job.user)
        return list(map(self._discretion.job, jobs))

    def _take_notes(self, other: View, told: Callable[[str], str]) -> None:
        for each in other._lacks:
            self.lacks(each.kind, told(each.text), is_failure=each.is_failure)

    def _has_met(self, job_id: str) -> bool:
        """Whether it is a job that this answer has looked up, and that they may see."""
        return job_id in self._owners


class _Changed(Runs):
    """Other jobs than those of `runs`, with the same gaps."""

    def __init__(self, runs: Runs, jobs: Callable[[], Iterator[Job]]) -> None:
        vars(self).update(vars(runs))
        self._changed = jobs

    def __iter__(self) -> Iterator[Job]:
        return self._changed()


def _nameless(job: Job) -> Job:
    """Runs can still be told apart, and be grouped by their user, name or array."""
    return replace(
        job,
        id="#" + "".join(job.id.partition("+")[1:]),
        raw_id=_token(job.raw_id),
        array_id=_token(job.array_id),
        user=_token(job.user),
        name=job.name if job.name in STOCK_NAMES else _token(job.name),
        reservation="",
        reason_text="",
        admin_comment=job.admin_comment if describes_vms(job.admin_comment) else "",
        pieces=job.pieces and tuple(map(_nameless, job.pieces)),
        ending=job.ending and replace(job.ending, output_path="", error_path=""),
    )


def _token(name: str) -> str:
    """Python's hash of a string is keyed, and the key is new at each start."""
    return name and f"#{hash(name)}"
