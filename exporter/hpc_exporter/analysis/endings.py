"""The reason for which a run ended, seen through the disguises of its scheduler's record."""

from signal import SIGKILL, SIGTERM

from hpc_collectors.records import Ending, Job

REASONS = (
    "completed",
    "step_failed",
    "exit_code",
    "signal",
    "out_of_memory",
    "time_limit",
    "cancelled",
    "dependency",
    "deadline",
    "preempted",
    "requeued",
    "output_file",
    "launch_failed",
    "node_failure",
    "unknown",
)
# Those of runs that surely did not come to their own good end.
LOSSES = frozenset(REASONS) - {"completed", "step_failed", "unknown"}

SHELL_SIGNALS = 128  # a shell exits with this plus the signal that ended its command
_SLURM_CANNOT_OPEN, _SLURM_OUT_OF_MEMORY = 53, 125  # no signals, but errors cut to seven bits

_OF_STATE = {
    "completed": "completed",
    "cancelled": "cancelled",
    "timeout": "time_limit",
    "out_of_memory": "out_of_memory",
    "node_fail": "node_failure",
    "boot_fail": "launch_failed",
    "deadline": "deadline",
    "preempted": "preempted",
    "requeued": "requeued",
}
# PBS's are negative, and Grid Engine's positive.
_OF_FAILURE_CODE = {
    **dict.fromkeys((-1, -2, -3, -10, -30, 1, *range(3, 12), 27, 28), "launch_failed"),
    **dict.fromkeys((-11, -16, -18, -22, *range(12, 16)), "requeued"),
    **dict.fromkeys((-17, -19, -24, -25), "cancelled"),
    26: "output_file",
}
_OF_OAR_EVENT = {
    "OUTPUT_FILES": "output_file",
    "WORKING_DIRECTORY": "launch_failed",
    "PROLOGUE_ERROR": "launch_failed",
    "CPUSET_ERROR": "launch_failed",
}
_PBS_WALLTIME = -29
_OWN_STEPS = ("", "batch", "extern")  # Slurm's, and not the script's


def reason_of(job: Job) -> str:
    """One of REASONS, for a run that has ended."""
    state, end = job.state, job.ending
    if end is None:  # stored by an old release
        return _OF_STATE.get(state, "unknown")
    if state == "completed" and not end.step:
        return "completed"
    if state in ("completed", "failed", "cancelled") and _was_killed_for_memory(job, end):
        return "out_of_memory"
    if state == "completed":
        return "step_failed" if has_failed_step(end) else "completed"
    if state in ("failed", "requeued", "node_fail") and (reason := _named_cause(end)):
        return reason
    if state == "failed":
        return _of_failure(end)
    if state in ("cancelled", "requeued") and _was_never_launched(end):
        return "launch_failed"
    if state == "cancelled" and job.started is None and _lost_its_dependency(end):
        return "dependency"
    return _OF_STATE.get(state, "unknown")


def timed_out_early(job: Job) -> bool:
    """At another limit than that on its wall time, such as one on CPU time."""
    is_early = job.time_limit and (job.elapsed or 0) < 0.9 * job.time_limit - 5
    code = job.ending and job.ending.failure_code
    return job.state == "timeout" and bool(is_early) and code != _PBS_WALLTIME


def needs_more_time(job: Job) -> bool:
    """Advice raises PBS's `cput` with the time limit, but knows nothing of Grid Engine's h_cpu."""
    code = job.ending.failure_code if job.ending else None
    is_grid_engine = code is not None and code >= 0
    return job.state == "timeout" and not (is_grid_engine and timed_out_early(job))


def has_failed_step(end: Ending) -> bool:
    """A step that the script left running is stopped with the job, and has not failed."""
    is_stopped = end.step_state_word.startswith("CANCELLED") and not end.step_exit_code
    return end.step not in _OWN_STEPS and not (is_stopped and end.step_signal in (0, SIGTERM))


def fatal_signal(end: Ending) -> int | None:
    """The signal that surely ended the script, or the step whose status it passed on."""
    if end.signal:
        return None if end.signal in (_SLURM_CANNOT_OPEN, _SLURM_OUT_OF_MEMORY) else end.signal
    is_passed_on = end.exit_code and end.exit_code % SHELL_SIGNALS == end.step_signal
    return end.step_signal if is_passed_on else None


def _was_killed_for_memory(job: Job, end: Ending) -> bool:
    """A scheduler that polls memory kills at the limit too, but records a failure."""
    if end.cancelled_by not in ("", "0"):
        return False
    if end.step_state_word == "OUT_OF_MEMORY":
        return not end.cancelled_by
    if not job.memory or SIGKILL not in (end.signal, end.step_signal):
        return False
    # Slurm's own kill is for the share of one node.
    is_by_slurm = end.step_state_word == "CANCELLED by 0" and not end.cancelled_by
    return (job.memory_used or 0) * ((job.nodes or 1) if is_by_slurm else 1) > job.memory


def _named_cause(end: Ending) -> str | None:
    if end.failure_code:
        return _OF_FAILURE_CODE.get(end.failure_code)
    return next(filter(None, map(_OF_OAR_EVENT.get, end.cause.split())), None)


def _of_failure(end: Ending) -> str:
    if end.signal == _SLURM_CANNOT_OPEN:
        return "output_file"
    if end.step_state_word == "NODE_FAIL":
        return "node_failure"
    if fatal_signal(end):
        return "signal"
    return "exit_code" if end.exit_code else "unknown"


def _was_never_launched(end: Ending) -> bool:
    return end.step == "batch" and end.step_exit_code is None and end.cancelled_by in ("", "0")


def _lost_its_dependency(end: Ending) -> bool:
    """Slurm names whoever cancels a job, but nobody when it drops one itself."""
    return end.state_word == "CANCELLED" or end.cause.startswith("depend")
