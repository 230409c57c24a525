"""Finds one job, whether it is in the queue, in the accounting file or between the two."""

import re
import time

from msgspec.structs import replace

from hpc_collectors.errors import NotApplicable, UnknownJob
from hpc_collectors.gridengine import active, values
from hpc_collectors.gridengine.client import Client
from hpc_collectors.gridengine.details import read_details
from hpc_collectors.gridengine.history import History
from hpc_collectors.gridengine.jobs import Occupancy
from hpc_collectors.gridengine.site import Site
from hpc_collectors.records import Job

_JOB_ID = re.compile(r"([1-9]\d{0,17})(?:\.(\d{1,10}(?:-\d{1,10}(?::[1-9]\d{0,9})?)?))?", re.ASCII)
_DAY = 86400
_SEARCHED_DAYS = 35
_RESCHEDULE_SECONDS = 600
_SEARCHED_SECONDS = (3600, _DAY, 7 * _DAY, _SEARCHED_DAYS * _DAY)
_RECORD_DELAY_SECONDS = 120  # qmaster writes its accounts every 15 s by default


class Lookup:
    def __init__(self, client: Client, history: History) -> None:
        self._client = client
        self._history = history
        self._number, self._every_run = "", False
        # Of that job: its tasks that were seen running, and when; the runs that have ended.
        self._started: dict[str, tuple[Job, float]] = {}
        self._ended: dict[str, Job] = {}
        self._read_to = 0

    def find(self, job_id: str, site: Site, every_run: bool = False) -> list[Job]:
        """Each task as it stands now; with `every_run`, after the runs that were rescheduled."""
        # qstat would take anything else for an option, or for a pattern of names.
        if not (match := _JOB_ID.fullmatch(job_id)):
            raise UnknownJob(f"{job_id!r} is not a Grid Engine job id, such as 123 or 123.4")
        number, tasks = match.groups()
        if (number, every_run) != (self._number, self._every_run):
            self._number, self._every_run = number, every_run
            self._started, self._ended, self._read_to = {}, {}, 0
        details = read_details(self._client, [number]).get(number)
        listed = active.list_one(self._client, site, number, details) if details else Occupancy()
        queued = listed.jobs.records
        if not queued or queued[0].array_id or (every_run and listed.has_reruns):
            self._read_ended(site, details.submitted if details else None)
        jobs = self._with_ended(queued)
        if every_run:
            latest = set(map(_key, jobs))
            jobs = [job for job in self._ended.values() if _key(job) not in latest] + jobs
        if tasks:
            jobs = [part for job in jobs if (part := _tasks_of(job, values.tasks(tasks)[0]))]
        if not jobs:
            raise UnknownJob(
                f"Grid Engine has no job {job_id}: it does not exist, was deleted before it "
                f"started, has only just ended, or ended over {_SEARCHED_DAYS} days ago"
            )
        return jobs

    def _read_ended(self, site: Site, submitted: int | None) -> None:
        now = int(time.time())

        def since(start: int) -> list[Job]:
            return self._history.between(start, now, site, int(self._number)).records

        def since_submission(moment: int) -> list[Job]:
            """Each rescheduling resets the job's submit time, to just after the run before."""
            while True:
                runs = since(moment - _RESCHEDULE_SECONDS)
                earliest = min((job.submitted or moment for job in runs), default=moment)
                if earliest >= moment:
                    return runs
                moment = earliest

        try:
            if self._read_to:
                runs = since(self._read_to - _SEARCHED_SECONDS[0])
            elif submitted:
                runs = since_submission(submitted)
            else:
                runs = next(filter(None, (since(now - span) for span in _SEARCHED_SECONDS)), [])
                # An array has earlier tasks, and a parallel job may have.
                if runs and (runs[-1].array_id or runs[-1].cpu_used is None or self._every_run):
                    runs = since_submission(runs[-1].submitted or runs[-1].ended or now)
        except NotApplicable:
            return
        self._read_to = now
        self._ended.update((job.run, job) for job in runs)

    def _with_ended(self, queued: list[Job]) -> list[Job]:
        now = time.monotonic()
        self._started.update((job.id, (job, now)) for job in queued if job.started)
        jobs = {job.id: job for job in self._ended.values() if not _waits(job, queued)}  # last runs
        for job_id, (job, seen) in self._started.items():
            ended = jobs[job_id].ended or 0 if job_id in jobs else 0
            is_recorded = ended >= (job.started or 0)
            if not is_recorded and now - seen < _RECORD_DELAY_SECONDS and not _waits(job, queued):
                jobs[job_id] = replace(job, state="completing")
        return list((jobs | {job.id: job for job in queued}).values())


def _key(run: Job) -> tuple[str, int | None]:
    return run.id, run.started or run.ended


def _waits(task: Job, queued: list[Job]) -> bool:
    """Whether a task that has run is back among those that wait."""
    number = active.task_numbers(task)[0].start
    return any(
        number in each for job in queued if not job.started for each in active.task_numbers(job)
    )


def _tasks_of(job: Job, wanted: range) -> Job | None:
    if not job.array_id:
        return None
    if len(wanted) == 1:
        job_id = f"{job.array_id}.{wanted.start}"
        is_there = any(wanted.start in each for each in active.task_numbers(job))
        return replace(job, id=job_id, raw_id=job_id, count=1) if is_there else None
    count = sum(number in wanted for each in active.task_numbers(job) for number in each)
    return replace(job, count=count) if count else None
