"""Follows one job from poll to poll."""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from hpc_collectors.errors import CannotStart, CollectionError, UnknownJob
from hpc_collectors.policies import Explanation
from hpc_collectors.records import WAITING_STATES, Job
from hpc_exporter.analysis.efficiency import elapsed_at_sample
from hpc_exporter.analysis.gpu_tally import GpuTally
from hpc_exporter.analysis.job_efficiency import JobEfficiency
from hpc_exporter.analysis.pieces import whole_runs
from hpc_exporter.analysis.post_mortem.tasks import by_ending
from hpc_exporter.analysis.progress import progress, with_last_known_use
from hpc_exporter.analysis.sizing import HowToAsk, how_to_ask
from hpc_exporter.analysis.suggestion import Suggestion
from hpc_exporter.render.text import count_text
from hpc_exporter.reports.watch import Query
from hpc_exporter.reports.watch.display import Poll
from hpc_exporter.view import surroundings
from hpc_exporter.view.clusters import NotFound, view_with_job
from hpc_exporter.view.other_runs import suggestions_by_id
from hpc_exporter.view.view import View

_SLOW_POLL_SECONDS = 5
_MOST_CAUSES = 3


class Watcher:
    def __init__(self, views: Sequence[View], query: Query) -> None:
        self.latest = Poll(query.job_id)  # replaced whole, since the display's thread reads it
        self._views = views
        self._view = views[0]  # once the job is found, that of its cluster
        self._query = query
        self._jobs: list[Job] = []
        self._gpu_tallies: dict[str, GpuTally] = {}  # by run
        self._explained: tuple[str, str] | None = None  # the state and reason that were looked into

    def poll(self) -> None:
        """Raises only as long as the job has never been seen."""
        if not self._jobs:
            self._search()
            return
        self.latest = self.latest._replace(explanation_is_new=False)
        try:
            jobs = self._view.job(self._query.job_id, live=True)
            if jobs[-1].elsewhere and self._views[1:]:  # that cluster's own tools tell more
                self._view = view_with_job(self._views, self._query.job_id, live=True)
            self._take(self._view.job(self._query.job_id))
        except UnknownJob:  # a scheduler that keeps no history forgets a job as it ends
            self.latest = self.latest._replace(forgotten=True, problem="")
        except CollectionError as error:
            self.latest = self.latest._replace(problem=str(error))

    def _search(self) -> None:
        try:
            found = view_with_job(self._views, self._query.job_id, live=True)
        except NotFound as error:
            outages = list(map(_is_outage, error.errors.values()))
            if all(outages):
                self.latest = self.latest._replace(problem=str(error))
                return
            hint = "; to wait for a cluster that is down, add --cluster" if any(outages) else ""
            raise CollectionError(f"{error}{hint}") from None
        self._view = found
        self._take(found.job(self._query.job_id))

    def _take(self, runs: list[Job]) -> None:
        jobs = list(whole_runs(runs)) or runs[-1:]
        suggestion = self._suggestion(jobs) if all(job.ended for job in jobs) else None
        cluster, received = self._view.now.cluster, time.monotonic()
        measured = map(self._with_gpu_mean, self._view.with_gpu_use(jobs))
        self._jobs = with_last_known_use(list(measured), self._jobs)
        now = progress(self._jobs, cluster.queues)
        # The end of a job that we saw active may only be late, so accounting gets one more poll.
        before = self.latest.progress
        explanation = self._explanation(now.job)
        self.latest = Poll(
            job_id=self.latest.job_id,
            cluster=now.job.elsewhere or cluster.name,
            progress=now,
            received=received,
            missing=self._view.missing(self._query.selection),
            runaway=now.runaway and (not before or before.runaway),
            explanation=explanation,
            explanation_is_new=explanation is not self.latest.explanation,
            suggestion=suggestion,
            how=how_to_ask(cluster.scheduler, suggestion.job, suggestion.request)
            if suggestion
            else HowToAsk(),
            causes=self._causes(jobs) if now.ended else (),
        )

    def _causes(self, jobs: list[Job]) -> list[str]:
        """Of whatever did not complete."""
        failures = [group for group in by_ending(jobs) if group.must_run_again]
        is_one = len({job.id for job in jobs}) == 1
        return [
            ("" if is_one else f"{count_text(group.tasks, 'task')}, such as {group.example.id}: ")
            + surroundings.cause(self._view, group.example).sentence
            for group in failures[:_MOST_CAUSES]
        ]

    def _suggestion(self, jobs: list[Job]) -> Suggestion | None:
        """That of `efficiency JOBID`, where one request is all that the job has."""
        if "+" in jobs[0].id or jobs[0].elsewhere:  # or its queue's limits are another cluster's
            return None
        past = JobEfficiency(self._view.now.cluster.queues, lambda job: True)
        past.add_all(jobs)
        return next(iter(suggestions_by_id(self._view, past)), None)

    def _with_gpu_mean(self, job: Job) -> Job:
        """From our own polls, if the scheduler gives only samples and they cover the run."""
        if job.gpu_is_idle is not None:
            tally = self._gpu_tallies.setdefault(job.run, GpuTally(job.started or 0))
            tally.add_poll(int(time.time()), job, self._query.interval + _SLOW_POLL_SECONDS)
        if job.gpu_used is None and job.run in self._gpu_tallies:
            used = self._gpu_tallies[job.run].used_by(job, elapsed_at_sample(job))
            return replace(job, gpu_used=used)
        return job

    def _explanation(self, job: Job) -> Explanation | None:
        """Costs the scheduler several calls, so it is asked again only when the reason changes."""
        if job.state not in WAITING_STATES:
            self._explained = None
            return None
        if self._explained == (job.state, job.reason):
            return self.latest.explanation
        self._explained = (job.state, job.reason)
        return self._view.explain(job)


def _is_outage(error: object) -> bool:
    """A tool that is missing from the start will not turn up by our waiting."""
    return not isinstance(error, UnknownJob | CannotStart)
