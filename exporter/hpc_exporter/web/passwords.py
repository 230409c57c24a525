"""HTTP basic authentication against bcrypt hashes."""

import base64
import hmac
import os
import re
from collections import deque
from collections.abc import Callable, Mapping
from pathlib import Path

import bcrypt

from hpc_exporter.config.strict_yaml import ConfigError
from hpc_exporter.web.turns import Turns

# The last character of the salt holds only two bits.
_HASH = re.compile(r"\$2[aby]\$(\d\d)\$[./A-Za-z0-9]{21}[.Oeu][./A-Za-z0-9]{31}", re.ASCII)
_COSTS = range(4, 17)  # at 16 one check takes seconds, and each step doubles that
_BYTES_HASHED = 72  # tools that make hashes ignore the rest; the library refuses it
_REFUSALS_KEPT = 256


class Passwords:
    def __init__(self, users: Mapping[str, str], web_config_file: Path) -> None:
        for user, hashed in users.items():
            if problem := _problem(user, hashed.strip()):
                raise ConfigError(f"{web_config_file}: basic_auth_users.{user}: {problem}")
        self.logins = set(users)
        self._hashes = {user.encode(): hashed.strip().encode() for user, hashed in users.items()}
        # An unknown user must take as long as a known one.
        self._decoy = max(self._hashes.values(), key=lambda hashed: hashed[4:6])
        self._secret = os.urandom(32)
        self._accepted: dict[bytes, bytes] = {}  # by user, a digest of the name and password
        self._refused: deque[bytes] = deque(maxlen=_REFUSALS_KEPT)
        self.turns = Turns()

    def login(self, authorization: str, cut_off: Callable[[], bool]) -> str | None:
        """The name in an Authorization header, if its password is right."""
        given = _credentials(authorization)
        return given[0].decode() if given and self._accept(*given, cut_off) else None

    def _accept(self, user: bytes, password: bytes, cut_off: Callable[[], bool]) -> bool:
        """Only a name and password that are new wait for bcrypt; the verdict is remembered."""
        digest = hmac.digest(self._secret, user + b":" + password, "sha256")
        if (verdict := self._remembered(user, digest)) is not None:
            return verdict
        return self.turns.passes(lambda: self._check(user, password, digest), cut_off)

    def _remembered(self, user: bytes, digest: bytes) -> bool | None:
        if hmac.compare_digest(self._accepted.get(user, b""), digest):
            return True
        return False if digest in self._refused else None

    def _check(self, user: bytes, password: bytes, digest: bytes) -> bool:
        if (verdict := self._remembered(user, digest)) is not None:  # while it waited
            return verdict
        matches = bcrypt.checkpw(password[:_BYTES_HASHED], self._hashes.get(user, self._decoy))
        if not matches or user not in self._hashes:
            self._refused.append(digest)
            return False
        self._accepted[user] = digest
        return True


def _problem(user: str, hashed: str) -> str | None:
    """Never quotes the value, which may be the password itself."""
    if ":" in user or not user.isprintable():
        return "a user name can hold neither `:` nor control characters"
    if not (match := _HASH.fullmatch(hashed)):
        return "expected a bcrypt hash of 60 characters that begins with $2y$, $2b$ or $2a$"
    if int(match[1]) not in _COSTS:
        return f"expected a bcrypt cost from {_COSTS[0]} to {_COSTS[-1]}, got {int(match[1])}"
    return None


def _credentials(authorization: str) -> tuple[bytes, bytes] | None:
    scheme, _, encoded = authorization.strip().partition(" ")
    try:
        user, colon, password = base64.b64decode(encoded.strip(), validate=True).partition(b":")
    except ValueError:
        return None
    return (user, password) if colon and scheme.lower() == "basic" else None
