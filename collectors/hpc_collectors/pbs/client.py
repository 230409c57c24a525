"""The command lines of each flavour of PBS."""

import copy
import logging
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timezone
from typing import NamedTuple

from hpc_collectors import streams
from hpc_collectors.errors import CannotStart, CollectionError, CommandFailed, NotApplicable
from hpc_collectors.pbs import attributes, values
from hpc_collectors.pbs.attributes import Attributes, OtherFormat
from hpc_collectors.pbs.exclusive import Vnode, Vnodes
from hpc_collectors.pbs.jobs import JOB_ID, Filter, JobListing, Listed, parent_of, parse_jobs
from hpc_collectors.pbs.nodes import parse_nodes
from hpc_collectors.pbs.queues import Placement, parse_queues
from hpc_collectors.pbs.reservations import parse_queue_names, parse_reservations
from hpc_collectors.pbs.settings import PbsSettings
from hpc_collectors.policies import Reservation
from hpc_collectors.records import Listing, Node
from hpc_collectors.remembered import Remembered, may_be_on_new_node
from hpc_collectors.reuse import Known
from hpc_collectors.tools import Command, Output, Parsed, Tools

log = logging.getLogger(__name__)

HISTORY_OFF = "not configured to maintain job history"

_VERSION = re.compile(r"^(pbs_version = |[Vv]ersion: )(\w*\d\S*)", re.MULTILINE)
_USER = re.compile(r"\w[\w.-]{0,31}", re.ASCII)  # what qselect surely takes for one name
_BAD_OPTIONS = 2
_REFUSED_ID = 1
_FINISHED_JOB = 35  # asked for without -x
_UNKNOWN_JOB = 153
_NO_SUCH_PROGRAM = 127  # from the shell behind ssh
# Failures that come with exit 0, or whose exit code a later unknown id replaces.
_QUIET_FAILURES = f"{HISTORY_OFF}|cannot connect to server|^pbs_rstat: "
# Also for the name of a server that does not resolve.
_MALFORMED_ID = re.compile(r"illegally formed job identifier: *([^\s@]*)")
_NO_NODES = "has no node list"
_IDS_PER_CALL = 1000
# Over ssh all are one argument, which Linux holds to 128 KiB; each may bring its parent's id.
_ARGUMENT_BYTES = 60_000
_SERVER_BYTES = 80  # for the `@server` that an id may be given
_VNODES_SECONDS = 3600


class Flavour(NamedTuple):
    torque: bool
    version: str


class Client:
    def __init__(self, tools: Tools, settings: PbsSettings) -> None:
        self.zone = settings.zone
        self._tools = tools
        self._settings = settings
        self._tz = settings.timezone or "UTC"
        self._flavour: Flavour | None = None
        self._old_options = False
        self._server_name = ""
        self._is_reserved: dict[str, bool] = {}  # of the queues that are named as reservations are
        self._vnodes = Vnodes()
        self._vnodes_by_name = Remembered(self._ask_vnodes, _VNODES_SECONDS)
        self.server_settings = Remembered(self._ask_server)

    def forget(self) -> None:
        self._flavour, self._old_options, self._is_reserved = None, False, {}
        self._vnodes_by_name.forget()
        self.server_settings.forget()

    def in_zone(self, tz: str) -> "Client":
        """A client whose tools get another TZ, though their times are read as before."""
        other = copy.copy(self)
        other._tz = tz
        return other

    def run(
        self,
        tool: str,
        args: Sequence[str],
        parse: Callable[[Output], Parsed],
        ok_codes: Sequence[int] = (0,),
    ) -> Parsed:
        # Times are printed and read in the tool's own zone, which is never named.
        env = {"TZ": self._tz, "LC_ALL": "C"}
        command = Command(tool, args, env, ("PBS_QSTAT_EXECONLY",), ok_codes, _QUIET_FAILURES)
        return self._tools.run(command, parse)

    @property
    def flavour(self) -> Flavour:
        """Needs no server."""
        if (flavour := self._flavour) is None:
            said = self.run("qstat", ["--version"], lambda out: streams.text(out) + out.stderr)
            if not (match := _VERSION.search(said)):
                raise CollectionError(
                    f"qstat is not that of PBS or Torque: --version gave {said.strip()[:80]!r}"
                )
            flavour = self._flavour = Flavour(not match[1].startswith("pbs"), match[2])
        return flavour

    def server(self) -> tuple[str, Attributes]:
        settings = dict(self.server_settings.fresh())
        return self._server_name, settings

    def _ask_server(self) -> Attributes:
        for heading, server in self.run("qstat", ["-Bf"], lambda o: list(attributes.objects(o))):
            if "Server: " in heading:
                self._server_name = heading.partition("Server: ")[2]
                return server
        raise CollectionError("qstat -Bf named no server")

    def queues(self) -> dict[str, Attributes]:
        """The site's own, without those of reservations."""
        is_torque, known = self.flavour.torque, self._is_reserved
        queues = self.run("qstat", ["-Qf"], parse_queues)
        alike = [] if is_torque else list(filter(values.is_named_as_reservation, queues))
        if not all(name in known for name in alike):
            with suppress(CollectionError, NotApplicable):  # `reservations` reports that
                reserved = self._rstat(parse_queue_names)
                known = {name: name in reserved for name in alike}
        self._is_reserved = {name: known[name] for name in alike if name in known}
        left_out = {name for name in alike if known.get(name, True)}
        return {name: queue for name, queue in queues.items() if name not in left_out}

    @property
    def has_reservations(self) -> bool:
        """As `queues` last found."""
        return any(self._is_reserved.values())

    def vnodes(self) -> dict[str, Attributes]:
        return self.run("pbsnodes", ["-av"], lambda out: dict(attributes.objects(out)))

    def nodes(self, placement: Placement) -> Listing[Node]:
        args = ["-a" if self.flavour.torque else "-av"]
        try:
            return self.run(
                "pbsnodes", args, lambda o: parse_nodes(o, placement, self.zone).checked()
            )
        except CommandFailed as error:
            if _NO_NODES in error.stderr:
                return Listing()
            raise

    def reservations(self) -> Listing[Reservation]:
        return self._rstat(lambda out: parse_reservations(out, self.zone))

    def _rstat(self, parse: Callable[[Output], Parsed]) -> Parsed:
        if self.flavour.torque:
            raise NotApplicable("on Torque, reservations are those of Maui or Moab")
        try:
            return self.run("pbs_rstat", ["-f"], parse)
        except (CannotStart, CommandFailed) as error:
            if isinstance(error, CommandFailed) and error.exit_code != _NO_SUCH_PROGRAM:
                raise
            raise NotApplicable("pbs_rstat is missing; give its path under `commands:`") from None

    def jobs(
        self,
        ids: Sequence[str] = (),
        wanted: Filter | None = None,
        history: bool = False,
        known: Known[Listed] | None = None,
    ) -> JobListing:
        """All jobs, the subjobs of one array, or those with these ids that PBS knows."""

        def parse(output: Output) -> JobListing:
            now, reserved = int(time.time()), self.has_reservations
            listing = parse_jobs(output, now, wanted, self._settings, known, reserved)
            listing.refused = _MALFORMED_ID.findall(output.stderr)
            return listing

        options = ["-x"] if history else []
        if not ids or "[]" in ids[0] or self.flavour.torque:
            options.append("-t")
        else:  # a subjob that never started has its project and its holds on its parent
            ids = [*ids, *dict.fromkeys(filter(None, map(parent_of, ids)))]
        listing = self._qstat(options, ids, parse)
        self._hold_whole_vnodes(listing)
        return listing

    def one_job(self, job_id: str) -> JobListing:
        """Ended too, if history is on; empty if PBS shows no such job."""
        try:
            return self.jobs([job_id], history=True)
        except CommandFailed as error:
            if HISTORY_OFF not in error.stderr:
                raise
        return self.jobs([job_id])

    def attributes(self, ids: Sequence[str]) -> dict[str, Attributes]:
        """The attributes of those of these jobs that are active; of an array, its own."""
        return self._qstat(
            (), ids, lambda out: dict(attributes.jobs(out, attributes.DETAIL_KEYS)), _FINISHED_JOB
        )

    def ended_ids(self, start: int, end: int, users: Iterable[str] = ()) -> list[str]:
        """Ended jobs that were submitted by `end` and have changed since `start`.

        PBS cannot select by end time, and judges a subjob by its parent's times.
        """
        # Where summer time ends an hour comes twice, and qselect may take either.
        margin = 3600 if self.zone else 0
        times = [f"-tm.ge.{self._stamp(start - margin)}", f"-tc.le.{self._stamp(end + margin)}"]
        names = sorted(users)
        owners = ["-u", ",".join(names)] if names and all(map(_USER.fullmatch, names)) else []
        return self.run("qselect", ["-x", "-T", "-s", "FX", *times, *owners], _parse_ids)

    def ids_in_history(self, changed_by: int | None = None) -> list[str]:
        """Ended jobs, each array as one; or only those that have not changed since then."""
        times = [] if changed_by is None else [f"-tm.le.{self._stamp(changed_by)}"]
        return self.run("qselect", ["-x", "-s", "F", *times], _parse_ids)

    def active_ids(
        self, states: str, selection: Sequence[str] = (), changed_since: int | None = None
    ) -> list[str]:
        """Jobs and subjobs with any of these state letters; `selection` has further options."""
        times = [] if changed_since is None else [f"-tm.ge.{self._stamp(changed_since)}"]
        return self.run("qselect", ["-T", "-s", states, *selection, *times], _parse_ids)

    def _qstat(
        self,
        options: Sequence[str],
        ids: Sequence[str],
        parse: Callable[[Output], Parsed],
        *ok_codes: int,
    ) -> Parsed:
        """The full listing, with the best options that this qstat takes."""

        def checked(output: Output) -> Parsed:
            parsed = parse(output)
            if output.exit_code == _REFUSED_ID and not _MALFORMED_ID.search(output.stderr):
                said = " ".join(output.stderr.split())[:200]
                raise CommandFailed(f"failed with exit code 1: {said}", _REFUSED_ID, output.stderr)
            return parsed

        def ask(*args: str) -> Parsed:
            codes = (0, _REFUSED_ID, _UNKNOWN_JOB, *ok_codes) if ids else (0,)
            return self.run("qstat", args, checked, codes)

        if self.flavour.torque:  # its -x means XML
            return ask("-f", "-1", *(option for option in options if option != "-x"), *ids)
        ids = [self._at_this_server(job_id) for job_id in ids]
        if not self._old_options:
            try:
                # Without -E, qstat connects anew for each id.
                return ask("-fw", *options, *["-E"] * (len(ids) > 1), *ids)
            except OtherFormat:
                pass  # PBS 14 takes -w for its wide table
            except CommandFailed as error:
                if error.exit_code != _BAD_OPTIONS or "usage" not in error.stderr:
                    raise
        parsed = ask("-f", *options, *ids)
        self._old_options = True
        return parsed

    def _at_this_server(self, job_id: str) -> str:
        """A job keeps the id of the server that it came from, and qstat would ask that one."""
        if origin := job_id.partition(".")[2]:
            self._server_name = self._server_name or self.server()[0]
            if short_name(origin).lower() != short_name(self._server_name).lower():
                return f"{job_id}@{self._server_name}"
        return job_id

    def _hold_whole_vnodes(self, listing: JobListing) -> None:
        """Vnodes seldom change, so they are listed once an hour, or sooner for a new one."""
        jobs, listing.placed = listing.placed, {}
        if not jobs:
            return
        recent = (placed for placed in jobs.values() if may_be_on_new_node(placed.job))
        self._vnodes_by_name.get(name for placed in recent for name in placed.vnode_names())
        for number, placed in jobs.items():
            if placed.job.whole_nodes or self._vnodes.forces_exclusive:
                listing.records[number] = self._vnodes.applied(placed)

    def _ask_vnodes(self) -> dict[str, Vnode]:
        try:
            self._vnodes = self.run("pbsnodes", ["-av"], Vnodes)
        except CollectionError as error:  # some sites keep pbsnodes from their users
            log.info("exclusive jobs may count only what they asked for: %s", error)
            raise
        return self._vnodes.by_name

    def _stamp(self, moment: int) -> str:
        local = datetime.fromtimestamp(max(86400, moment), self.zone or timezone.utc)
        return local.strftime("%Y%m%d%H%M.%S")


def short_name(server: str) -> str:
    """The server is named with or without its domain, depending on who is asked."""
    return re.split(r"[.:]", server)[0]


def batches(ids: list[str]) -> Iterator[list[str]]:
    """As many ids at a time as one qstat can be given."""
    longest = max(map(len, ids), default=0) + _SERVER_BYTES
    size = min(_IDS_PER_CALL, _ARGUMENT_BYTES // longest)
    return (ids[first : first + size] for first in range(0, len(ids), size))


def _parse_ids(chunks: Iterable[bytes]) -> list[str]:
    return list(streams.limited(filter(JOB_ID.fullmatch, streams.lines(chunks)), "job ids"))
