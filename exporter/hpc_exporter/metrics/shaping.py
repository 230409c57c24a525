"""What happens to built samples before they are shown: dropped labels, odd names, new series."""

import math
import re
from collections.abc import Collection
from itertools import chain

from hpc_exporter import limits
from hpc_exporter.ledger.totals import Labels
from hpc_exporter.metrics.family import Built, Family, Group, Samples, sums
from hpc_exporter.render.text import printable

_ESCAPE = re.compile(r"[\t\n\r]|\\(?=(x[0-9a-f]{2}|u[0-9a-f]{4}|U00(?:0[0-9a-f]|10)[0-9a-f]{4}))")


def label_text(name: str) -> str:
    """`printable`, in a way that keeps two names apart.

    A backslash is spelt out only where it would pass for ours, and a tab is \\x09, so that a name
    such as SITE\\tom stays as it is.
    """
    return printable(_ESCAPE.sub(_unmistakable, name))


def _unmistakable(match: re.Match[str]) -> str:
    code = match[1]
    if code and code != "x5c" and label_text(chr(int(code[1:], 16))) != f"\\{code}":
        return match[0]
    return f"\\x{ord(match[0]):02x}"


def shown_labels(family: Family, dropped: Collection[str]) -> Labels:
    return tuple(label for label in family.labels if label not in dropped)


def shape(group: Group, built: Built, dropped: Collection[str]) -> Built:
    shaped: dict[Family, Samples] = {}
    for family in group.families:
        if family.ratio_of:
            above, below = (shaped[part] for part in family.ratio_of)
            shaped[family] = {key: above[key] / total for key, total in below.items() if total}
        else:
            shaped[family] = _spelt(family, _summed(family, built.get(family, {}), dropped))
    return shaped


def _summed(family: Family, samples: Samples, dropped: Collection[str]) -> Samples:
    kept = [place for place, label in enumerate(family.labels) if label not in dropped]
    if len(kept) == len(family.labels):
        return samples
    summed = sums()
    if family.summable:
        for key, value in samples.items():
            summed[tuple(key[place] for place in kept)] += value
    return summed


def _spelt(family: Family, samples: Samples) -> Samples:
    """Series that differ only past the limit become one, never two of the same name."""
    most = limits.MAX_LABEL_LENGTH
    odd = {
        label: label_text(label)[:most]
        for label in set(chain.from_iterable(samples))
        if len(label) > most or "\\" in label or not label.isprintable()
    }
    if not odd:
        return samples
    spelt = sums()
    for key, value in samples.items():
        key = tuple(map(odd.get, key, key))
        spelt[key] = spelt[key] + value if family.summable else value
    return spelt


class NewSeries:
    """Shows a new counter at 0 for a while, since increase() cannot see a series' first value."""

    def __init__(self, delay: float) -> None:
        self.next_release = math.inf
        self._delay = delay
        self._known: Built | None = None
        self._held: dict[tuple[Family, Labels], float] = {}

    def hold(self, shaped: Built, caught_up: bool, now: float) -> Built:
        """`now` is monotonic. Until a call has been `caught_up`, no series is new."""
        if self._known is not None:
            for family, samples in shaped.items():
                if family.kind != "gauge":
                    for key in samples.keys() - self._known[family].keys():
                        self._held[family, key] = now + self._delay
        if caught_up or self._known is not None:
            self._known = shaped
        self._held = {series: until for series, until in self._held.items() if until > now}
        self.next_release = min(self._held.values(), default=math.inf)
        copies = {family: dict(shaped[family]) for family in {family for family, _ in self._held}}
        for family, key in self._held:
            if key in copies[family]:
                copies[family][key] = 0
        return {**shaped, **copies}
