"""Which account stands below which."""

from collections.abc import Iterable, Mapping

from hpc_collectors.policies import AccountParent
from hpc_exporter.config.accounts import ROOT, Account


class AccountTree:
    """The scheduler's tree, in which the config's `parent` wins.

    An account that neither knows stands directly under the root.
    """

    def __init__(
        self, configured: Mapping[str, Account], scheduler: Iterable[AccountParent] = ()
    ) -> None:
        self._parents = {name: each.parent for name, each in configured.items() if each.parent}
        for link in scheduler:
            # Each of the two trees is free of loops, but together they need not be.
            if link.account not in (ROOT, *self.path(link.parent)):
                self._parents.setdefault(link.account, link.parent)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, AccountTree) and self._parents == other._parents

    def path(self, account: str) -> tuple[str, ...]:
        """From its department down to the account itself; the root is in no other's path."""
        path = [account]
        while (parent := self._parents.get(path[-1], ROOT)) != ROOT:
            path.append(parent)
        return tuple(reversed(path))

    def department(self, account: str) -> str:
        return self.path(account)[0]

    def is_within(self, account: str, top: str) -> bool:
        """Whether it is `top`, or stands anywhere below that."""
        return top == ROOT or top in self.path(account)

    def with_all_below(self, tops: Iterable[str]) -> frozenset[str]:
        """As the accounts of a Selection: empty, which means all, if the root is among them."""
        if ROOT in (tops := frozenset(tops)):
            return frozenset()
        return tops.union(name for name in self._parents if not tops.isdisjoint(self.path(name)))
