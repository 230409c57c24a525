"""Asks sstat and sacct what running jobs have used."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from hpc_collectors.errors import CommandFailed, NotApplicable, TooMuch
from hpc_collectors.records import Job, Listing, Usage
from hpc_collectors.slurm import resizes, sacct, site, sstat
from hpc_collectors.slurm.gpus import GpuReader
from hpc_collectors.slurm.runner import Runner
from hpc_collectors.slurm.sacct import Run
from hpc_collectors.slurm.sstat import LiveStep
from hpc_collectors.slurm.table import Table
from hpc_collectors.tools import Output

JOBS_PER_CALL = 50
_IDS_PER_CALL = 1000
SSTAT_CURE = (
    "run the exporter as SlurmUser, or install deploy/sudoers and set"
    " `commands: {sstat: [sudo, -n, /usr/bin/sstat]}`"
)
_MAX_TIMEOUTS = 2  # one may be a hung node; more would only add to a slow controller's load

LiveSteps = Mapping[str, list[LiveStep]]


class Meter:
    def __init__(self, run: Runner, gpus: GpuReader, fit: Callable[[list[Job]], object]) -> None:
        self._fit = fit
        self._run = run
        self._gpus = gpus

    def usage(self, jobs: Sequence[Job], age: float) -> Listing[Usage]:
        listing: Listing[Usage] = Listing()
        errors: list[TooMuch] = []
        for first in range(0, len(jobs), JOBS_PER_CALL):
            batch = jobs[first : first + JOBS_PER_CALL]
            try:
                # In this order, a step that ends between the two calls is in both answers.
                live = self.live_steps(batch, listing)
                ids = ",".join(job.raw_id for job in batch)
                runs = self.runs(ids, Table(sacct.FIELDS), listing)
            except TooMuch as error:
                errors.append(error)
                if len(errors) == _MAX_TIMEOUTS:
                    break
            else:
                listing.records += self.usages(batch, age, live, runs)
        if errors and not listing.records:
            raise errors[0]
        listing.failures += map(str, errors)
        return listing

    def runs(self, job_ids: str, table: Table, listing: Listing[Any], *options: str) -> list[Run]:
        """The latest run of each job, or with -D every run, with its steps. Oldest first."""
        args = ["-a", "--local", "--noconvert", *options, "-j", job_ids, *table.sacct_options()]

        def parse(output: Output) -> list[Run]:
            return list(sacct.parse_runs(table, output, listing))

        records = self._run("sacct", args, parse)
        resized = {record.job.raw_id for record in records if record.job.ends_in_resize}
        self._fit([record.job for record in records if record.job.raw_id in resized])
        runs = resizes.joined(records)
        for run in runs:
            if run.job.ended:
                self._gpus.read_ended(run)
        return runs

    def pieces(self, job_ids: Sequence[str], table: Table) -> dict[str, Job]:
        """The records of these jobs' resized runs, by `Job.run`, each with its share of use."""
        return {
            record.run: record
            for first in range(0, len(job_ids), _IDS_PER_CALL)
            for ids in [",".join(job_ids[first : first + _IDS_PER_CALL])]
            for run in self.runs(ids, table, Listing(), "-D")
            if run.job.pieces
            for record in resizes.records_of(run.job)
        }

    def live_steps(self, jobs: Sequence[Job], listing: Listing[Any]) -> LiveSteps:
        def parse(output: Output) -> tuple[LiveSteps, str]:
            return sstat.parse_steps(output, listing), output.stderr

        ids = ",".join(job.raw_id for job in jobs)
        args = ["-a", "-n", "-P", "--noconvert", "-j", ids, "-o", ",".join(sstat.FIELDS)]
        try:
            steps, complaints = self._run("sstat", args, parse)
        except CommandFailed as error:
            if "sudo" in error.stderr and "NoNewPrivs:\t1" in _own_status():
                raise NotApplicable(
                    "sudo cannot run sstat under NoNewPrivileges, which the tight systemd drop-in"
                    " sets; remove the drop-in, or run the exporter as SlurmUser"
                ) from None
            raise
        # sstat exits 0 whatever happens. Jobs end under it, so some complaints are normal.
        if "Invalid user id" in complaints:
            raise NotApplicable(f"sstat is refused for this user; {SSTAT_CURE}")
        if not steps and complaints.count("couldn't get steps") == len(jobs):
            self._run("scontrol", ["show", "config"], site.parse_settings)  # raises in an outage
        return steps

    def usages(
        self, jobs: Sequence[Job], age: float, live: LiveSteps, runs: Sequence[Run]
    ) -> list[Usage]:
        recorded = {(run.job.raw_id, run.job.submitted): run for run in runs}
        found = []
        for job in jobs:
            # A run that accounting has not heard of may have lost steps.
            run = recorded.get((job.raw_id, job.submitted))
            if run and not run.job.ends_in_resize:
                elapsed = run.job.elapsed or (job.elapsed or 0) + round(age)
                live_steps = live.get(job.raw_id) or live.get(job.id, [])
                if usage := sstat.combine(job, elapsed, live_steps, run.steps):
                    self._gpus.read_running(job, usage, live_steps, run)
                    pieces = run.job.pieces
                    usage.pieces = resizes.shared_out(pieces, usage.cpu_used, usage.memory_used)
                    found.append(usage)
        return found


def _own_status() -> str:
    with suppress(OSError):
        return Path("/proc/self/status").read_text()
    return ""
