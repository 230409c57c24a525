"""One HTTP GET, bounded in time and size."""

import math
import re
import threading
import time
from collections.abc import Callable, Mapping
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar
from urllib.parse import urlsplit

import msgspec

from hpc_collectors import streams
from hpc_collectors.errors import CollectionError

Shape = TypeVar("Shape")

_POLL_SECONDS = 0.1


def is_base_url(url: str) -> bool:
    """One that a path and a query can be added to."""
    return bool(re.fullmatch(r"https?://(\[[\da-f:]+\]|\w)[^\s?#\[\]]*", url))


class Unreachable(CollectionError):
    """No reply came, so further questions to that host would only wait as well."""


class Reply(NamedTuple):
    host: str
    status: int
    headers: Mapping[str, str]
    body: bytes

    def document(self, shape: type[Shape]) -> Shape:
        if self.status != 200:
            raise CollectionError(f"{self.host} answered with HTTP status {self.status}")
        try:
            return msgspec.json.decode(self.body.decode("utf-8-sig"), type=shape)
        except msgspec.ValidationError as error:
            raise CollectionError(f"{self.host} sent JSON of another shape: {error}") from None
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise CollectionError(f"{self.host} sent a reply that is not JSON") from None


@dataclass(frozen=True)
class Web:
    """Honours the environment's proxies, and follows no redirect."""

    timeout: float  # for a whole request
    verify: bool | str = True  # or a CA file
    login: tuple[str, str] | None = field(default=None, repr=False)
    stopping: Callable[[], bool] = lambda: False
    token: str = field(default="", repr=False)  # in place of `login`

    def get(self, url: str) -> Reply:
        # A socket's timeout bounds neither a name look-up nor a reply that trickles in, and
        # nothing interrupts it at shutdown. So the request has a thread that can be left behind.
        host = urlsplit(url).netloc.rpartition("@")[2]
        deadline = time.monotonic() + self.timeout
        reply: Future[Reply] = Future()

        def ask() -> None:
            try:
                reply.set_result(self._request(url, host))
            except Exception as error:
                reply.set_exception(error)

        threading.Thread(target=ask, daemon=True).start()
        while not wait([reply], _POLL_SECONDS).done:
            if time.monotonic() > deadline or self.stopping():
                raise Unreachable(f"{host} timed out after {self.timeout:g} s")
        return reply.result()

    def _request(self, url: str, host: str) -> Reply:
        import requests  # large, and a site with rates of its own never needs it
        from requests.auth import HTTPBasicAuth

        from hpc_collectors.site_ca import SiteCaAdapter

        def sign(request: requests.PreparedRequest) -> requests.PreparedRequest:
            request.headers["Authorization"] = f"Bearer {self.token}"
            return request

        login = self.login and HTTPBasicAuth(*(part.encode() for part in self.login))
        session = requests.Session()
        session.mount("https://", SiteCaAdapter())
        try:
            with (
                session,
                session.get(
                    url,
                    headers={"Accept": "application/json"},
                    auth=sign if self.token else login,  # a plain header would give way to ~/.netrc
                    verify=self.verify,
                    timeout=math.ceil(self.timeout) + 1,
                    allow_redirects=False,
                    stream=True,
                ) as response,
            ):
                body = streams.whole(response.iter_content(1 << 16))
                return Reply(host, response.status_code, response.headers, body)
        except requests.exceptions.ProxyError as error:
            raise Unreachable(f"the proxy for {host} failed: {_cause(error)}") from None
        except (requests.ConnectionError, requests.Timeout) as error:
            raise Unreachable(f"cannot reach {host}: {_cause(error)}") from None
        except (OSError, ValueError) as error:
            raise CollectionError(f"the request to {host} failed: {_cause(error)}") from None


def _cause(error: BaseException) -> str:
    """The innermost error; the outer ones repeat the URL."""
    while inner := error.__cause__ or error.__context__:
        error = inner
    return str(getattr(error, "strerror", None) or error)[:200]
