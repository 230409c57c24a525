"""Takes other people's names and jobs out of what schedulers and administrators have written."""

import pwd
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import cached_property, lru_cache
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from hpc_collectors.policies import Explanation
from hpc_collectors.records import Job, Listing
from hpc_exporter.collection.collected import Collected
from hpc_exporter.ledger import people
from hpc_exporter.ledger.store import Ledger, LedgerError
from hpc_exporter.view.anonymity import WITHHELD
from hpc_exporter.view.rights import Rights, places
from hpc_exporter.view.snapshot import records

_NOT_PEOPLE = ("root", "oar", "slurm")
_PART = re.compile(r"[^\W_]+")
_COMPOUND = re.compile(r"[^\W_]+(?:[._@-][^\W_]+){0,15}")  # carol.smith_3
_ID = r"\d+(?:[_+]\d+|\[\d*\])?(?:\.[\w-]+)*"
_SAID_TO_BE_JOBS = re.compile(
    rf"(?:\bjobs?(?:[_ ]?id|, such as)?|\bstep_?id|\bbipbip|\bslurm-"
    rf"|\b(?:after|before)[a-z]*(?=:))\W{{0,3}}{_ID}(?:(?:@[\w.-]+)?(?:, ?|:| and ){_ID})*",
    re.IGNORECASE,
)
# What else may be a job: a number that is no part of a name, date, time or size.
_LONE_NUMBER = re.compile(rf"(?<![\w.:/-])(?=\d{{3}}){_ID}(?![\w%/-]|[.:]\d| ?[KMGT]i?B)")
_TEXTS_KEPT = 1024

# Found once for each listing of the queue.
_users: WeakKeyDictionary[Listing[Job], frozenset[str]] = WeakKeyDictionary()


def job_ids_in(text: str) -> list[str]:
    return [each for said in _SAID_TO_BE_JOBS.findall(text) for each in re.findall(_ID, said)]


class Discretion:
    """It knows a name if the cluster's records or the config have it."""

    def __init__(
        self, rights: Rights, whole: Collected, ledger: Ledger, is_seen: Callable[[str], bool]
    ) -> None:
        """`is_seen` tells whether an id is that of a job that they may see."""
        self._rights, self._whole, self._ledger, self._is_seen = rights, whole, ledger, is_seen
        self._told = lru_cache(_TEXTS_KEPT)(self.text)
        self._canceller = lru_cache(_TEXTS_KEPT)(self._name_of_canceller)

    def without_names(self, text: str, *known: str) -> str:
        """`known` may stay, as may the asker's own."""
        kept = {name.lower() for name in (*_NOT_PEOPLE, self._rights.user, *known)}
        return _COMPOUND.sub(lambda words: _masked(words[0], self._names, kept), text)

    def text(self, text: str, *known: str) -> str:
        """Without names, and without what it calls a job. One that does not exist goes too."""
        text = _SAID_TO_BE_JOBS.sub(lambda said: re.sub(_ID, self._id, said[0]), text)
        return self.without_names(text, *known)

    def remark(self, text: str, *known: str) -> str:
        """An administrator's, who seldom says that a number is a job's."""
        return text and self._told(_LONE_NUMBER.sub(self._id, text), *known)

    def explanation(self, found: Explanation, job: Job) -> Explanation:
        known = (job.user, job.account, job.queue, job.qos)

        def told(sentence: str) -> str:
            if not all(map(self._is_seen, job_ids_in(sentence))):
                sentence = re.sub(r"; .*", ".", sentence)  # what follows is that job's state
            return self.text(sentence, *known)

        details, remedies = tuple(map(told, found.details)), tuple(map(told, found.remedies))
        return replace(found, cause=told(found.cause), details=details, remedies=remedies)

    def job(self, job: Job) -> Job:
        """One that they may see, with what others have written on it."""
        changes: dict[str, object] = {}
        if job.reason_text:
            changes["reason_text"] = self._told(job.reason_text, job.user)
        if job.reservation:
            changes["reservation"] = self._told(job.reservation, job.user)
        if job.admin_comment and not describes_vms(job.admin_comment):
            changes["admin_comment"] = self.remark(job.admin_comment, job.user)
        if (end := job.ending) and (end.cause or end.cancelled_by):
            cause, by = self._told(end.cause, job.user), self._canceller(end.cancelled_by, job.user)
            changes["ending"] = replace(end, cause=cause, cancelled_by=by)
        if job.pieces:
            changes["pieces"] = tuple(map(self.job, job.pieces))
        return replace(job, **changes) if changes else job

    def _id(self, found: re.Match[str]) -> str:
        return found[0] if self._is_seen(found[0]) else WITHHELD

    def _name_of_canceller(self, who: str, owner: str) -> str:
        """Slurm gives a uid; one that this machine cannot name may well be the owner's."""
        name = who
        with suppress(KeyError, ValueError, OverflowError):
            name = pwd.getpwuid(int(who)).pw_name
        is_shown = name.isdecimal() or name in ("", owner, self._rights.user, *_NOT_PEOPLE)
        return who if is_shown else "an administrator"

    @cached_property
    def _names(self) -> frozenset[str]:
        whole = self._whole
        names = {node.reason_by for node in records(whole.nodes)}
        names.update(*(each.leads for each in whole.cluster.accounts.values()))
        names.update(whole.config.access.admins if whole.config.access else ())
        listing = whole.queue or Listing()
        if listing not in _users:
            _users[listing] = frozenset(map(str.lower, _users_of(whole, self._ledger)))
        return _users[listing].union(map(str.lower, names))


def _users_of(whole: Collected, ledger: Ledger) -> set[str]:
    listings = (whole.queue, whole.history, whole.fairshare, whole.limits)
    names = {user for listing in listings if listing for user, _ in places(listing)}
    with suppress(LedgerError):
        names.update(people.users(ledger))
    return names


def describes_vms(comment: str) -> bool:
    """CycleCloud's comment, by which the job is priced."""
    return comment.startswith(("[", "{")) and '"vm_size"' in comment


def _masked(compound: str, names: Collection[str], kept: Collection[str]) -> str:
    """The longest name counts, so that ann.lee keeps hers though there is an ann."""
    parts = list(_PART.finditer(compound))
    for first in parts:
        for last in reversed(parts):
            name = compound[first.start() : last.end()]
            if name and (name.lower() in kept or name.lower() in names):
                shown = name if name.lower() in kept else WITHHELD
                rest = _masked(compound[last.end() :], names, kept)
                return compound[: first.start()] + shown + rest
    return compound
