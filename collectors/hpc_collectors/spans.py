"""Stretches of time, and sets of them."""

from collections.abc import Iterable
from typing import NamedTuple


class Span(NamedTuple):
    """From `start` until before `end`, in epoch seconds."""

    start: int
    end: int


def joined(*sets: Iterable[Span]) -> list[Span]:
    """All the time that is in any of the sets, oldest first, in as few spans as possible."""
    result: list[Span] = []
    for span in sorted(span for spans in sets for span in spans if span.start < span.end):
        if result and span.start <= result[-1].end:
            result[-1] = Span(result[-1].start, max(result[-1].end, span.end))
        else:
            result.append(span)
    return result


def without(spans: Iterable[Span], holes: Iterable[Span]) -> list[Span]:
    result = joined(spans)
    for hole in joined(holes):
        result = joined(
            (Span(span.start, min(span.end, hole.start)) for span in result),
            (Span(max(span.start, hole.end), span.end) for span in result),
        )
    return result


def within(spans: Iterable[Span], start: int, end: int) -> list[Span]:
    return joined(Span(max(span.start, start), min(span.end, end)) for span in spans)


def seconds(spans: Iterable[Span]) -> int:
    return sum(span.end - span.start for span in joined(spans))
