"""Reads the XML of Grid Engine's tools, which no XML parser accepts.

They print users' control characters and stray bytes as they are, and `<` as `%lt;`. But they never
let a user's `<` through, so the tags can be trusted.
"""

import re
from collections.abc import Iterable, Iterator

from hpc_collectors import streams
from hpc_collectors.errors import Unreadable

_LEAF = re.compile(r"<([\w-]+)>([^<]*)</")
_ENTITIES = {"%lt;": "<", "&lt;": "<", "&gt;": ">", "&amp;": "&", "&quot;": '"', "&apos;": "'"}
_ENTITY = re.compile("|".join(_ENTITIES))


def pieces(chunks: Iterable[bytes], tag: str, *roots: str) -> Iterator[str]:
    """The document, cut after each `tag` element. The last piece is what follows them all."""
    closing = f"</{tag}>"
    rest = ""
    for block in streams.blocks(chunks, closing.encode()):
        *whole, rest = streams.decode(block).split(closing)
        yield from whole
    if not any(f"</{root}>" in rest for root in roots):
        raise Unreadable(f"the output is not a whole <{roots[0]}> document of Grid Engine's")
    yield rest


def leaves(piece: str) -> dict[str, str]:
    """The text of each element that has no attributes, still escaped."""
    return dict(_LEAF.findall(piece))


def texts(piece: str, tag: str) -> list[str]:
    return [unescape(text) for text in re.findall(f"<{tag}>([^<]*)</", piece)]


def named(piece: str, tag: str) -> dict[str, str]:
    """The text of each `tag` element, by its `name` attribute."""
    return dict(re.findall(f"""<{tag} (?:[^<>]*? )??name=["']([^"']*)[^<>]*>([^<]*)</""", piece))


def unescape(text: str) -> str:
    return _ENTITY.sub(lambda match: _ENTITIES[match[0]], text) if ";" in text else text
