"""Boards write plain PromQL; the matchers for the dashboard's variables are added here."""

import re

from hpc_collectors.records import WAITING_STATES
from hpc_exporter.metrics import allowances
from hpc_exporter.metrics.catalog import FAMILIES
from hpc_exporter.metrics.health import BUILD_INFO, RELOADED

# In the order in which they narrow each other, with the family that lists their values.
VARIABLES = {
    "cluster": "hpc_cluster_info",
    "queue": "hpc_queue_jobs",
    "account": "hpc_jobs",
    "user": "hpc_jobs",
    "currency": "hpc_azure_cost_total",
}

WAITING = '{state=~"' + "|".join(WAITING_STATES) + '"}'
_LABELS = {
    family.name: family.labels if family in (BUILD_INFO, RELOADED) else ("cluster", *family.labels)
    for family in FAMILIES
}
# The labels of a limit that do not apply are empty: that of an account binds each of its users.
_LIMITS = {family.name for family in (allowances.USED, allowances.BUDGET, allowances.BUDGET_USED)}
_SELECTOR = re.compile(r"\b(hpc_\w+)(?:\{([^}]*)\})?")


def filtered(expression: str, variables: tuple[str, ...] = tuple(VARIABLES)) -> str:
    """Narrows each metric by the variables that are among its labels."""

    def narrow(selector: re.Match[str]) -> str:
        name, own = selector.groups()
        labels = _LABELS[name if name in _LABELS else name.rpartition("_")[0]]  # a histogram's part
        matchers = [_matcher(variable, name) for variable in variables if variable in labels]
        return f"{name}{{{', '.join(filter(None, [*matchers, own]))}}}".removesuffix("{}")

    return _SELECTOR.sub(narrow, expression)


def _matcher(variable: str, family: str) -> str:
    # Amounts in two currencies must never be added, so that variable holds one value.
    operator = "=" if variable == "currency" else "=~"
    or_empty = "|" if family in _LIMITS and variable != "cluster" else ""
    return f'{variable}{operator}"${variable}{or_empty}"'


def total(selector: str, by: str = "") -> str:
    return f"sum by ({by}) ({selector})" if by else f"sum({selector})"


def ratio(part: str, whole: str, by: str = "") -> str:
    """A sum over a sum, so that a large job weighs more than a small one."""
    return f"{total(part, by)} / ({total(whole, by)} > 0)"


def or_zero(expression: str, witness: str = "hpc_queue_jobs") -> str:
    """0 where nothing matches, but only while `witness` shows that the source was read."""
    return f"{expression} or 0 * sum({witness})"


def in_range(counter: str) -> str:
    return f"increase({counter}[$__range])"


def per_second(counter: str) -> str:
    return f"rate({counter}[$__rate_interval])"


def hours_held(resource: str, by: str) -> str:
    """Within the range: what finished jobs added, plus how much that of running jobs has grown."""
    running = f"hpc_running_{resource}_allocated_seconds"
    # While the queue cannot be read the end is unknown, so the start must not be taken off.
    start = f"-{running} offset $__range and on (cluster) hpc_queue_jobs"
    # The label keeps `or` from dropping a part.
    parts = (
        in_range(f"hpc_{resource}_allocated_seconds_total"),
        f'label_replace({running}, "edge", "end", "", "")',
        f'label_replace({start}, "edge", "start", "", "")',
    )
    return total(" or ".join(parts), by) + " / 3600"


def beside(values: str, rows: str, on: str) -> str:
    """Gives `values` the labels of a table's `rows`, which are 1 and have more labels than `on`."""
    return f"({values}) * on ({on}) group_right () {rows}"
