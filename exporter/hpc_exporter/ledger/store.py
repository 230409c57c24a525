"""The SQLite file: opening it, its format version, and what to do when it is damaged."""

import logging
import os
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from hpc_collectors.errors import CollectionError
from hpc_exporter.ledger import migration
from hpc_exporter.ledger.schema import APPLICATION_ID, FORMAT_VERSION, TABLES

log = logging.getLogger(__name__)

Database = sqlite3.Connection

_BUSY_SECONDS = 30


class LedgerError(CollectionError):
    """The ledger cannot be read or written; nothing of the transaction was stored."""


class Ledger:
    """What must outlive the process.

    It keeps SQLite's rollback journal and a connection per transaction, so that NFS is safe.
    """

    def __init__(self, folder: Path, *, converts: bool = True) -> None:
        """Without `converts` the format is never changed, and only a write creates the file."""
        self.path = folder / "ledger.sqlite"
        self._converts = converts
        self._lock = threading.Lock()

    @property
    def is_readable(self) -> bool:
        """False also while there is no file yet."""
        return os.access(self.path, os.R_OK)

    def prepare(self) -> None:
        """Creates or converts the file now. A failure is left to those who use it to report."""
        with suppress(LedgerError), self.transaction(write=False):
            pass

    @contextmanager
    def transaction(self, *, write: bool = True) -> Iterator[Database]:
        """All or nothing; a writer excludes other writers, in any process."""
        with self._lock:
            inode = None
            try:
                if write or self._converts:
                    _create_file(self.path)
                inode = self.path.stat().st_ino
                with _connect(self.path) as db:
                    if _format(db) < FORMAT_VERSION:
                        if not (self._converts or (write and _is_empty(db))):
                            raise LedgerError(f"{self.path} holds no runs until `serve` has run")
                        self._bring_up_to_date(db)
                    self._check_format(db)
                    db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                    yield db
                    db.execute("COMMIT")
            except OSError as error:
                cure = "`state_dir` or --state-dir chooses another folder"
                raise LedgerError(f"{self.path}: {error.strerror}; {cure}") from None
            except sqlite3.OperationalError as error:  # full, read-only, locked
                raise LedgerError(f"{self.path}: {error}") from None
            except sqlite3.DatabaseError as error:
                if type(error) is not sqlite3.DatabaseError:  # its subclasses are our own faults
                    raise
                if not self._converts:
                    raise LedgerError(f"{self.path} is damaged ({error})") from None
                raise LedgerError(self._set_aside(error, inode)) from None

    def problem(self) -> str | None:
        """What keeps an existing file from being used. Changes nothing."""
        try:
            if self.path.exists():
                with _connect(self.path) as db:
                    if not _is_empty(db):
                        self._check_format(db)
        except LedgerError as error:
            return str(error)
        except (OSError, sqlite3.Error) as error:
            return f"{self.path}: {error}"
        return None

    def _bring_up_to_date(self, db: Database) -> None:
        """One transaction, so that a kill leaves the old format whole."""
        db.execute("BEGIN IMMEDIATE")
        if _is_empty(db):
            for statements in TABLES.values():
                for statement in statements:
                    db.execute(statement)
            db.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        self._check_format(db)
        if _format(db) == 1:  # unless another process was first
            copy = self._keep_copy(1)
            migration.from_format_1(db, int(time.time()))
            log.info("migrating %s; the old file is kept as %s", self.path, copy.name)
        db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
        db.execute("COMMIT")

    def _keep_copy(self, version: int) -> Path:
        """Through SQLite, since closing a plain handle on the file would release our lock."""
        copy = Path(f"{self.path}.format-{version}")
        draft = Path(f"{copy}.part")
        for leftover in (draft, Path(f"{draft}-journal")):
            leftover.unlink(missing_ok=True)
        _create_file(draft)
        with _connect(self.path) as source, _connect(draft) as target:
            source.backup(target)
        return draft.replace(copy)

    def _check_format(self, db: Database) -> None:
        if (version := _format(db)) > FORMAT_VERSION:
            raise LedgerError(
                f"{self.path} has format {version}, newer than the {FORMAT_VERSION} that this"
                " release reads; upgrade hpc-exporter, or use another state folder"
            )
        if number(db, "PRAGMA application_id") != APPLICATION_ID:
            raise sqlite3.DatabaseError("it is not a ledger")

    def _set_aside(self, error: Exception, inode: int | None) -> str:
        stamp = time.strftime("%Y%m%dT%H%M%SZ", time.gmtime())
        aside = Path(f"{self.path}.damaged-{stamp}-{inode}")
        try:
            if self.path.stat().st_ino == inode:  # else another process was first
                with suppress(FileNotFoundError):
                    os.rename(f"{self.path}-journal", f"{aside}-journal")
                self.path.rename(aside)
        except OSError as failure:
            return f"{self.path} is damaged ({error}) and cannot be set aside: {failure.strerror}"
        message = f"{self.path} is DAMAGED ({error}); kept as {aside.name}. Counters start anew"
        log.critical("%s", message)
        return message


def number(db: Database, query: str) -> int:
    """The answer to a query for one number; 0 for NULL."""
    return int(db.execute(query).fetchone()[0] or 0)


def _connect(path: Path) -> closing[Database]:
    return closing(sqlite3.connect(path, timeout=_BUSY_SECONDS, isolation_level=None))


def _format(db: Database) -> int:
    return number(db, "PRAGMA user_version")


def _is_empty(db: Database) -> bool:
    return number(db, "SELECT count(*) FROM sqlite_master") == 0


def _create_file(path: Path) -> None:
    if path.exists():
        return
    for folder in reversed([folder for folder in path.parents if not folder.exists()]):
        folder.mkdir(0o750, exist_ok=True)
        _give_to_folders_owner(folder)
    with suppress(FileExistsError):
        path.touch(0o640, exist_ok=False)
        _give_to_folders_owner(path)


def _give_to_folders_owner(path: Path) -> None:
    """A command that is run with sudo must not lock the service out."""
    if os.geteuid() == 0:
        folder = path.parent.stat()
        with suppress(PermissionError):
            os.chown(path, folder.st_uid, folder.st_gid)
