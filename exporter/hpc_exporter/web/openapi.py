"""`/api/v1/openapi.json`, made from the reports' queries and documents."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from datetime import date
from functools import cache
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

from hpc_exporter import __version__
from hpc_exporter.reports.catalog import REPORTS, SERVED
from hpc_exporter.reports.report import Report
from hpc_exporter.web.asking import served
from hpc_exporter.web.request import Reply, Request

Schema = dict[str, Any]

_PLAIN = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}
_REFUSALS = {
    "400": "a parameter is wrong",
    "401": "the password or the credential is wrong",
    "403": "nobody known asks, or the config has no `access`",
    "404": "no such job, or none that the asker may see",
    "429": "too many questions wait; try again later",
    "503": "the daemon has just started, or the question is past its limits",
}
_SCHEMES = {
    "password": {"type": "http", "scheme": "basic", "description": "a login of --web.config.file"},
    "munge": {"type": "http", "scheme": "MUNGE", "description": "made for this very request"},
}


def description(request: Request) -> Reply:
    return Reply(_description(), {"Content-Type": "application/json"})


@cache
def _description() -> bytes:
    refusal = {"application/json": {"schema": _object({"error": _schema(str)})}}
    whole = {
        "openapi": "3.1.0",
        "info": {"title": "hpc-exporter", "version": __version__},
        "servers": [{"url": "../.."}],  # relative, for a proxy's prefix
        "security": [{}, *({name: []} for name in _SCHEMES)],
        "paths": {f"/api/v1/{name}": {"get": _operation(name, served(name))} for name in SERVED},
        "components": {
            "securitySchemes": _SCHEMES,
            "responses": {
                status: {"description": text, "content": refusal}
                for status, text in _REFUSALS.items()
            },
        },
    }
    return json.dumps(whole, indent=2).encode() + b"\n"


def _operation(name: str, report: Report[Any, Any]) -> Schema:
    content = {"application/json": {"schema": _answer(report)}}
    if "csv" in report.formats:
        content["text/csv"] = {"schema": _schema(str)}
    return {
        "operationId": name,
        "summary": REPORTS[name].split("; can ")[0],
        "parameters": list(_parameters(report)),
        "responses": {
            "200": {"description": f"what `{name} --json` prints", "content": content},
            **{status: {"$ref": f"#/components/responses/{status}"} for status in _REFUSALS},
        },
    }


def _parameters(report: Report[Any, Any]) -> Iterator[Schema]:
    def parameter(name: str, text: str, schema: Schema, is_required: bool = False) -> Schema:
        about = {"name": name, "in": "query", "description": text}
        return about | {"required": is_required, "schema": schema}

    types = get_type_hints(report.query)
    for field, default, option in report.query.options():
        kind = types[field]
        if default == () or default is False:
            schema = _schema(kind)
        elif kind == date | None:
            schema = {"type": "string", "format": "date"}
        else:
            schema = {"type": "integer", "minimum": 1} if kind == int | None else _schema(str)
        is_required = option.is_positional and default != ()
        yield parameter(option.parameter(field), option.help, schema, is_required)
    yield parameter("cluster", "only this cluster", _schema(str))
    formats = {"type": "string", "enum": report.formats, "default": report.formats[0]}
    yield parameter("format", "the answer's format", formats)


def _answer(report: Report[Any, Any]) -> Schema:
    """As `Report.as_json` arranges the documents."""
    document = _schema(get_type_hints(report.build)["return"])
    if report.json == "rows":
        keys = document["properties"]
        row = keys["rows"]["items"]["properties"]
        document = _object({"cluster": keys["cluster"], **row, "missing": keys["missing"]})
    return document if report.json == "document" else {"type": "array", "items": document}


def _schema(kind: Any) -> Schema:
    """Of what `render/data.py` makes of a type. msgspec's own would show the private fields."""
    origin, parts = get_origin(kind), get_args(kind)
    if kind is Any:
        return {}
    if kind in _PLAIN:
        return {"type": _PLAIN[kind]}
    if origin in (Union, UnionType):
        return {"anyOf": list(map(_schema, parts))}
    if origin is Literal:
        return {"type": "string", "enum": parts}
    if origin and issubclass(origin, Mapping):
        values = int if origin is Counter else parts[1]
        return {"type": "object", "additionalProperties": _schema(values)}
    if origin and (origin is not tuple or parts[-1] is ...):
        return {"type": "array", "items": _schema(parts[0])}
    if origin is tuple or issubclass(kind, tuple):
        parts = parts or tuple(get_type_hints(kind).values())
        return {"type": "array", "prefixItems": list(map(_schema, parts)), "items": False}
    types, names = (
        get_type_hints(kind),
        zip(kind.__struct_fields__, kind.__struct_encode_fields__, strict=True),
    )
    public = {key: _schema(types[name]) for name, key in names if not key.startswith("_")}
    return {"title": kind.__name__, **_object(public)}


def _object(properties: Mapping[str, Schema]) -> Schema:
    """Open to further keys, which a later release may add."""
    return {"type": "object", "properties": properties, "required": list(properties)}
