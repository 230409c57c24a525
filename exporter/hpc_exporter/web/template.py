"""Fills in page.html. It is imported on the first visit, since Jinja2 costs the daemon memory."""

import time

from jinja2 import Environment, PackageLoader, StrictUndefined

from hpc_exporter import __version__
from hpc_exporter.render.text import printable
from hpc_exporter.web.figures import Figures
from hpc_exporter.web.notices import Notices
from hpc_exporter.web.published import Published

_UNKNOWN = "–"
_MAX_TEXT_LENGTH = 600
_TIME_UNITS = (("d", 86400), ("h", 3600), ("min", 60))


def render(published: Published) -> str:
    _, ready, exposition, snapshots = published
    clusters = [Figures(exposition, snapshot) for snapshot in snapshots] if exposition else []
    clusters.sort(key=lambda figures: not figures.broken_collectors())  # trouble comes first
    now = snapshots[0].now if snapshots else time.time()
    return _TEMPLATES.get_template("page.html").render(
        version=__version__,
        time=time.strftime("%F %T %Z", time.localtime(now)),
        ready=ready,
        clusters=[(figures, Notices(figures)) for figures in clusters],
    )


def _readable(value: object) -> object:
    """Cuts long text and spells out control characters, before Jinja2 escapes it."""
    if not isinstance(value, str) or hasattr(value, "__html__"):  # the latter is a macro's output
        return value
    return printable(value if len(value) <= _MAX_TEXT_LENGTH else value[:_MAX_TEXT_LENGTH] + "…")


def _number(value: float | None, decimals: int = 0) -> str:
    return _UNKNOWN if value is None else f"{value:,.{decimals}f}"


def _percent(ratio: float | None) -> str:
    return _UNKNOWN if ratio is None else f"{ratio:.0%}"


def _duration(seconds: float) -> str:
    seconds = max(0, seconds)  # the clock may have been set back
    unit, size = next((pair for pair in _TIME_UNITS if seconds >= 2 * pair[1]), ("s", 1))
    return f"{seconds // size:,.0f} {unit}"


_TEMPLATES = Environment(
    loader=PackageLoader("hpc_exporter.web"),
    autoescape=True,
    finalize=_readable,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(number=_number, percent=_percent, duration=_duration)
