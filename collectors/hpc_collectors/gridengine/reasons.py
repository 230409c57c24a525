"""Why jobs wait: the scheduler's messages as reasons."""

import re
from collections.abc import Iterable

from hpc_collectors import streams
from hpc_collectors.gridengine.details import Details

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
    found = [(_reason(text), text) for text in to_the_point(details.messages)]
    full = [text for text in details.general_messages if re.search("is full|or full", text)]
    return min(
        found, key=lambda each: _RANKS[each[0]], default=("Resources", full[0]) if full else None
    )


def are_turned_off(details: Details) -> bool:
    return any(_TURNED_OFF in text for text in (*details.messages, *details.general_messages))


def _reason(text: str) -> str:
    # What stands in brackets or quotes is the user's request, or the site's names.
    words = re.sub(r'^\(-l .*\) (?=cannot)|"[^"]*"', "", text, flags=re.DOTALL)
    return next((reason for reason, pattern in _REASONS if pattern.search(words)), "Other")


def to_the_point(messages: Iterable[str]) -> list[str]:
    return [
        text for text in messages if not (_BESIDE_THE_POINT.search(text) or _TURNED_OFF in text)
    ]
