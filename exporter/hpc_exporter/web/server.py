"""Listens, and gives each client a thread."""

import errno
import logging
import socket
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from hpc_collectors.errors import CollectionError
from hpc_exporter.config.values import Address
from hpc_exporter.web.connections import Connections
from hpc_exporter.web.guard import Guard
from hpc_exporter.web.page import Page
from hpc_exporter.web.published import Published
from hpc_exporter.web.routes import Handler, Site

log = logging.getLogger(__name__)

_OUT_OF_FILES_PAUSE_SECONDS = 0.1


# Not http.server's class, which asks DNS for the machine's name before it listens.
class WebServer(Site):
    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = 512

    def __init__(
        self, address: Address, published: Callable[[], Published], web_config_file: Path | None
    ) -> None:
        self.published = published
        self.page = Page()
        self.connections = Connections()
        self.guard = Guard(web_config_file)
        try:
            self.address_family, place = _resolve(address)
            super().__init__(place, Handler)
        except OSError as error:
            raise CollectionError(f"cannot listen on {address}: {error.strerror}") from None
        except UnicodeError:
            raise CollectionError(f"cannot listen on {address}: not a valid host name") from None
        scheme = "https" if self.guard.protection.tls else "http"
        host = address.rpartition(":")[0] or "localhost"
        self.url = f"{scheme}://{host}:{self.server_address[1]}"

    def server_bind(self) -> None:
        if self.address_family == socket.AF_INET6:  # `::` takes IPv4 too, whatever sysctl says
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, False)
        super().server_bind()

    def serve_forever(self, poll_interval: float = 0.5) -> None:
        stopped = threading.Event()
        if self.guard.file:  # in a thread of its own, since the file may be on a dead mount
            threading.Thread(target=self.guard.follow, args=[stopped], daemon=True).start()
        try:
            super().serve_forever(poll_interval)
        finally:
            stopped.set()

    def get_request(self) -> tuple[socket.socket, Any]:
        try:
            sock, client = self.socket.accept()
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE):  # the client stays queued: don't spin
                time.sleep(_OUT_OF_FILES_PAUSE_SECONDS)
            raise
        if tls := self.guard.protection.tls:
            sock = tls.wrap(sock)
        self.connections.admit(sock)
        return sock, client

    def shutdown_request(self, request: Any) -> None:
        self.connections.remove(request)
        super().shutdown_request(request)

    def service_actions(self) -> None:
        self.connections.cut_overdue()

    def handle_error(self, request: Any, client_address: Any) -> None:
        error = sys.exc_info()[1]
        if isinstance(error, OSError):  # it left, was cut off, or failed the handshake
            log.debug("web client %s: %s", client_address[0], error)
        else:
            log.debug("a request failed", exc_info=True)
            log.error("internal error in a request, traced at --log.level debug: %r", error)


def _resolve(address: Address) -> tuple[socket.AddressFamily, Any]:
    if not address.host:
        family = socket.AF_INET6 if socket.has_dualstack_ipv6() else socket.AF_INET
        return family, ("", address.port)
    found = socket.getaddrinfo(address.host, address.port, type=socket.SOCK_STREAM)
    # Of a name's addresses, IPv4 is the one that every client tries.
    family, _, _, _, place = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    return family, place
