"""Why a job waits, in lines of text; `why` and `watch` show the same."""

from hpc_collectors.policies import Explanation
from hpc_collectors.units import local_time
from hpc_exporter.render.text import WIDTH, duration_text, printable, wrapped

_COMMAND_FOLLOWS = ", run: "


def explanation_lines(explanation: Explanation, now: float, width: int = WIDTH) -> list[str]:
    """Lines that are safe for a terminal, and no wider than `width` unless one word is."""
    lines = wrapped_lines(explanation.cause, width)
    for detail in explanation.details:
        lines += wrapped_lines(detail, width, "  - ")
    if explanation.never_starts:
        lines += ["", "It can never start as it was asked for."]
    elif (start := explanation.expected_start) is not None:
        clock = local_time(start)
        left = f", in {duration_text(start - now)}" if start > now else ""
        lines += ["", *wrapped_lines(f"The scheduler expects it to start at {clock}{left}.", width)]
    if explanation.remedies:
        lines += ["", "What its owner can do:"]
    for remedy in explanation.remedies:
        sentence, found, command = remedy.partition(_COMMAND_FOLLOWS)
        lines += wrapped_lines(sentence + found.rstrip(), width, "  - ")
        if command:  # on a line of its own and whole, to be copied
            lines.append(f"      {printable(command)}")
    return lines


def wrapped_lines(text: str, width: int = WIDTH, bullet: str = "") -> list[str]:
    lines = wrapped(printable(text), max(1, width - len(bullet)), cut_long_words=False).splitlines()
    return [(" " * len(bullet) if number else bullet) + line for number, line in enumerate(lines)]
