"""Keeps a tally of each running job's GPU use, from the scheduler's samples or from Prometheus."""

import logging
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from hpc_collectors.records import Job, Listing, Usage
from hpc_exporter.analysis.gpu_tally import GpuTally
from hpc_exporter.collection.collector import Source
from hpc_exporter.ledger import gpu_tallies
from hpc_exporter.ledger.store import Ledger, LedgerError

log = logging.getLogger(__name__)


class TallyKeeper:
    """One collector's tallies. They go on in memory while the ledger fails, which others report.

    A command that stores nothing starts from the daemon's, if it may read them.
    """

    def __init__(self, source: Source, origin: gpu_tallies.Origin) -> None:
        self._source = source
        self._origin: gpu_tallies.Origin = origin
        self._tallies: dict[str, GpuTally] = {}

    def of(self, jobs: Sequence[Job]) -> dict[str, GpuTally]:
        """Copies to add to, by run; an empty one for a job that is new."""
        source, known = self._source, self._tallies
        ledger = source.optional_ledger or Ledger(source.config.state_folder, converts=False)
        if (missing := [job.run for job in jobs if job.run not in known]) and ledger.is_readable:
            try:
                with ledger.transaction(write=False) as db:
                    known = known | gpu_tallies.load(db, source.cluster.name, self._origin, missing)
            except LedgerError as error:
                log.debug("earlier GPU use is unknown: %s", error)
        return {job.run: replace(known.get(job.run) or GpuTally(job.started or 0)) for job in jobs}

    def keep(self, tallies: dict[str, GpuTally]) -> None:
        source, self._tallies = self._source, tallies
        if tallies and source.optional_ledger:
            try:
                with source.ledger.transaction() as db:
                    gpu_tallies.save(db, source.cluster.name, self._origin, tallies, source.now())
            except LedgerError as error:
                log.debug("GPU use is not stored: %s", error)


class GpuPolls:
    """Turns the samples that come with each poll of use into means."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._keeper = TallyKeeper(source, "polls")

    def add(self, running: Sequence[Job], listing: Listing[Usage], interval: float) -> None:
        """Fills in the means and idle times of the listing's records."""
        sampled: Mapping[str, Usage] = {
            usage.run: usage for usage in listing.records if usage.gpu_is_idle is not None
        }
        jobs = [job for job in running if job.gpus and job.run in sampled] if sampled else []
        tallies, now = self._keeper.of(jobs), self._source.now()
        for job in jobs:
            usage, tally = sampled[job.run], tallies[job.run]
            tally.add_poll(now, usage, interval)
            measured = tally.applied_to(usage.applied_to(job))
            usage.gpu_used, usage.gpu_idle_for = measured.gpu_used, measured.gpu_idle_for
        self._keeper.keep(tallies)
