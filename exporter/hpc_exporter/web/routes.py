"""Answers one client's requests, from bytes that are already rendered."""

import logging
import re
from collections.abc import Callable, Mapping
from http import HTTPStatus
from http.client import HTTPException
from http.server import BaseHTTPRequestHandler
from io import BufferedReader
from socketserver import ThreadingTCPServer

from hpc_exporter import __version__
from hpc_exporter.metrics.exposition import CONTENT_TYPE, Body
from hpc_exporter.web import page
from hpc_exporter.web.connections import Connections
from hpc_exporter.web.guard import Guard
from hpc_exporter.web.page import Page
from hpc_exporter.web.published import Published

log = logging.getLogger(__name__)

_MAX_REQUEST_BYTES = 64 << 10
_BYTES_PER_DEADLINE = 256 << 10
_TEXT = "text/plain; charset=utf-8"
_CHALLENGE = {"WWW-Authenticate": 'Basic realm="hpc-exporter", charset="UTF-8"'}


class Site(ThreadingTCPServer):
    """What a request needs of the server."""

    published: Callable[[], Published]
    page: Page
    connections: Connections
    guard: Guard


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    error_content_type = _TEXT
    error_message_format = "%(code)d %(explain)s\n"
    rbufsize = 0  # _RequestReader buffers
    server: Site

    def handle(self) -> None:
        self._client = self.server.connections[self.request]
        self.rfile = self._reader = _RequestReader(self.rfile)
        if tls := self.server.guard.protection.tls:
            tls.shake_hands(self.request)
        self._tls = tls
        super().handle()

    def handle_one_request(self) -> None:
        self._reader.taken = 0
        super().handle_one_request()
        self._client.await_request()

    def do_GET(self) -> None:
        protection = self.server.guard.protection
        has_body = "Transfer-Encoding" in self.headers or "Content-Length" in self.headers
        # An unread body would pass for the next request; new TLS settings need a new handshake.
        if has_body or protection.tls is not self._tls:
            self.close_connection = True
        if protection.passwords and not protection.passwords.accept(
            self.headers.get("Authorization", ""), lambda: self._client.cut_off
        ):
            self._say(HTTPStatus.UNAUTHORIZED, "A user name and password are needed.", _CHALLENGE)
        elif self.command in ("GET", "HEAD"):
            self._route(re.sub(r"^https?://[^/]*", "", self.path).partition("?")[0])
        else:
            allow = {"Allow": "GET, HEAD"}
            self._say(HTTPStatus.METHOD_NOT_ALLOWED, "Only GET and HEAD are served.", allow)

    do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = do_GET

    def version_string(self) -> str:
        return f"hpc-exporter/{__version__}"

    def log_message(self, format: str, *args: object) -> None:
        log.debug(f"web client %s: {format}", self.client_address[0], *args)

    def _route(self, path: str) -> None:
        published = self.server.published()
        if path == "/metrics":
            self._offer(published.body, {"Content-Type": CONTENT_TYPE})
        elif path == "/":
            self._offer(self.server.page.body(published), page.HEADERS)
        elif path == "/-/healthy":
            self._say(HTTPStatus.OK, "Healthy.")
        elif path == "/-/ready" and published.ready:
            self._say(HTTPStatus.OK, "Ready.")
        elif path == "/-/ready":
            self._say(HTTPStatus.SERVICE_UNAVAILABLE, "Not every collector has been tried yet.")
        else:
            self._say(HTTPStatus.NOT_FOUND, "Not found. Try /, /metrics, /-/healthy or /-/ready.")

    def _offer(self, body: Body, headers: Mapping[str, str]) -> None:
        headers = {**headers, "Vary": "Accept-Encoding"}
        if _takes_gzip(",".join(self.headers.get_all("Accept-Encoding", []))):
            self._reply(HTTPStatus.OK, body.gzipped, {**headers, "Content-Encoding": "gzip"})
        else:
            self._reply(HTTPStatus.OK, body.plain, headers)

    def _say(self, status: HTTPStatus, text: str, more: Mapping[str, str] | None = None) -> None:
        self._reply(status, f"{text}\n".encode(), {"Content-Type": _TEXT, **(more or {})})

    def _reply(self, status: HTTPStatus, content: bytes, headers: Mapping[str, str]) -> None:
        self._client.begin_reply()
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(content)))
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        if self.command != "HEAD":
            for start in range(0, len(content), _BYTES_PER_DEADLINE):
                self.wfile.write(memoryview(content)[start : start + _BYTES_PER_DEADLINE])
                self._client.extend_deadline()


class _RequestReader(BufferedReader):
    """http.server alone would hold 6 MB of headers for each client."""

    taken = 0

    def readline(self, size: int | None = -1, /) -> bytes:
        line = super().readline(size)
        in_headers, self.taken = self.taken > 0, self.taken + len(line)
        if in_headers and self.taken > _MAX_REQUEST_BYTES:  # http.server answers this with 431
            raise HTTPException(f"The request is larger than {_MAX_REQUEST_BYTES >> 10} KiB.")
        return line


def _takes_gzip(accept_encoding: str) -> bool:
    offers = (offer.partition(";") for offer in "".join(accept_encoding.lower().split()).split(","))
    wanted = {name: not re.fullmatch(r"q=0(\.0*)?", weight) for name, _, weight in offers}
    return wanted.get("gzip", wanted.get("*", False))
