"""Follows one job from poll to poll."""

import time
from collections.abc import Sequence

from msgspec.structs import replace

from hpc_collectors.errors import CannotStart, CollectionError, UnknownJob
from hpc_collectors.policies import Explanation
from hpc_collectors.records import WAITING_STATES, Job
from hpc_exporter.analysis import sizing
from hpc_exporter.analysis.efficiency import elapsed_at_sample
from hpc_exporter.analysis.gpu_tally import GpuTally
from hpc_exporter.analysis.progress import progress, with_last_known_use
from hpc_exporter.analysis.suggestion import suggest
from hpc_exporter.reports.watch import Query
from hpc_exporter.reports.watch.display import Poll
from hpc_exporter.view.clusters import NotFound, view_with_job
from hpc_exporter.view.view import View

_SLOW_POLL_SECONDS = 5


class Watcher:
    def __init__(self, views: Sequence[View], query: Query) -> None:
        self.latest = Poll(query.job_id)  # replaced whole, since the display's thread reads it
        self._views = views  # once the job is found, only that of its cluster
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
            self._take(self._views[0].job(self._query.job_id, live=True))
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
        self._views = [found]
        self._take(found.job(self._query.job_id))

    def _take(self, jobs: list[Job]) -> None:
        cluster, received = self._views[0].now.cluster, time.monotonic()
        measured = map(self._with_gpu_mean, self._views[0].with_gpu_use(jobs))
        self._jobs = with_last_known_use(list(measured), self._jobs)
        now = progress(self._jobs, cluster.queues)
        # The end of a job that we saw active may only be late, so accounting gets one more poll.
        before = self.latest.progress
        suggestion = suggest(jobs) if now.ended else None
        explanation = self._explanation(now.job)
        self.latest = Poll(
            job_id=self.latest.job_id,
            cluster=cluster.name,
            progress=now,
            received=received,
            missing=self._views[0].missing(self._query.selection),
            runaway=now.runaway and (not before or before.runaway),
            explanation=explanation,
            explanation_is_new=explanation is not self.latest.explanation,
            suggestion=suggestion,
            options=sizing.options(cluster.scheduler, suggestion.job, suggestion.request)
            if suggestion
            else None,
        )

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
        return self._views[0].explain(job)


def _is_outage(error: object) -> bool:
    """A tool that is missing from the start will not turn up by our waiting."""
    return not isinstance(error, UnknownJob | CannotStart)
