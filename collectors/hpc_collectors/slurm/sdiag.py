"""The controller's health from sdiag."""

import re
from collections import defaultdict
from collections.abc import Iterable

from hpc_collectors import streams
from hpc_collectors.errors import CollectionError
from hpc_collectors.records import Statistic
from hpc_collectors.scheduler import Statistics

_MAIN, _BACKFILL = "Main schedule statistics", "Backfilling stats"
_RESET = "since sdiag's last reset (midnight UTC, or a restart)"

# By section and line. Slurm resets its counts, so none of them is a counter.
_LINES = {
    ("", "Server thread count"): ("server_threads", "Active threads of slurmctld"),
    ("", "Agent queue size"): ("agent_queue_messages", "Outgoing messages that wait"),
    ("", "Agent thread count"): ("agent_threads", "Threads that send outgoing messages"),
    ("", "DBD Agent queue size"): ("dbd_queue_messages", "Messages that wait for slurmdbd"),
    ("", "Jobs submitted"): ("submitted_jobs", f"Jobs submitted {_RESET}"),
    ("", "Jobs started"): ("started_jobs", f"Jobs started {_RESET}"),
    ("", "Jobs completed"): ("completed_jobs", f"Jobs completed {_RESET}"),
    ("", "Jobs canceled"): ("cancelled_jobs", f"Jobs cancelled {_RESET}"),
    ("", "Jobs failed"): ("failed_jobs", f"Jobs lost to internal failures {_RESET}"),
    (_MAIN, "Last cycle"): ("schedule_last_cycle_seconds", "Last main scheduling cycle"),
    (_MAIN, "Mean cycle"): ("schedule_mean_cycle_seconds", "Mean main scheduling cycle"),
    (_MAIN, "Max cycle"): ("schedule_max_cycle_seconds", "Longest main scheduling cycle"),
    (_MAIN, "Total cycles"): ("schedule_cycles", f"Main scheduling cycles {_RESET}"),
    (_MAIN, "Mean depth cycle"): ("schedule_mean_depth_jobs", "Mean jobs seen by a main cycle"),
    (_MAIN, "Last queue length"): ("schedule_queue_jobs", "Jobs in the last main cycle's queue"),
    (_BACKFILL, "Last cycle"): ("backfill_last_cycle_seconds", "Last backfill cycle"),
    (_BACKFILL, "Mean cycle"): ("backfill_mean_cycle_seconds", "Mean backfill cycle"),
    (_BACKFILL, "Max cycle"): ("backfill_max_cycle_seconds", "Longest backfill cycle"),
    (_BACKFILL, "Total cycles"): ("backfill_cycles", f"Backfill cycles {_RESET}"),
    (_BACKFILL, "Depth Mean"): ("backfill_mean_depth_jobs", "Mean jobs seen by a backfill cycle"),
    (_BACKFILL, "Last depth cycle"): ("backfill_last_depth_jobs", "Jobs that backfill last saw"),
    (_BACKFILL, "Last table size"): ("backfill_table_slots", "Time slots in backfill's last plan"),
    (_BACKFILL, "Last queue length"): ("backfill_queue_jobs", "Jobs in the last backfill queue"),
    (_BACKFILL, "Total backfilled jobs (since last slurm start)"): (
        "backfilled_since_start_jobs",
        "Jobs backfilled since slurmctld started",
    ),
    (_BACKFILL, "Total backfilled jobs (since last stats cycle start)"): (
        "backfilled_jobs",
        f"Jobs backfilled {_RESET}",
    ),
    (_BACKFILL, "Total backfilled heterogeneous job components"): (
        "backfilled_heterogeneous_components",
        "Parts of heterogeneous jobs backfilled since slurmctld started",
    ),
}
# By how the line begins; each ends in epoch seconds.
_MOMENTS = {
    "Data since": Statistic("statistics_reset_timestamp_seconds", "When sdiag's counts last began"),
    "Last cycle when": Statistic("backfill_last_cycle_timestamp_seconds", "When backfill last ran"),
}
# By section. Slurm 22.05 has neither.
_EXITS = {
    "Main scheduler exit": Statistic(
        "schedule_exits", f"Main cycles by why they stopped, {_RESET}", "reason"
    ),
    "Backfill exit": Statistic(
        "backfill_exits", f"Backfill cycles by why they stopped, {_RESET}", "reason"
    ),
}
# By section: the count and the time. Unlike the rest, these survive midnight.
_CALLS = {
    "Remote Procedure Call statistics by message type": (
        Statistic("rpc_calls_total", "Calls to slurmctld", "type", is_counter=True),
        Statistic(
            "rpc_seconds_total", "Time that slurmctld took for them", "type", is_counter=True
        ),
    ),
    "Remote Procedure Call statistics by user": (
        Statistic(
            "rpc_user_calls_total",
            "Calls to slurmctld by the first 200 users since its start",
            "user",
            is_counter=True,
        ),
        Statistic(
            "rpc_user_seconds_total", "Time that slurmctld took for them", "user", is_counter=True
        ),
    ),
}
STATISTICS = (
    *(Statistic(*entry) for entry in _LINES.values()),
    *_MOMENTS.values(),
    *_EXITS.values(),
    *(statistic for pair in _CALLS.values() for statistic in pair),
)

_SECTIONS = (_MAIN, _BACKFILL, *_EXITS, *_CALLS)
_MOMENT = re.compile(rf"\s*(?P<line>{'|'.join(_MOMENTS)}).*\((?P<seconds>\d+)\)\s*")
_CALL = re.compile(
    r"\s+(?P<name>\S.*?)\s*\(\s*\d+\) count:(?P<count>\d{1,20}) "
    r".*total_time:(?P<microseconds>\d{1,20})\b"
)


def parse_statistics(chunks: Iterable[bytes]) -> Statistics:
    figures: dict[str, float] = {}
    labelled: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    section = ""
    for line in streams.lines(chunks):
        label, _, value = (part.strip() for part in line.rpartition(":"))
        if not line[:1].isspace():
            section = next((name for name in _SECTIONS if line.startswith(name)), "")
        if moment := _MOMENT.fullmatch(line):
            figures[_MOMENTS[moment["line"]].name] = float(moment["seconds"])
        elif section in _CALLS and (call := _CALL.match(line)):
            count, seconds = _CALLS[section]
            labelled[count.name][call["name"]] += int(call["count"])  # two uids may share a name
            labelled[seconds.name][call["name"]] += int(call["microseconds"]) / 1e6
        elif section in _EXITS and value.isdecimal():
            labelled[_EXITS[section].name][_as_word(label)] = float(value)
        elif (section, label) in _LINES and value.isdecimal():
            name = _LINES[section, label][0]
            figures[name] = float(value) / (1e6 if name.endswith("_seconds") else 1)
    if "server_threads" not in figures:
        raise CollectionError("output holds no statistics")
    return {**figures, **{name: dict(values) for name, values in labelled.items()}}


def _as_word(reason: str) -> str:
    """`Timeout (bf_max_time)` becomes `timeout_bf_max_time`."""
    return "_".join(re.findall(r"\w+", reason.lower()))
