"""The conditions that `--sql` is given. They hold only numbers, and names that need no escaping."""

import re
from collections.abc import Iterable

from hpc_collectors.records import Selection

_PLAIN_NAME = re.compile(r"[\w.@+=:-]{1,255}", re.ASCII)
_MOST_NAMES = 200
_STATE_LOG_DELAY = 60  # a job is killed first, and enters Error after its epilogue
_ACTIVE = (
    "jobs.state IN ('Waiting', 'toAckReservation', 'toLaunch', 'Launching', 'Running',"
    " 'Suspended', 'Resuming', 'Finishing')"
)
_STOPPED = "IN (SELECT queue_name FROM queues WHERE state = 'notActive')"

BUSY_RESOURCES = (
    "resource_id IN (SELECT resource_id FROM assigned_resources"
    " WHERE assigned_resource_index = 'CURRENT')"
)
RESERVATIONS = f"(jobs.reservation = 'Scheduled' AND {_ACTIVE})"
# Only root may list the queues, but anyone may ask for a job that waits in each stopped one.
ONE_JOB_OF_EACH_STOPPED_QUEUE = (
    "jobs.job_id IN (SELECT max(job_id) FROM jobs"
    f" WHERE state = 'Waiting' AND queue_name {_STOPPED} GROUP BY queue_name)"
)
FIRST_JOBS = (
    "(jobs.job_id = (SELECT min(job_id) FROM jobs)"
    " OR jobs.job_id = (SELECT min(job_id) FROM jobs"
    " WHERE stop_time = (SELECT min(stop_time) FROM jobs WHERE stop_time > 0)))"
)


def ended(start: int, end: int) -> str:
    """A job that never ran has no stop time, so the log of states tells when it came to an end."""
    return (
        f"((jobs.state = 'Terminated' AND jobs.stop_time BETWEEN {start} AND {end})"
        " OR (jobs.state = 'Error' AND jobs.job_id IN (SELECT job_id FROM job_state_logs"
        f" WHERE job_state = 'Error' AND date_start BETWEEN {start} AND {end + _STATE_LOG_DELAY})))"
    )


def ended_across(moment: int) -> str:
    return (
        "(jobs.state IN ('Terminated', 'Error')"
        f" AND jobs.start_time BETWEEN 1 AND {moment - 1} AND jobs.stop_time >= {moment})"
    )


def selected(condition: str, selection: Selection) -> str:
    """A part of the selection that cannot be written safely is left to the caller."""
    columns = {
        "job_user": selection.users,
        "project": selection.accounts,
        "queue_name": selection.queues,
    }
    for column, names in columns.items():
        if 0 < len(names) <= _MOST_NAMES and all(map(_PLAIN_NAME.fullmatch, names)):
            condition += f" AND jobs.{column} IN ({_quoted(names)})"
    return condition


def of_types(types: Iterable[str], since: int) -> str:
    """The jobs of these types that have run at some time since then."""
    return (
        f"jobs.job_id IN (SELECT job_id FROM job_types WHERE type IN ({_quoted(types)}))"
        f" AND jobs.start_time > 0 AND (jobs.stop_time = 0 OR jobs.stop_time >= {since})"
    )


def of_nodes_with_outages(start: int, end: int) -> str:
    return (
        "network_address IN (SELECT network_address FROM resources WHERE resource_id IN"
        " (SELECT resource_id FROM resource_logs WHERE attribute = 'state' AND value <> 'Alive'"
        f" AND date_start <= {end} AND (date_stop = 0 OR date_stop >= {start})))"
    )


def in_stopped_queue(job_id: str) -> str:
    return f"jobs.job_id = {int(job_id)} AND jobs.queue_name {_STOPPED}"


def _quoted(names: Iterable[str]) -> str:
    return ", ".join(f"'{name}'" for name in sorted(names))
