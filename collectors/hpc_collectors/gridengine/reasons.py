"""Why jobs wait: the scheduler's messages as reasons, and as sentences for a job's owner."""

import re
import time
from collections.abc import Iterable, Sequence

from hpc_collectors import streams
from hpc_collectors.gridengine.details import Details
from hpc_collectors.policies import Explanation
from hpc_collectors.records import Job

# A job has a message for each place where it cannot run, so the first of these to match wins.
_REASONS = tuple(
    (reason, re.compile(pattern, re.IGNORECASE))
    for reason, pattern in (
        ("BeginTime", r"execution time not reached"),
        ("JobArrayTaskLimit", r"not all array task"),
        ("Limit", r"exceed\w* limit|user limitations"),
        ("Resources", r"resource requirements|resources requested|offers|slots|overloaded|alarm"),
        ("Reservation", r"reservation|calendar"),
        ("Priority", r"job filter"),
    )
)
_RANKS = {reason: rank for rank, (reason, _) in enumerate(_REASONS)} | {"Other": len(_REASONS)}
# These only say where the job did not ask to run, or repeat what its state says.
_BESIDE_THE_POINT = re.compile(r"hard queue list|hold state|error state|job dependencies")
_ALL_FULL = re.compile(r"all queues dropped", re.IGNORECASE)
_TURNED_OFF = "is turned off"
_MOST_MESSAGES = 12

Reason = tuple[str, str]  # the word, and the scheduler's own sentence


def parse_summary(chunks: Iterable[bytes]) -> dict[str, Reason]:
    """`qstat -j` with no job: reasons by job number, and under "" for the jobs that it leaves out.

    It lists job numbers under fixed headings, so it holds nothing that users wrote.
    """
    found: dict[str, Reason] = {}
    heading = None
    for line in streams.lines(chunks):
        if _ALL_FULL.search(line) or line.endswith("because it is full"):
            found[""] = ("Resources", "queues are full or overloaded")
        elif not line.startswith("\t"):
            heading = None if _BESIDE_THE_POINT.search(line) else (_reason(line), line.strip())
        elif heading:
            for number in line.replace(",", " ").split():
                if _RANKS[heading[0]] < _RANKS[found.setdefault(number, heading)[0]]:
                    found[number] = heading
    return found


def reason_in(details: Details) -> Reason | None:
    """The same for one job, from the messages that `qstat -j ID` has for it."""
    found = [(_reason(text), text) for text in _to_the_point(details.messages)]
    full = [text for text in details.general_messages if re.search("is full|or full", text)]
    return min(
        found, key=lambda each: _RANKS[each[0]], default=("Resources", full[0]) if full else None
    )


def explain(job: Job, details: Details) -> Explanation:
    number = job.array_id or job.id
    if job.reason == "JobLaunchFailure":
        return Explanation(
            cause="It failed when it was started, and stays in the queue in error state (Eqw).",
            details=_some(details.errors),
            remedies=(
                f"Mend the cause, then clear the error with: qmod -cj {number}",
                f"Or delete it with: qdel {number}",
            ),
        )
    if job.reason == "Dependency":
        return Explanation(cause=f"It {job.reason_text} to end.")
    if job.reason == "JobHeldUser":
        return Explanation(
            cause="It has a user hold.", remedies=(f"Release it with: qrls {number}",)
        )
    if job.reason == "JobHeldAdmin":
        return Explanation(
            cause="It has an operator or system hold.",
            remedies=("Ask an administrator to release it.",),
        )
    if job.reason == "BeginTime" and details.not_before:
        when = time.strftime("%Y-%m-%d %H:%M UTC", time.gmtime(details.not_before))
        if details.reservation:
            return Explanation(cause=f"Its reservation {details.reservation} begins at {when}.")
        return Explanation(cause=f"It was submitted to start no earlier than {when}.")
    messages = _some([*_to_the_point(details.messages), *details.general_messages])
    if job.reason_text:
        causes = {
            "JobArrayTaskLimit": "As many of its tasks are running as -tc or the site allows.",
            "Limit": "It would pass a resource quota, or the site's limit of jobs per user.",
            "Resources": "What it asks for is not on offer to it at present.",
        }
        # A parallel job that a quota stops is only told that its environment offers too few slots.
        by_quota = job.reason == "Limit" or any("cannot run in PE" in text for text in messages)
        return Explanation(
            cause=causes.get(job.reason, f"The scheduler says: {job.reason_text}"),
            details=messages,
            remedies=("See whether a quota is in the way with: qquota",) if by_quota else (),
        )
    is_off = any(_TURNED_OFF in text for text in (*details.messages, *details.general_messages))
    return Explanation(
        cause="The scheduler gives no reason"
        + (": schedd_job_info is off." if is_off else " yet."),
        details=() if is_off else messages,
        remedies=(f"As its owner, have the scheduler try it with: qalter -w p {number}",),
    )


def _reason(text: str) -> str:
    # What stands in brackets or quotes is the user's request, or the site's names.
    words = re.sub(r'^\(-l .*\) (?=cannot)|"[^"]*"', "", text, flags=re.DOTALL)
    return next((reason for reason, pattern in _REASONS if pattern.search(words)), "Other")


def _to_the_point(messages: Iterable[str]) -> list[str]:
    return [
        text for text in messages if not (_BESIDE_THE_POINT.search(text) or _TURNED_OFF in text)
    ]


def _some(messages: Sequence[str]) -> tuple[str, ...]:
    distinct = tuple(dict.fromkeys(messages))
    more = len(distinct) - _MOST_MESSAGES
    return (*distinct[:_MOST_MESSAGES], f"and {more:,} more") if more > 0 else distinct
