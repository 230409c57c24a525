"""What a run's own record tells of its end, in sentences for its owner."""

from signal import SIGKILL, SIGTERM
from typing import NamedTuple

from hpc_collectors.records import Ending, Job
from hpc_exporter.analysis.endings import (
    SHELL_SIGNALS,
    fatal_signal,
    has_failed_step,
    needs_more_time,
    reason_of,
    timed_out_early,
)
from hpc_exporter.analysis.post_mortem import words
from hpc_exporter.analysis.post_mortem.words import DEBUG, SUBMIT_AGAIN, Fault, Meaning
from hpc_exporter.render.text import duration_text, size_text

_LIKELY_SIGNALS = (4, 6, 7, 8, 9, 11, 15, 24, 25)  # behind an exit code that may have been cut
_GRID_ENGINE_SIGNALLED = 100


class Cause(NamedTuple):
    sentence: str
    fault: Fault
    details: tuple[str, ...] = ()
    remedies: tuple[str, ...] = ()
    is_settled: bool = True  # False if a sick node would leave the same record
    exit_code: int | None = None
    signal: int | None = None


class Site(NamedTuple):
    """What it takes to read a record, and is not in it."""

    cuts_exit_codes: bool = False  # sacct takes 128 off a higher one
    canceller: str = ""  # the name for `Ending.cancelled_by`


def cause_of(job: Job, site: Site) -> Cause:
    end, reason = job.ending or Ending(), reason_of(job)
    match reason:
        case "completed":
            cause = Cause("It completed.", "nobody", exit_code=end.exit_code)
        case "step_failed":
            cause = _hidden_step(end)
        case "exit_code":
            cause = _exit_code(job, end, site)
        case "signal":
            cause = _signal(job, end)
        case "out_of_memory":
            cause = _memory(job, end)
        case "time_limit":
            cause = _time(job, end)
        case "cancelled":
            cause = _cancelled(job, end, site)
        case "output_file":
            cause = _output_file(end)
        case _:
            cause = _by_the_scheduler(job, end, reason)
    if end.cause == "stage-out failed":
        lost = "PBS could not deliver its output, which may lie in `undelivered` on its first node."
        cause = cause._replace(details=(*cause.details, lost))
    if reason in ("exit_code", "signal", "time_limit", "cancelled") and _step_tells(end, reason):
        return cause._replace(details=(*cause.details, f"Its {_step(end)}."))
    return cause


def _exit_code(job: Job, end: Ending, site: Site) -> Cause:
    code = end.exit_code or 0
    may_be_cut = site.cuts_exit_codes and code < SHELL_SIGNALS
    if may_be_cut and has_failed_step(end) and (end.step_exit_code or 0) % SHELL_SIGNALS == code:
        code, may_be_cut = end.step_exit_code or code, False  # a step's code is kept whole
    sentence, details = f"It exited with code {code}", []
    meaning = words.EXIT_CODES.get(code, Meaning("", DEBUG))
    if meaning.words:
        sentence += f": {meaning.words}"
    elif signal := words.SIGNALS.get(number := code - SHELL_SIGNALS):
        sentence += f", which a shell gives when its command dies of {_named(number)}"
        details.append("A program can also exit with that code itself.")
        meaning = signal
    elif may_be_cut and code in _LIKELY_SIGNALS:
        whole = code + SHELL_SIGNALS
        sentence += f", or with {whole} because its last command died of {_named(code)}"
        meaning = words.SIGNALS[code]
    if may_be_cut and code != 1:  # next to nothing exits with 129
        details.append(f"sacct records both {code} and {code + SHELL_SIGNALS} as {code}.")
    if code == 2 and end.state_word == "FAILED":
        details.append("Slurm also gives 2 if srun's program, or the one after #!, is missing.")
    if code == 254 and end.state_word in ("F", "X"):
        details.append("PBS also gives 254 if the job's shell could not be started.")
    if code % SHELL_SIGNALS == SIGKILL:
        details += _peak(job)
    remedies = (meaning.remedy,)
    return Cause(f"{sentence}.", meaning.fault, tuple(details), remedies, False, code, end.signal)


def _signal(job: Job, end: Ending) -> Cause:
    number = fatal_signal(end) or 0
    meaning = words.SIGNALS.get(number, Meaning("", DEBUG, "unknown"))
    subject = "It" if end.signal else f"Its step {end.step}"
    details = _peak(job) if number == SIGKILL else ()
    if number == SIGKILL and end.step_state_word == "CANCELLED by 0":
        details += ("Root sent it: either Slurm, for its memory, or an administrator.",)
    sentence = f"{subject} was killed by {_named(number)}."
    return Cause(sentence, meaning.fault, details, (meaning.remedy,), False, signal=number)


def _hidden_step(end: Ending) -> Cause:
    return Cause(
        f"Its script exited with 0, but its {_step(end)}.",
        "cluster" if end.step_state_word == "NODE_FAIL" else "job",
        remedies=("Check its results. With `set -e`, a script stops at a step that fails.",),
        is_settled=False,
        exit_code=end.exit_code,
    )


def _memory(job: Job, end: Ending) -> Cause:
    details, remedies, subject = _peak(job), [], "It"
    if job.memory and job.memory_used and job.memory_used < job.memory:
        details += ("Memory is sampled, so the last rise may be missing from that.",)
    if has_failed_step(end):
        subject = f"Its step {end.step}"
        remedies.append("If srun gave that step a memory limit of its own, raise that too.")
    if job.state != "out_of_memory":
        details += (f"The scheduler records the job as {job.state} all the same.",)
    sentence = f"{subject} ran out of memory, and was killed."
    return Cause(sentence, "job", details, tuple(remedies), signal=fatal_signal(end))


def _time(job: Job, end: Ending) -> Cause:
    limit, elapsed = job.time_limit, job.elapsed or 0
    of = f" of {duration_text(limit)}" if limit else ""
    early = f"It was killed before its time limit{of}"
    if timed_out_early(job) and end.state_word == "TIMEOUT":
        hint = "A longer limit does not help if its reservation ended, or its budget was spent."
        return Cause(f"{early}, as when a reservation or a budget runs out.", "job", (), (hint,))
    if timed_out_early(job):
        return Cause(
            f"{early}, at another such as that on CPU time.",
            "job",
            (f"It had used {duration_text(job.cpu_used)} of CPU time." if job.cpu_used else "",),
            () if needs_more_time(job) else ("Raise its h_cpu or s_cpu.",),
        )
    return Cause(
        f"It reached its time limit{of}, and was stopped.",
        "job",
        () if limit else (f"It had run for {duration_text(elapsed)}.",),
        ("If it should have been done by then, see in its output where it hung.",),
        signal=fatal_signal(end),
    )


def _cancelled(job: Job, end: Ending, site: Site) -> Cause:
    when = " before it started" if job.started is None else ""
    if meaning := _meaning(end):
        return Cause(f"It was deleted: {meaning.words}.", meaning.fault, (), (meaning.remedy,))
    if end.failure_code == _GRID_ENGINE_SIGNALLED and not end.cancelled_by:
        return Cause(
            "It was deleted with qdel, or something else killed it with SIGKILL.",
            "unknown",
            (
                "Grid Engine records both alike. The kernel sends it when memory runs out.",
                *_peak(job),
            ),
            (words.SIGNALS[SIGKILL].remedy,),
            is_settled=False,
            signal=end.signal,
        )
    if not (who := site.canceller):
        return Cause(f"It was cancelled{when}; the record does not say by whom.", "unknown")
    if who == job.user:
        return Cause(f"It was cancelled by its owner, {who}{',' * bool(when)}{when}.", "nobody")
    details = ("That is an administrator, or the scheduler itself.",) * (who in ("root", "oar"))
    remedy = "Ask the administrators why." if details else f"Ask {who} why."
    # OAR deletes the jobs of a node that is taken out.
    return Cause(f"It was cancelled by {who}{when}.", "nobody", details, (remedy,), not details)


def _output_file(end: Ending) -> Cause:
    paths = " or ".join(filter(None, (end.output_path, end.error_path)))
    details = [f"It was to write to {paths}" if paths else ""]
    if end.signal:
        details.append(f"Slurm records that as 0:{end.signal}, which is no signal.")
    return Cause(
        "Its script never ran, because its output or error file could not be opened.",
        "job",
        tuple(details),
        ("Create the folder before you submit, and check that you may write there.",),
        is_settled=False,
    )


def _by_the_scheduler(job: Job, end: Ending, reason: str) -> Cause:
    node = end.failed_node or (job.hosts[0] if len(job.hosts) == 1 else "")
    lost = f"Its node {node} failed" if node else "One of its nodes failed"
    sentence, remedy, fault = {
        "dependency": Meaning(
            "It never started, because a job that it depended on did not end as it required",
            "Ask `why` about that job, mend it, and submit both again.",
        ),
        "deadline": Meaning(
            "It was dropped, because it could no longer finish by its deadline",
            "Give it a later deadline or a shorter time limit.",
            "nobody",
        ),
        "preempted": Meaning(
            "It was preempted, to make room for a job of higher priority",
            "Let it write checkpoints, or use a queue in which jobs are not preempted.",
            "nobody",
        ),
        "requeued": Meaning("It was put back in the queue", "", "nobody"),
        "launch_failed": Meaning("It could not be launched", SUBMIT_AGAIN, "cluster"),
        "node_failure": Meaning(lost, SUBMIT_AGAIN, "cluster"),
        "unknown": Meaning(f"Its state is {job.state}, and no cause is recorded", DEBUG, "unknown"),
    }[reason]
    details = [f"The scheduler says: {end.cause}" if end.cause else ""]
    if meaning := _meaning(end):
        sentence, remedy, fault = f"{sentence}: {meaning.words}", meaning.remedy, meaning.fault
    elif reason == "launch_failed" and end.step:
        sentence += ": its node's prolog failed, or the node could not set it up"
        if end.cancelled_by:
            details.append(f"Slurm records that as {end.state_word}, but nobody cancelled it.")
    elif reason == "dependency" and end.state_word == "CANCELLED":
        details.append(
            "Slurm names nobody who cancelled it. It also drops a job in this way whose"
            " partition, QOS or reservation is gone."
        )
    if end.failure_code:
        details.append(f"The scheduler's code for that is {end.failure_code}.")
    is_settled = reason in ("dependency", "deadline", "preempted")
    return Cause(f"{sentence}.", fault, tuple(details), (remedy,), is_settled)


def _meaning(end: Ending) -> Meaning | None:
    if end.failure_code:
        return words.FAILURE_CODES.get(end.failure_code)
    return next(filter(None, map(words.OAR_EVENTS.get, end.cause.split())), None)


def _named(signal: int) -> str:
    meaning = words.SIGNALS.get(signal)
    return f"signal {signal} ({meaning.words})" if meaning else f"signal {signal}"


def _step_tells(end: Ending, reason: str) -> bool:
    """Whether a step adds to the cause; those of a job that is stopped are killed with it."""
    if reason in ("time_limit", "cancelled") and end.step_signal in (SIGKILL, SIGTERM):
        return False
    return has_failed_step(end) and not (reason == "signal" and not end.signal)


def _step(end: Ending) -> str:
    how = {
        "TIMEOUT": "reached a time limit",
        "NODE_FAIL": "lost its node",
        "OUT_OF_MEMORY": "ran out of memory",
    }.get(end.step_state_word)
    if not how and end.step_signal:
        how = f"was killed by {_named(end.step_signal)}"
    elif not how:
        how = f"exited with code {end.step_exit_code}" if end.step_exit_code else "failed"
    return f"step {end.step} {how}"


def _peak(job: Job) -> tuple[str, ...]:
    asked = job.memory and f"It asked for {size_text(job.memory)} of memory"
    if not job.memory_used:
        return (f"{asked}; its peak was not measured.",) if asked else ()
    peak = size_text(job.memory_used)
    return (f"{asked}, and its peak was {peak}." if asked else f"Its peak memory was {peak}.",)
