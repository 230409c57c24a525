"""Arranges rows as the tree of accounts, in which each account has the total of all below it."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from hpc_exporter.config.accounts import ROOT
from hpc_exporter.reports.usage.columns import Names, place_of
from hpc_exporter.reports.usage.sums import Sums
from hpc_exporter.reports.usage.tally import Row, Tally


def tree_rows(
    tally: Tally, selected: frozenset[str], columns: Sequence[str], top: int | None = None
) -> list[Row]:
    """A tree for each name in the other columns; an account's own users follow its row.

    The accounts above the `selected` ones are left out, since their totals are not known. `top`
    limits the users and the accounts that stand directly below each account.
    """
    others = [column for column in columns if column not in ("account", "user")]
    groups = tally.groups([*others, "account", *["user"] * ("user" in columns)])
    paths = {names[len(others)]: _path(tally, names[len(others)], selected) for names in groups}
    if ROOT in paths and not selected:  # else its row would only repeat the total
        paths = {name: (ROOT, *path) if name != ROOT else path for name, path in paths.items()}
    # By the other columns' names and a path; and then by a user, or by an account below it.
    users: dict[tuple[Names, Names], dict[str, list[Sums]]] = defaultdict(dict)
    accounts: dict[tuple[Names, Names], dict[str, list[Sums]]] = defaultdict(dict)
    for names, sums in groups.items():
        outer, (account, *user) = names[: len(others)], names[len(others) :]
        for depth, name in enumerate(path := paths[account]):
            accounts[outer, path[:depth]].setdefault(name, []).extend(sums)
        users[outer, path].update(dict.fromkeys(user, sums))

    def largest(named: dict[str, list[Sums]]) -> list[Row]:
        rows = (tally.row_of((name,), sums) for name, sums in named.items())
        return sorted(rows, key=Row.rank)[:top]

    def below(outer: Names, above: Names) -> Iterator[Row]:
        for whole in largest(accounts[outer, above]):
            path = (*above, *whole.names)
            for row in (whole._replace(names=("",)), *largest(users[outer, path])):
                cells = dict(zip(others, outer, strict=True), account=path[-1], user=row.names[0])
                yield row._replace(names=tuple(cells[name] for name in columns), above=above)
            yield from below(outer, path)

    outers = sorted({key[0] for key in users}, key=lambda names: [*map(place_of, others, names)])
    return [row for outer in outers for row in below(outer, ())]


def _path(tally: Tally, account: str, selected: frozenset[str]) -> Names:
    return tuple(
        name for name in tally.accounts().path(account) if name in selected or not selected
    )
