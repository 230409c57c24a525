"""What sacct's rows tell of how a run ended."""

import re
from functools import lru_cache
from sys import intern

from hpc_collectors.records import Ending, Job

_CODE = re.compile(r"(\d{1,9}):(\d{1,9})", re.ASCII)
_STEP_CAUSES = ("TIMEOUT", "NODE_FAIL", "OUT_OF_MEMORY")  # the weightiest last
_CUT_BY = 128


@lru_cache(maxsize=512)
def parse_code(text: str) -> tuple[int | None, int | None]:
    """The exit code and signal of `3:0`."""
    match = _CODE.fullmatch(text)
    return (int(match[1]), int(match[2])) if match else (None, None)


def state_of_cron_run(job: Job, script_state: str = "") -> str:
    """Each run of a scrontab job is REQUEUED, however it ended. Only it has no SubmitLine."""
    if script_state == "OUT_OF_MEMORY":
        return "out_of_memory"
    if job.time_limit and (job.elapsed or 0) >= job.time_limit and script_state != "COMPLETED":
        return "timeout"
    if job.ending and (job.ending.exit_code or job.ending.signal):
        return "failed"
    return "completed" if script_state == "COMPLETED" else "requeued"


def note_step(ending: Ending, name: str, state: str, code: str, highest_code: str) -> None:
    """Keeps this step if it did not complete, and tells more than any before it."""
    exit_code, signal = parse_code(code)
    if ending.step and _weight(name, state, exit_code, signal) < _weight(
        ending.step, ending.step_state_word, ending.step_exit_code, ending.step_signal
    ):
        return
    # sacct cuts a step's exit code by 128, but not the job's DerivedExitCode.
    if exit_code and name != "batch" and parse_code(highest_code)[0] == exit_code + _CUT_BY:
        exit_code += _CUT_BY
    ending.step, ending.step_state_word = intern(name), intern(state)
    ending.step_exit_code, ending.step_signal = exit_code, signal


def _weight(name: str, state: str, exit_code: int | None, signal: int | None) -> tuple[int, ...]:
    """A cause that Slurm names comes first, and the script mostly repeats the job's own row."""
    cause = _STEP_CAUSES.index(state) if state in _STEP_CAUSES else -1
    return cause, name != "extern", " by " in state, name != "batch", signal or 0, exit_code or 0
