"""`/me`, a job's page, and what all pages share."""

import time
from http import HTTPStatus

from hpc_collectors.errors import UnknownJob
from hpc_exporter.config.strict_yaml import not_one_of
from hpc_exporter.render.blocks import Html
from hpc_exporter.render.html import render
from hpc_exporter.render.links import job_link
from hpc_exporter.render.paging import Paging
from hpc_exporter.reports.query import parse_job_id
from hpc_exporter.view.clusters import answering_for
from hpc_exporter.view.snapshot import records
from hpc_exporter.view.view import View
from hpc_exporter.web.page import HEADERS
from hpc_exporter.web.recent_pages import kept
from hpc_exporter.web.request import Refusal, Reply, Request

_LAST_PAGE = 100_000


def page(request: Request, template: str, **variables: object) -> Reply:
    made = time.strftime("%Y-%m-%d %H:%M %Z")
    html = render("hpc_exporter.reports.pages", template, root=request.root, made=made, **variables)
    return Reply(html.encode(errors="backslashreplace"), HEADERS)


def paging(request: Request, cluster: str) -> Paging:
    """A further page is of one cluster."""
    text = request.one("page") or "1"
    if not (text.isdecimal() and len(text) < 10 and 1 <= int(text) <= _LAST_PAGE):
        expected = f"expected a number from 1 to {_LAST_PAGE}, got {text!r}"
        raise Refusal(HTTPStatus.BAD_REQUEST, f"page: {expected}")
    kept = [pair for pair in request.parameters if pair[0] not in ("page", "cluster")]
    return Paging(int(text), [*kept, ("cluster", cluster)])


@kept
def me(request: Request) -> Reply:
    from hpc_exporter.reports.pages import me

    _only(request, "user", "cluster", "page")
    views = request.views(request.one("cluster"))
    own = request.asker.name or (_someone(views) if request.published.is_demo else None)
    user = request.one("user") or own
    clusters = []
    for view in views if user else ():
        mine = me.build(view, user or "", pages := paging(request, view.name))
        clusters.append((mine, Html(request.root, view.name, pages._replace(number=1), mine.named)))
    return page(
        request,
        "me.html",
        here="My jobs" if user == own else "",
        user=user,
        is_own=user == own,
        has_more_clusters=len(views) < len(request.published.config.clusters),
        clusters=clusters,
    )


@kept
def job(request: Request, cluster: str, job_id: str) -> Reply:
    from hpc_exporter.reports.pages import job

    _only(request, "cluster", "page")
    if cluster not in (known := [each.name for each in request.published.config.clusters]):
        raise Refusal(HTTPStatus.NOT_FOUND, not_one_of("cluster", cluster, known))
    pages = paging(request, cluster)._replace(parameters=())
    shown = job.build(request.views(cluster)[0], job_id)
    html = Html(request.root, cluster, pages, shown.why)
    return page(request, "job.html", cluster=cluster, job_id=job_id, shown=shown, html=html)


def find(request: Request) -> Reply:
    """Leads to the job with that id, on whichever cluster has one."""
    _only(request, "id")
    if not (job_id := parse_job_id(request.one("id") or "")):
        raise Refusal(HTTPStatus.BAD_REQUEST, "id: is required")
    if not (found := answering_for([v for v in request.views() if _has(v, job_id)], job_id)):
        raise Refusal(HTTPStatus.NOT_FOUND, f"the daemon knows no job {job_id}")
    if found[1:]:
        return page(request, "find.html", job_id=job_id, clusters=[view.name for view in found])
    location = request.root + job_link(job_id, found[0].name)
    return Reply(b"", {"Location": location}, HTTPStatus.SEE_OTHER)


def _has(view: View, job_id: str) -> bool:
    try:
        return bool(view.job(job_id))
    except UnknownJob:
        return False


def _someone(views: list[View]) -> str | None:
    """The demo has no logins."""
    return min((job.user for job in records(views[0].now.queue)), default=None)


def _only(request: Request, *known: str) -> None:
    for given, _ in request.parameters:
        if given not in known:
            raise Refusal(HTTPStatus.BAD_REQUEST, not_one_of("parameter", given, known))
