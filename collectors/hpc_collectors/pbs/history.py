"""Ended jobs from PBS's job history, each fetched once."""

import heapq
import math
import re
import time
from collections.abc import Iterable

from hpc_collectors.pbs.client import Client, batches
from hpc_collectors.pbs.jobs import has_ended
from hpc_collectors.records import Job, Listing

_NUMBER = re.compile(r"\d+")
_OLDEST_ASKED = 20


class History:
    """Polls overlap, and a live array selects all its ended subjobs again each time. An ended
    job no longer changes, so those of the last selection are kept."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._known: dict[str, Job | None] = {}  # None for a job that cannot be asked about
        self.on_since = math.inf  # when this instance first found history on, since it was off

    def between(self, start: int, end: int, users: Iterable[str] = ()) -> Listing[Job]:
        ids = dict.fromkeys(self._client.ended_ids(start, end, users))
        self.on_since = min(self.on_since, time.time())
        self._known = {job_id: job for job_id, job in self._known.items() if job_id in ids}
        listing: Listing[Job] = Listing()
        for batch in batches([job_id for job_id in ids if job_id not in self._known]):
            part = self._client.jobs(batch, has_ended, history=True)
            self._known.update((job.id, job) for job in part.records)
            listing.add_skips_of(part)
            for job_id in part.refused:
                if job_id in ids and job_id not in self._known:
                    self._known[job_id] = None
                    problem = f"job {job_id} is from a server whose name does not resolve here"
                    listing.skip("unreachable", problem)
        for job in self._known.values():
            if job and job.ended is not None and start <= job.ended <= end:
                listing.add(job)
        return listing

    def kept(self, lifetime: int) -> int | None:
        """PBS does not say when history was turned on, so its oldest job has to tell.

        Where history is as long as it may be, only the jobs that are next to go are listed.
        """
        now = int(time.time())
        ids = self._client.ids_in_history(changed_by=now - lifetime * 99 // 100)
        ids = ids or self._client.ids_in_history()
        lowest = sorted(map(_number, ids))[:_OLDEST_ASKED]
        if lowest and lowest[0] <= 1 and lowest[-1] < 2 * len(lowest):  # new; some jobs still run
            return None
        first = heapq.nsmallest(_OLDEST_ASKED, (each for each in ids if "[" not in each), _number)
        jobs = self._client.jobs(first, has_ended, history=True).records if first else []
        oldest = min(min((job.ended or now for job in jobs), default=0), self.on_since)
        return max(0, min(lifetime, int(now - oldest)))


def _number(job_id: str) -> int:
    return int(_NUMBER.findall(job_id)[0])
