"""Reads a YAML file into typed structs; any mistake names the file, the key and the cure.

YAML would guess a value's type from its looks, and so read 010 as 8 and 1.10 as 1.1. Here each
value stays as it was typed until its key says what it is.
"""

import difflib
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import yaml
from msgspec import inspect

from hpc_exporter import limits
from hpc_exporter.config import values
from hpc_exporter.config.doubts import doubt_of

Shape = TypeVar("Shape")

_TAG = "tag:yaml.org,2002:"
_SWITCHES = yaml.SafeLoader.bool_values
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


def convert(
    document: Any, shape: type[Shape], path: Path, key: str = "", doubts: list[str] | None = None
) -> Shape:
    """`key` says where in the file `document` stands. Ambiguous values are named in `doubts`."""
    reader = _Reader(path, [] if doubts is None else doubts)
    document = reader.as_meant(document, inspect.type_info(shape), key)
    try:
        return msgspec.convert(document, shape, dec_hook=values.decode)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).partition(" - at `")
        place = place.rstrip("`").rpartition("$")[2]
        if "[...]" in place:
            place = _name_the_key(document, shape, place, str(error))
        where = f"{key}{place}".lstrip(".") or "top level"
        raise ConfigError(f"{path}: {where}: {_reworded(problem)}") from None


def not_one_of(what: str, given: object, known: Iterable[str]) -> str:
    known = sorted(known)
    nearest = difflib.get_close_matches(str(given).lower(), known, n=1)
    hint = f" (did you mean `{nearest[0]}`?)" if nearest else ""
    return f"unknown {what} `{given}`{hint}; expected one of {', '.join(known)}"


class _Switch(str):
    """A word such as `no` or `on`, without quotes."""


class _Reader:
    """Gives each value the type that its key has. What does not fit is left to msgspec."""

    def __init__(self, path: Path, doubts: list[str]) -> None:
        self._path = path
        self._doubts = doubts

    def as_meant(self, given: Any, kind: Any, place: str, is_optional: bool = False) -> Any:
        kinds = getattr(kind, "types", (kind,))
        if isinstance(given, str):
            # `ssh: no` and `sstat: false` name no host and no program, but a user may be `no`.
            return self._scalar(given, kinds, place, is_optional or len(kinds) > 1)
        for kind in kinds:
            if isinstance(given, dict) and isinstance(kind, inspect.StructType):
                return self._section(given, kind, place)
            if isinstance(given, dict) and isinstance(kind, inspect.DictType):
                inner = kind.value_type
                return {k: self.as_meant(v, inner, f"{place}.{k}") for k, v in given.items()}
            if isinstance(given, list) and isinstance(kind, inspect.CollectionType):
                inner = kind.item_type
                return [self.as_meant(v, inner, f"{place}[{n}]") for n, v in enumerate(given)]
        return given

    def _section(self, given: dict[str, Any], kind: inspect.StructType, place: str) -> Any:
        not_keys = getattr(kind.cls, "not_keys", ())
        fields = {f.encode_name: f for f in kind.fields if f.name not in not_keys}
        for key in given:
            if key not in fields:
                raise ConfigError(self._said(place, not_one_of("key", key, fields)))
        return {
            key: self.as_meant(value, fields[key].type, f"{place}.{key}", not fields[key].required)
            for key, value in given.items()
        }

    def _scalar(self, given: str, kinds: Iterable[Any], place: str, may_be_switch: bool) -> Any:
        text = given.strip()
        for kind in kinds:
            if isinstance(kind, inspect.BoolType) and text.lower() in _SWITCHES:
                return _SWITCHES[text.lower()]
            if isinstance(kind, inspect.IntType | inspect.FloatType):
                return self._number(text, isinstance(kind, inspect.IntType), place)
            if isinstance(kind, inspect.CustomType):
                with suppress(ValueError):
                    values.decode(kind.cls, text)
                    return self._least_harmful(text, kind.cls, place)
                return text
        is_switch = may_be_switch and isinstance(given, _Switch) and text.lower() in _SWITCHES
        return _SWITCHES[text.lower()] if is_switch else str(given)

    def _number(self, text: str, is_whole: bool, place: str) -> float:
        try:
            number = values.parse_number(text)
        except (ValueError, OverflowError):
            cure = values.NO_COMMAS if "," in text else "write it without a unit, and 50% as 0.5"
            problem = f"expected a {'whole ' * is_whole}number, got {text!r:.60}; {cure}"
            raise ConfigError(self._said(place, problem)) from None
        self._least_harmful(text, float, place)
        # Where only whole numbers will do, 5.000 is more likely 5000 than 5.
        is_plain = number.is_integer() and not re.search(r"\.\d{3}$", text)
        return int(number) if is_whole and is_plain else number

    def _least_harmful(self, text: str, kind: type, place: str) -> str:
        if not (doubt := doubt_of(place.rpartition(".")[2], kind, text)):
            return text
        self._doubts.append(self._said(place, f"`{text}` is ambiguous: {doubt.problem}"))
        return doubt.taken_as

    def _said(self, place: str, problem: str) -> str:
        return f"{self._path}: {place.lstrip('.') or 'top level'}: {problem}"


def _reworded(problem: str) -> str:
    problem = problem.replace("Object missing required field", "missing key")
    problem = problem.replace(" | null`", "`").replace(" | ", "` or `")
    if re.fullmatch("Expected `str`.*, got `bool`", problem):
        problem += "; leave the key out, or put the word in quotes"
    for term, words in _PLAIN_WORDS.items():
        problem = problem.replace(term, words)
    return problem[:1].lower() + problem[1:]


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
                _check_keys(current)
                pending += ((part, depth + 1) for pair in current.value for part in pair)
            elif isinstance(current, yaml.SequenceNode):
                pending += ((item, depth + 1) for item in current.value)
        raise _mistake(f"more than {limits.MAX_CONFIG_VALUES:,} values", node)


for _kind in ("int", "float", "timestamp", "value"):
    _Loader.add_constructor(_TAG + _kind, lambda _, node: node.value)
_Loader.add_constructor(_TAG + "bool", lambda _, node: _Switch(node.value))


def _check_keys(mapping: yaml.MappingNode) -> None:
    seen, number_ends_at = set(), None
    for key, value in mapping.value:
        if not isinstance(key, yaml.ScalarNode):
            raise _mistake("a key must be a word; quote text that holds { or [", key)
        if (
            key.start_mark.index - 1 == number_ends_at
            and key.value[:1].isdigit()
            and value.value == ""
        ):
            raise _mistake(values.NO_COMMAS, key)  # {rate: 1,5} has the keys `rate` and `5`
        number_ends_at = value.end_mark.index if value.tag == _TAG + "int" else None
        if key.value in seen:
            raise _mistake(f"duplicate key `{key.value}`; expected each key once", key)
        seen.add(key.value)
        if not key.tag.endswith(":merge"):
            key.tag = _TAG + "str"  # a queue may be called 24 or `on`


def _mistake(problem: str, node: yaml.Node | None) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=node.start_mark if node else None)
