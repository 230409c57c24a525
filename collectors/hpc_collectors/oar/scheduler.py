"""Which OAR commands to run."""

import logging
import re
import socket
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

from hpc_collectors import streams
from hpc_collectors.errors import CollectionError, CommandFailed, NotApplicable, UnknownJob
from hpc_collectors.oar import options, outages, resources, sql
from hpc_collectors.oar.documents import JsonMembers, Member, NoDocument, YamlMembers
from hpc_collectors.oar.entry import Entry
from hpc_collectors.oar.explain import Situation, explain, required_jobs
from hpc_collectors.oar.holdings import Holding, count_holdings
from hpc_collectors.oar.jobs import JobReader
from hpc_collectors.policies import Explanation, QueueState, Reservation
from hpc_collectors.records import (
    Advice,
    Edit,
    Identity,
    Job,
    Listing,
    Node,
    Outage,
    Request,
    Selection,
)
from hpc_collectors.reuse import Known
from hpc_collectors.scheduler import Scheduler, Settings
from hpc_collectors.tools import Command, Tools

log = logging.getLogger(__name__)

Result = TypeVar("Result")

_MAP_SECONDS = 3600
_VERSION = re.compile(r"^OAR version ?: *([\w.+~-]+)", re.MULTILINE | re.ASCII)
_NO_MODULE = re.compile(r"No Perl (JSON|YAML) module|Unknown option: json", re.IGNORECASE)
# OAR 3 hides ended jobs from --sql unless it is given a range of dates as well.
_ALL_TIME = ("--gantt", "1971-01-01 00:00:00, 2037-01-01 00:00:00")
_TYPES_PER_CALL = 1000
_HOST_NAME = re.compile(r"\w[\w.-]*", re.ASCII)
_IN_UTC = {"TZ": "UTC"}  # dates are read in the tool's own zone


class OarSettings(Settings, frozen=True):
    gpu_property: str = "gpu"

    def __post_init__(self) -> None:
        if not re.fullmatch(r"[A-Za-z_]\w*", self.gpu_property, re.ASCII):
            raise ValueError(f"gpu_property: {self.gpu_property!r} is not a property's name")
        if self.gpu_property in set(resources.Resource.__struct_fields__) - {"gpu"}:
            raise ValueError(f"gpu_property: {self.gpu_property!r} is one of OAR's own fields")


class Oar(Scheduler):
    name = "oar"
    tool_names = ("oarstat", "oarnodes")
    settings_type = OarSettings
    settings: OarSettings

    def __init__(
        self, tools: Tools, settings: Any = None, clock: Callable[[], float] | None = None
    ) -> None:
        super().__init__(tools, settings)
        self._clock = clock or time.time
        self._resource_type = resources.resource_type(self.settings.gpu_property)
        self._yaml = False
        self._version = ""
        self._map = resources.ResourceMap()
        self._map_expiry = 0.0
        self._known: Known[Job] = Known()
        self._queues: set[str] = set()  # only root may list them, so keep those seen

    @property
    def collectors(self) -> tuple[str, ...]:
        return (*super().collectors, "queue_states", "reservations")

    def detect(self) -> str | None:
        return _host_name() if self.tools.has("oarstat") else None

    def info(self) -> Identity:
        return Identity(_host_name(), self._ask_version()[0])

    def queue(self) -> Listing[Job]:
        reader = self._jobs((), int(self._clock()))
        reader.mark_dependent(whole_queue=True)
        self._queues |= reader.listing.queues
        reader.listing.queues = set(self._queues)
        return reader.listing.checked()

    def history(self, start: int, end: int) -> Listing[Job]:
        return self.history_of(start, end, Selection())

    def history_of(self, start: int, end: int, selection: Selection) -> Listing[Job]:
        args = self._where(sql.selected(sql.ended(start, end), selection))
        # Not checked(): a span whose only job is unreadable must not hold up those after it.
        return self._jobs(args, min(end, int(self._clock()))).listing

    def history_across(self, moment: int, selection: Selection) -> Listing[Job]:
        args = self._where(sql.selected(sql.ended_across(moment), selection))
        return self._jobs(args, int(self._clock())).listing

    def history_kept(self) -> int | None:
        """OAR keeps every job until an administrator purges the oldest."""
        now = int(self._clock())
        first = self._listed(self._where(sql.FIRST_JOBS), now).listing.records
        ends = [job.ended for job in first if job.ended]
        return max(0, now - min(ends)) if ends and all(job.id != "1" for job in first) else None

    def history_lifetime(self) -> int | None:
        return None

    def forget(self) -> None:
        self._map_expiry, self._version = 0.0, ""

    def job(self, job_id: str) -> list[Job]:
        # oarstat would take 0 for the job in $OAR_JOB_ID.
        if not re.fullmatch(r"0*[1-9][0-9]{0,17}", job_id):
            raise UnknownJob(f"OAR knows no job {job_id!r}: its ids are numbers")
        reader = self._jobs(("-j", job_id.lstrip("0")), int(self._clock()))
        if not reader.listing.checked().records:
            raise UnknownJob(f"OAR knows no job {job_id}")
        reader.mark_dependent(whole_queue=False)
        return reader.listing.records

    def outages(self, start: int, end: int) -> Listing[Outage]:
        if self._is_oar3():
            raise NotApplicable("OAR 3 does not print its log of resources' states")
        listing: Listing[Any] = Listing()
        # --gantt also lists every job of that time, so it is asked only if a node was out.
        condition = ("--sql", sql.of_nodes_with_outages(start, end))
        if not (cores := self._resources(condition, listing, list)):
            return listing
        if self._yaml:
            raise NotApplicable("outages are read as JSON; install Perl's JSON module")
        args = ("--gantt", f"{outages.date(start)}, {outages.date(end)}", "--json")
        log = self.tools.run(Command("oarstat", args, _IN_UTC), outages.parse_state_log)
        found = outages.of_nodes(cores, log, int(self._clock()))
        for outage in sorted(found, key=lambda outage: outage.start):
            listing.add(outage)
        self._add_causes([each for each in listing.records if each.reason == outages.SUSPECTED])
        return listing

    def outages_from(self, oldest: int) -> int:
        """The log has been kept for at least as long as the jobs."""
        first = self._listed(self._where(sql.FIRST_JOBS), int(self._clock())).listing.records
        return min([oldest, *(job.submitted for job in first if job.submitted)])

    def nodes(self) -> Listing[Node]:
        busy = self._busy_ids() if self._is_oar3() else set()
        listing: Listing[Node] = Listing()
        return self._resources(
            (), listing, lambda rows: resources.read_nodes(rows, listing, int(self._clock()), busy)
        )

    def queue_states(self) -> Listing[QueueState]:
        """Only the stopped queues that have jobs waiting; a stopped queue still takes jobs."""
        entries = self._entries(("--sql", sql.ONE_JOB_OF_EACH_STOPPED_QUEUE), Listing())
        names = {e.queue or e.queue_name for e in entries.values() if e.state == "Waiting"}
        return Listing([QueueState(name=name, state="down") for name in filter(None, names)])

    def reservations(self) -> Listing[Reservation]:
        """Each advance reservation is a job, and has that job's id for a name."""
        listing: Listing[Reservation] = Listing()
        entries = self._entries(("--sql", sql.RESERVATIONS), listing)
        reader = JobReader(self.settings.gpu_property, int(self._clock())).read(entries.items())
        listing.add_skips_of(reader.listing)
        resource_map = self._resource_map_for(reader.holdings)
        for job in reader.listing.records:
            entry = entries[job.id]
            start, ids = entry.startTime or entry.start_time, entry.resource_ids()
            if start and entry.reservation == "Scheduled" and job.ended is None:
                reservation = Reservation(
                    name=job.id,
                    kind="use",
                    start=start,
                    end=start + job.time_limit if job.time_limit else None,
                    hosts=entry.hosts(),
                    cpus=len(resource_map.cores_among(ids)) if ids else job.cpus,
                )
                listing.add(reservation)
        return listing.checked()

    def explain(self, job: Job) -> Explanation:
        if not (entry := self._entries(("-j", job.id), Listing()).get(job.id)):
            return super().explain(job)
        args = [word for job_id in required_jobs(entry) for word in ("-j", job_id)]
        now = int(self._clock())
        situation = Situation(
            others=self._entries(args, Listing()) if args else {},
            queue_stopped=job.id
            in self._entries(("--sql", sql.in_stopped_queue(job.id)), Listing()),
            now=now,
            faults=lambda: self._resources(
                (), Listing(), lambda r: resources.faults_by_host(r, now)
            ),
        )
        return explain(job, entry, situation)

    @classmethod
    def drain_command(cls, node: str) -> list[str]:
        return ["oarnodesetting", "--drain", "on", "-h", node]

    @classmethod
    def request_options(cls, job: Job, request: Request) -> str | None:
        return options.request_options(job, request)

    @classmethod
    def request_edit(cls, job: Job, request: Request) -> Edit | None:
        return options.request_edit(job, request)

    def advice(self) -> list[Advice]:
        gpus, name = self._read_resource_map(), self.settings.gpu_property
        cure = "set gpu_property to the property that holds a GPU's id"
        found = []
        if gpus.gpu_is_flag:
            found.append(Advice(f"the property {name} is a YES/NO flag, not a GPU's id", cure))
        if gpus.highest_id and not gpus.has_gpu_property and name != OarSettings().gpu_property:
            found.append(Advice(f"no resource has the property {name}", cure))
        if gpus.gpus and self._is_oar3():
            problem = "OAR 3 does not list a job's resources, so its GPUs are those it asked for"
            found.append(Advice(problem, "take the GPUs in use from hpc_nodes_gpus"))
        if self._yaml:
            problem = "OAR cannot print JSON, and its YAML is slow to read"
            found.append(Advice(problem, "install Perl's JSON module (Debian: libjson-perl)"))
        return found

    def _add_causes(self, suspected: list[Outage]) -> None:
        if nodes := sorted(filter(_HOST_NAME.fullmatch, {outage.node for outage in suspected})):
            since = outages.date(suspected[0].start - outages.EVENT_LEAD_SECONDS)
            command = Command("oarnodes", ("--events", since, "--json", *nodes), _IN_UTC)
            events = self.tools.run(command, outages.parse_events)
            for outage in suspected:
                outages.add_cause(outage, events.get(outage.node, ()))

    def _where(self, condition: str) -> tuple[str, ...]:
        return ("--sql", condition, *(_ALL_TIME if self._is_oar3() else ()))

    def _jobs(self, args: Sequence[str], now: int) -> JobReader:
        """Without arguments it is the whole queue, which has the guests of its containers in it."""
        reader = self._listed(args, now)
        guests = self._guests_of(reader.holdings) if args else reader.holdings
        count_holdings(reader.holdings, guests, self._resource_map_for(reader.holdings))
        return reader

    def _listed(self, args: Sequence[str], now: int) -> JobReader:
        reader = JobReader(self.settings.gpu_property, now, None if args else self._known)
        return self._read("oarstat", ("-f", *args), Entry, reader.listing, reader.read)

    def _entries(self, args: Sequence[str], listing: Listing[Any]) -> dict[str, Entry]:
        return self._read(
            "oarstat", ("-f", *args), Entry, listing, lambda e: dict(streams.limited(e, "jobs"))
        )

    def _guests_of(self, holdings: list[Holding]) -> list[Holding]:
        types = list(set(filter(None, map(Holding.guest_type, holdings))))
        since = min((held.job.started or 0 for held in holdings if held.guest_type()), default=0)
        guests = []
        for first in range(0, len(types), _TYPES_PER_CALL):
            condition = sql.of_types(types[first : first + _TYPES_PER_CALL], since)
            guests += self._listed(self._where(condition), int(self._clock())).holdings
        return guests

    def _resource_map_for(self, holdings: list[Holding]) -> resources.ResourceMap:
        """Resources seldom change, so they are listed once an hour, or sooner for a new one."""
        if holdings:
            highest = max(max(holding.ids) for holding in holdings)
            if highest > self._map.highest_id or time.monotonic() >= self._map_expiry:
                self._map = self._read_resource_map()
                self._map_expiry = time.monotonic() + _MAP_SECONDS
                # An ended job may name a resource that is gone; that is no cause to ask again.
                self._map.highest_id = max(highest, self._map.highest_id)
        return self._map

    def _read_resource_map(self) -> resources.ResourceMap:
        return self._resources((), Listing(), resources.read_resource_map)

    def _busy_ids(self) -> set[int | None]:
        return self._resources(
            ("--sql", sql.BUSY_RESOURCES), Listing(), lambda rs: {r.id for _, r in rs}
        )

    def _resources(
        self,
        args: Sequence[str],
        listing: Listing[Node],
        parse: Callable[[Iterable[tuple[str, resources.Resource]]], Result],
    ) -> Result:
        return self._read(
            "oarnodes",
            args,
            self._resource_type,
            listing,
            lambda rows: parse(streams.limited(rows, "resources")),
        )

    def _read(
        self,
        tool: str,
        args: Sequence[str],
        member_type: type[Member],
        listing: Listing[Any],
        parse: Callable[[Iterator[tuple[str, Member]]], Result],
    ) -> Result:
        """Asks for the format that worked last, and for the other if Perl lacks its module."""
        for _ in range(2):
            members = (YamlMembers if self._yaml else JsonMembers)(member_type, listing.skip)
            command = Command(tool, (*args, "--yaml" if self._yaml else "--json"))
            try:
                return self.tools.run(command, lambda output: parse(members(output)))  # noqa: B023
            except NoDocument as error:
                # An empty queue prints nothing. Text that precedes --version too is a banner.
                if error.lines > self._ask_version()[1]:
                    raise
                return parse(iter(()))
            except CommandFailed as error:
                if not _NO_MODULE.search(error.stderr):
                    raise
                log.info("%s", error)
                self._yaml = not self._yaml
        raise CollectionError(
            f"{tool} can print neither JSON nor YAML:"
            " install Perl's JSON module (Debian: libjson-perl)"
        )

    def _is_oar3(self) -> bool:
        return (self._version or self._ask_version()[0]).startswith("3")

    def _ask_version(self) -> tuple[str, int]:
        """The version, and how many lines of banner came before it."""
        text = self.tools.run(Command("oarstat", ("--version",)), streams.text)
        match = _VERSION.search(text)
        if not match:
            raise CollectionError(f"oarstat --version gave no version, but {text.strip()[:80]!r}")
        self._version = match[1]
        return match[1], len(text[: match.start()].strip().splitlines())


def _host_name() -> str:
    """OAR has no name for a cluster, and only its own user may read the server's in oar.conf."""
    return socket.gethostname().partition(".")[0]
