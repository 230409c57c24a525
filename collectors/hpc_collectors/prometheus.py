"""Asks a site's Prometheus for the values of a query over a stretch of time."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from urllib.parse import urlencode

import msgspec

from hpc_collectors.errors import CollectionError
from hpc_collectors.http_client import Web


class Series(msgspec.Struct):
    labels: Mapping[str, str] = msgspec.field(name="metric")
    values: list[tuple[float, str]]  # a time, and a number as text, which may be NaN


class RangeQueries(ABC):
    @abstractmethod
    def query_range(self, query: str, start: int, end: int, step: int) -> list[Series]:
        """The query's values at `start`, and every `step` seconds from then to `end`."""


class _Data(msgspec.Struct):
    result: list[Series]


class _Answer(msgspec.Struct):
    data: _Data


class _Refusal(msgspec.Struct):
    error: str


class Prometheus(RangeQueries):
    def __init__(self, url: str, web: Web) -> None:
        self._url = f"{url.rstrip('/')}/api/v1/query_range"
        self._web = web

    def query_range(self, query: str, start: int, end: int, step: int) -> list[Series]:
        parameters = {"query": query, "start": start, "end": end, "step": step}
        parameters["timeout"] = math.ceil(self._web.timeout)  # so that it gives up when we do
        reply = self._web.get(f"{self._url}?{urlencode(parameters)}")
        if reply.status in (401, 403):
            raise CollectionError(
                f"{reply.host} refuses access with HTTP status {reply.status};"
                " see `username` and `password_file`, or `token_file`"
            )
        if reply.status in (400, 422, 503) and reply.body.startswith(b"{"):
            refusal = reply._replace(status=200).document(_Refusal)
            raise CollectionError(f"{reply.host} refuses the query: {refusal.error[:200]!r}")
        return reply.document(_Answer).data.result
