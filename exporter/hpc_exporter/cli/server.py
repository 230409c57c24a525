"""A daemon, as `--server` reaches it: directly, whatever proxy the environment names."""

import base64
import json
import logging
import ssl
from collections.abc import Iterator
from contextlib import closing
from http import HTTPStatus
from http.client import HTTPConnection, HTTPException, HTTPResponse, HTTPSConnection
from urllib.parse import quote, unquote, urlsplit

from hpc_collectors.errors import CollectionError
from hpc_collectors.http_client import is_base_url
from hpc_exporter import limits
from hpc_exporter.config.strict_yaml import ConfigError
from hpc_exporter.render.printout import CONTENT_TYPE, Piece, from_line
from hpc_exporter.web import munge

log = logging.getLogger(__name__)

_TO_REACH_SECONDS = 5
_LONGEST_SILENCE_SECONDS = limits.HEAVY_WAIT_SECONDS + limits.HEAVY_SECONDS + 60
_MOST_BYTES_OF_A_REFUSAL = 4096


class NoAnswer(Exception):
    """Says why, going on from "the daemon"."""


class Server:
    def __init__(self, url: str) -> None:
        try:
            self._url = parts = urlsplit(url)
            self._port = parts.port
            is_right = is_base_url(url) and parts.hostname
        except ValueError:
            is_right = False
        if not is_right:  # not quoted, since it may hold a password
            raise ConfigError(
                "--server, or HPC_EXPORTER_SERVER: expected a URL such as http://head1:10342"
            )
        self._prefix = quote(parts.path.rstrip("/"), safe="/%~")
        self._unproven = ""
        self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{self._prefix}"

    def ask(self, target: str) -> Iterator[Piece]:
        """Raises CollectionError where too many ask: such a crowd must not go to the scheduler."""
        log.debug("asking %s%s", self.name, target)
        with closing(self._connection()) as connection:
            try:
                # An answer may take minutes, so a daemon that hangs must show before that.
                connection.request("GET", f"{self._prefix}/-/healthy")
                connection.getresponse().read()
                if not connection.sock:
                    connection.connect()
            except (OSError, HTTPException, ValueError) as error:
                raise NoAnswer(f"cannot be reached: {_cause(error)}") from None
            try:
                connection.sock.settimeout(_LONGEST_SILENCE_SECONDS)
                connection.request("GET", self._prefix + target, headers=self._proof(target))
                with connection.getresponse() as reply:
                    self._check(reply)
                    yield from map(from_line, reply)
            except (OSError, HTTPException, ValueError) as error:
                raise NoAnswer(f"gave no whole answer: {_cause(error)}") from None

    def _connection(self) -> HTTPConnection:
        host = self._url.hostname or ""
        if self._url.scheme == "http":
            return HTTPConnection(host, self._port or 80, timeout=_TO_REACH_SECONDS)
        context = ssl.create_default_context()
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT  # which refuses many a site's own CA
        return HTTPSConnection(host, self._port or 443, timeout=_TO_REACH_SECONDS, context=context)

    def _proof(self, target: str) -> dict[str, str]:
        if self._url.password is not None:
            login = unquote(f"{self._url.username}:{self._url.password}")
            return {"Authorization": f"Basic {base64.b64encode(login.encode()).decode()}"}
        try:
            return munge.headers_for(target)
        except CollectionError as error:  # the daemon may be open to all
            self._unproven = f" (there is no MUNGE credential: {error})"
            return {}

    def _check(self, reply: HTTPResponse) -> None:
        if reply.status == HTTPStatus.OK and reply.getheader("Content-Type") == CONTENT_TYPE:
            return
        try:
            why = json.loads(reply.read(_MOST_BYTES_OF_A_REFUSAL))["error"]
        except (ValueError, LookupError, TypeError):  # not the daemon's words, but a proxy's
            why = reply.reason
        if reply.status == HTTPStatus.TOO_MANY_REQUESTS:
            busy = f"the daemon at {self.name} answered 429: {why}"
            raise CollectionError(f"{busy}; try again later, or ask the scheduler with --server ''")
        if reply.status == HTTPStatus.OK:
            raise NoAnswer("is no hpc-exporter")
        hint = self._unproven if reply.status in (401, 403) else ""
        raise NoAnswer(f"answered {reply.status}: {why}{hint}")


def _cause(error: Exception) -> str:
    return str(getattr(error, "verify_message", None) or getattr(error, "strerror", None) or error)
