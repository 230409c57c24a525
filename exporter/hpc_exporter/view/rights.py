"""Whose jobs and accounts one person may see on one cluster."""

from array import array
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, cached_property
from itertools import chain
from typing import Any, TypeVar
from weakref import WeakKeyDictionary

from hpc_collectors.packed import fields_of
from hpc_collectors.records import Listing, Record, Selection
from hpc_exporter.collection.collected import Collected
from hpc_exporter.ledger import people
from hpc_exporter.ledger.store import Ledger, LedgerError

Made = TypeVar("Made")

_NOBODY = "\n"  # as the users of a Selection, where none would mean all


def once_for_each(make: Callable[[Listing[Any]], Made]) -> Callable[[Listing[Any]], Made]:
    """Shares what is made of a listing among all who ask, for as long as that listing lives."""
    made: WeakKeyDictionary[Listing[Any], Made] = WeakKeyDictionary()

    def get(listing: Listing[Any]) -> Made:
        if listing not in made:
            made[listing] = make(listing)
        return made[listing]

    return get


@once_for_each
def places(listing: Listing[Any]) -> dict[tuple[str, str], "array[int]"]:
    """Where the records of each user and account stand."""
    found: dict[tuple[str, str], array[int]] = defaultdict(lambda: array("I"))
    for place, owner in enumerate(fields_of(listing.records, "user", "account")):
        found[owner].append(place)
    return dict(found)


def picked(listing: Listing[Record], is_wanted: Callable[[str, str], bool]) -> list[Record]:
    """By their user and account, without a look at the others."""
    some = (found for owner, found in places(listing).items() if is_wanted(*owner))
    return [listing.records[place] for place in sorted(chain.from_iterable(some))]


class Rights:
    def __init__(self, user: str | None, whole: Collected, ledger: Ledger) -> None:
        self.user = user or _NOBODY
        self._whole, self._ledger = whole, ledger
        self.led = [name for name, each in whole.cluster.accounts.items() if user in each.leads]
        self.leads = cache(self._leads)

    def sees(self, user: str, account: str) -> bool:
        """Whether the jobs of that user in that account are theirs to see."""
        return user == self.user or self.leads(account)

    def covers(self, who: Selection) -> bool:
        is_all_led = bool(self.led) and all(map(self.leads, who.accounts or [_NOBODY]))
        return is_all_led or who.users == {self.user}

    def selections(self, who: Selection) -> Iterator[Selection]:
        """At least one; together they have the part of `who` that they see, some of it twice."""
        if self.covers(who):
            yield who
            return
        is_meant = not who.users or self.user in who.users
        led = who.accounts or (self._whole.accounts.with_all_below(self.led) if self.led else ())
        if accounts := frozenset(filter(self.leads, led)):
            yield who._replace(accounts=accounts)
        if is_meant or not accounts:
            yield who._replace(users=frozenset([self.user if is_meant else _NOBODY]))

    def has_part_in(self, account: str) -> bool:
        """Whether what is granted to that account binds them, or an account that they lead."""
        is_above = (self._whole.accounts.is_within(each, account) for each in self._accounts)
        return self.leads(account) or any(is_above)

    def _leads(self, account: str) -> bool:
        return any(self._whole.accounts.is_within(account, top) for top in self.led)

    @cached_property
    def _accounts(self) -> set[str]:
        """Those that they lead or belong to; where no scheduler says so, that they have used."""
        whole = self._whole

        def own(*listings: Listing[Any] | None) -> set[str]:
            owners = chain.from_iterable(places(listing) for listing in listings if listing)
            return {account for user, account in owners if user == self.user and account}

        members = whole.budgets.members if whole.budgets else ()
        found = own(whole.fairshare).union(m.account for m in members if m.user == self.user)
        if not found:
            with suppress(LedgerError):  # whoever reads the runs says so
                found = people.recent_accounts(self._ledger, whole.cluster.name, self.user)
        return found.union(self.led, own(whole.queue, whole.history, whole.limits))
