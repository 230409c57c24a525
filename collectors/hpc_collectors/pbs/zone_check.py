"""Notices a qstat that prints times in another zone than the one they are read in.

A site's caching qstat answers with text that was made earlier, in the cache's own zone.
"""

from datetime import datetime

from hpc_collectors.pbs.client import Client
from hpc_collectors.records import Advice, Job

_SLACK = 25 * 60  # for the cache's age and a clock that is off; zones differ by half an hour
_OFFSETS = range(-12 * 3600 - _SLACK, 14 * 3600 + _SLACK)  # from UTC, of any zone on Earth
_OTHER_ZONE = "XXX-1:23"
_CURE = "set `timezone` to the zone that qstat prints times in, such as America/Denver, or UTC"


def check_zone(client: Client, jobs: list[Job], configured: str | None, now: int) -> list[Advice]:
    """Where the active jobs leave a doubt, it lists them again under another TZ."""
    name = configured or "UTC"
    # Time used needs no zone. A suspension only makes a job look older, so the least gap is true.
    gaps = [
        now - job.started - job.elapsed
        for job in jobs
        if job.state == "running" and job.started and job.elapsed and job.cpu_used is not None
    ]
    newest = max(jobs, key=lambda job: job.submitted or 0, default=None)
    if newest is None or newest.submitted is None:
        return []
    if newest.submitted > now + _SLACK:
        gaps.append(now - newest.submitted)
    gap = min(gaps, default=None)
    if gap is None:
        if configured:
            return []
        problem = "qstat ignores TZ, so its times are right only if they are in UTC"
    else:
        offset = datetime.fromtimestamp(now, client.zone).utcoffset() if client.zone else None
        if abs(gap) < _SLACK or int(offset.total_seconds() if offset else 0) - gap not in _OFFSETS:
            return []
        way = "behind" if gap > 0 else "ahead of"
        problem = f"qstat ignores TZ, and its times are {abs(gap) / 3600:.1f} h {way} {name}"
    again = client.in_zone(_OTHER_ZONE).jobs(wanted=lambda job_id, _: job_id == newest.id)
    ignores_zone = any(job.submitted == newest.submitted for job in again.records)
    return [Advice(problem, _CURE)] if ignores_zone else []
