"""Figures and users' text, as people read them."""

import re
import textwrap
from datetime import datetime, tzinfo

WIDTH = 80  # of the reports, in columns
COLUMN_GAP = 2
UNKNOWN = "-"
_AFTER_SHORT_OPTION = re.compile(r"(?<= -[a-z]) ")


def printable(text: str) -> str:
    """Spells out control characters, so that a name can steer no terminal and start no line."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def as_text(cell: str) -> str:
    """A cell of a CSV file. An apostrophe keeps a spreadsheet from taking it for a formula."""
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell


def size_text(size: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if size < 1024 or unit == "TiB":
            break
        size /= 1024
    return f"{size:.1f}".removesuffix(".0") + f" {unit}"


def duration_text(seconds: float) -> str:
    """`2d 03:04:05`, without the days when there are none."""
    days, rest = divmod(round(seconds), 86400)
    clock = f"{rest // 3600:02}:{rest // 60 % 60:02}:{rest % 60:02}"
    return f"{days}d {clock}" if days else clock


def count_text(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def amount_text(amount: float) -> str:
    """Hours or service units: whole numbers, but for small amounts."""
    return f"{amount:,.0f}" if amount >= 10 else f"{amount:.2f}"


def figure_text(amount: float | None) -> str:
    """`amount_text` for a table, where an amount may be unknown or none at all."""
    return UNKNOWN if amount is None else amount_text(amount) if amount else "0"


def number_text(value: float | None, decimals: int = 0) -> str:
    return UNKNOWN if value is None else f"{value:,.{decimals}f}"


def percent_text(ratio: float | None) -> str:
    if ratio is None:
        return UNKNOWN
    return "<1%" if 0 < ratio < 0.005 else f"{ratio:.0%}"


def money_text(amount: float | None) -> str:
    return "<0.01" if amount and 0 < amount < 0.005 else number_text(amount, 2)


def wait_text(seconds: float | None) -> str:
    """In the largest unit that fits, such as `1.5 h`."""
    if seconds is None:
        return UNKNOWN
    for unit, size in (("d", 86400), ("h", 3600)):
        if seconds >= size:
            return f"{seconds / size:.1f}".removesuffix(".0") + f" {unit}"
    return f"{seconds / 60:.0f} min" if seconds >= 60 else f"{seconds:.0f} s"


def age_text(seconds: float) -> str:
    """Rounded down, in the largest unit that fits twice."""
    seconds = max(0, seconds)  # the clock may have been set back
    units = (("d", 86400), ("h", 3600), ("min", 60))
    unit, size = next((pair for pair in units if seconds >= 2 * pair[1]), ("s", 1))
    return f"{seconds // size:,.0f} {unit}"


def day_text(moment: float, zone: tzinfo) -> str:
    return datetime.fromtimestamp(moment, zone).date().isoformat()


def text_width(text: str) -> int:
    """In a terminal's columns."""
    if text.isascii():  # rich is slow to import
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


def whole_size_text(size: int) -> str:
    """A size to ask for, as a whole number, since schedulers take no fractions."""
    return f"{size >> 30} GiB" if size % (1 << 30) == 0 else f"{size >> 20} MiB"


def wrapped(
    text: str, width: int = WIDTH, indent: str = "", hang: str = "", *, cut_long_words: bool = True
) -> str:
    """Breaks lines at spaces, but not within an option. `hang` indents later lines."""
    return textwrap.fill(
        _AFTER_SHORT_OPTION.sub("\0", text),
        width,
        initial_indent=indent,
        subsequent_indent=indent + hang,
        break_long_words=cut_long_words,
        break_on_hyphens=False,
    ).replace("\0", " ")
