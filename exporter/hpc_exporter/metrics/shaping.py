"""What happens to built samples before they are shown: dropped labels, odd names, new series."""

import math
import re
from collections.abc import Collection, Iterable
from itertools import chain, islice, repeat
from operator import itemgetter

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
            above, below = (spelt(part, shaped[part]) for part in family.ratio_of)
            shaped[family] = {key: above[key] / total for key, total in below.items() if total}
        else:
            shaped[family] = _summed(family, built.get(family, {}), dropped)
    return shaped


def _summed(family: Family, samples: Samples, dropped: Collection[str]) -> Samples:
    kept = [place for place, label in enumerate(family.labels) if label not in dropped]
    if len(kept) == len(family.labels):
        return samples
    summed = sums()
    if family.summable:
        columns = (map(itemgetter(place), samples) for place in kept)
        keys = zip(*columns, strict=True) if kept else repeat(())
        for key, value in zip(keys, samples.values(), strict=False):
            summed[key] += value
    return summed


def odd_labels(samples: Samples) -> dict[str, str]:
    """Those that are not shown as they are, with their text."""
    most = limits.MAX_LABEL_LENGTH
    return {
        label: text
        for label in set(chain.from_iterable(samples))
        if len(label) > most or "\\" in label or not label.isprintable()
        if (text := label_text(label)[:most]) != label
    }


def spelt(family: Family, samples: Samples) -> Samples:
    """Series that differ only past the limit become one, never two of the same name."""
    if not (odd := odd_labels(samples)):
        return samples
    shown = sums()
    for key, value in samples.items():
        key = tuple(map(odd.get, key, key))
        shown[key] = shown[key] + value if family.summable else value
    return shown


def appended(earlier: Iterable[Labels], samples: Samples) -> dict[Labels, float] | None:
    """The series that follow the earlier ones; None unless all of those still come first."""
    keys, known = iter(samples), tuple(earlier)
    if tuple(islice(keys, len(known))) != known:
        return None
    return {key: samples[key] for key in keys}


class NewSeries:
    """Shows a new counter at 0 for a while, since increase() cannot see a series' first value."""

    def __init__(self, delay: float) -> None:
        self.next_release = math.inf
        self._delay = delay
        self._known: dict[Family, tuple[Labels, ...]] | None = None
        self._held: dict[tuple[Family, Labels], float] = {}

    def hold(self, shaped: Built, caught_up: bool, now: float) -> Built:
        """`now` is monotonic. Until a call has been `caught_up`, no series is new."""
        counters = {family: each for family, each in shaped.items() if family.kind != "gauge"}
        for family, known in (self._known or {}).items():
            new = appended(known, counters[family])
            for key in counters[family].keys() - known if new is None else new:
                self._held[family, key] = now + self._delay
        if caught_up or self._known is not None:
            self._known = {family: tuple(samples) for family, samples in counters.items()}
        self._held = {series: until for series, until in self._held.items() if until > now}
        self.next_release = min(self._held.values(), default=math.inf)
        copies = {family: dict(shaped[family]) for family in {family for family, _ in self._held}}
        for family, key in self._held:
            if key in copies[family]:
                copies[family][key] = 0
        return {**shaped, **copies}
