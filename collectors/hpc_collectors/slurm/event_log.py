"""Asks slurmdbd's log of events for the nodes' outages and the cluster's size."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from hpc_collectors.errors import CommandFailed, NotApplicable
from hpc_collectors.records import Listing, Node, Outage, PastCapacity
from hpc_collectors.slurm import events, past_capacity, site
from hpc_collectors.slurm.access import NO_ACCOUNTING, ReadSettings, hidden
from hpc_collectors.slurm.runner import Runner
from hpc_collectors.spans import Span
from hpc_collectors.tools import Output, Parsed


class EventLog:
    def __init__(
        self,
        run: Runner,
        settings: ReadSettings,
        dbd_settings: ReadSettings,
        nodes: Callable[[], Listing[Node]],
    ) -> None:
        self._run = run
        self._settings = settings
        self._dbd_settings = dbd_settings
        self._nodes = nodes

    def outages(self, start: int, end: int) -> Listing[Outage]:
        return self._read(events.query(start, end), events.parse_log).outages(self._nodes)

    def whole_from(self, oldest: int) -> int:
        """Since the cluster was registered, unless events are purged."""
        before = Span(events.EARLIEST, oldest)
        query = [*past_capacity.query(before), "event=cluster"]
        sizes = self._read(query, partial(past_capacity.parse_events, before)).records
        return self._kept_from(min([oldest, *(size.start for size in sizes)]))

    def past_capacity(self, start: int, end: int) -> Listing[PastCapacity]:
        # The cluster's own event outlives the purge of its nodes', as if none had been down.
        span = Span(self._kept_from(start), end)
        if span.start >= span.end:
            return Listing()
        return self._read(past_capacity.query(span), partial(past_capacity.parse_events, span))

    def _kept_from(self, start: int) -> int:
        now = int(time.time())
        kept = site.kept_seconds(self._dbd_settings(), now, "Event")
        return start if kept is None else max(start, now - kept)

    def _read(self, args: Sequence[str], parse: Callable[[Output], Parsed]) -> Parsed:
        if not site.has_accounting(self._settings()):
            raise NotApplicable(NO_ACCOUNTING)
        try:
            return self._run("sacctmgr", args, parse)
        except CommandFailed as error:
            if "permission denied" in error.stderr:
                raise hidden("the nodes' events", "slurmdbd.conf") from None
            raise
