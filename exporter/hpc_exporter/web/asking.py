"""Turns a request into a report's query, as `cli/report.py` does with a command line."""

from collections.abc import Collection, Iterator, Sequence
from http import HTTPStatus
from importlib import import_module
from itertools import chain, islice
from typing import Any, NamedTuple, TypeVar

from hpc_exporter import limits
from hpc_exporter.config.strict_yaml import not_one_of
from hpc_exporter.reports.catalog import SERVED
from hpc_exporter.reports.report import Report, lacks_of
from hpc_exporter.view.missing import Missing
from hpc_exporter.view.view import View
from hpc_exporter.web.request import Refusal, Request

Choice = TypeVar("Choice", bound=str)

_SWITCH = {"true": True, "1": True, "on": True, "false": False, "0": False}


class Asked(NamedTuple):
    report: Report[Any, Any]
    query: Any
    views: list[View]

    def documents(self) -> list[Any]:
        return self.report.documents(self.views, self.query)

    def lacks(self) -> list[tuple[str, Missing]]:
        return lacks_of(self.views, self.query, self.report.missing)


def served(name: str) -> Report[Any, Any]:
    if name not in SERVED:
        raise Refusal(HTTPStatus.NOT_FOUND, not_one_of("report", name, SERVED))
    report: Report[Any, Any] = import_module(f"hpc_exporter.reports.{name}").REPORT
    return report


def ask(request: Request, name: str, but: Collection[str] = ()) -> Asked:
    """`but` are the route's own parameters; any other that the query lacks is refused."""
    report = served(name)
    known = {field: option.parameter(field) for field, _, option in report.query.options()}
    request = request._replace(parameters=[(known.get(n, n), v) for n, v in request.parameters])
    for given, _ in request.parameters:
        if given not in (allowed := {*known.values(), "cluster", *but}):
            raise Refusal(HTTPStatus.BAD_REQUEST, not_one_of("parameter", given, allowed))
    query = report.query(**dict(_values(request, report)))
    return Asked(report, query, request.views(request.one("cluster")))


def one_of(request: Request, name: str, choices: Sequence[Choice]) -> Choice:
    """A parameter of the route's own. The first choice is the default."""
    given = request.one(name) or choices[0]
    for choice in choices:
        if choice == given:
            return choice
    raise Refusal(HTTPStatus.BAD_REQUEST, f"{name}: {not_one_of('value', given, choices)}")


def _values(request: Request, report: Report[Any, Any]) -> Iterator[tuple[str, object]]:
    for field, default, option in report.query.options():
        name = option.parameter(field)
        try:
            if default == ():
                each = (option.parse(text) for given, text in request.parameters if given == name)
                yield field, _few(each if option.is_positional else chain.from_iterable(each))
            elif (text := request.one(name)) is not None:
                yield field, _switch(text) if default is False else option.parse(text)
            elif option.is_positional:
                raise ValueError("is required")
        except ValueError as error:
            raise Refusal(HTTPStatus.BAD_REQUEST, f"{name}: {error}") from None


def _few(names: Iterator[str]) -> tuple[str, ...]:
    first = tuple(islice(names, limits.MAX_NAMES))
    if next(names, None) is not None:
        raise ValueError(f"more than {limits.MAX_NAMES:,} names")
    return first


def _switch(text: str) -> bool:
    if text.lower() not in _SWITCH:
        raise ValueError(f"expected true or false, got {text!r}")
    return _SWITCH[text.lower()]
