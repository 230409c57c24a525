"""Answers one client's requests. A scrape gets bytes that are already rendered."""

import json
import logging
import math
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPException
from http.server import BaseHTTPRequestHandler
from io import BufferedReader
from itertools import chain
from socketserver import ThreadingTCPServer

from hpc_collectors.errors import CollectionError
from hpc_exporter import __version__
from hpc_exporter.metrics.exposition import CONTENT_TYPE, Body
from hpc_exporter.view.asker import Asker
from hpc_exporter.web import munge, page, who
from hpc_exporter.web.connections import Connections
from hpc_exporter.web.guard import Guard
from hpc_exporter.web.page import Page
from hpc_exporter.web.published import Published

log = logging.getLogger(__name__)

_MAX_REQUEST_BYTES = 64 << 10
_BYTES_PER_DEADLINE = 256 << 10
_TEXT = "text/plain; charset=utf-8"
_QUESTION = re.compile(r"/(api|reports|jobs|me)(/|$)")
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
        self.path = re.sub(r"^https?://[^/]*", "", self.path)
        target, published = self.path, self.server.published()
        passwords, login = protection.passwords, None
        credential = who.credential_in(self.headers, published.config.access)
        if credential is not None and _QUESTION.match(target.partition("?")[0]):
            passwords = None  # it stands in for one, with questions alone
        if passwords:
            authorization = self.headers.get("Authorization", "")
            login = passwords.login(authorization, lambda: self._client.cut_off)
        if passwords and login is None:
            self._say(HTTPStatus.UNAUTHORIZED, "A user name and password are needed.", _CHALLENGE)
        elif self.command in ("GET", "HEAD"):
            self._identify(target, login, published)
        else:
            allow = {"Allow": "GET, HEAD"}
            self._say(HTTPStatus.METHOD_NOT_ALLOWED, "Only GET and HEAD are served.", allow)

    do_HEAD = do_POST = do_PUT = do_PATCH = do_DELETE = do_OPTIONS = do_GET

    def version_string(self) -> str:
        return f"hpc-exporter/{__version__}"

    def log_message(self, format: str, *args: object) -> None:
        log.debug(f"web client %s: {format}", self.client_address[0], *args)

    def _identify(self, target: str, login: str | None, published: Published) -> None:
        try:
            asker = who.asker_of(login, self.headers, target, published.config.access)
        except munge.BadCredential as error:
            text = f"the MUNGE credential was refused: {error}"
            self._say(HTTPStatus.UNAUTHORIZED, text, {"WWW-Authenticate": munge.SCHEME})
        except CollectionError as error:
            text = f"the daemon cannot check a MUNGE credential: {error}"
            self._say(HTTPStatus.SERVICE_UNAVAILABLE, text)
        else:
            self._route(target, asker, published)

    def _route(self, target: str, asker: Asker, published: Published) -> None:
        path = target.partition("?")[0]
        if path == "/metrics" and not asker.may_scrape:
            self._say(HTTPStatus.FORBIDDEN, "This names other people, and so is for admins.")
        elif path == "/metrics":
            self._offer(published.body, {"Content-Type": CONTENT_TYPE})
        elif path == "/":
            reloads = target != "/?paused"
            self._offer(self.server.page.body(published, asker, reloads), page.HEADERS)
        elif path == "/-/healthy":
            self._say(HTTPStatus.OK, "Healthy.")
        elif path == "/-/ready" and published.ready:
            self._say(HTTPStatus.OK, "Ready.")
        elif path == "/-/ready":
            self._say(HTTPStatus.SERVICE_UNAVAILABLE, "Not every collector has been tried yet.")
        elif _QUESTION.match(path):
            self._answer(target, asker, published)
        else:
            self._say(HTTPStatus.NOT_FOUND, "Not found. Try /, /metrics, /-/healthy or /-/ready.")

    def _answer(self, target: str, asker: Asker, published: Published) -> None:
        from hpc_exporter.web import questions  # a site that asks none pays no memory for them
        from hpc_exporter.web.request import Refusal

        self._client.await_answer()
        has_left = self._client.has_left
        try:
            content, headers, status = questions.answer(target, asker, published, has_left)
        except Refusal as refusal:
            self._say(refusal.status, str(refusal), refusal.headers)
            return
        if isinstance(content, bytes):
            self._reply(status, content, headers)
        else:
            with closing(content):
                self._stream(status, content, headers)

    def _offer(self, body: Body, headers: Mapping[str, str]) -> None:
        headers = {**headers, "Vary": "Accept-Encoding"}
        if _takes_gzip(",".join(self.headers.get_all("Accept-Encoding", []))):
            self._reply(HTTPStatus.OK, body.gzipped, {**headers, "Content-Encoding": "gzip"})
        else:
            self._reply(HTTPStatus.OK, body.plain, headers)

    def _say(self, status: HTTPStatus, text: str, more: Mapping[str, str] | None = None) -> None:
        kind = _TEXT
        if self.path.startswith("/api/"):
            kind, text = "application/json", json.dumps({"error": text})
        self._reply(status, f"{text}\n".encode(), {"Content-Type": kind, **(more or {})})

    def _reply(self, status: HTTPStatus, content: bytes, headers: Mapping[str, str]) -> None:
        self._begin(status, {**headers, "Content-Length": str(len(content))})
        if self.command != "HEAD":
            self._write(content)

    def _stream(
        self, status: HTTPStatus, pieces: Iterable[bytes], headers: Mapping[str, str]
    ) -> None:
        """A fault leaves out the last, empty chunk, so that no client takes a part for all."""
        is_chunked = self.request_version == "HTTP/1.1"
        self.close_connection |= not is_chunked
        self._begin(status, {**headers, "Transfer-Encoding": "chunked"} if is_chunked else headers)
        for piece in chain(filter(None, pieces), [b""]) if self.command != "HEAD" else ():
            self._client.begin_reply()
            self._write(b"%x\r\n%b\r\n" % (len(piece), piece) if is_chunked else piece)
            self._client.await_answer()

    def _begin(self, status: HTTPStatus, headers: Mapping[str, str]) -> None:
        self._client.begin_reply()
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.send_header("Cache-Control", "no-store")
        self.send_header("X-Content-Type-Options", "nosniff")
        if self.close_connection:
            self.send_header("Connection", "close")
        self.end_headers()
        self._client.deadline = math.inf

    def _write(self, content: bytes) -> None:
        for start in range(0, len(content), _BYTES_PER_DEADLINE):
            self._client.extend_deadline()
            self.wfile.write(memoryview(content)[start : start + _BYTES_PER_DEADLINE])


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
