"""Reads the members of OAR's JSON or YAML document as it streams, a batch at a time.

Both writers indent what is inside a member, so no text of a user's can pass for a member's edge.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import chain
from typing import Any, Generic, TypeVar

import msgspec

from hpc_collectors import limits, streams
from hpc_collectors.errors import CollectionError, TooMuch

Member = TypeVar("Member", bound=msgspec.Struct)
Skip = Callable[[str, object], None]

_MAX_BANNER_BYTES = 1 << 20
_NO_NODES = b"No nodes to display"  # oarnodes' whole answer on a new cluster
# A banner may well begin with a bracket or with dashes, so what follows has to fit too.
_JSON_START = re.compile(
    rb'^(?:\{\s*"\d+"\s*:|\[\s*\{\s*"|(?:\{\s*\}|\[\s*\])\s*$)',
    re.MULTILINE,
)
_INDENT = re.compile(rb"[{\[](\r?\n)( +)")
_YAML_START = re.compile(rb"^--- *\n(?=['\"]?\d+['\"]?:)", re.MULTILINE)
_SYCK_START = b"--- "  # YAML.pm writes no space
_YAML_KEY = re.compile(rb"^['\"]?(\d+)['\"]?: *\n", re.MULTILINE)
_YAML_FIELD = re.compile(r"^  (\w+):.*\n(?:(?:   .*|  - .*| *)\n)*", re.MULTILINE)
# What YAML forbids, or takes for a line break, but Perl's writers leave as it is.
_NOT_YAML = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff]")


class NoDocument(CollectionError):
    """There was text and nothing else: a banner before an empty answer, or the wrong program."""

    def __init__(self, text: bytes, kind: str) -> None:
        super().__init__(f"printed no {kind}, but {streams.decode(text.strip()[:80])!r}")
        self.lines = sum(_NO_NODES not in line for line in text.strip().splitlines())


class JsonMembers(Generic[Member]):
    """Gives (key, member) pairs. The members of a list have an empty key."""

    def __init__(self, member_type: type[Member], skip: Skip) -> None:
        self._type = member_type
        self._skip = skip

    def __call__(self, chunks: Iterable[bytes]) -> Iterator[tuple[str, Member]]:
        chunks = iter(chunks)
        head = _after_banner(chunks, _JSON_START, "JSON")
        if not head:
            return
        keyed = head.startswith(b"{")
        self._brackets = b"{%b}" if keyed else b"[%b]"
        whole_type: Any = dict[str, self._type] if keyed else list[self._type]  # type: ignore[name-defined]
        self._decoder = msgspec.json.Decoder(whole_type, strict=False)  # old OARs quote numbers
        if layout := _INDENT.match(head):
            yield from self._indented(chain([head[1:]], chunks), *layout.groups())
        else:
            yield from self._one_line(streams.whole(chain([head], chunks)))

    def _indented(
        self, chunks: Iterable[bytes], newline: bytes, indent: bytes
    ) -> Iterator[tuple[str, Member]]:
        end = newline + indent + b"}"
        between = end + b"," + newline
        closed = False
        for block in streams.blocks(chunks, between):
            if block.endswith(between):
                batch = block[: -len(newline) - 1]
            else:
                batch, bracket, _ = block.partition(newline + self._brackets[-1:])
                if not bracket:
                    break
                closed = True
            try:
                yield from self._decode(batch)
            except (ValueError, RecursionError):
                yield from self._singly(
                    text + end for text in (batch + between[len(end) :]).split(between)[:-1]
                )
        if not closed:
            raise streams.cut_off()

    def _one_line(self, document: bytes) -> Iterator[tuple[str, Member]]:
        try:
            members = msgspec.json.decode(
                streams.decode(document), type=dict[str, msgspec.Raw] | list[msgspec.Raw]
            )
        except (ValueError, RecursionError) as error:
            raise CollectionError(f"output is cut off or is not JSON: {error}") from None
        if isinstance(members, dict):
            return self._singly(msgspec.json.encode({k: raw})[1:-1] for k, raw in members.items())
        return self._singly(map(bytes, members))

    def _singly(self, members: Iterable[bytes]) -> Iterator[tuple[str, Member]]:
        for member in members:
            try:
                yield from self._decode(member)
            except (ValueError, RecursionError) as error:
                self._skip("malformed", f"{streams.decode(member.strip()[:16])!r}: {error}")

    def _decode(self, members: bytes) -> Iterable[tuple[str, Member]]:
        batch = self._decoder.decode(streams.decode(self._brackets % members))
        return batch.items() if isinstance(batch, dict) else [("", member) for member in batch]


class YamlMembers(Generic[Member]):
    """The same from YAML. Scalars are read as strings: `12:30:00` and `yes` are fine names."""

    def __init__(self, member_type: type[Member], skip: Skip) -> None:
        import yaml  # few sites need it

        class Loader(getattr(yaml, "CBaseLoader", yaml.BaseLoader)):  # type: ignore[misc]
            pass

        Loader.add_implicit_resolver("null", re.compile("^~$"), ["~"])
        Loader.add_constructor("null", lambda loader, node: None)
        self._load: Callable[[str], Any] = lambda text: yaml.load(text, Loader)
        self._errors = (yaml.YAMLError, ValueError, RecursionError)
        self._wanted = set(member_type.__struct_encode_fields__)
        self._type = member_type
        self._skip = skip

    def __call__(self, chunks: Iterable[bytes]) -> Iterator[tuple[str, Member]]:
        chunks = iter(chunks)
        head = _after_banner(chunks, _YAML_START, "YAML")
        first_line, _, rest = head.partition(b"\n")
        for key, body in _yaml_bodies(chain([rest], chunks)):
            if first_line == _SYCK_START:  # it writes each byte of a name as a character
                body = streams.decode(body).encode("latin-1", "replace")
            try:
                yield key, msgspec.convert(self._fields(body), self._type, strict=False)
            except self._errors as error:
                self._skip("malformed", f"{key}: {' '.join(str(error).split())}")

    def _fields(self, body: bytes) -> object:
        text = _NOT_YAML.sub("\ufffd", streams.decode(body))
        return self._load("".join(m[0] for m in _YAML_FIELD.finditer(text) if m[1] in self._wanted))


def _yaml_bodies(chunks: Iterable[bytes]) -> Iterator[tuple[str, bytes]]:
    key, body = None, b""
    for block in streams.blocks(chunks):
        if not block.endswith(b"\n"):
            raise streams.cut_off()
        more, *rest = _YAML_KEY.split(block)
        body += more
        if len(body) > limits.MAX_RECORD_BYTES:
            raise TooMuch(f"no record ends within the limit of {limits.MAX_RECORD_BYTES >> 20} MiB")
        for next_key, next_body in zip(rest[::2], rest[1::2], strict=True):
            if key:
                yield key, body
            key, body = next_key.decode(), next_body
    if key:
        yield key, body


def _after_banner(chunks: Iterator[bytes], start: re.Pattern[bytes], kind: str) -> bytes:
    """What has come of the document so far; nothing if there is no output, as for no jobs."""
    head = b""
    for chunk in chunks:
        head += chunk
        if match := start.search(head):
            return head[match.start() :]
        if len(head) > _MAX_BANNER_BYTES:
            raise TooMuch(f"no {kind} begins within the limit of {_MAX_BANNER_BYTES >> 20} MiB")
    if not head.strip():
        return b""
    if not head.endswith(b"\n") or head.rstrip().endswith((b"{", b"[")):
        raise streams.cut_off()
    raise NoDocument(head, kind)
