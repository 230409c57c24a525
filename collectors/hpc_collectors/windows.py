"""Reads a long stretch of a scheduler's history in windows as wide as the scheduler can bear."""

import math
from collections.abc import Callable, Iterator
from typing import TypeVar

from hpc_collectors.errors import CannotStart, CollectionError, TimedOut, Unreadable
from hpc_collectors.packed_runs import size_of
from hpc_collectors.records import Job, Listing
from hpc_collectors.spans import Span

Answer = TypeVar("Answer")

NARROWEST, FIRST_WIDTH, WIDEST = 60, 7200, 86400
UNREADABLE = "unreadable"  # the reason under which a window of nothing but bad records is counted

_RECORDS_PER_WINDOW = 20_000  # sacct holds a whole answer in memory
_LEAST_PATIENCE, _MOST_PATIENCE = 4, 256


class Windows:
    """Narrows after a failure or a crowded answer, and widens again once answers come."""

    def __init__(self, width: int = FIRST_WIDTH) -> None:
        self.width = width
        self.failed: Span | None = None  # the last window, if even the narrowest got no answer
        self._too_wide: float = math.inf  # a width that has failed, and not worked since
        self._patience = _LEAST_PATIENCE
        self._answers_before_retry = 0

    def read(
        self,
        span: Span,
        ask: Callable[[Span], Answer],
        count: Callable[[Answer], int],
        *,
        newest_first: bool = False,
    ) -> Iterator[tuple[Span, Answer]]:
        """Yields windows that fill `span`. Raises only when the narrowest window fails too."""
        while span.start < span.end:
            window, answer = self._next(span, ask, newest_first)
            if newest_first:
                span = Span(span.start, window.start)
            else:
                span = Span(window.end, span.end)
            yield window, answer
            self._adapt(window.end - window.start, count(answer))

    def read_history(
        self, span: Span, history: Callable[[int, int], Listing[Job]], *, newest_first: bool = False
    ) -> Iterator[tuple[Span, Listing[Job]]]:
        """`read`, where a bad record that is alone in its window is skipped like any other."""

        def ask(window: Span) -> Listing[Job]:
            try:
                return history(*window)
            except Unreadable as error:
                listing: Listing[Job] = Listing()
                listing.skip(UNREADABLE, error)
                return listing

        return self.read(span, ask, size_of, newest_first=newest_first)

    def _next(
        self, span: Span, ask: Callable[[Span], Answer], newest_first: bool
    ) -> tuple[Span, Answer]:
        # During an outage, one small question a cycle is enough to see whether it is over.
        usual = min(NARROWEST if self.failed else self.width, span.end - span.start)
        width, too_wide = usual, 0
        while True:
            start = span.end - width if newest_first else span.start
            window = Span(start, start + width)
            try:
                answer = ask(window)
                break
            except CollectionError as error:
                if width <= NARROWEST or isinstance(error, CannotStart):
                    self.failed = window
                    raise
                # Each try may cost a whole timeout, so those take large steps.
                step = 4 if isinstance(error, TimedOut) else 2
                width, too_wide = max(NARROWEST, width // step), width
        self.failed = None
        if too_wide:
            if usual >= self._too_wide:  # the site has a limit, so try to pass it ever more rarely
                self._patience = min(_MOST_PATIENCE, 2 * self._patience)
            self.width, self._too_wide, self._answers_before_retry = width, too_wide, self._patience
        elif width >= self._too_wide:
            self._too_wide, self._patience = math.inf, _LEAST_PATIENCE
        return window, answer

    def _adapt(self, width: int, records: int) -> None:
        self._answers_before_retry -= 1
        wider = min(WIDEST, 2 * width)
        if records > 2 * _RECORDS_PER_WINDOW:
            self.width = max(NARROWEST, width // 2)
        elif records < _RECORDS_PER_WINDOW // 2 and width >= self.width:
            may_fail = wider >= self._too_wide and self._answers_before_retry > 0
            self.width = self.width if may_fail else wider
