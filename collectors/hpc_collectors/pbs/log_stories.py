"""Completes the stories that end in one file of the accounting log from the files before it."""

from collections.abc import Iterable
from itertools import chain
from operator import attrgetter

from hpc_collectors.pbs import log_runs
from hpc_collectors.pbs.jobs import JOB_ID
from hpc_collectors.pbs.log_day import Day, End, Story
from hpc_collectors.pbs.log_usual import UsualRuns
from hpc_collectors.records import Job, Listing


class Stories:
    """Is given days, the newest first, and collects the runs that ended from `start` to `end`."""

    def __init__(self, usual: UsualRuns, start: int, end: int) -> None:
        self._usual = usual
        self._start, self._end = start, end
        self._unfinished: list[End] = []
        self._array_stories: dict[str, Story] = {}
        self._arrays: dict[str, log_runs.Array] = {}  # those whose story is whole
        self._runs: dict[object, Job] = {}  # a copy of a file may overlap with it
        self._listing: Listing[Job] = Listing()

    @property
    def are_unfinished(self) -> bool:
        return bool(self._unfinished)

    def go_back(self, day: Day, began: int = 0) -> None:
        """No earlier file holds a record from after `began`."""
        earlier = day.left_open({end.job_id for end in self._unfinished})
        self._keep(day.runs(self._start, self._end))
        changed: list[End] = []
        unfinished, self._unfinished = self._unfinished, []
        for end in unfinished:
            if story := earlier.get(end.job_id):
                end.story[:0] = story
            # Most days have nothing of a run that began long before.
            is_same = not story and 0 < end.submitted <= began
            (self._unfinished if is_same else changed).append(end)
        every = chain(changed, day.ends(self._start, self._end))
        ends = [end for end in every if not self._add_usual(end)]
        self._extend_arrays(day, filter(None, map(log_runs.array_of, ends)))
        for end in ends:
            if end.is_local and day.zone is not None:
                end.moment, end.is_local = end.moment - day.zone, False
            if end.is_local or not (end.submitted > began > 0 or self._is_whole(end)):
                self._unfinished.append(end)
            else:
                self._add(end)

    def finish(self) -> Listing[Job]:
        """Makes what it can of those whose beginning the log does not have."""
        for end in self._unfinished:
            self._add(end)
        self._listing.records = sorted(self._runs.values(), key=attrgetter("ended"))
        return self._listing

    def _keep(self, runs: Iterable[Job]) -> None:
        self._runs.update({(job.id, job.submitted, job.started): job for job in runs})

    def _add_usual(self, end: End) -> bool:
        kind, text = end.story[-1]
        if kind == "E" and (job := self._usual.run_of(end.job_id, end.story[:-1], text)):
            self._runs[job.id, job.submitted, job.started] = job
            return True
        return False

    def _is_whole(self, end: End) -> bool:
        if array := log_runs.array_of(end):
            return array in self._arrays or log_runs.has_own_start(end)
        return not log_runs.lacks_beginning(end)

    def _extend_arrays(self, day: Day, wanted: Iterable[str]) -> None:
        for array, earlier in day.left_open(set(wanted) - self._arrays.keys()).items():
            story = self._array_stories[array] = earlier + self._array_stories.get(array, [])
            if any(kind == "Q" for kind, _ in earlier):
                self._arrays[array] = log_runs.Array(story)

    def _add(self, end: End) -> None:
        if not self._start <= end.moment <= self._end:
            return
        try:
            if not JOB_ID.fullmatch(end.job_id):
                raise ValueError("that is not a job id")
            array = self._arrays.get(log_runs.array_of(end) or "") if self._arrays else None
            self._keep(log_runs.runs_of(end, array, self._usual.reader))
        except ValueError as error:
            self._listing.skip("malformed", f"job {end.job_id}: {error}")
