"""What the exporter asks of a Grid Engine cluster."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

from hpc_collectors import streams
from hpc_collectors.errors import CollectionError, CommandFailed, NotApplicable
from hpc_collectors.gridengine import active, advice, files, hosts, policies, requests, why
from hpc_collectors.gridengine.client import Client, GridEngineSettings
from hpc_collectors.gridengine.history import History
from hpc_collectors.gridengine.jobs import Listed
from hpc_collectors.gridengine.lookup import Lookup
from hpc_collectors.gridengine.site import Attributes, Site, attributes, read_capacities, read_site
from hpc_collectors.policies import Explanation, Limit, QueueState, Reservation
from hpc_collectors.records import Advice, Identity, Job, Listing, Node, Request, Usage
from hpc_collectors.reuse import Known
from hpc_collectors.scheduler import Scheduler
from hpc_collectors.tools import Tools

_KEEP_SITE_SECONDS = 600

Answer = TypeVar("Answer")


class GridEngine(Scheduler):
    name = "gridengine"
    tool_names = ("qstat", "qhost", "qconf", "qquota", "qrstat", "sh")
    settings_type = GridEngineSettings
    fewer_cpus_warning = (
        "Limits such as h_vmem count per slot: raise them to keep their total, or the job may die."
    )
    settings: GridEngineSettings

    def __init__(self, tools: Tools, settings: Any = None) -> None:
        super().__init__(tools, settings)
        self._client = Client(tools, self.settings)
        self._history = History(self._client)
        self._lookup = Lookup(self._client, self._history)
        self._known_site: Site | None = None
        self._site_read_at = -math.inf
        self._gone: set[str] = set()  # names that a reading of the site did not explain
        self._capacities: dict[str, Attributes] = {}
        self._queued: Known[Listed] = Known()
        self._started: Known[Listed] = Known()
        self._sessions: dict[str, bool] = {}

    @property
    def collectors(self) -> tuple[str, ...]:
        return (*super().collectors, "usage", "queue_states", "limits", "reservations")

    def detect(self) -> str | None:
        # PBS has a qstat too, but no qhost.
        if not (self.tools.has("qhost") and self.tools.has("qstat")):
            return None
        try:
            self._client.version()
        except CollectionError as error:
            if isinstance(error, CommandFailed) and "SGE_ROOT" in error.stderr:
                raise
            return None
        return self._cluster_name()

    def info(self) -> Identity:
        self.forget()  # so that qmaster has to answer
        return Identity(self._cluster_name(), self._site().version)

    def queue(self) -> Listing[Job]:
        listing = self._by_site(
            lambda site: active.list_all(self._client, site, self._queued), self._site()
        )
        self._sessions = active.mark_sessions(self._client, listing.records, self._sessions)
        return listing

    def usage(self, jobs: Sequence[Job], age: float) -> Listing[Usage]:
        return active.usage(self._client, self._site(), jobs, age)

    def nodes(self) -> Listing[Node]:
        site, found = self._site(), self._hosts()
        capacities = self._capacities_of([host.name for host in found.records])
        started = active.list_started(self._client, site, self._started)
        return hosts.nodes(found, capacities, started, site)

    def queue_states(self) -> Listing[QueueState]:
        return hosts.queue_states(self._hosts(), self._site())

    def history(self, start: int, end: int) -> Listing[Job]:
        try:
            site = self._site()
        except CollectionError:  # the file can be read while qmaster is down
            if self._known_site is None:
                raise
            site = self._known_site
        if not site.keeps_accounts:
            raise NotApplicable("; ".join(advice.NO_ACCOUNTING))
        return self._by_site(lambda known: self._history.between(start, end, known), site)

    def history_kept(self) -> int | None:
        oldest = self._history.oldest_after_a_loss()
        return None if oldest is None else max(0, int(time.time()) - oldest)

    def history_lifetime(self) -> int | None:
        return None

    def forget(self) -> None:
        self._site_read_at = -math.inf

    def job(self, job_id: str) -> list[Job]:
        return self._lookup.find(job_id, self._site())

    def runs_of(self, job_id: str) -> list[Job]:
        return self._lookup.find(job_id, self._site(), every_run=True)

    def limits(self) -> Listing[Limit]:
        return policies.read_quotas(self._client, self._site(), "*")

    def reservations(self) -> Listing[Reservation]:
        listing = self._client.run("qrstat", ["-xml", "-u", "*"], policies.parse_reservations)
        if not listing.records:
            return listing
        ids = ",".join(each.name for each in listing.records)
        with suppress(CommandFailed):  # one of them has just ended
            return self._client.run("qrstat", ["-xml", "-ar", ids], policies.parse_reservations)
        return listing

    def explain(self, job: Job) -> Explanation:
        def sized_hosts() -> tuple[list[hosts.Host], dict[str, Attributes]]:
            found = self._hosts().records
            return found, self._capacities_of(["global", *(host.name for host in found)])

        cluster = why.Cluster(sized_hosts, lambda: self.nodes().records)
        return why.explain(job, self._client, self._site(), cluster)

    @classmethod
    def drain_command(cls, node: str) -> list[str]:
        return ["qmod", "-d", f"*@{node}"]

    @classmethod
    def request_options(cls, job: Job, request: Request) -> str | None:
        return requests.options(job, request)

    def advice(self) -> list[Advice]:
        scheduling = attributes(self._client.run("qconf", ["-ssconf"], streams.text))
        found = files.of_cell(self._client).found()
        return list(advice.advice(self._site(), self.settings, scheduling, found))

    def _site(self) -> Site:
        if self._known_site is None or time.monotonic() - self._site_read_at > _KEEP_SITE_SECONDS:
            self._known_site, self._site_read_at = read_site(self._client), time.monotonic()
            self._capacities = {}
        return self._known_site

    def _by_site(self, read: Callable[[Site], Answer], site: Site) -> Answer:
        """Reads again if a job has a queue or an environment that may be newer than `site`."""
        answer = read(site)
        if not site.lacking <= self._gone:
            self.forget()
            with suppress(CollectionError):  # the file can be read while qmaster is down
                answer = read(self._site())
        self._gone |= site.lacking
        return answer

    def _hosts(self) -> Listing[hosts.Host]:
        return self._client.run("qhost", ["-xml", "-q"], hosts.parse_hosts)

    def _capacities_of(self, names: Sequence[str]) -> dict[str, Attributes]:
        new = [name for name in names if name not in self._capacities]
        self._capacities |= read_capacities(self._client, new)
        return self._capacities

    def _cluster_name(self) -> str:
        return files.cluster_name(self._client)[:64] or self.name
