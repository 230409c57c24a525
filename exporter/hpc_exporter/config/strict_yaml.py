"""Reads a YAML file into typed structs; any mistake names the file, the key and the cure."""

import difflib
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml

from hpc_exporter import limits
from hpc_exporter.config import values

Shape = TypeVar("Shape")

_PLAIN_WORDS = {
    "`str`": "text",
    "`int`": "a whole number",
    "`float`": "a number",
    "`bool`": "true or false",
    "`array`": "a list",
    "`object`": "keys with values",
    "`null`": "nothing",
}


class ConfigError(Exception):
    """A wrong config file or command line."""


def read(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            content = file.read(limits.MAX_CONFIG_BYTES + 1)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    if len(content) > limits.MAX_CONFIG_BYTES:
        raise ConfigError(f"{path}: larger than the limit of {limits.MAX_CONFIG_BYTES >> 10} KiB")
    try:
        # Given bytes, PyYAML handles byte-order marks, UTF-16 and CRLF.
        document = yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        hint = "; indent with spaces, not tabs" if "'\\t'" in str(error.problem) else ""
        if "\N{NO-BREAK SPACE}".encode() in content:
            hint += "; the file holds a no-break space, which YAML does not take for a space"
        raise ConfigError(f"{path}: {line}{error.problem}{hint}") from None
    except yaml.reader.ReaderError as error:
        problem = f"{error.reason} at byte {error.position}"
        raise ConfigError(f"{path}: {problem}; save the file as UTF-8") from None
    except (ValueError, TypeError, KeyError, AttributeError) as error:  # from PyYAML's constructors
        raise ConfigError(f"{path}: a value cannot be read: {error}") from None
    return {} if document is None else document


def convert(document: Any, shape: type[Shape], path: Path, key: str = "") -> Shape:
    """`key` says where in the file `document` stands."""
    try:
        return msgspec.convert(document, shape, dec_hook=values.decode)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `")
        place = place.rstrip("`").rpartition("$")[2]
        if "[...]" in place:
            place = _name_the_key(document, shape, place, str(error))
        where = f"{key}{place}".lstrip(".") or "top level"
        raise ConfigError(f"{path}: {where}: {_reworded(problem, shape, place)}") from None


def not_one_of(what: str, given: object, known: Iterable[str]) -> str:
    known = sorted(known)
    nearest = difflib.get_close_matches(str(given).lower(), known, n=1)
    hint = f" (did you mean `{nearest[0]}`?)" if nearest else ""
    return f"unknown {what} `{given}`{hint}; expected one of {', '.join(known)}"


def _reworded(problem: str, shape: type, place: str) -> str:
    if unknown := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        return not_one_of("key", unknown[1], _keys_at(shape, place))
    problem = problem.replace("Object missing required field", "missing key")
    problem = problem.replace(" | null`", "`").replace(" | ", "` or `")
    hint = ""
    if re.fullmatch(r"Expected `str`, got `(int|float|bool|date\w*)`", problem):
        hint = "; put it in quotes"
    elif re.fullmatch(r"Expected `(int|float)`, got `str`", problem):
        hint = "; write it without quotes, commas or a unit"
    for term, words in _PLAIN_WORDS.items():
        problem = problem.replace(term, words)
    return problem[:1].lower() + problem[1:] + hint


def _keys_at(shape: type, place: str) -> list[str]:
    """The keys of the struct that `place` leads to."""
    fields = _fields(msgspec.inspect.type_info(shape))
    for name in re.findall(r"\.(\w+)", place):
        if name in fields:
            fields = _fields(fields[name])
    return list(fields)


def _fields(info: Any) -> dict[str, Any]:
    if isinstance(info, msgspec.inspect.StructType):
        return {field.encode_name: field.type for field in info.fields}
    inner = [getattr(info, name, None) for name in ("item_type", "value_type")]
    candidates = [*getattr(info, "types", ()), *filter(None, inner)]
    return next(filter(None, map(_fields, candidates)), {})


def _name_the_key(document: Any, shape: type, place: str, message: str) -> str:
    """msgspec writes `[...]` for a key that the user chose: find the one that fails."""
    mapping = document
    for name, index in re.findall(r"\.(\w+)|\[(\d+)\]", place.partition("[...]")[0]):
        mapping = mapping[name or int(index)]
    for key in list(mapping):
        del mapping[key]
        try:
            msgspec.convert(document, shape, dec_hook=values.decode)
        except msgspec.ValidationError as error:
            if str(error) == message:
                continue
        return place.replace("[...]", f".{key}", 1)
    return place


class _Loader(yaml.SafeLoader):
    """Refuses duplicate keys, and documents that nest or (through aliases) expand without end."""

    _depth = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        self._depth += 1
        if self._depth > limits.MAX_CONFIG_DEPTH:
            raise _mistake(f"nested deeper than {limits.MAX_CONFIG_DEPTH} levels", parent)
        node = super().compose_node(parent, index)
        self._depth -= 1
        return node

    def construct_document(self, node: yaml.Node) -> Any:
        pending = [(node, 0)]
        for _ in range(limits.MAX_CONFIG_VALUES):
            if not pending:
                return super().construct_document(node)
            current, depth = pending.pop()
            if depth > limits.MAX_CONFIG_DEPTH:
                raise _mistake(f"nested deeper than {limits.MAX_CONFIG_DEPTH} levels", current)
            if isinstance(current, yaml.MappingNode):
                _refuse_duplicates(current)
                pending += ((part, depth + 1) for pair in current.value for part in pair)
            elif isinstance(current, yaml.SequenceNode):
                pending += ((item, depth + 1) for item in current.value)
        raise _mistake(f"more than {limits.MAX_CONFIG_VALUES:,} values", node)


def _refuse_duplicates(mapping: yaml.MappingNode) -> None:
    seen = set()
    for key, _ in mapping.value:
        if not isinstance(key, yaml.ScalarNode):
            raise _mistake("a key must be a word; quote text that holds { or [", key)
        if key.value in seen:
            raise _mistake(f"duplicate key `{key.value}`; expected each key once", key)
        seen.add(key.value)
        if not key.tag.endswith(":merge"):
            key.tag = "tag:yaml.org,2002:str"  # a queue may be called 24 or `on`


def _mistake(problem: str, node: yaml.Node | None) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark if node else None)
