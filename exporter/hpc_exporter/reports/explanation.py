"""Explanations, in lines of text; `why` and `watch` show the same."""

import re
from collections.abc import Sequence

from hpc_collectors.policies import Explanation
from hpc_collectors.units import local_time
from hpc_exporter.render.layout import RestOfLine
from hpc_exporter.render.text import WIDTH, duration_text, printable, wrapped

_TO_COPY_FOLLOWS = re.compile(r"(?:, run|Submit with|command line with| went to): ")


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
    return lines + remedy_lines(explanation.remedies, width)


def remedy_lines(remedies: Sequence[str], width: int = WIDTH) -> list[str]:
    lines = [line for remedy in remedies for line in bullet_lines(remedy, width)]
    return ["", "What its owner can do:", *lines] if lines else []


def bullet_lines(text: str, width: int = WIDTH) -> list[str]:
    """A command, an option or a path at its end gets a line of its own, to be copied whole."""
    start = match.end() if (match := _TO_COPY_FOLLOWS.search(text)) else len(text)
    lines = wrapped_lines(text[:start].rstrip(), width, "  - ")
    return [*lines, f"      {printable(text[start:])}"] if match else lines


def wrapped_lines(text: str, width: int = WIDTH, bullet: str = "") -> list[str]:
    lines = wrapped(printable(text), max(1, width - len(bullet)), cut_long_words=False).splitlines()
    hang = " " * len(bullet)
    return [RestOfLine(hang + line) if n else bullet + line for n, line in enumerate(lines)]
