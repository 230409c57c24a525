"""Lets questions work one at a time, within limits.

Python runs one thread at a time anyway, and a scrape or a collector would wait for each of them.
"""

import math
import resource
import threading
import time
from collections.abc import Callable, Generator, Iterator
from contextlib import ExitStack, closing, contextmanager
from http import HTTPStatus
from itertools import chain
from pathlib import Path

from hpc_collectors.errors import CollectionError
from hpc_collectors.policies import Explanation
from hpc_collectors.records import Job
from hpc_exporter import limits
from hpc_exporter.collection.collected import Collected
from hpc_exporter.ledger.paced import PacedLedger
from hpc_exporter.view.asker import Asker
from hpc_exporter.view.restricted import view_for
from hpc_exporter.view.view import View
from hpc_exporter.web.published import Published
from hpc_exporter.web.request import Refusal, Reply

_POLL_SECONDS = 0.2  # nothing wakes a question whose client has left
_SLICE_SECONDS = 0.05  # enough for a page
_LONGEST_SLICE_SECONDS = 0.2
_SURE_AFTER_SECONDS = 3  # of work on one reading, by when its pace is known


class _Line:
    """First come, first served."""

    def __init__(self, what: str, most: int, most_of_one_asker: int) -> None:
        self._what, self._most, self._most_of_one_asker = what, most, most_of_one_asker
        self._lock = threading.Lock()
        self._askers: dict[threading.Event, str | None] = {}

    @contextmanager
    def place(self, asker: str | None) -> Iterator[threading.Event]:
        """The event is set once it is the first."""
        is_first = threading.Event()
        with self._lock:
            if asker and list(self._askers.values()).count(asker) >= self._most_of_one_asker:
                text = f"you already have {self._most_of_one_asker} {self._what} under way"
                raise _busy(text)
            if len(self._askers) >= self._most:
                text = f"the daemon already has {self._most} {self._what} under way"
                raise _busy(text)
            self._askers[is_first] = asker
            next(iter(self._askers)).set()
        try:
            yield is_first
        finally:
            with self._lock:
                del self._askers[is_first]
                if self._askers:
                    next(iter(self._askers)).set()


_OPEN = _Line("questions", limits.MAX_QUESTIONS, limits.MAX_QUESTIONS_OF_ONE_ASKER)
_FLOOR = _Line("questions", limits.MAX_QUESTIONS, limits.MAX_QUESTIONS)
_HEAVY = _Line("heavy reports", limits.MAX_HEAVY, limits.MAX_HEAVY_OF_ONE_ASKER)


class Turn:
    """One question's share of the daemon. It turns heavy by working for long, whatever it asks."""

    def __init__(self, asker: Asker, has_left: Callable[[], bool]) -> None:
        self._asker, self._has_left = asker, has_left
        self._places, self._floor = ExitStack(), ExitStack()
        self._cpu_before = time.thread_time()
        self._slice_ends = self._deadline = self._most_bytes = math.inf
        self._reading = (0.0, 0.0)  # the CPU time and the fraction at which it began
        self._fraction = math.inf

    @property
    def is_heavy(self) -> bool:
        return self._deadline < math.inf

    def take(self, answer: Callable[[], Reply]) -> Reply:
        with ExitStack() as ending:
            ending.callback(self.close)
            self._places.enter_context(_OPEN.place(self._asker.name))
            self._take_floor()
            reply = answer()
            if not isinstance(reply.content, bytes):
                reply = reply._replace(content=self._streamed(reply.content))
                ending.pop_all()
            elif len(reply.content) > limits.MAX_ANSWER_BYTES:
                raise _too_much(f"the answer is larger than {limits.MAX_ANSWER_BYTES >> 20} MiB")
            return reply

    def close(self) -> None:
        self._floor.close()
        self._places.close()

    def view(self, collected: Collected, published: Published) -> View:
        """The asker's View, which keeps to this turn."""

        def explain(job: Job) -> Explanation:
            with self._aside():
                return published.explainers[view.name].explain(job)

        view = view_for(self._asker, collected, PacedLedger(published.ledger, self._pause), explain)
        view.on_progress = self.note_progress
        return view

    def _pause(self) -> None:
        """Between two steps of work: lets others go first, or ends the question."""
        if time.monotonic() >= self._slice_ends:
            with self._aside():
                self._check()

    @contextmanager
    def _aside(self) -> Iterator[None]:
        """Leaves the floor to others, while it waits for something else."""
        self._floor.close()
        try:
            yield
        except CollectionError:  # the question goes on without that
            self._take_floor()
            raise
        self._take_floor()

    def note_progress(self, fraction: float) -> None:
        """Refuses early what could not be done in time even with the floor to itself."""
        if fraction < self._fraction:
            self._reading = time.thread_time(), fraction
        self._fraction = fraction
        worked, done = time.thread_time() - self._reading[0], fraction - self._reading[1]
        if worked > _SURE_AFTER_SECONDS and worked * (1 - fraction) > done * limits.HEAVY_SECONDS:
            raise _too_long()

    def _streamed(self, pieces: Generator[bytes, None, None]) -> Generator[bytes, None, None]:
        """Takes over the turn. The first pieces are made now, while it can still be refused."""

        def stream() -> Generator[bytes, None, None]:
            with closing(self), closing(pieces):
                first, size = [], 0
                while not self.is_heavy and (piece := next(pieces, None)) is not None:
                    first.append(piece)
                    if (size := size + len(piece)) > limits.MAX_ANSWER_BYTES // 4:
                        with self._aside():
                            self._turn_heavy()
                if not self.is_heavy:
                    self.close()
                yield b""
                for piece in chain([b"".join(first)], pieces):
                    yield piece
                    if self.is_heavy:
                        self._check()
                        self._take_floor()

        next(started := stream())
        return started

    def _check(self) -> None:
        self._mind_client()
        if not self.is_heavy and time.thread_time() - self._cpu_before > limits.LIGHT_CPU_SECONDS:
            self._turn_heavy()
        if time.monotonic() > self._deadline:
            raise _too_long()
        if self.is_heavy and _resident_bytes() > self._most_bytes:
            raise _too_much(f"the report needs over {limits.HEAVY_BYTES >> 20} MiB of memory")

    def _turn_heavy(self) -> None:
        is_first = self._places.enter_context(_HEAVY.place(self._asker.name))
        self._wait(is_first, "another heavy report", limits.HEAVY_WAIT_SECONDS)
        self._deadline = time.monotonic() + limits.HEAVY_SECONDS
        self._most_bytes = _resident_bytes() + limits.HEAVY_BYTES

    def _take_floor(self) -> None:
        began = time.monotonic()
        is_first = self._floor.enter_context(_FLOOR.place(None))
        patience = limits.HEAVY_SECONDS if self.is_heavy else limits.TURN_WAIT_SECONDS
        self._wait(is_first, "other questions", patience)
        now = time.monotonic()
        self._slice_ends = now + _SLICE_SECONDS
        if self.is_heavy:
            self._floor.close()  # it may not pause for seconds, as when it writes its JSON
            # So it gets on, however many pages are asked for.
            self._slice_ends = now + min(now - began, _LONGEST_SLICE_SECONDS)

    def _wait(self, is_first: threading.Event, ahead: str, seconds: float) -> None:
        give_up = time.monotonic() + seconds
        while not is_first.wait(_POLL_SECONDS):
            self._mind_client()
            if time.monotonic() >= give_up:
                text = f"the daemon has been busy with {ahead} for {seconds} s"
                raise _busy(text)

    def _mind_client(self) -> None:
        if self._has_left():
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, "the client has closed the connection")


def _busy(text: str) -> Refusal:
    return Refusal(HTTPStatus.TOO_MANY_REQUESTS, f"{text}; try again later", {"Retry-After": "30"})


def _too_long() -> Refusal:
    return _too_much(f"the report takes longer than {limits.HEAVY_SECONDS // 60} minutes")


def _too_much(text: str) -> Refusal:
    cure = "ask for less, or run the command on the daemon's machine"
    return Refusal(HTTPStatus.SERVICE_UNAVAILABLE, f"{text}; {cure}")


def _resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()
