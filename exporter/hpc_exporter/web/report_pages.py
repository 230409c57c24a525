"""`/reports/REPORT`: a form made of the report's query, and its layout as HTML."""

import re
from collections.abc import Iterator
from http import HTTPStatus
from typing import Any, NamedTuple
from urllib.parse import urlencode

from markupsafe import Markup

from hpc_exporter.render.blocks import Html
from hpc_exporter.render.layout import Block
from hpc_exporter.reports.catalog import REPORTS, SERVED
from hpc_exporter.reports.report import Report
from hpc_exporter.web.asking import Asked, ask, served
from hpc_exporter.web.pages import page, paging
from hpc_exporter.web.request import Refusal, Reply, Request

_INPUT_TYPES = {"DATE": "date", "N": "number"}
_ONLY_FOR_FLAGS = re.compile(
    r"(^only this \w+)?; several may be given with commas|, YYYY-MM-DD|--|`"
)


class Field(NamedTuple):
    name: str
    type: str
    value: str
    help: str
    is_required: bool


def index(request: Request) -> Reply:
    return page(request, "reports.html", here="Reports", reports=_purposes())


def report(request: Request, name: str) -> Reply:
    if not request.parameters and any(field.is_required for field in _fields(request, name)):
        return _report_page(request, name)
    paging(request, "")  # a wrong page is refused before the work
    asked = ask(request, name, but=["page"])
    parts = {each.cluster: _content(request, asked, each) for each in asked.documents()}
    notes: dict[str, list[str]] = {}
    for cluster, lack in asked.lacks():
        notes.setdefault(cluster, []).append(_in_page_words(asked.report, lack.text))
    parameters = [pair for pair in request.parameters if pair[0] != "page"]
    downloads = {
        form.upper(): Markup.escape(urlencode([*parameters, ("format", form)]))
        for form in asked.report.formats
    }
    return _report_page(request, name, parts=parts, notes=notes, downloads=downloads)


def refused(request: Request, refusal: Refusal) -> Reply:
    """A report's page keeps its form, so that the mistake can be mended."""
    name, error = request.path.removeprefix("/reports/"), str(refusal)
    if name in SERVED and request.asker.may_ask:
        reply = _report_page(request, name, error=error)
    else:
        title = "No such page or job" if refusal.status == HTTPStatus.NOT_FOUND else None
        variables = {"title": title or refusal.status.phrase, "is_open": request.asker.may_ask}
        reply = page(request, "refused.html", error=error, **variables)
    return Reply(reply.content, {**reply.headers, **refusal.headers}, refusal.status)


def _report_page(request: Request, name: str, **answer: object) -> Reply:
    return page(
        request,
        "report.html",
        here="Reports",
        name=name,
        reports=_purposes(),
        fields=list(_fields(request, name)),
        clusters=[cluster.name for cluster in request.published.config.clusters],
        chosen=dict(request.parameters).get("cluster"),
        **({"error": "", "parts": {}, "notes": {}, "downloads": {}} | answer),
    )


def _purposes() -> dict[str, str]:
    """Without what only the command can do."""
    return {name: REPORTS[name].partition("; can ")[0] for name in SERVED}


def _fields(request: Request, name: str) -> Iterator[Field]:
    for field, default, option in served(name).query.options():
        spelt = option.parameter(field)
        value = ",".join(text for given, text in request.parameters if given in (spelt, field))
        kind = "checkbox" if default is False else _INPUT_TYPES.get(option.metavar, "text")
        text = _ONLY_FOR_FLAGS.sub("", option.help).replace("with -s", "with a start")
        yield Field(spelt, kind, value, text, option.is_positional and default != ())


def _content(request: Request, asked: Asked, document: Any) -> Markup:
    def worded(block: Block) -> Block:
        return _in_page_words(asked.report, block) if type(block) is str else block

    root = None if getattr(asked.query, "anonymous", False) else request.root  # names are made up
    html = Html(root, document.cluster, paging(request, document.cluster), document)
    return html.of(map(worded, asked.report.layout(document, asked.query)))


def _in_page_words(report: Report[Any, Any], text: str) -> str:
    """Names the form's fields where the command names its flags."""
    if " --" not in f" {text}" or text.startswith("    "):  # the latter is a line to copy
        return text
    names = "|".join(option.parameter(field) for field, _, option in report.query.options())
    return re.sub(rf"(?<!\S)--({names})(?: N)?(?![\w=-])", r"“\1”", text)
