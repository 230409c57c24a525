"""Bounds how many clients hold a thread, and for how long."""

import math
import select
import socket
import threading
import time
from contextlib import suppress

from hpc_exporter import limits

# How long a client is safe from eviction, so that in a crowd newcomers don't push each other out.
_TO_ASK_SECONDS = 0.25
_TO_READ_SECONDS = 1


class Connection:
    def __init__(self, sock: socket.socket) -> None:
        self.cut_off = False
        self._socket = sock
        self.await_request()

    def await_request(self) -> None:
        """One deadline covers the handshake and the whole request, however it trickles in."""
        self.safe_until = time.monotonic() + _TO_ASK_SECONDS
        self.extend_deadline()

    def begin_reply(self) -> None:
        self.safe_until = time.monotonic() + _TO_READ_SECONDS
        self.extend_deadline()

    def await_answer(self) -> None:
        """It is the client who waits now."""
        self.safe_until = self.deadline = math.inf

    def has_left(self) -> bool:
        poller = select.poll()
        poller.register(self._socket, select.POLLRDHUP)
        return self.cut_off or bool(poller.poll(0))

    def extend_deadline(self) -> None:
        self.deadline = time.monotonic() + limits.REQUEST_SECONDS

    def cut(self) -> None:
        """Wakes the connection's thread, which then closes it."""
        self.cut_off = True
        with suppress(OSError):
            # SSLSocket's own shutdown would make a write that is under way go on in clear.
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)


class Connections:
    def __init__(self) -> None:
        self._open: dict[socket.socket, Connection] = {}
        self._changed = threading.Condition()

    def __getitem__(self, sock: socket.socket) -> Connection:
        return self._open[sock]

    def admit(self, sock: socket.socket) -> None:
        """At the limit, takes the place of the client that has kept us waiting longest."""
        with self._changed:
            give_up = time.monotonic() + _TO_ASK_SECONDS
            while not self._has_room():
                staying = (c for c in self._open.values() if not c.cut_off)
                oldest = min(staying, key=lambda c: c.safe_until, default=None)
                wait = min(oldest.safe_until, give_up) - time.monotonic() if oldest else None
                if oldest and wait is not None and wait <= 0:
                    oldest.cut()
                    wait = _TO_ASK_SECONDS
                self._changed.wait_for(self._has_room, wait)
            self._open[sock] = Connection(sock)

    def remove(self, sock: socket.socket) -> None:
        """Before it is closed, so that no cut can hit another user of its file descriptor."""
        with self._changed:
            self._open.pop(sock, None)
            self._changed.notify()

    def cut_overdue(self) -> None:
        with self._changed:
            now = time.monotonic()
            for connection in self._open.values():
                if connection.deadline <= now:
                    connection.cut()

    def _has_room(self) -> bool:
        return len(self._open) < limits.MAX_CONNECTIONS
