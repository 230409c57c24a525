"""Whose balances are wanted."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from hpc_exporter.analysis.account_tree import AccountTree


class Whose(NamedTuple):
    """With neither, everybody's."""

    users: frozenset[str]
    accounts: frozenset[str]

    def has_user(self, user: str) -> bool:
        return not self.users or user in self.users

    def has_account(self, account: str, tree: AccountTree) -> bool:
        return not self.accounts or any(tree.is_within(account, top) for top in self.accounts)

    def is_bound_by(self, account: str, tree: AccountTree, own: Collection[str]) -> bool:
        """Whether a grant to `account` concerns them. The users' accounts are `own`."""
        if self.users and not any(tree.is_within(each, account) for each in own):
            return False
        is_above = any(tree.is_within(each, account) for each in self.accounts)
        return is_above or self.has_account(account, tree)

    def parts(
        self, used: Mapping[tuple[str, str], float], tree: AccountTree
    ) -> dict[tuple[str, str], float]:
        """Of amounts by user and account."""
        return {
            (user, account): amount
            for (user, account), amount in used.items()
            if self.has_user(user) and self.has_account(account, tree)
        }
