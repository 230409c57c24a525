"""What sacct's rows tell of how a run ended."""

import re
from functools import lru_cache
from sys import intern

from hpc_collectors.records import Ending
from hpc_collectors.slurm.resources import usage_entry

_CODE = re.compile(r"(\d{1,9}):(\d{1,9})", re.ASCII)
_NO_ENERGY = frozenset(("0", "4294967294", "18446744073709551614", "18446744073709551615"))
_STEP_CAUSES = ("TIMEOUT", "NODE_FAIL", "OUT_OF_MEMORY")  # the weightiest last
_CUT_BY = 128


@lru_cache(maxsize=512)
def parse_code(text: str) -> tuple[int | None, int | None]:
    """The exit code and signal of `3:0`."""
    match = _CODE.fullmatch(text)
    return (int(match[1]), int(match[2])) if match else (None, None)


def energy(tres: str) -> int | None:
    """Without a sensor Slurm writes 0, or a number that stands for no value."""
    joules = usage_entry(tres, "energy") if "energy=" in tres else None
    is_real = joules and joules.isdecimal() and len(joules) < 19 and joules not in _NO_ENERGY
    return int(joules) if joules and is_real else None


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
