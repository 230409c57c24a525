"""Writes a new ledger beside the old one, and puts it in that one's place when it is whole.

The old file is only read, so a kill or a full disk at any point leaves it as it was.
"""

import logging
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from hpc_exporter import systemd
from hpc_exporter.ledger.database import Database, LedgerError, connect
from hpc_exporter.ledger.schema import APPLICATION_ID, FORMAT_VERSION, TABLES
from hpc_exporter.whole_file import whole_file

log = logging.getLogger(__name__)

_CACHE_KIB = 48 << 10  # holds the newest page of each user's and each node's runs
_GROWTH = 1.25  # at most, from format 2
_LOG_EVERY_SECONDS = 10
_PATIENCE_SECONDS = 1800  # the last step, to wait for the disk, shows no progress


@contextmanager
def new_file(path: Path, keep_as: Path | None = None, old_bytes: int = 0) -> Iterator[Database]:
    """Gives an empty ledger to fill. The caller keeps other writers off the old file."""
    for leftover in path.parent.glob(f".{path.name}.*.tmp"):
        leftover.unlink()
    free, needed = shutil.disk_usage(path.parent).free, int(old_bytes * _GROWTH)
    if free < needed:
        raise LedgerError(
            f"no room for the new file: it needs {needed / 2**20:.1f} MiB,"
            f" and {path.parent} has {free / 2**20:.1f} MiB free"
        )
    with whole_file(path) as draft:
        if not path.exists():
            draft.chmod(draft.stat().st_mode & 0o640)
            give_to_folders_owner(draft)
        with connect(draft) as db:
            for setting in (
                "journal_mode = OFF",
                "synchronous = OFF",
                f"cache_size = -{_CACHE_KIB}",
            ):
                db.execute(f"PRAGMA {setting}")
            db.execute("BEGIN")
            db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
            db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            create_tables(db, TABLES)
            yield db
            db.execute("COMMIT")
        if keep_as:
            _keep(path, keep_as)
        Path(f"{path}-journal").unlink(missing_ok=True)  # SQLite would apply it to the new file


def _keep(path: Path, kept: Path) -> None:
    kept.unlink(missing_ok=True)
    try:
        os.link(path, kept)
    except OSError:  # not every file system has hard links
        with whole_file(kept) as copy:
            shutil.copy(path, copy)
    with suppress(FileNotFoundError):
        os.rename(f"{path}-journal", f"{kept}-journal")


def give_to_folders_owner(path: Path) -> None:
    """A command that is run with sudo must not lock the service out."""
    if os.geteuid() == 0:
        folder = path.parent.stat()
        with suppress(PermissionError):
            os.chown(path, folder.st_uid, folder.st_gid)


def create_tables(db: Database, tables: Iterable[str]) -> None:
    for table in tables:
        for statement in TABLES[table]:
            db.execute(statement)


def fill(db: Database, table: str, rows: Iterable[Sequence[Any]]) -> None:
    """A row may lack the last columns, as those of an earlier format do."""
    names = [column[1] for column in db.execute(f"PRAGMA table_info({table})")]
    for row in rows:
        if 0 < len(row) <= len(names):
            columns, values = ", ".join(names[: len(row)]), ", ".join("?" * len(row))
            db.execute(f"INSERT OR IGNORE INTO {table} ({columns}) VALUES ({values})", row)


def progress_log(task: str) -> Callable[[float], None]:
    """To be called often with the share that is done; it also keeps systemd waiting."""
    due = time.monotonic() + _LOG_EVERY_SECONDS

    def tell(done: float) -> None:
        nonlocal due
        if time.monotonic() >= due:
            due = time.monotonic() + _LOG_EVERY_SECONDS
            log.info("%s: %.0f%% done", task, 100 * done)
            keep_systemd_waiting()

    keep_systemd_waiting()
    return tell


def keep_systemd_waiting() -> None:
    systemd.notify(f"EXTEND_TIMEOUT_USEC={_PATIENCE_SECONDS * 10**6}")
