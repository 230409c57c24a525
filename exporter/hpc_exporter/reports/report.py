"""How a report is declared: a function from a View and a query to a document, and its layout."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain
from typing import Any, Generic, Literal, TypeVar

from msgspec import Struct

from hpc_exporter.render.data import csv_lines, indented_json, keys
from hpc_exporter.render.layout import Block
from hpc_exporter.render.stream import Stream, csv_text, json_text
from hpc_exporter.reports.query import Query
from hpc_exporter.view.clusters import ask_each
from hpc_exporter.view.missing import Missing
from hpc_exporter.view.view import View

Row = Struct | Mapping[str, Any]


class Document(Struct, kw_only=True):
    """The answer for one cluster. Its fields are the JSON keys; `Report` fills in these two."""

    cluster: str = ""
    missing: list[Missing] = []


Q = TypeVar("Q", bound=Query)
D = TypeVar("D", bound=Document)


def missing_in(view: View, query: Query) -> list[Missing]:
    return view.missing(query.selection)


def lacks_of(
    views: Sequence[View], query: Q, of: Callable[[View, Q], list[Missing]]
) -> list[tuple[str, Missing]]:
    """With each one's cluster, also of those that gave no document."""
    return [(view.name, missing) for view in views for missing in of(view, query)]


def notes_on(lacks: Sequence[tuple[str, Missing]]) -> tuple[list[str], int]:
    """A command's lines on stderr for what each cluster lacks, and its exit code."""
    notes = [f"{cluster}: {missing.text}" for cluster, missing in lacks]
    return notes, int(any(missing.is_failure for _, missing in lacks))


@dataclass(frozen=True)
class Report(Generic[Q, D]):
    query: type[Q]
    build: Callable[[View, Q], D]  # prints nothing, writes nothing and never sleeps
    layout: Callable[[D, Q], Iterable[Block]]
    # The CSV's columns after `cluster`, and its rows. Without columns there is no CSV.
    columns: Sequence[str] | Callable[[Q], Sequence[str]] = ()
    rows: Callable[[D], Iterable[Row]] = lambda document: keys(document)["rows"]
    # What the JSON is: the list of the documents, that of all their `rows`, or the one document.
    json: Literal["documents", "rows", "document"] = "documents"
    # Which clusters answer; it may refuse a query that fits none of them.
    choose: Callable[[Sequence[View], Q], Sequence[View]] = lambda views, query: views
    # Further switches that print text, each with its help.
    other_layouts: Mapping[str, tuple[str, Callable[[D, Q], Iterable[Block]]]] = field(
        default_factory=dict
    )
    for_owners: bool = False  # it is for anyone, and so does without the daemon's sudo
    # In place of `rows`, where they are too many to hold. Each begins with its `cluster`.
    stream: Callable[[D], Stream[Any]] | None = None
    missing: Callable[[View, Q], list[Missing]] = missing_in

    def document(self, view: View, query: Q) -> D:
        document = self.build(view, query)
        document.cluster = view.name
        if self.stream:  # what it lacks is known only after its last row
            self.stream(document).at_end = lambda: document.missing.extend(
                self.missing(view, query)
            )
        else:
            document.missing = self.missing(view, query)
        return document

    def documents(self, views: Sequence[View], query: Q) -> list[D]:
        chosen = self.choose(views, query)
        if len(chosen) == 1:  # in this thread, so that Ctrl-C unwinds it
            return [self.document(chosen[0], query)]
        answers = ask_each(chosen, lambda view: self.document(view, query))
        return [answer.result() for answer in answers]

    def as_blocks(self, documents: Sequence[D], query: Q, form: str) -> Iterator[Block]:
        """`form` is `text`, or one of the `other_layouts`."""
        layout = self.layout if form == "text" else self.other_layouts[form][1]
        return chain.from_iterable(layout(document, query) for document in documents)

    def as_json(self, documents: Sequence[D]) -> object:
        if self.json == "rows":
            return [
                {"cluster": document.cluster, **keys(row), "missing": document.missing}
                for document in documents
                for row in keys(document)["rows"]
            ]
        whole = [{"cluster": document.cluster, **keys(document)} for document in documents]
        return whole[0] if self.json == "document" else whole

    @property
    def formats(self) -> tuple[str, ...]:
        return ("json", "csv") if self.columns else ("json",)

    def as_text(self, documents: Sequence[D], query: Q, form: str) -> Iterable[str]:
        """In one of its `formats`, piece by piece."""
        if not self.stream and form == "json":
            return indented_json(self.as_json(documents))
        if not self.stream:
            return csv_lines(*self.as_csv(documents, query))
        if form == "json":
            return json_text({"cluster": each.cluster, **keys(each)} for each in documents)
        streams = list(map(self.stream, documents))
        return csv_text(streams[0].kind, chain.from_iterable(streams))

    def as_csv(
        self, documents: Sequence[D], query: Q
    ) -> tuple[Sequence[str], Iterator[Mapping[str, Any]]]:
        columns = self.columns(query) if callable(self.columns) else self.columns
        rows = ({"cluster": d.cluster, **keys(row)} for d in documents for row in self.rows(d))
        return ("cluster", *columns), rows
