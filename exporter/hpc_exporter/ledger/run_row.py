"""A run's row: its record, and what it is found by."""

import re
import zlib
from typing import Any, NamedTuple

from hpc_collectors.records import Job
from hpc_exporter.ledger import digests
from hpc_exporter.ledger.database import Database
from hpc_exporter.ledger.record import packed

_MOST_NAMES = 8  # under which one run is listed in `run_nodes`

ID_SEPARATORS = "._+[-"  # between a job's number and its task, its part or its server
_SEPARATOR = re.compile(f"[{re.escape(ID_SEPARATORS)}]")
_NUMBERS, _IDS_OF_A_NUMBER, _RUNS_OF_AN_ID = 1 << 27, 1 << 20, 1 << 16  # 63 bits in all


class Columns(NamedTuple):
    run: int
    whole: int | None  # the number of its array or heterogeneous job, if that is not its own
    started: int | None
    ended: int | None
    user: str
    account: str
    queue: str
    state: str | None  # None for `completed`, which most are

    @classmethod
    def of(cls, job: Job) -> "Columns":
        whole = job_number(job.array_id or job.id)
        return cls(
            key(job.run),
            None if whole == job_number(job.raw_id) else whole,
            *(job.started, job.ended, job.user, job.account, job.queue),
            None if job.state == "completed" else job.state,
        )


COLUMNS = ", ".join(Columns._fields)
INSERT = f"INSERT OR REPLACE INTO runs VALUES (?, ?, {'?, ' * len(Columns._fields)}?)"


def first_word(job_id: str) -> str:
    return _SEPARATOR.split(job_id, maxsplit=1)[0]


def job_number(job_id: str) -> int:
    word = first_word(job_id)
    is_number = word.isascii() and word.isdecimal()
    return (int(word[-18:]) if is_number else _hash(word)) % _NUMBERS


def keys_of_number(job_id: str) -> range:
    """Those of the runs whose raw id begins with this id's number."""
    size = _IDS_OF_A_NUMBER * _RUNS_OF_AN_ID
    first = job_number(job_id) * size
    return range(first, first + size)


def keys_of_raw_id(raw_id: str) -> range:
    first = keys_of_number(raw_id).start + _hash(raw_id) % _IDS_OF_A_NUMBER * _RUNS_OF_AN_ID
    return range(first, first + _RUNS_OF_AN_ID)


def key(run: str) -> int:
    """Stands for `Job.run` in a quarter of the room. Two runs may, very seldom, share one."""
    return keys_of_raw_id(run.rsplit("/", 2)[0])[_hash(run) % _RUNS_OF_AN_ID]


def names_of(node: str) -> tuple[str, str, str]:
    """Where its runs are listed: a wide one with the node's hundred, a wider one with all nodes."""
    return node, f"{node[:-2]}??", "*"


def _hash(text: str) -> int:
    return zlib.crc32(text.encode(errors="replace"))


class RunRows:
    """Writes runs within one transaction."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._node_ids: dict[tuple[str, str], int] = {}
        self._hours: dict[str, int] = {}  # by cluster, in which the last run that was written ended

    def put(self, cluster: str, job: Job, seq: int | None = None) -> None:
        """Stores a run under the next sequence number, or in place of the one with `seq`."""
        seq = self.put_as_it_is(cluster, Columns.of(job), packed(job), seq)
        self.outdate_digest(cluster, job)
        names = set(job.hosts)
        for width in (1, 2):
            if len(names) > _MOST_NAMES:
                names = {names_of(host)[width] for host in job.hosts}
        self._db.executemany(
            "INSERT OR IGNORE INTO run_nodes VALUES (?, ?, ?)",
            [(self._node_id(cluster, name), job.ended, seq) for name in names],
        )

    def outdate_digest(self, cluster: str, job: Job) -> None:
        if self._hours.get(cluster) != (hour := digests.hour_of(job)):
            digests.outdate(self._db, cluster, hour)
            self._hours[cluster] = hour

    def put_as_it_is(
        self, cluster: str, columns: Columns, record: Any, seq: int | None
    ) -> int | None:
        return self._db.execute(INSERT, (seq, cluster, *columns, record)).lastrowid

    def _node_id(self, cluster: str, name: str) -> int:
        node = (cluster, name)
        if node not in self._node_ids:
            find = "SELECT id FROM nodes WHERE cluster = ? AND name = ?"
            if not self._db.execute(find, node).fetchone():
                self._db.execute("INSERT INTO nodes SELECT count(*), ?, ? FROM nodes", node)
            (self._node_ids[node],) = self._db.execute(find, node).fetchone()
        return self._node_ids[node]
