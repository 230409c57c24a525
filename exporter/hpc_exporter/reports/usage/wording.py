"""The figures and sentences that the terminal and the page share. A dash is unknown."""

from datetime import datetime

from hpc_collectors.records import Selection
from hpc_exporter.render.text import amount_text
from hpc_exporter.reports.usage.report import Question, Report

UNKNOWN = "-"
NO_NAME = "(none)"


def amount(value: float | None) -> str:
    return UNKNOWN if value is None else amount_text(value) if value else "0"


def percent(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return "<1%" if 0 < value < 0.005 else f"{value:.0%}"


def money(value: float | None) -> str:
    if value is None:
        return UNKNOWN
    return "<0.01" if 0 < value < 0.005 else f"{value:,.2f}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return UNKNOWN
    for unit, size in (("d", 86400), ("h", 3600)):
        if seconds >= size:
            return f"{seconds / size:.1f}".removesuffix(".0") + f" {unit}"
    return f"{seconds / 60:.0f} min" if seconds >= 60 else f"{seconds:.0f} s"


def days(question: Question) -> str:
    """The range, with the time of day if it ends before the day does."""
    (start, end), zone = question.span, question.zone
    first, last, after = (datetime.fromtimestamp(t, zone) for t in (start, end - 1, end))
    if last.date() == after.date():
        return f"{first:%F} to {after:%F %H:%M} ({zone})"
    return f"{first:%F} to {max(first, last):%F} ({zone})"


def month(question: Question) -> str:
    """Such as `August 2026`; empty unless the range is just that month."""
    (start, end), zone = question.span, question.zone
    first, last, after = (datetime.fromtimestamp(t, zone) for t in (start, end - 1, end))
    is_whole = first.day == 1 and f"{first:%Y-%m}" == f"{last:%Y-%m}" != f"{after:%Y-%m}"
    return f"{first:%B %Y}" if is_whole else ""


def title(report: Report) -> str:
    return f"{report.cluster.name}: {days(report.question)}"


def selected(selection: Selection) -> str:
    """Which jobs the report is about; empty for all."""
    chosen = selection._asdict().items()
    parts = [
        f"{kind if len(names) > 1 else kind.removesuffix('s')} {', '.join(sorted(names))}"
        for kind, names in chosen
        if names
    ]
    return f"Only {'; '.join(parts)}." if parts else ""


def utilisation(report: Report) -> str:
    """Empty if it is unknown."""
    if (seen := report.utilisation) is None:
        return ""
    start, end = report.question.span
    has_gpus = seen.gpu_allocated is not None
    text = "These jobs" if any(report.question.selection) else "Jobs"
    text += f" held {percent(seen.cpu_allocated)} of the cluster's CPUs"
    text += f" and {percent(seen.gpu_allocated)} of its GPUs" * has_gpus
    if duration(seen.watched_seconds) != duration(end - start):
        text += f", in the {duration(seen.watched_seconds)} of this range that the daemon watched"
    if seen.cpu_unavailable or seen.gpu_unavailable:
        text += f"; {percent(seen.cpu_unavailable)} of the CPUs"
        text += f" and {percent(seen.gpu_unavailable)} of the GPUs" * has_gpus
        text += " were unavailable"
    return f"{text}."


def cost_basis(report: Report, currency: str) -> str:
    """Where the cost in this currency comes from."""
    azure, price = report.cluster.azure, report.cluster.price_per_service_unit
    sentences = []
    if azure and azure.currency == currency and report.tally.has_azure_runs:
        sentences.append("The cost on Azure is an estimate, not a bill, and leaves out idle VMs.")
    if price and price.currency == currency:
        unit = "Outside Azure, a service unit" if azure else "A service unit"
        price_text = f"{price.amount:,.10f}".rstrip("0").removesuffix(".")
        sentences.append(f"{unit} costs {price_text} {currency}.")
    return " ".join(sentences)
