"""The standard streams, which may be closed, broken or the journal, and the log on stderr."""

import logging
import os
import sys
import syslog
from contextlib import suppress
from typing import Any, TextIO

from hpc_exporter.render.text import printable

_PRIORITIES = {
    logging.DEBUG: syslog.LOG_DEBUG,
    logging.INFO: syslog.LOG_INFO,
    logging.WARNING: syslog.LOG_WARNING,
    logging.ERROR: syslog.LOG_ERR,
    logging.CRITICAL: syslog.LOG_CRIT,
}


def prepare() -> None:
    """Fills the place of each closed stream, so that no file opened later takes its number."""
    if sys.stdin is None:
        sys.stdin = os.fdopen(os.open(os.devnull, os.O_RDONLY))
    if sys.stdout is None:  # read-only, so that a report which nobody gets is still an error
        sys.stdout = os.fdopen(os.open(os.devnull, os.O_RDONLY), "w")
    if sys.stderr is None:
        sys.stderr = os.fdopen(os.open(os.devnull, os.O_WRONLY), "w")
    for stream in (sys.stdout, sys.stderr):
        if hasattr(stream, "reconfigure"):  # a name must not fail in an ASCII locale
            stream.reconfigure(errors="backslashreplace")


def discard(stream: TextIO) -> None:
    """Drops what a broken stream holds, which Python would try to write again at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def report_error(message: str) -> None:
    priority = f"<{syslog.LOG_ERR}>" if _is_journal() else ""
    with suppress(OSError):
        print(f"{priority}hpc-exporter: {printable(message)}", file=sys.stderr)


def flush_errors() -> None:
    """Keeps a broken stderr from changing the exit code."""
    try:
        sys.stderr.flush()
    except OSError:
        discard(sys.stderr)


def start_logging(level: str) -> None:
    handler = logging.StreamHandler()
    if _is_journal():  # it has a clock of its own
        handler.setFormatter(_JournalFormatter("%(levelname)s %(message)s"))
    else:
        handler.setFormatter(_OneLineFormatter("%(asctime)s %(levelname)s %(message)s", "%F %T"))
    logging.basicConfig(level=level.upper(), handlers=[handler], force=True)


class _OneLineFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return printable(super().formatMessage(record))

    def formatException(self, ei: Any) -> str:
        """A traceback keeps its lines, but its message, which may quote a name, starts none."""
        text = super().formatException(ei).replace(str(ei[1]), printable(str(ei[1])))
        return "\n".join(map(printable, text.split("\n")))


class _JournalFormatter(_OneLineFormatter):
    """Starts each line, also of a traceback, with the priority that the journal files it under."""

    def format(self, record: logging.LogRecord) -> str:
        priority = _PRIORITIES.get(record.levelno, syslog.LOG_INFO)
        return "\n".join(f"<{priority}>{line}" for line in super().format(record).split("\n"))


def _is_journal() -> bool:
    """A service's children inherit the variable, so it counts only if it names our stderr."""
    try:
        status = os.fstat(sys.stderr.fileno())
    except OSError:
        return False
    return os.environ.get("JOURNAL_STREAM") == f"{status.st_dev}:{status.st_ino}"
