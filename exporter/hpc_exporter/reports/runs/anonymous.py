"""Takes the names out of runs, so that a trace can be shared."""

import re
import secrets
from collections.abc import Iterable
from functools import cache, lru_cache, partial
from hashlib import blake2s

from hpc_exporter.reports.runs.row import Run
from hpc_exporter.view.missing import Missing

# A queue, a QOS or a node may be called after any person or account, even one without a run.
# So its name stays only if it has no words but these.
_GENERIC = frozenset(
    """all batch besteffort big bigmem cloud cn compute core cpu debug default deploy dev devel
    express fat gpu high highmem himem hpc htc huge interactive large long low main medium mem mpi
    nid node normal parallel preempt priority q queue regular scavenger serial shared short small
    spot standard test work workq a100 h100 h200 v100""".split()  # noqa: SIM905
)
_WORDS_OF_LABEL = re.compile(r"[^\W_]+")  # with digits, since an account may be a number
_WORDS_OF_NODE = re.compile(r"[^\W\d_]{2,}")  # none in r1i0n3
_MOST_JOB_NAMES = 16384  # to remember; they may all differ
# A note's own text may quote a command line, a record or a path.
_NOTES = {
    "failed": "a scheduler or service failed, so runs may be missing",
    "hidden": "other users' runs may be missing",
    "unread": "the runs of some of the time are missing",
    "forgotten": "the runs of some of the time are missing",
    "unreadable": "some records could not be read",
    "no_ledger": "the ledger is not used",
    "accounts_below": "--account leaves out accounts below it, which --department counts",
    "unpriced": "some runs have no price",
}


class Pseudonyms:
    """Hashes under a random key that is never stored, so a guessed name cannot be tried."""

    def __init__(self) -> None:
        self._keyed = blake2s(key=secrets.token_bytes(32), digest_size=6)
        self._of = cache(self._hashed)
        self._label = cache(partial(self._unless_generic, _WORDS_OF_LABEL))
        # What every run has gets a cache of its own, since one argument is the quickest key.
        self._job = lru_cache(_MOST_JOB_NAMES)(partial(self._hashed, "job"))
        self._user, self._account = (cache(partial(self._hashed, k)) for k in ("user", "account"))
        self._queue, self._qos = (cache(partial(self._label, k)) for k in ("queue", "qos"))
        self._node = cache(partial(self._unless_generic, _WORDS_OF_NODE, "node"))

    def hide(self, run: Run) -> Run:
        of, label = self._of, self._label
        run.name = self._job(run.name)
        run.queue, run.qos = self._queue(run.queue), self._qos(run.qos)
        run.user, run.account = self._user(run.user), self._account(run.account)
        hosts = run.hosts
        run.hosts = " ".join(map(self._node, hosts.split())) if " " in hosts else self._node(hosts)
        run.cause = run.comment = run.output_path = run.error_path = ""
        if run.cancelled_by:
            run.cancelled_by = self._user(run.cancelled_by)
        if run.failed_node:
            run.failed_node = self._node(run.failed_node)
        if run.reservation:
            run.reservation = of("reservation", run.reservation)
        if run.job_types:
            run.job_types = " ".join(label("type", kind) for kind in run.job_types.split())
        if run.licenses:
            pairs = (each.rpartition(":") for each in run.licenses.split())
            run.licenses = " ".join(f"{of('license', name)}:{count}" for name, _, count in pairs)
        return run

    def _unless_generic(self, words: re.Pattern[str], kind: str, name: str) -> str:
        return (
            name if _GENERIC.issuperset(words.findall(name.lower())) else self._hashed(kind, name)
        )

    def _hashed(self, kind: str, name: str) -> str:
        """The kind is hashed too, or a job would show that it is called after its owner."""
        if not name:
            return ""
        keyed = self._keyed.copy()
        keyed.update(f"{kind} {name}".encode())
        return f"{kind}-{keyed.hexdigest()}"


def without_names(lacks: Iterable[Missing]) -> list[Missing]:
    texts = ((each, _NOTES.get(each.kind, "some data is missing")) for each in lacks)
    plain = (Missing(m.kind, f"{text}; --anonymous hides why", m.is_failure) for m, text in texts)
    return list(dict.fromkeys(plain))
