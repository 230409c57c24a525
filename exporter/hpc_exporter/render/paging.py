"""Cuts a page's long lists. They all turn together, and a short one is whole on every page."""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar
from urllib.parse import urlencode

from markupsafe import Markup

Item = TypeVar("Item")

ROWS = 50  # of a table


class Paging(NamedTuple):
    number: int = 1
    parameters: Sequence[tuple[str, str]] = ()  # which ask for the same lists again

    def cut(self, items: Sequence[Item], size: int = ROWS) -> tuple[Sequence[Item], Markup]:
        """This page's items, or the last ones, and the links to the others."""
        if len(items) <= size:
            return items, Markup()
        last = (len(items) - 1) // size + 1
        number = min(self.number, last)
        start, stop = (number - 1) * size, min(number * size, len(items))
        text = f"{start + 1:,} to {stop:,} of {len(items):,}"
        return items[start:stop], self.links(text, number, number < last, last)

    def links(self, text: str, number: int, has_more: bool, last: int = 0) -> Markup:
        wanted = (
            ("First", 1, number > 2),
            ("Previous", number - 1, number > 1),
            ("Next", number + 1, has_more),
            ("Last", last, last > number + 1),
        )
        link = Markup('<a href="?{}">{}</a>')
        links = Markup(" ").join(
            link.format(urlencode([*self.parameters, ("page", page)]), name)
            for name, page, is_there in wanted
            if is_there
        )
        return Markup('<p class="pager"><span>{}</span> {}</p>').format(text, links)
