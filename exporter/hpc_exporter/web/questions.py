"""The routes that answer questions: the API and the pages. Every one of them is reached here."""

import re
from collections.abc import Callable
from functools import partial
from http import HTTPStatus
from pkgutil import resolve_name
from urllib.parse import parse_qsl, unquote

from hpc_collectors.errors import CollectionError, NotApplicable, UnknownJob
from hpc_exporter.config.strict_yaml import ConfigError
from hpc_exporter.view.asker import Asker
from hpc_exporter.view.clusters import NotFound
from hpc_exporter.web import who
from hpc_exporter.web.floor import Turn
from hpc_exporter.web.published import Published
from hpc_exporter.web.request import Refusal, Reply, Request

# Each function takes the request and the path's named parts, and is imported when first asked.
ROUTES = {
    r"/api/v1/openapi\.json": "hpc_exporter.web.openapi:description",
    r"/api/v1/(?P<name>[^/]+)/printed": "hpc_exporter.web.printed:report",
    r"/api/v1/(?P<name>[^/]+)": "hpc_exporter.web.api:report",
    r"/me": "hpc_exporter.web.pages:me",
    r"/jobs/?": "hpc_exporter.web.pages:find",
    r"/jobs/(?P<cluster>[^/]+)/(?P<job_id>[^/]+)": "hpc_exporter.web.pages:job",
    r"/reports/?": "hpc_exporter.web.report_pages:index",
    r"/reports/(?P<name>[^/]+)": "hpc_exporter.web.report_pages:report",
}
_FLAG = re.compile(r"(?<!\S)--(?=start|end|queue|cluster|user)")  # a URL names them without dashes


def answer(target: str, asker: Asker, published: Published, has_left: Callable[[], bool]) -> Reply:
    """Raises the API's refusals, which are worded as the server's own; others become a page."""
    path, _, query = target.partition("?")
    turn = Turn(asker, has_left)
    request = Request(path, parse_qsl(query), asker, published, turn.view)
    try:
        if not asker.may_ask:
            raise Refusal(HTTPStatus.FORBIDDEN, who.how_to_be_known(published.config.access))
        return _routed(request, turn)
    except Refusal as refusal:
        if path.startswith("/api/"):
            raise
        page: Reply = resolve_name("hpc_exporter.web.report_pages:refused")(request, refusal)
        return page


def _routed(request: Request, turn: Turn) -> Reply:
    for pattern, function in ROUTES.items():
        if found := re.fullmatch(pattern, request.path):
            parts = {name: unquote(part) for name, part in found.groupdict().items()}
            try:
                return turn.take(partial(resolve_name(function), request, **parts))
            except (ConfigError, CollectionError, NotApplicable) as error:
                raise Refusal(_status(error), _FLAG.sub("", str(error))) from error
    raise Refusal(HTTPStatus.NOT_FOUND, f"there is nothing at {request.path}")


def _status(error: Exception) -> HTTPStatus:
    if isinstance(error, ConfigError):
        return HTTPStatus.BAD_REQUEST
    is_unknown = error.is_unknown if isinstance(error, NotFound) else isinstance(error, UnknownJob)
    return HTTPStatus.NOT_FOUND if is_unknown else HTTPStatus.SERVICE_UNAVAILABLE
