"""What a command prints, on its way from the daemon to `--server`, as lines of JSON."""

import json

import msgspec
from msgspec import Struct

CONTENT_TYPE = "application/jsonl"


class Ending(Struct):
    notes: list[str]  # for stderr
    exit_code: int
    lack: str = ""  # what the scheduler may know better; it goes on from "the daemon"


class Piece(Struct, omit_defaults=True):
    text: str = ""  # for stdout
    page: str = ""  # for `--html`
    ending: Ending | None = None  # the last piece has it, so an answer without one broke off


def as_line(piece: Piece) -> bytes:
    """Not with msgspec's encoder, which refuses the surrogates that stand for bytes in a name."""
    return json.dumps(msgspec.to_builtins(piece)).encode() + b"\n"


def from_line(line: bytes) -> Piece:
    """Raises ValueError."""
    return msgspec.convert(json.loads(line), Piece)
