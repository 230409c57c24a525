"""The SQLite file: its transactions, and when it is created, converted or repaired."""

import fcntl
import logging
import os
import signal
import sqlite3
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path

from hpc_collectors.errors import CollectionError
from hpc_exporter.ledger import migration
from hpc_exporter.ledger.database import Database as Database
from hpc_exporter.ledger.database import LedgerError as LedgerError
from hpc_exporter.ledger.database import (
    check_pages,
    connect,
    format_of,
    is_damage,
    reading_any_text,
)
from hpc_exporter.ledger.database import number as number
from hpc_exporter.ledger.new_file import (
    create_tables,
    give_to_folders_owner,
    keep_systemd_waiting,
    new_file,
)
from hpc_exporter.ledger.salvage import salvage
from hpc_exporter.ledger.schema import APPLICATION_ID, FORMAT_VERSION, NEEDED_TABLES, TABLES

log = logging.getLogger(__name__)

_RESTORE = "if it held runs, restore a backup"
_SMALL_BYTES = 16 << 20  # up to this size, a start checks the whole file
_REST_PER_FAILURE = 10  # times as long as the failed try took, which may have filled the disk
# Whoever waited for the old file's lock tries again within 0.1 s. By then the new file must have no
# journal, which they would take for the old one's.
_HAND_OVER_SECONDS = 0.15
_LAST_COMMIT_SECONDS = 10  # a dead mount must not keep the process alive


@lru_cache  # each transaction compares them all
def _words(statement: str) -> str:
    return "".join(statement.split())


_DEFINITIONS = {table: set(map(_words, statements)) for table, statements in TABLES.items()}


class Ledger:
    """What must outlive the process.

    It keeps SQLite's rollback journal and a connection per transaction, so that NFS is safe.
    """

    rows_per_reading = 5000  # a reader holds writers off, so it lets go after this many

    def __init__(self, folder: Path, *, converts: bool = True, name: str = "ledger.sqlite") -> None:
        """Without `converts` it is never converted or repaired, and only a write creates it."""
        self.path = folder / name
        self._converts = converts
        self._lock, self._committing = threading.Lock(), threading.Lock()
        self._was_opened = False
        self._failure, self._rest_until = "", 0.0

    @property
    def is_readable(self) -> bool:
        """False also while there is no file yet."""
        return os.access(self.path, os.R_OK)

    def give_way(self) -> None:
        """Called before each reading of a walk through the runs, while nothing is locked."""

    def prepare(self) -> None:
        """Creates, converts or repairs the file now. Those who use it will report a failure."""
        with suppress(LedgerError), self.transaction() as db:
            if self.path.stat().st_size <= _SMALL_BYTES:
                check_pages(db)

    def salvage(self) -> None:
        """Writes the file anew from all that can be read in it."""
        with self._lock, self._explained():
            self._salvage("its check failed", self.path.stat().st_ino)

    @contextmanager
    def transaction(self, *, write: bool = True) -> Iterator[Database]:
        """All or nothing; a writer excludes other writers, in any process."""
        with self._lock, _ctrl_z_put_off(), self._explained():
            if (write or self._converts) and not self.path.exists():
                self._bring_up_to_date()
            inode = self.path.stat().st_ino
            try:
                with ExitStack() as stack:
                    db = self._open(stack, write)
                    inode = self.path.stat().st_ino
                    yield db
                    if write:
                        migration.write_as_it_is(db)
                    with self._committing:
                        db.execute("COMMIT")
            except sqlite3.DatabaseError as error:
                if not is_damage(error):
                    raise
                if self._converts:
                    raise LedgerError(self._salvage(str(error), inode)) from None
                raise self.damaged(error) from None

    def end_commits(self) -> None:
        """Before an exit: lets a commit that is under way finish, and no other begin.

        Half a commit shuts out all who may only read the file, until a writer has undone it.
        """
        self._committing.acquire(timeout=_LAST_COMMIT_SECONDS)

    def damaged(self, error: Exception) -> LedgerError:
        cure = "`hpc-exporter once --repair` carries over all that can be read"
        return LedgerError(f"{self.path} is damaged ({error}); {cure}")

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            cure = "`state_dir` or --state-dir chooses another folder"
            raise LedgerError(f"{self.path}: {error.strerror}; {cure}") from None
        except sqlite3.OperationalError as error:  # full, read-only, locked
            raise LedgerError(f"{self.path}: {error}") from None

    def _open(self, stack: ExitStack, write: bool) -> Database:
        """A transaction in which every table of today's format can be read."""
        db = stack.enter_context(connect(self.path))
        version, tables = self._examine(db)
        is_behind = version < FORMAT_VERSION or not tables >= TABLES.keys()
        if is_behind and (self._converts or (write and not tables)):
            try:
                self._bring_up_to_date()
            except LedgerError:
                if write:  # else the file can still be read as it is
                    raise
            db = stack.enter_context(connect(self.path))
            version, tables = self._examine(db)
        if not tables:
            raise LedgerError(f"{self.path} is empty")
        db.execute("BEGIN IMMEDIATE" if write else "BEGIN")
        migration.read_as_it_is(db, version, tables)
        self._was_opened = True
        return db

    def _examine(self, db: Database) -> tuple[int, set[str]]:
        """The file's format and its tables."""
        with reading_any_text(db):
            listed = db.execute("SELECT type, name, sql FROM sqlite_master").fetchall()
        version, tables = format_of(db), {name for kind, name, _ in listed if kind == "table"}
        if not tables:
            return 0, tables
        if number(db, "PRAGMA application_id") != APPLICATION_ID or version < 1:
            raise sqlite3.DatabaseError("it is not a ledger")
        if version > FORMAT_VERSION:
            raise LedgerError(
                f"{self.path} has format {version}, newer than the {FORMAT_VERSION} that this"
                " release reads; upgrade hpc-exporter, or use another state folder"
            )
        wrong = NEEDED_TABLES[version] - tables
        if version == FORMAT_VERSION:
            defined = {_words(str(statement)) for _, _, statement in listed}
            wrong |= {t for t in tables & TABLES.keys() if not _DEFINITIONS[t] <= defined}
        if wrong:
            raise sqlite3.DatabaseError(
                f"tables are missing or changed: {', '.join(sorted(wrong))}"
            )
        return version, tables

    def _bring_up_to_date(self) -> None:
        _create_folder(self.path.parent)
        with self._replacing("cannot be created or converted") as path:
            if not path.exists():
                had_one = self._was_opened or any(path.parent.glob(f"{path.stem}.*"))
                with new_file(path):
                    if had_one:
                        log.critical("%s is GONE, so counting starts again; %s", path, _RESTORE)
                return
            with connect(path) as db:
                db.execute("BEGIN IMMEDIATE")
                version, tables = self._examine(db)  # another process may have been first
                if version == FORMAT_VERSION:
                    if lacking := [table for table in TABLES if table not in tables]:
                        log.warning("adding to %s the tables %s", self.path, ", ".join(lacking))
                    create_tables(db, lacking)
                    db.execute("COMMIT")
                    return
                if tables:
                    migration.convert(db, path)
                else:
                    with new_file(path):
                        log.critical("%s is EMPTY, so counting starts again; %s", path, _RESTORE)
            time.sleep(_HAND_OVER_SECONDS)

    def _salvage(self, why: str, inode: int) -> str:
        with self._replacing(f"is DAMAGED ({why}), and cannot be repaired") as path:
            if path.stat().st_ino != inode:
                return f"{self.path} was damaged ({why}), and another process has repaired it"
            with ExitStack() as stack:
                try:
                    db = stack.enter_context(connect(path))
                    db.execute("BEGIN IMMEDIATE")
                    self._examine(db)  # refuses a newer format
                except sqlite3.DatabaseError as error:
                    if not is_damage(error):
                        raise
                outcome = salvage(path, why)
            time.sleep(_HAND_OVER_SECONDS)
        return outcome

    @contextmanager
    def _replacing(self, failure: str) -> Iterator[Path]:
        """Gives the file's real path, to one process at a time."""
        if time.monotonic() < self._rest_until:
            raise LedgerError(self._failure)
        path = self.path.resolve()
        folder = os.open(path.parent, os.O_RDONLY)
        try:
            keep_systemd_waiting()
            fcntl.flock(folder, fcntl.LOCK_EX)
            began = time.monotonic()
            yield path
            os.fsync(folder)
        except (CollectionError, sqlite3.OperationalError) as error:
            if is_damage(error):
                raise
            took = time.monotonic() - began
            self._failure = f"{self.path} {failure}: {error}"
            self._rest_until = time.monotonic() + _REST_PER_FAILURE * took if took > 1 else 0
            raise LedgerError(self._failure) from None
        finally:
            os.close(folder)


@contextmanager
def _ctrl_z_put_off() -> Iterator[None]:
    """A report that is suspended with the file locked would stop the daemon's counting."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    pressed = []
    usual = signal.signal(signal.SIGTSTP, lambda number, _: pressed.append(number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTSTP, usual)
        if pressed:
            signal.raise_signal(signal.SIGTSTP)


def _create_folder(path: Path) -> None:
    for folder in reversed([folder for folder in (path, *path.parents) if not folder.exists()]):
        folder.mkdir(0o750, exist_ok=True)
        give_to_folders_owner(folder)
