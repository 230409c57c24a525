"""Ended jobs from PBS's job history, each fetched once."""

from hpc_collectors.pbs.client import Client, batches
from hpc_collectors.pbs.jobs import has_ended
from hpc_collectors.records import Job, Listing


class History:
    """Polls overlap, and a live array selects all its ended subjobs again each time. An ended
    job no longer changes, so those of the last selection are kept."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._known: dict[str, Job | None] = {}  # None for a job that cannot be asked about

    def between(self, start: int, end: int) -> Listing[Job]:
        ids = dict.fromkeys(self._client.ended_ids(start, end))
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
