"""How long runs waited. A year has millions, so they take four bytes each and are never copied."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from operator import rshift

LONGEST = 0xFFFF_FFFF
_FEW = 50_000  # so many are simply sorted
_BUCKET_BITS = 8


class Waits:
    __slots__ = ("_parts", "own")

    def __init__(self, groups: Iterable["Waits"] = ()) -> None:
        self.own = array("I")
        self._parts: list[array[int]] = [p for each in groups for p in (each.own, *each._parts)]

    def __len__(self) -> int:
        return len(self.own) + sum(map(len, self._parts))

    def __iter__(self) -> Iterator[int]:
        return chain(self.own, *self._parts)

    def percentiles(self, *percents: int) -> list[float | None]:
        """Between the two nearest values, as a spreadsheet's PERCENTILE is."""
        if not (count := len(self)):
            return [None for _ in percents]
        places = [divmod((count - 1) * percent, 100) for percent in percents]
        ranks = {place + more for place, rest in places for more in (0, bool(rest))}
        at = sorted(self) if count <= _FEW else self._at(ranks)
        return [at[n] + (at[n + bool(rest)] - at[n]) * rest / 100 for n, rest in places]

    def _at(self, ranks: set[int]) -> dict[int, int]:
        """Counts them by the bucket, and then by the second in the buckets that matter."""
        buckets = Counter(map(rshift, self, repeat(_BUCKET_BITS)))
        wanted = {_ranked(buckets, rank) for rank in ranks}
        counts = Counter(wait for wait in self if wait >> _BUCKET_BITS in wanted)
        counts.update({key << _BUCKET_BITS: n for key, n in buckets.items() if key not in wanted})
        return {rank: _ranked(counts, rank) for rank in ranks}


def _ranked(counts: Counter[int], rank: int) -> int:
    for value in sorted(counts):
        if (rank := rank - counts[value]) < 0:
            break
    return value
