"""Fills in a page's template. Import it late, since Jinja2 costs the daemon memory."""

from functools import cache

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined

from hpc_exporter import __version__
from hpc_exporter.render import links, text

_MAX_TEXT_LENGTH = 600
_FILTERS = {
    "amount": text.figure_text,
    "number": text.number_text,
    "percent": text.percent_text,
    "money": text.money_text,
    "wait": text.wait_text,
    "age": text.age_text,
    "duration": text.duration_text,
    "counted": text.count_text,
    "job_link": links.job_link,
    "user_link": links.user_link,
    "node_link": links.node_link,
    "report_link": links.report_link,
}


def render(package: str, template: str, **variables: object) -> str:
    """`template` is in the folder templates/ of that package, or in the one here."""
    return _environment(package).get_template(template).render(version=__version__, **variables)


@cache
def _environment(package: str) -> Environment:
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("hpc_exporter.render")]),
        autoescape=True,
        finalize=_readable,
        undefined=StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(_FILTERS)
    return environment


def _readable(value: object) -> object:
    """Cuts long text and spells out control characters, before Jinja2 escapes it."""
    if not isinstance(value, str) or hasattr(value, "__html__"):  # the latter is a macro's output
        return value
    short = value if len(value) <= _MAX_TEXT_LENGTH else value[:_MAX_TEXT_LENGTH] + "…"
    return text.printable(short)
