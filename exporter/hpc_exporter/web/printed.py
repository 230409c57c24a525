"""`/api/v1/REPORT/printed`: all that the command would print here, for `--server` to print."""

from collections.abc import Iterator
from dataclasses import replace
from typing import get_args

from hpc_collectors.errors import CollectionError, NotApplicable
from hpc_exporter.config.strict_yaml import ConfigError
from hpc_exporter.render.printout import CONTENT_TYPE, Ending, Piece, as_line
from hpc_exporter.render.stream import gathered
from hpc_exporter.render.terminal import Look, layout_text
from hpc_exporter.reports.query import RangeQuery
from hpc_exporter.reports.report import notes_on
from hpc_exporter.view.clusters import NotFound
from hpc_exporter.web.asking import Asked, ask, one_of
from hpc_exporter.web.request import Reply, Request


def report(request: Request, name: str) -> Reply:
    """The answer is built before the reply begins, so that a refusal has its status."""
    try:
        pieces = _pieces(request, name)
    except ConfigError as error:
        pieces = iter([Piece(ending=Ending([str(error)], 2))])
    except (CollectionError, NotApplicable) as error:
        lack = f"cannot answer: {error}"
        if isinstance(error, NotFound) and error.is_unknown:
            lack = f"does not know job {error.job_id} yet"
        pieces = iter([Piece(ending=Ending([str(error)], 1, lack))])
    return Reply((as_line(piece) for piece in pieces), {"Content-Type": CONTENT_TYPE})


def _pieces(request: Request, name: str) -> Iterator[Piece]:
    asked = ask(request, name, but=["format", "look", "me", *["page"] * (name == "usage")])
    for view in asked.views:
        # Whoever gets this far without a name sees all, so the name only chooses "my own".
        if view.asker is None and not request.published.is_demo:
            view.asker = request.one("me")
    form = one_of(request, "format", ["text", *asked.report.formats, *asked.report.other_layouts])
    look = one_of(request, "look", get_args(Look))
    if request.one("page"):
        asked = asked._replace(query=replace(asked.query, for_page=True))
    report, query, documents = asked.report, asked.query, asked.documents()

    def pieces() -> Iterator[Piece]:
        if form in report.formats:
            yield from map(Piece, gathered(report.as_text(documents, query, form)))
        else:
            blocks = report.as_blocks(documents, query, form)
            yield from map(Piece, gathered(layout_text(blocks, lambda: look)))
        if name == "waste" and form == "text" and not request.published.config.mail:
            from hpc_exporter.reports.waste import without_mail

            yield from map(Piece, layout_text(without_mail(documents), lambda: look))
        if request.one("page"):
            from hpc_exporter.reports.usage.page import page

            yield Piece(page=page(documents, query, request.published.is_demo))
        yield Piece(ending=_ending(asked))

    return pieces()


def _ending(asked: Asked) -> Ending:
    lacks = asked.lacks()
    ending = Ending(*notes_on(lacks))
    for cluster, missing in lacks:
        if missing.kind == "unknown_job":
            ending.lack = "does not know every job yet"
        elif missing.kind == "unread" and isinstance(asked.query, RangeQuery):
            ending.lack = f"lacks a part of the range ({cluster}: {missing.text})"
        if ending.lack:
            break
    return ending
