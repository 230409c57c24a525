"""The TLS settings and passwords in force. They follow their files, and outlast a wrong one."""

import logging
import threading
import zlib
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from hpc_exporter.config.strict_yaml import ConfigError
from hpc_exporter.web import config

if TYPE_CHECKING:
    from hpc_exporter.web.passwords import Passwords
    from hpc_exporter.web.tls import Tls

log = logging.getLogger(__name__)

_LOOK_EVERY_SECONDS = 1
_BYTES_COMPARED = 4 << 20


class Protection(NamedTuple):
    tls: "Tls | None" = None
    passwords: "Passwords | None" = None


class Guard:
    def __init__(self, file: Path | None) -> None:
        self.file = file
        self.protection = Protection()
        self._safeguards: set[str] = set()
        self._seen: dict[Path, int | None] = {}
        if file:
            self._load(file)
            if not self._safeguards:
                log.warning("%s turns on neither TLS nor passwords", file)

    @property
    def admits_anyone(self) -> bool:
        return self._safeguards.isdisjoint({"passwords", "client certificates"})

    @property
    def logins(self) -> set[str]:
        passwords = self.protection.passwords
        return passwords.logins if passwords else set()

    def follow(self, stopped: threading.Event) -> None:
        while not stopped.wait(_LOOK_EVERY_SECONDS):
            self.refresh()

    def refresh(self) -> None:
        if not self.file or all(_checksum(path) == seen for path, seen in self._seen.items()):
            return
        try:
            self._load(self.file)
        except ConfigError as error:
            log.error("kept the old web config: %s", error)
        else:
            log.info("reloaded the web config")

    def _load(self, file: Path) -> None:
        # Noted before each is read, so that a change made meanwhile is seen at the next look.
        self._seen = {file: _checksum(file)}
        settings = config.load(file)
        # A file that is half written, or cut short by a full disk, is valid YAML too.
        if lost := sorted(self._safeguards - settings.safeguards):
            raise ConfigError(f"{file}: turning off {' and '.join(lost)} takes a restart")
        tls = passwords = None
        if tls_config := settings.tls_server_config:
            from hpc_exporter.web.tls import Tls

            self._seen |= {path: _checksum(path) for path in tls_config.files(file).values()}
            tls = Tls(tls_config, file)
        if settings.basic_auth_users:
            from hpc_exporter.web.passwords import Passwords

            passwords = Passwords(settings.basic_auth_users, file)
        self.protection, self._safeguards = Protection(tls, passwords), settings.safeguards


def _checksum(path: Path) -> int | None:
    """Of the content, since copying and swapping links can keep a file's size and time."""
    try:
        if not path.is_file():  # a pipe can be read only once, and would then pass for empty
            return None
        with path.open("rb") as file:
            return zlib.crc32(file.read(_BYTES_COMPARED))
    except (OSError, ValueError):
        return None
