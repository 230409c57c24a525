"""Decides at each poll which stretches of a cluster's history are to be read, or read again."""

import calendar
import logging
from collections.abc import Iterable, Sequence

from hpc_collectors import spans
from hpc_collectors.records import Job
from hpc_collectors.spans import Span
from hpc_exporter.collection.sight import Sight
from hpc_exporter.config.schema import ClusterConfig
from hpc_exporter.cost.figures import month_start
from hpc_exporter.ledger import clock, progress, runs
from hpc_exporter.ledger.consumers import COST, FINISHED, Consumer
from hpc_exporter.ledger.progress import OVERLAP_SECONDS, Progress
from hpc_exporter.ledger.record import DamagedRecord
from hpc_exporter.ledger.store import Database

log = logging.getLogger(__name__)

_NEVER = 1 << 40
_DAY = 86400
_YEAR = 366 * _DAY
_REACH_WAVERS_SECONDS = 3600


def follow_time(
    db: Database, cluster: ClusterConfig, now: int, recent: Sequence[Job], lost: list[Span]
) -> Progress:
    """Takes in the time since the last poll, and as much of the past as the config asks for."""
    clock.trusted(db, now)
    readings = clock.readings(db, now)
    starts = {FINISHED: now - int(cluster.backfill)}
    if cluster.azure and cluster.collectors.get("cost") is not False:
        starts[COST] = month_start(now)
    if (read := progress.load(db, cluster.name)) is None:
        read = Progress.at(now)
        read.knows_its_past = Consumer(cluster.name, FINISHED).mark(db) is None
    if not read.checks_rights:
        read.refill, read.checks_rights = [Span(read.kept_from, read.read_to)], True
    was_read = spans.without(spans.within(lost, read.kept_from, read.read_to), read.unread)
    read.lost, read.reread = (spans.joined(some, was_read) for some in (read.lost, read.reread))
    sinces = {
        name: Consumer(cluster.name, name).register(db, start, now, read)
        for name, start in starts.items()
    }
    if readings.proven > now + OVERLAP_SECONDS or (
        readings.last > now + OVERLAP_SECONDS and progress.first_end(db, cluster.name, now + 1)
    ):
        # A slow clock must not reach further back, but the scheduler may date its runs by it too.
        just_ended = (job.ended or 0 for job in recent if read.read_to <= (job.ended or 0) <= now)
        earliest = min((end for end in just_ended if end > readings.last - _YEAR), default=None)
        starts = sinces if earliest is None else dict.fromkeys(starts, earliest)
    starts = {name: max(start, read.dropped_to) for name, start in starts.items()}
    _reach_back(cluster.name, read, sinces, starts)
    read.follow_clock(now, readings.believed)
    read.extend(min(*sinces.values(), *starts.values(), _allocated_from(cluster, read, now)), now)
    return read


def _allocated_from(cluster: ClusterConfig, read: Progress, now: int) -> int:
    """When the allocations in force began, in any time zone. The counters do not get those runs."""
    periods = (
        [calendar.timegm(d.timetuple()) for d in (a.first, a.last)] for a in cluster.allocations
    )
    starts = (first - _DAY for first, last in periods if now < last + 2 * _DAY)
    return max(read.dropped_to, min(starts, default=now))


def follow_sight(db: Database, cluster: str, read: Progress, sight: Sight) -> None:
    """Has a stretch read again if the scheduler may now show more of it than it did."""
    remembered_from, hidden = sight
    too_late = spans.within(read.unchecked, 0, remembered_from)
    read.forgotten = spans.joined(read.forgotten, too_late)
    read.refill = spans.within(read.refill + read.unchecked, remembered_from, _NEVER)
    read.unchecked = []
    again = [] if hidden else read.hidden
    if remembered_from < read.remembered_from - _REACH_WAVERS_SECONDS:
        again = again + spans.within(read.forgotten + read.lost, remembered_from, read.read_to)
    read.reread, read.remembered_from = spans.joined(read.reread, again), remembered_from
    if hidden:
        read.hidden_why = hidden.why
        if read.refill:
            since = _last_seen_all(db, cluster, read.refill[0].start)
            read.hidden = spans.joined(read.hidden, spans.within(read.refill, since, _NEVER))
            read.refill = spans.without(read.refill, read.hidden)


def note_reading(
    read: Progress, window: Span, sight: Sight | None, *, is_latest: bool, has_new_runs: bool
) -> None:
    """Marks a window as read, or as a gap."""
    new = spans.within(read.unread, *window)
    lost = spans.within(read.lost, *window)
    if sight is None:
        read.unchecked = spans.joined(read.unchecked, new, lost)
    elif sight.hidden:
        # The right may have gone a little before we were told.
        unseen = spans.within([window], read.kept_from, read.read_to) if is_latest else new
        if has_new_runs and not (is_latest or new) and spans.within(read.hidden, *window):
            # It shows more than it did, whatever it says.
            read.reread = spans.joined(read.reread, spans.within(read.hidden, 0, window.start))
        read.hidden = spans.joined(read.hidden, unseen, lost)
    else:
        new += spans.within(read.hidden, *window)
        read.hidden = spans.without(read.hidden, [window])
    if sight:
        read.forgotten = spans.joined(read.forgotten, spans.within(new, 0, sight.remembered_from))
    read.mark_read(window)


def note_remembered(read: Progress, window: Span, ends: Iterable[int], sight: Sight) -> None:
    """Only a run from a forgotten or lost stretch proves that the scheduler has its records."""
    ends = [end for end in ends if end and end >= sight.remembered_from]
    for start, end in read.forgotten:
        if found := [moment for moment in ends if start <= moment < end]:
            read.forgotten = spans.without(read.forgotten, [Span(min(found), end)])
    for lost in [] if sight.hidden else read.lost:
        part = spans.within([lost], max(window.start, sight.remembered_from), window.end)
        # Of a long stretch, or of all time, it is not known where the lost runs were.
        is_exact = part == [lost] and lost.start > read.kept_from
        if not is_exact or any(lost.start <= moment < lost.end for moment in ends):
            read.lost = spans.without(read.lost, part)


def _reach_back(
    cluster: str, read: Progress, sinces: dict[str, int], starts: dict[str, int]
) -> None:
    for name, since in sinces.items():
        since = min(since, read.counts_from.get(name, since))
        read.counts_from[name] = min(since, starts[name]) if read.knows_its_past else since
    reached = sinces[FINISHED] if read.knows_its_past else min(read.kept_from, sinces[FINISHED])
    if starts[FINISHED] < reached - OVERLAP_SECONDS:
        log.warning(
            "%s: `backfill` reaches further back than the ledger; reading the history from %s to"
            " %s UTC. %s",
            cluster,
            *map(clock.date, (starts[FINISHED], reached)),
            "The counters will rise by its runs"
            if read.knows_its_past
            else "Reports get its runs, but not the counters, which may have had them before",
        )


def _last_seen_all(db: Database, cluster: str, earliest: int) -> int:
    """Since when all stored runs are one user's, as they are where the others' are hidden."""
    query = "SELECT ended, CAST(record AS BLOB) FROM runs WHERE cluster = ? AND ended >= ?"
    users = set()
    for ended, record in db.execute(f"{query} ORDER BY ended DESC", (cluster, earliest)):
        try:
            users.add(runs.job_of(record).user)
        except DamagedRecord:
            continue
        if len(users) > 1 and isinstance(ended, int):
            return ended + 1
    return earliest
