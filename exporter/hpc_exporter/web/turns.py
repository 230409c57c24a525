"""Shares one core among password checks, so that a crowd of guessers cannot delay a newcomer."""

import threading
import time
from collections.abc import Callable

_POLL_SECONDS = 0.05  # nothing wakes a client that was cut off
_BETWEEN_REFUSALS_SECONDS = 0.05  # time enough for a guesser to come back


class Turns:
    """Runs one check at a time, and that of the latest client first.

    Clients that failed are let go one by one, and only while nobody needs a check. So guessers
    do their waiting after their turn, where they are in nobody's way.
    """

    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._clients: list[object] = []  # by arrival, the one being checked included
        self._checking: object = None
        self._failed: list[object] = []
        self._next_refusal = 0.0

    def __len__(self) -> int:
        return len(self._clients)

    def passes(self, check: Callable[[], bool], cut_off: Callable[[], bool]) -> bool:
        client = object()
        with self._changed:
            self._clients.append(client)
        try:
            if self._wait(lambda: self._take_turn(client), cut_off) and check():
                return True
        finally:
            self._leave(client)
        self._hold_back(client, cut_off)
        return False

    def _take_turn(self, client: object) -> bool:
        if self._checking is None and self._clients[-1] is client:
            self._checking = client
        return self._checking is client

    def _leave(self, client: object) -> None:
        with self._changed:
            self._clients.remove(client)
            if self._checking is client:
                self._checking = None
            self._changed.notify_all()

    def _hold_back(self, client: object, cut_off: Callable[[], bool]) -> None:
        def may_go() -> bool:
            is_next = not self._clients and self._failed[0] is client
            return is_next and time.monotonic() >= self._next_refusal

        with self._changed:
            self._failed.append(client)
            self._wait(may_go, cut_off)
            self._failed.remove(client)
            self._next_refusal = time.monotonic() + _BETWEEN_REFUSALS_SECONDS

    def _wait(self, until: Callable[[], bool], cut_off: Callable[[], bool]) -> bool:
        with self._changed:
            while not cut_off():
                if self._changed.wait_for(until, _POLL_SECONDS):
                    return True
            return False
