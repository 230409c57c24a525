"""What a route of the API or of the pages is given, and what it gives back."""

from collections.abc import Callable, Generator, Mapping, Sequence
from http import HTTPStatus
from typing import NamedTuple

from hpc_exporter.collection.collected import Collected
from hpc_exporter.config.strict_yaml import not_one_of
from hpc_exporter.view.asker import Asker
from hpc_exporter.view.view import View
from hpc_exporter.web.published import Published


class Reply(NamedTuple):
    content: bytes | Generator[bytes, None, None]  # a generator is closed when the client leaves
    headers: Mapping[str, str]
    status: HTTPStatus = HTTPStatus.OK


class Refusal(Exception):
    """Ends a request with a status, and a sentence that says why."""

    def __init__(
        self, status: HTTPStatus, text: str, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(text)
        self.status, self.headers = status, headers or {}


class Request(NamedTuple):
    path: str  # as it was sent, with its escapes
    parameters: Sequence[tuple[str, str]]  # but for blank ones, which a form sends too
    asker: Asker
    published: Published
    view_of: Callable[[Collected, Published], View]  # the asker's, within the question's turn

    @property
    def root(self) -> str:
        """The way from this path to `/`, for links that work under a proxy's prefix too."""
        return "../" * (self.path.count("/") - 1) or "./"

    def one(self, name: str) -> str | None:
        """A parameter that takes one value."""
        values = [value for given, value in self.parameters if given == name]
        if values[1:]:
            raise Refusal(HTTPStatus.BAD_REQUEST, f"{name}: given more than once")
        return values[0] if values else None

    def views(self, cluster: str | None = None) -> list[View]:
        """Of every cluster, or of the one that is named."""
        known = [each.name for each in self.published.config.clusters]
        if cluster is not None and cluster not in known:
            raise Refusal(
                HTTPStatus.BAD_REQUEST, f"cluster: {not_one_of('cluster', cluster, known)}"
            )
        shown = {snapshot.cluster.name: snapshot for snapshot in self.published.snapshots}
        wanted = [cluster] if cluster else known
        if not self.published.ready or not all(name in shown for name in wanted):
            text = "the daemon has just started, and has not yet tried every collector"
            raise Refusal(HTTPStatus.SERVICE_UNAVAILABLE, text, {"Retry-After": "5"})
        return [self.view_of(shown[name], self.published) for name in wanted]
