"""What to run on a Slurm cluster."""

import re
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Annotated, Any

from msgspec import Meta

from hpc_collectors.errors import CommandFailed, NotApplicable, TooMuch
from hpc_collectors.policies import (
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
    HiddenJobs,
    Identity,
    Job,
    Listing,
    Node,
    Outage,
    Request,
    Selection,
    Share,
    Usage,
)
from hpc_collectors.scheduler import Part, Scheduler, Settings, Statistics
from hpc_collectors.slurm import (
    account_shares,
    assoc_mgr,
    events,
    gpus,
    licenses,
    options,
    partitions,
    sacct,
    sdiag,
    site,
    squeue,
    sshare,
)
from hpc_collectors.slurm.access import NO_ACCOUNTING, hidden
from hpc_collectors.slurm.inventory import Inventory
from hpc_collectors.slurm.meter import SSTAT_CURE, Meter
from hpc_collectors.slurm.one_job import find_job, since_resize
from hpc_collectors.slurm.outputs import ControllerPaths
from hpc_collectors.slurm.rights import Rights
from hpc_collectors.slurm.table import Table
from hpc_collectors.tools import Command, Output, Parsed, Tools

# Epoch seconds hold in any time zone, and a BITSTR_LEN of 0 keeps array ranges whole.
_FORMATS = {"SLURM_TIME_FORMAT": "%s", "SLURM_BITSTR_LEN": "0"}
_TOOLS_WITH_TIMES = ("squeue", "sacct", "sinfo", "scontrol", "sacctmgr")
_FILTERS = {
    "squeue": "ACCOUNT ARRAY FEDERATION LICENSES NAMES PARTITION PRIORITY QOS SIBLING SORT STATES"
    " USERS *",
    "sinfo": "FEDERATION PARTITION SORT *",
    "sacct": "FEDERATION *",
    "scontrol": "FEDERATION *",
    "sprio": "FEDERATION SIBLING SORT *",
}
_FAILS_WITH_EXIT_0 = (
    r"Invalid job format|Invalid node format|slurm_load_\w+|Unable to contact|fatal:"
)
_TOO_MUCH = "Too wide of a date range|Query result exceeds size limit"
_SACCT_FAILS_WITH_EXIT_0 = (
    rf"^sacct: error: (slurmdbd|Problem talking|.*[Pp]ersist|Sending|.*({_TOO_MUCH}))"
)
# sacct splits its lists at commas, drops quotes, and takes -1 for all users.
_PLAIN_NAME = re.compile(r"\w[\w.@$+-]*")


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
        self._known_jobs: dict[int, Job] = {}
        self._fitted_by: object = None
        self._rights = Rights(tools, self.run, self._inventory, self._some_jobs)
        self._paths = ControllerPaths(self.run)

    @property
    def collectors(self) -> tuple[str, ...]:
        policies = ("queue_states", "licenses", "reservations", "limits", "account_shares")
        return (*super().collectors, "usage", "fairshare", "controller", *policies)

    def run(self, tool: str, args: Sequence[str], parse: Callable[[Output], Parsed]) -> Parsed:
        filters = [f"{tool.upper()}_{name}" for name in _FILTERS.get(tool, "*").split()]
        command = Command(
            tool,
            args,
            env=_FORMATS if tool in _TOOLS_WITH_TIMES else {},
            unset=("SLURM_CLUSTERS", "SLURM_TIME_FORMAT", *filters),
            fails_on=_SACCT_FAILS_WITH_EXIT_0 if tool == "sacct" else _FAILS_WITH_EXIT_0,
        )
        try:
            return self.tools.run(command, parse)
        except CommandFailed as error:
            if "accounting storage is disabled" in error.stderr:
                raise NotApplicable(NO_ACCOUNTING) from None
            if re.search(_TOO_MUCH, error.stderr):
                raise TooMuch(str(error)) from None
            raise

    def detect(self) -> str | None:
        if not self.tools.has("squeue"):
            return None
        return site.cluster_name_on_disk() or self.info().name

    def info(self) -> Identity:
        settings = self._site()
        return Identity(settings.get("ClusterName", ""), settings.get("SLURM_VERSION", ""))

    def queue(self) -> Listing[Job]:
        listing = self._squeue(known=self._known_jobs)
        basis = self._inventory.fit(listing.records)
        if self._fitted_by not in (None, basis):  # a correction cannot be undone
            self._known_jobs.clear()
        self._fitted_by = basis
        self._rights.sightings["queue"].note(listing.records)
        return listing

    def nodes(self) -> Listing[Node]:
        return self._inventory.nodes()

    def outages(self, start: int, end: int) -> Listing[Outage]:
        if not site.has_accounting(self._known_site()):
            raise NotApplicable(NO_ACCOUNTING)
        try:
            return self.run("sacctmgr", events.query(start, end), events.parse_outages)
        except CommandFailed as error:
            if "permission denied" in error.stderr:
                raise hidden("the nodes' events", "slurmdbd.conf") from None
            raise

    def queue_states(self) -> Listing[QueueState]:
        return partitions.queue_states(self.run)

    def licenses(self) -> Listing[License]:
        return licenses.licenses(self.run)

    def limits(self) -> Listing[Limit]:
        return assoc_mgr.limits(self.run, self._known_site)

    def account_shares(self) -> Listing[AccountShare]:
        return account_shares.account_shares(self.run, self._known_site)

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
        self._add_paths(listing.records)
        return listing

    def history_of(self, start: int, end: int, selection: Selection) -> Listing[Job]:
        window = ["-S", f"uts{start}", "-E", f"uts{end}", "-s", sacct.ENDED_STATES]
        return self._sacct(window, selection)

    def history_across(self, moment: int, selection: Selection) -> Listing[Job]:
        # These are the runs with started < -E and ended > -S, whatever state they ended in.
        return self._sacct(["-S", f"uts{moment - 1}", "-E", f"uts{moment}", "-s", "R"], selection)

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
        self._known_jobs = {}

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
        return Meter(self.run, self._gpu_reader()).usage(jobs[: self.settings.usage_budget], age)

    def job(self, job_id: str) -> list[Job]:
        return self._find(job_id)[1]

    def runs_of(self, job_id: str) -> list[Job]:
        earlier, latest = self._find(job_id)
        self._add_paths(earlier + latest)
        return earlier + [since_resize(job, earlier) for job in latest]

    @classmethod
    def request_options(cls, job: Job, request: Request) -> str | None:
        return options.request_options(job, request)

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
        meter = Meter(self.run, self._gpu_reader(refresh=False))
        earlier, jobs = find_job(
            job_id, self._squeue, meter, lambda: site.keeps_steps(settings()), table
        )
        self._inventory.fit(earlier + jobs, refresh=False)
        for job in (job for job in jobs if job.runaway):
            if (unseen := self.hidden_jobs("queue")) and job.user != unseen.seen_user:
                job.runaway = False
            elif job.elapsed:  # sacct's clock for it never stops
                job.elapsed = min(job.elapsed, job.time_limit) if job.time_limit else None
        return earlier, jobs

    def _add_paths(self, jobs: Sequence[Job]) -> None:
        if "StdOut" not in self._inventory.table_of_endings(refresh=False).fields:
            since = time.time() - site.listed_seconds(self._inventory.settings.get(refresh=False))
            self._paths.fill_in(job for job in jobs if (job.ended or 0) > since)

    def _some_jobs(self, part: Part) -> list[Job]:
        now = int(time.time())
        if part == "queue":
            return self._squeue().records
        return self.history_of(now - 3600, now, Selection()).records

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

    def _sacct(self, window: Sequence[str], selection: Selection) -> Listing[Job]:
        table = self._inventory.table_of_endings()
        args = [*_filters(selection), "-D", "--local", "--noconvert", *window]
        gpu_runs: list[sacct.Run] = []
        try:
            parse = partial(sacct.parse_ended, table, gpu_runs=gpu_runs)
            listing = self.run("sacct", [*args, *table.sacct_options()], parse)
        except CommandFailed as error:
            if not selection.users or "Invalid user id" not in error.stderr:
                raise
            # A user who has left is unknown to the system, but their jobs still carry their name.
            listing = self._sacct(window, selection._replace(users=frozenset()))
            listing.records = list(filter(selection.matches, listing.records))
        else:
            self._inventory.fit(listing.records)
            self._rights.sightings["history"].note(listing.records)
            reader = self._gpu_reader()
            for run in gpu_runs:
                reader.read_ended(run)
        return listing

    def _squeue(self, *filters: str, known: dict[int, Job] | None = None) -> Listing[Job]:
        listing = self._list_jobs(*filters, known=known)
        listing.records = squeue.split_mixed_arrays(
            listing.records, lambda array: self._list_jobs("-r", "-j", array).records
        )
        return listing

    def _list_jobs(self, *filters: str, known: dict[int, Job] | None = None) -> Listing[Job]:
        table = Table(squeue.FIELDS)
        args = ["-a", "--local", "--noconvert", *filters, *table.format_options()]
        return self.run("squeue", args, partial(squeue.parse_jobs, table, known=known))


def _filters(selection: Selection) -> list[str]:
    """sacct's options for as much of the selection as it can be trusted with."""
    options = ["-a"]  # a later -u narrows it
    for flag, names in (
        ("-u", selection.users),
        ("-A", selection.accounts),
        ("-r", selection.queues),
    ):
        if names and all(map(_PLAIN_NAME.fullmatch, names)):
            options += (flag, ",".join(sorted(names)))
    return options
