"""What the exporter asks of a PBS cluster."""

import math
import os
import re
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from hpc_collectors.errors import (
    CannotStart,
    CollectionError,
    CommandFailed,
    NotApplicable,
    UnknownJob,
)
from hpc_collectors.pbs import options, run_limits, values
from hpc_collectors.pbs.access import hidden_from
from hpc_collectors.pbs.advice import HIDDEN_JOBS, NO_HISTORY, NO_TORQUE_HISTORY, on_gpu_use
from hpc_collectors.pbs.attributes import Attributes
from hpc_collectors.pbs.client import HISTORY_OFF, Client, short_name
from hpc_collectors.pbs.explain import explain
from hpc_collectors.pbs.history import History
from hpc_collectors.pbs.jobs import JOB_ID, Listed, has_ended, is_active
from hpc_collectors.pbs.log_folder import AccountingLog
from hpc_collectors.pbs.nqstat import find_in_projects, list_projects
from hpc_collectors.pbs.queues import Placement, is_true, read_states
from hpc_collectors.pbs.reasons import settle_reasons
from hpc_collectors.pbs.settings import PbsSettings
from hpc_collectors.pbs.zone_check import check_zone
from hpc_collectors.policies import Explanation, License, Limit, QueueState, Reservation
from hpc_collectors.privacy import SETTINGS_HOLD_SECONDS, Sightings
from hpc_collectors.records import (
    Advice,
    Edit,
    HiddenJobs,
    Identity,
    Job,
    Listing,
    Node,
    Request,
    Selection,
)
from hpc_collectors.reuse import Known
from hpc_collectors.scheduler import USE_PROMETHEUS, Part, Scheduler
from hpc_collectors.tools import Tools

_USUAL_HISTORY = "336:00:00"
_UNREACHED_SERVER = re.compile(r"cannot connect to server ([\w.-]+)")
_CONFIGURED_SERVER = re.compile(r"^PBS_SERVER=([\w.-]+)", re.MULTILINE)


class Pbs(Scheduler):
    name = "pbs"
    tool_names = ("qstat", "qselect", "pbsnodes", "pbs_rstat", "nqstat", "sh")
    settings_type = PbsSettings
    settings: PbsSettings

    def __init__(self, tools: Tools, settings: Any = None) -> None:
        super().__init__(tools, settings)
        self._client = Client(tools, self.settings)
        self._claims = run_limits.Claims(self._client)
        self._history = History(self._client)
        self._known: Known[Listed] = Known()
        folder = self.settings.accounting_dir
        self._log = AccountingLog(self._client, self.settings, folder) if folder else None
        self._nqstat = self.settings.source == "nqstat"
        self._sightings = Sightings(lambda: self._client.jobs(wanted=is_active).records)

    @property
    def collectors(self) -> tuple[str, ...]:
        if self._nqstat:
            return ("info", "queue")
        licenses = ("licenses",) if self.settings.licenses else ()
        return (*super().collectors, "queue_states", "reservations", "limits", *licenses)

    @property
    def history_source(self) -> str:
        return self.settings.accounting_dir or ""

    def detect(self) -> str | None:
        try:
            if not (self.tools.has("qstat") and self._client.flavour):
                return None
        except CollectionError:
            return None
        try:
            server = self._client.server()[0]
        except CollectionError as error:
            match = _UNREACHED_SERVER.search(getattr(error, "stderr", ""))
            server = match[1] if match else _configured_server()
        return _short(server)

    def info(self) -> Identity:
        if self._nqstat:
            return Identity("nqstat", "")  # it tells neither
        name, server = self._client.server()
        return Identity(_short(name), server.get("pbs_version") or self._client.flavour.version)

    def queue(self) -> Listing[Job]:
        if self._nqstat:
            return list_projects(self._client, self.settings.projects)
        queues = self._client.queues()  # first, as it tells whether there are reservations
        listing = self._client.jobs(wanted=is_active, known=self._known)
        self._sightings.note(listing.checked().records)
        listing.queues.update(map(values.queue_name, queues))
        settle_reasons(self._client, listing.records, queues)
        return listing

    def nodes(self) -> Listing[Node]:
        if self._nqstat:
            raise NotApplicable("nqstat lists no nodes")
        listing = self._client.nodes(Placement(self._client.queues()))
        listing.queues.update(queue for node in listing.records for queue in node.queues)
        return listing

    def history(self, start: int, end: int) -> Listing[Job]:
        return self.history_of(start, end, Selection())

    def history_of(self, start: int, end: int, selection: Selection) -> Listing[Job]:
        if self._nqstat:
            raise NotApplicable("nqstat lists no ended jobs")
        if self._log:
            return self._log.between(start, end)
        listing: Listing[Job]
        if self._client.flavour.torque:
            listing = self._client.jobs(wanted=has_ended)
            if not (listing.records or self._completed_kept(self._client.server()[1])):
                raise NotApplicable("; ".join(NO_TORQUE_HISTORY))
        else:
            try:
                listing = self._history.between(start, end, selection.users)
            except CommandFailed as error:
                if HISTORY_OFF not in error.stderr:
                    raise
                self._history.on_since = math.inf
                raise NotApplicable("; ".join(NO_HISTORY)) from None
        self._sightings.note(listing.records)
        return listing

    def job(self, job_id: str) -> list[Job]:
        # qstat would take anything else for an option or for the name of a queue.
        if not JOB_ID.fullmatch(job_id):
            raise UnknownJob(f"{job_id!r} is not a PBS job id, such as 123, 123.server or 123[4]")
        if self._nqstat:
            return find_in_projects(self._client, self.settings.projects, job_id)
        for spelling in _spellings(job_id):
            if jobs := self._client.one_job(spelling).checked().records:
                settle_reasons(self._client, jobs)
                return jobs
        raise UnknownJob(
            f"PBS shows no job {job_id}: it does not exist, has left the history or this server, "
            "or is another user's while query_other_jobs is off"
        )

    def runs_of(self, job_id: str) -> list[Job]:
        if not (self._log and JOB_ID.fullmatch(job_id)):
            return self.job(job_id)
        try:
            listed = self.job(job_id)
        except UnknownJob as unknown:
            try:
                if runs := self._log.runs_of(job_id, []):
                    return runs
            except CannotStart as error:
                raise UnknownJob(f"{unknown}; and {error}") from None
            raise
        with suppress(CannotStart):  # a user may not read the log, and yet asks about a job
            return self._log.runs_of(job_id, listed)
        return listed

    def queue_states(self) -> Listing[QueueState]:
        # Maui and Moab start jobs whatever Torque's `scheduling` says.
        server = {} if self._client.flavour.torque else self._client.server()[1]
        return Listing(read_states(server, self._client.queues()))

    def reservations(self) -> Listing[Reservation]:
        return self._client.reservations()

    def limits(self) -> Listing[Limit]:
        if self._client.flavour.torque:
            raise NotApplicable("on Torque, limits are those of Maui or Moab")
        server, queues = self._client.server()[1], self._client.queues()
        listing = Listing(list(run_limits.pools(server, queues)))
        if rules := run_limits.without_groups(run_limits.read_rules(server, queues)):
            try:
                claims = self._claims.under(rules)
            except CannotStart as error:
                raise NotApplicable(str(error)) from None
            # Only an operator is shown the jobs of several users.
            if len({claim.user for claim in claims}) < 2 and self.hidden_jobs("queue"):
                raise NotApplicable("; ".join(HIDDEN_JOBS))
            for limit in run_limits.with_use(rules, claims):
                listing.add(limit)
        return listing

    def licenses(self) -> Listing[License]:
        pools = {pool.resource: pool for pool in run_limits.pools(self._client.server()[1], {})}
        listing: Listing[License] = Listing()
        for name in dict.fromkeys(self.settings.licenses):
            if pool := pools.get(name):
                total, used = int(pool.value), int(pool.used)
                listing.add(License(name=name, used=used, reserved=0, free=max(0, total - used)))
            else:
                listing.skip("incomplete", f"the server has no count of resources_available.{name}")
        return listing.checked()

    def history_kept(self) -> int | None:
        if self._nqstat:
            return None
        if self._log:
            return self._log.kept()
        lifetime = self.history_lifetime()
        if self._client.flavour.torque:
            return lifetime or 0
        if not is_true(self._server(), "job_history_enable"):
            return 0
        return lifetime and self._history.kept(lifetime)

    def history_lifetime(self) -> int | None:
        if self._nqstat or self._log:
            return None
        server = self._server()
        with suppress(ValueError):
            if self._client.flavour.torque:
                return min(self._completed_kept(server), default=None)
            if is_true(server, "job_history_enable"):
                return values.duration(server.get("job_history_duration", _USUAL_HISTORY))
        return None

    def hidden_jobs(self, part: Part) -> HiddenJobs | None:
        hidden = None if self._log and part == "history" else self._hidden_by_settings()
        return hidden if hidden and not self._sightings.several_users() else None

    def privacy_setting(self) -> str | None:
        is_open = self._nqstat or is_true(self._server(), "query_other_jobs")
        return None if is_open else "query_other_jobs = False"

    def forget(self) -> None:
        self._client.forget()

    def explain(self, job: Job) -> Explanation:
        if self._nqstat:
            return super().explain(job)
        return explain(self._client, job, int(time.time()))

    @classmethod
    def drain_command(cls, node: str) -> list[str]:
        return ["pbsnodes", "-o", node]

    @classmethod
    def request_options(cls, job: Job, request: Request) -> str | None:
        return options.request_options(job, request)

    @classmethod
    def request_edit(cls, job: Job, request: Request) -> Edit | None:
        return options.request_edit(job, request)

    def advice(self) -> list[Advice]:
        if self._nqstat:
            return []
        server = self._client.server()[1]
        advice = []
        if self._client.flavour.torque:
            advice += [] if self._log or self._completed_kept(server) else [NO_TORQUE_HISTORY]
        elif not (self._log or is_true(server, "job_history_enable")):
            advice.append(NO_HISTORY)
        with suppress(CollectionError):  # the queue collector reports that
            jobs = self._client.jobs(wanted=is_active).records
            advice += check_zone(self._client, jobs, self.settings.timezone, int(time.time()))
            advice += on_gpu_use(self.settings.gpu_resource, jobs)
        return [HIDDEN_JOBS, *advice] if self._hidden_by_settings() else advice

    def gpu_use_advice(self) -> Advice | None:
        if self.settings.gpu_resource:
            return None
        return Advice(
            "PBS itself does not measure GPU use",
            f"if a hook records it, set `gpu_mean_attribute`; or {USE_PROMETHEUS}",
        )

    def _hidden_by_settings(self) -> HiddenJobs | None:
        if not (setting := self.privacy_setting()):
            return None
        return hidden_from(self.tools.runs_as("qstat"), setting, self._server())

    def _server(self) -> Attributes:
        return dict(self._client.server_settings.fresh(SETTINGS_HOLD_SECONDS))

    def _completed_kept(self, server: Attributes) -> list[int]:
        """Torque's seconds, for each queue that keeps its jobs at all; its own setting wins."""
        usual = server.get("keep_completed", "0")
        queues = self._client.queues().values()
        kept = [
            queue.get("keep_completed", usual)
            for queue in queues
            if not queue.get("queue_type", "").lower().startswith("r")
        ]
        return [int(text) for text in kept or [usual] if text.isdecimal() and int(text)]


def _spellings(job_id: str) -> Iterator[str]:
    """PBS knows array 11 only as `11[]`."""
    yield job_id
    number, dot, server = job_id.partition(".")
    if number.isdecimal():
        yield f"{number}[]{dot}{server}"


def _short(server: str) -> str:
    return short_name(server) or "pbs"


def _configured_server() -> str:
    """For a frozen server, of which qstat says nothing at all."""
    if server := os.environ.get("PBS_DEFAULT") or os.environ.get("PBS_SERVER"):
        return server
    with suppress(OSError):
        config = Path(os.environ.get("PBS_CONF_FILE", "/etc/pbs.conf")).read_text("latin-1")
        if match := _CONFIGURED_SERVER.search(config):
            return match[1]
    return ""
