"""Jobs from the table that NCI's `nqstat -P PROJECT` prints."""

import re
from collections.abc import Iterable, Sequence
from sys import intern

from hpc_collectors import streams
from hpc_collectors.errors import CannotStart, CollectionError, UnknownJob
from hpc_collectors.pbs import states, values
from hpc_collectors.pbs.client import Client
from hpc_collectors.pbs.jobs import JOB_ID, parent_of, plausible
from hpc_collectors.records import WAITING_STATES, Job, Listing

_QUEUE_HEADING = re.compile(r"([A-Za-z]\S*) +[^\s=][^=]{0,40} ={3,}\s*")
_PERCENT = re.compile(r"\d{1,9}(\.\d{1,9})?%?", re.ASCII)
_COLUMNS = 7  # after the name: %CPU, walltime, limit, vmem, mem, memlim, cpus


def list_projects(client: Client, projects: Sequence[str]) -> Listing[Job]:
    listing: Listing[Job] = Listing()
    jobs: dict[str, Job] = {}
    for project in dict.fromkeys(projects):
        try:
            part = client.run("nqstat", ["-P", project], parse_nqstat)
        except CannotStart:  # the same for every project
            raise
        except CollectionError as error:
            listing.failures.append(f"project {project}: {error}")
            continue
        jobs.update((job.id, job) for job in part.records)
        listing.queues |= part.queues
        listing.add_skips_of(part)
    if len(listing.failures) == len(set(projects)):
        raise CollectionError("; ".join(listing.failures))
    for job in jobs.values():
        listing.add(job)
    return listing


def find_in_projects(client: Client, projects: Sequence[str], job_id: str) -> list[Job]:
    listing = list_projects(client, projects)
    wanted = job_id.partition(".")[0].removesuffix("[]")
    if jobs := [
        job
        for job in listing.records
        if wanted in (number := job.id.partition(".")[0], number.partition("[")[0])
    ]:
        return jobs
    if listing.failures:
        raise CollectionError("; ".join(listing.failures))
    raise UnknownJob(f"nqstat lists no job {job_id} in {', '.join(projects)}")


def parse_nqstat(chunks: Iterable[bytes]) -> Listing[Job]:
    listing: Listing[Job] = Listing()
    queue = stray = ""
    has_heading = False
    for line in streams.lines(chunks):
        words = line.split()
        if len(words) > 1 and len(words[1]) == 1 and JOB_ID.fullmatch(words[0]):
            try:
                if "[]" not in words[0] and words[1] not in (*states.ENDED, states.MOVED):
                    listing.add(plausible(_job(words, queue)))
            except ValueError as error:
                listing.skip("malformed", f"job {words[0]}: {error}")
        elif heading := _QUEUE_HEADING.fullmatch(line):
            is_reserved = values.is_named_as_reservation(heading[1])
            queue = values.RESERVED_QUEUE if is_reserved else values.queue_name(heading[1])
            listing.queues.add(queue)
        elif "%CPU" in words:
            has_heading = True
        elif words:
            stray = line
    if stray and not (has_heading or listing.queues or listing.records or listing.skipped):
        raise CollectionError(f"printed no table, but {stray.strip()[:200]!r}")
    return listing.checked()


def _job(words: list[str], queue: str) -> Job:
    """A name may hold spaces, so the figures are counted from the right."""
    if len(words) < 7:
        raise ValueError("its row is too short")
    job_id, letter, user, project, *rest = words
    state = states.ACTIVE.get(letter, "unknown")
    job = Job(
        id=job_id,
        raw_id=job_id,
        user=intern(user),
        account=intern(project),
        queue=queue,
        state=state,
        array_id=parent_of(job_id) or "",
    )
    job.memory, job.cpus = values.size(rest[-2]), values.count(rest[-1])
    has_all_columns = len(rest) >= _COLUMNS and ":" in rest[-5] and ":" in rest[-6]
    if state in WAITING_STATES:
        # Its columns of use may be blank.
        clocks = [number for number, word in enumerate(rest) if word.count(":") == 2]
        job.time_limit = values.duration(rest[clocks[-1]]) if clocks else None
        job.name = " ".join(rest[: -_COLUMNS if has_all_columns else (clocks or [-2])[-1]])
        job.elapsed, job.reason = 0, "BeginTime" if letter == "W" else "Other"
        return job
    if not (has_all_columns and _PERCENT.fullmatch(rest[-_COLUMNS])):
        raise ValueError("its row lacks the columns of a running job")
    percent, walltime, limit, _, memory = rest[-_COLUMNS:-2]
    job.name = " ".join(rest[:-_COLUMNS])
    job.elapsed, job.time_limit = values.duration(walltime), values.duration(limit)
    job.cpu_used = float(percent.rstrip("%")) * job.elapsed * job.cpus / 100  # %CPU is per core
    job.memory_used = values.size(memory) or None
    return job
