"""What to run on a Slurm cluster."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Annotated, Any

from msgspec import Meta

from hpc_collectors.budgets import Budgets
from hpc_collectors.errors import CollectionError, CommandFailed, NotApplicable
from hpc_collectors.packed_runs import PackedRuns, every_run
from hpc_collectors.policies import (
    AccountParent,
    AccountShare,
    Explanation,
    License,
    Limit,
    QueueState,
    Reservation,
)
from hpc_collectors.privacy import SETTINGS_HOLD_SECONDS
from hpc_collectors.records import (
    Advice,
    Edit,
    HiddenJobs,
    Identity,
    Job,
    Listing,
    Node,
    Outage,
    PastCapacity,
    Request,
    Selection,
    Share,
    Usage,
)
from hpc_collectors.reuse import Reading
from hpc_collectors.scheduler import Part, Scheduler, Settings, Statistics
from hpc_collectors.slurm import (
    account_shares,
    account_tree,
    assoc_mgr,
    budgets,
    gpus,
    licenses,
    options,
    partitions,
    sdiag,
    site,
    squeue,
    sshare,
)
from hpc_collectors.slurm.access import NO_ACCOUNTING, hidden
from hpc_collectors.slurm.event_log import EventLog
from hpc_collectors.slurm.history import PLAIN_NAME, History
from hpc_collectors.slurm.inventory import Inventory
from hpc_collectors.slurm.kept_queue import KeptQueue
from hpc_collectors.slurm.layout import fit_to_nodes
from hpc_collectors.slurm.meter import SSTAT_CURE, Meter
from hpc_collectors.slurm.one_job import Elsewhere, cluster_of, find_job, plain_id, since_resize
from hpc_collectors.slurm.rights import Rights
from hpc_collectors.slurm.runner import Runner, run_tool
from hpc_collectors.slurm.table import Table
from hpc_collectors.slurm.unrecorded import add_endings
from hpc_collectors.tools import Output, Parsed, Tools


class SlurmSettings(Settings, frozen=True):
    usage_budget: Annotated[int, Meta(ge=1, le=10_000)] = 200  # jobs per cycle that sstat is asked
    gpu_vendor: gpus.Vendor | None = None


class Slurm(Scheduler):
    name = "slurm"
    tool_names = (
        *("squeue", "sinfo", "sacct", "sstat", "sshare", "sdiag", "sprio"),
        *("scontrol", "sacctmgr"),
    )
    settings_type = SlurmSettings
    statistics = sdiag.STATISTICS
    backlog_statistic = "dbd_queue_messages"
    settings: SlurmSettings

    def __init__(self, tools: Tools, settings: Any = None) -> None:
        super().__init__(tools, settings)
        self._inventory = Inventory(self.run)
        self._queue = KeptQueue(self._inventory)
        self._rights = Rights(tools, self.run, self._inventory, self._some_jobs)
        shown = self._rights.sightings["history"]
        self._history = History(self.run, self._inventory, self._gpu_reader, shown)
        self._event_log = EventLog(self.run, self._known_site, self._dbd, self.nodes)

    @property
    def collectors(self) -> tuple[str, ...]:
        policies = ("queue_states", "licenses", "reservations", "limits", "account_shares")
        accounts = ("account_tree", "budgets")
        return (*super().collectors, "usage", "fairshare", "controller", *policies, *accounts)

    def run(self, tool: str, args: Sequence[str], parse: Callable[[Output], Parsed]) -> Parsed:
        return run_tool(self.tools, tool, args, parse)

    def detect(self) -> str | None:
        if not self.tools.has("squeue"):
            return None
        return site.cluster_name_on_disk() or self.info().name

    def info(self) -> Identity:
        settings = self._site()
        return Identity(settings.get("ClusterName", ""), settings.get("SLURM_VERSION", ""))

    def queue(self) -> Listing[Job]:
        listing = self._queue.read(lambda reading: self._squeue(reading=reading))
        self._rights.sightings["queue"].note(listing.records)
        return listing

    def nodes(self) -> Listing[Node]:
        return self._inventory.nodes()

    def outages(self, start: int, end: int) -> Listing[Outage]:
        return self._event_log.outages(start, end)

    def outages_from(self, oldest: int) -> int:
        return self._event_log.whole_from(oldest)

    def past_capacity(self, start: int, end: int) -> Listing[PastCapacity]:
        return self._event_log.past_capacity(start, end)

    def queue_states(self) -> Listing[QueueState]:
        return partitions.queue_states(self.run, self._inventory.settings.get())

    def licenses(self) -> Listing[License]:
        return licenses.licenses(self.run)

    def limits(self) -> Listing[Limit]:
        return assoc_mgr.limits(self.run, self._known_site)

    def budgets(self, user: str = "") -> Budgets:
        if not site.has_accounting(settings := self._known_site()):
            raise NotApplicable(NO_ACCOUNTING)
        return budgets.budgets(self.run, settings, user if PLAIN_NAME.fullmatch(user) else "")

    def account_shares(self) -> Listing[AccountShare]:
        return account_shares.account_shares(self.run, self._known_site)

    def account_tree(self) -> Listing[AccountParent]:
        settings = self._known_site()
        if not site.has_accounting(settings):
            raise NotApplicable(NO_ACCOUNTING)
        # The answer does not show that it is trimmed.
        is_private = site.has_word(self._dbd(), "PrivateData", "users")
        if is_private and self._rights.sees_all("history") is False:
            raise hidden("the tree of accounts", "slurmdbd.conf")
        query = account_tree.query(settings.get("ClusterName", ""))
        return self.run("sacctmgr", query, account_tree.parse_parents)

    def explain(self, job: Job) -> Explanation:
        from hpc_collectors.slurm.why.explain import explain  # few commands need it

        return explain(job, self, self.run)

    def reservations(self) -> Listing[Reservation]:
        # The answer does not show that it is trimmed.
        is_private = site.has_word(self._known_site(), "PrivateData", "reservations")
        if is_private and self._rights.sees_all("queue") is False:
            raise hidden("the reservations")
        bookings = self._inventory.bookings()
        listing = Listing([booking.reservation for booking in bookings.records])
        listing.add_skips_of(bookings)
        return listing

    def history(self, start: int, end: int) -> Listing[Job]:
        listing = self.history_of(start, end, Selection())
        self._history.add_paths(listing.records)
        return listing

    def history_of(self, start: int, end: int, selection: Selection) -> Listing[Job]:
        return self._history.ended(start, end, selection)

    def packed_history(self, start: int, end: int) -> PackedRuns:
        listing = PackedRuns(correct=self._inventory.fit)
        self._history.add_paths(self._history.ended(start, end, Selection(), listing).records)
        return listing

    def history_across(self, moment: int, selection: Selection) -> Listing[Job]:
        return self._history.across(moment, selection)

    def history_kept(self) -> int | None:
        if not site.keeps_jobs(self._known_site()):
            return 0
        return site.kept_seconds(self._dbd(), int(time.time()))

    def history_lifetime(self) -> int | None:
        return site.lifetime(self._dbd())

    def hidden_jobs(self, part: Part) -> HiddenJobs | None:
        return self._rights.hidden_jobs(part)

    def privacy_setting(self) -> str | None:
        return self._rights.privacy_setting()

    def forget(self) -> None:
        self._inventory.forget()
        self._rights.forget()
        self._queue = KeptQueue(self._inventory)

    def fairshare(self) -> Listing[Share]:
        args = ["-a", "-m", "-P", "-o", ",".join(sshare.FIELDS)]
        try:
            listing = self.run("sshare", args, sshare.parse_shares)
        except CommandFailed as error:
            if "Unable to contact" in error.stderr or site.has_accounting(self._site()):
                raise
            raise NotApplicable(NO_ACCOUNTING) from None
        if not listing.records and not site.has_accounting(self._site()):
            raise NotApplicable(NO_ACCOUNTING)
        return listing

    def controller(self) -> Statistics:
        return self.run("sdiag", [], sdiag.parse_statistics)

    def usage(self, jobs: Sequence[Job], age: float) -> Listing[Usage]:
        settings = self._site()
        if not site.has_accounting(settings):
            raise NotApplicable(f"{NO_ACCOUNTING}, so the use of steps that have ended is lost")
        if not site.gathers_usage(settings):
            raise NotApplicable("Slurm measures no use; set JobAcctGatherType in slurm.conf")
        if not site.keeps_steps(settings):
            raise NotApplicable("; ".join(site.NO_STEPS))
        user = self.tools.runs_as("sstat")
        if user and not site.is_privileged(settings, user):
            raise NotApplicable(f"sstat shows other users' jobs only to SlurmUser; {SSTAT_CURE}")
        return self._meter(self.run).usage(jobs[: self.settings.usage_budget], age)

    def job(self, job_id: str) -> list[Job]:
        return self._find(job_id)[1]

    def runs_of(self, job_id: str) -> list[Job]:
        earlier, latest = self._find(job_id)
        self._history.add_paths(earlier + latest)
        add_endings(self.run, latest)
        return earlier + [since_resize(job, earlier) for job in latest]

    @classmethod
    def drain_command(cls, node: str) -> list[str]:
        return ["scontrol", "update", f"NodeName={node}", "State=DRAIN", "Reason=kills jobs"]

    @classmethod
    def request_options(cls, job: Job, request: Request) -> str | None:
        return options.request_options(job, request)

    @classmethod
    def request_edit(cls, job: Job, request: Request) -> Edit | None:
        return options.request_edit(job, request)

    def advice(self) -> list[Advice]:
        settings = self._site()
        measuring = [*site.gpu_advice(settings), *site.measurement_advice(settings)]
        return measuring + self._rights.advice()

    def gpu_use_advice(self) -> Advice | None:
        return gpus.advice(self._site(), self.settings.gpu_vendor)

    def _find(self, job_id: str) -> tuple[list[Job], list[Job]]:
        # Whoever follows a job asks about the rest of the cluster only once.
        settings = partial(self._inventory.settings.get, refresh=False)
        table = partial(self._inventory.table_of_endings, refresh=False)
        job_id, meter = plain_id(job_id, self.run), self._meter(self.run, refresh=False)
        try:
            earlier, jobs = find_job(
                job_id, self._squeue, meter, lambda: site.keeps_steps(settings()), table
            )
        except Elsewhere as moved:
            return self._find_on(moved.cluster or cluster_of(job_id, self.run), job_id)
        self._inventory.fit(earlier + jobs, refresh=False)
        for job in (job for job in jobs if job.runaway):
            if (unseen := self.hidden_jobs("queue")) and job.user != unseen.seen_user:
                job.runaway = False
            elif job.elapsed:  # sacct's clock for it never stops
                job.elapsed = min(job.elapsed, job.time_limit) if job.time_limit else None
        return earlier, jobs

    def _find_on(self, cluster: str, job_id: str) -> tuple[list[Job], list[Job]]:
        """On another cluster of the federation, which all tools but sstat can reach."""

        def run(tool: str, args: Sequence[str], parse: Callable[[Output], Parsed]) -> Parsed:
            there = [f"--clusters={cluster}" if arg == "--local" else arg for arg in args]
            return self.run(tool, there, parse)

        table = partial(self._inventory.table_of_endings, refresh=False)
        with suppress(Elsewhere):
            if cluster:
                listed, meter = partial(_list_jobs, run), self._meter(run, refresh=False)
                earlier, jobs = find_job(job_id, listed, meter, lambda: False, table)
                for job in earlier + jobs:
                    job.elsewhere = cluster
                    fit_to_nodes(job, {})
                return earlier, jobs
        raise CollectionError(f"job {job_id} has moved within the federation; try again")

    def _meter(self, run: Runner, refresh: bool = True) -> Meter:
        fit = partial(self._inventory.fit, refresh=False)
        return Meter(run, self._gpu_reader(refresh), fit)

    def _some_jobs(self, part: Part) -> Iterator[Job]:
        if part == "queue":
            yield from self._squeue().records
            return
        now = int(time.time())
        for start, end in ((now - 300, now), (now - 3600, now - 300)):  # the first may do
            yield from every_run(self._history.ended(start, end, Selection(), PackedRuns()))

    def _dbd(self) -> Mapping[str, str]:
        if not site.has_accounting(self._known_site()):
            return {}
        return self._inventory.dbd_settings.fresh(SETTINGS_HOLD_SECONDS)

    def _gpu_reader(self, refresh: bool = True) -> gpus.GpuReader:
        return gpus.GpuReader(
            self.settings.gpu_vendor,
            partial(self._inventory.settings.get, refresh=refresh),
            partial(self._inventory.has_mig.get, refresh=refresh),
        )

    def _site(self) -> Mapping[str, str]:
        return self._inventory.settings.fresh()

    def _known_site(self) -> Mapping[str, str]:
        return self._inventory.settings.get() or self._site()

    def _squeue(self, *filters: str, reading: Reading[Job] | None = None) -> Listing[Job]:
        listing = _list_jobs(self.run, *filters, reading=reading)
        listing.records = squeue.split_mixed_arrays(
            listing.records, lambda array: _list_jobs(self.run, "-r", "-j", array).records
        )
        return listing


def _list_jobs(run: Runner, *filters: str, reading: Reading[Job] | None = None) -> Listing[Job]:
    table = Table(squeue.FIELDS)
    args = ["-a", "--local", "--noconvert", *filters, *table.format_options()]
    return run("squeue", args, partial(squeue.parse_jobs, table, reading=reading))
