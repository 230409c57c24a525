"""What `watch` draws on a terminal."""

import time

from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

from hpc_exporter.render.text import WIDTH, age_text, printable
from hpc_exporter.reports.explanation import explanation_lines
from hpc_exporter.reports.watch.display import (
    Poll,
    gauges_of,
    notes_of,
    outage_of,
    state_of,
    title_of,
)

_WIDEST_BAR = 40
_NARROWEST_BAR = 10
_BESIDE_THE_BAR = 56  # columns for the label, the percentage and the figures


def as_bars(poll: Poll, console: Console) -> Group:
    width = max(_NARROWEST_BAR, min(_WIDEST_BAR, console.width - _BESIDE_THE_BAR))
    full, empty = "#-" if console.options.ascii_only else "█░"
    bars = Table.grid(padding=(0, 1))
    bars.add_column(no_wrap=True)
    bars.add_column(no_wrap=True)
    bars.add_column(no_wrap=True, justify="right")
    bars.add_column(overflow="fold")
    for gauge in gauges_of(poll.progress):
        bar = Text()
        if gauge.ratio is not None:
            filled = round(min(1, gauge.ratio) * width)
            bar.append(full * filled, "red" if gauge.alarming else "green")
            bar.append(empty * (width - filled), "dim")
        bars.add_row(gauge.label, bar, gauge.percent, Text(gauge.figures))
    notes = [Text(printable(note)) for note in notes_of(poll)]
    if poll.explanation and not poll.ended:
        lines = explanation_lines(poll.explanation, time.time(), min(WIDTH, console.width))
        notes += map(Text, ["", *lines, ""])
    if poll.problem:
        notes.append(Text(printable(outage_of(poll)), "yellow"))
    elif not poll.ended:
        notes.append(Text(f"Updated {age_text(poll.age)} ago. Ctrl-C leaves the job alone.", "dim"))
    return Group(Text(printable(title_of(poll)), "bold"), Text(state_of(poll)), bars, *notes)
