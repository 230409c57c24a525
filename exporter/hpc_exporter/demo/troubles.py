"""What goes wrong in a demo that has more than its first eight nodes."""

from hpc_collectors.records import Job, Outage

REPEAT_OFFENDER, BLACK_HOLE, UNLUCKY = "node00008", "node00009", "node00011"
# How long a lane of theirs holds each job. The offender's all turn over at midnight.
PERIODS = {REPEAT_OFFENDER: 86400, BLACK_HOLE: 1800, UNLUCKY: 6 * 3600}
PLANNED_REASONS = ("^maint",)

# The jobs in one seat of the unlucky node end in each of these ways in turn. Only the demo's Slurm
# tells them all apart; the others show the state.
DEATHS = {
    "exit_code": "failed",
    "time_limit": "timeout",
    "step_failed": "completed",
    "signal": "failed",
    "preempted": "cancelled",
    "out_of_memory": "out_of_memory",
    "output_file": "failed",
    "requeued": "cancelled",
    "cancelled": "cancelled",
    "launch_failed": "cancelled",
}
AT_ONCE = ("black_hole", "output_file", "launch_failed")  # these die as they start

_CRASHES = ("Not responding", "kernel panic", "memory errors on DIMM 3")
_CRASH_EVERY_DAYS = 9


def outage_at(midnight: int) -> Outage | None:
    """The repeat offender's that begins then."""
    crash, day = divmod(midnight // 86400, _CRASH_EVERY_DAYS)
    if day == 0:
        state, reason, hours = "down", _CRASHES[crash % 3], 2 + crash % 4
    elif day == 4 and crash % 3 == 0:
        state, reason, hours = "drained", "maintenance: new firmware", 1
    else:
        return None
    end = midnight + hours * 3600
    return Outage(node=REPEAT_OFFENDER, start=midnight, end=end, state=state, reason=reason)


def death(host: str, seat: int, turn: int, end: int) -> str | None:
    """What is in store for the job of a seat, unless it ends like any other."""
    if host == BLACK_HOLE:
        return "black_hole"
    if host == REPEAT_OFFENDER and (outage := outage_at(end)) and outage.state == "down":
        return "node_failure"
    return list(DEATHS)[turn % len(DEATHS)] if host == UNLUCKY and seat == 0 else None


def final_state(how: str) -> str:
    return {"black_hole": "failed", "node_failure": "node_fail"}.get(how) or DEATHS[how]


def death_in_the_queue(job: Job, turn: int) -> str | None:
    """Of a job that never started."""
    return None if turn % 6 else "deadline" if job.eligible else "dependency"
