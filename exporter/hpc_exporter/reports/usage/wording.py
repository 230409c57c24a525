"""The sentences that the terminal and the page share."""

from datetime import datetime

from hpc_exporter.render.text import percent_text, wait_text
from hpc_exporter.reports.usage.document import Query, Usage
from hpc_exporter.reports.usage.tally import Tally

NO_NAME = "(none)"


def days(tally: Tally) -> str:
    """The range, with the time of day if it ends before the day does."""
    (start, end), zone = tally.span, tally.zone
    first, last, after = (datetime.fromtimestamp(t, zone) for t in (start, end - 1, end))
    if last.date() == after.date():
        return f"{first:%F} to {after:%F %H:%M} ({zone})"
    if last.date() <= first.date():
        return f"{first:%F} ({zone})"
    return f"{first:%F} to {last:%F} ({zone})"


def month(tally: Tally) -> str:
    """Such as `August 2026`; empty unless the range is just that month."""
    (start, end), zone = tally.span, tally.zone
    first, last, after = (datetime.fromtimestamp(t, zone) for t in (start, end - 1, end))
    is_whole = first.day == 1 and f"{first:%Y-%m}" == f"{last:%Y-%m}" != f"{after:%Y-%m}"
    return f"{first:%B %Y}" if is_whole else ""


def utilisation(usage: Usage, query: Query) -> str:
    """Empty if it is unknown."""
    if (seen := usage.utilisation) is None:
        return ""
    start, end = usage.tally.span
    has_gpus = seen.gpu_allocated is not None
    text = "These jobs" if query.in_words else "Jobs"
    text += f" held {percent_text(seen.cpu_allocated)} of the cluster's CPUs"
    text += f" and {percent_text(seen.gpu_allocated)} of its GPUs" * has_gpus
    if wait_text(seen.watched_seconds) != wait_text(end - start):
        text += f", in the {wait_text(seen.watched_seconds)} of this range for which that is known"
    if seen.cpu_unavailable or seen.gpu_unavailable:
        text += f"; {percent_text(seen.cpu_unavailable)} of the CPUs"
        text += f" and {percent_text(seen.gpu_unavailable)} of the GPUs" * has_gpus
        text += " were unavailable"
    return f"{text}."


def energy(usage: Usage) -> str:
    """Where the energy comes from; empty if it is unknown."""
    sums, settings = usage.tally.total.sums, usage.settings.energy
    if not sums.joules:
        return ""
    text = "The energy is measured"
    if not sums.measured_joules:
        text = "The energy is estimated from the queues' watts"
    elif sums.estimated_joules:
        measured = percent_text(min(0.99, sums.measured_joules / sums.joules))
        text = (
            f"Of the energy, {measured} is measured; the rest is estimated from the queues' watts"
        )
    text += f", and multiplied by a PUE of {settings.pue:g}." if settings.pue != 1 else "."
    if sums.cpu_without_energy:
        part = percent_text(sums.cpu_without_energy / sums.cpu_held)
        text += f" It leaves out jobs with {part} of the CPU hours, whose energy is unknown."
    if settings.grams_co2_per_kwh is not None:
        text += f" A kWh causes {settings.grams_co2_per_kwh:g} g of CO2."
    return text


def cost_basis(usage: Usage, currency: str) -> str:
    """Where the cost in this currency comes from."""
    azure, price = usage.settings.azure, usage.settings.price_per_service_unit
    sentences = []
    if azure and azure.currency == currency and usage.tally.on_azure:
        sentences.append("The cost on Azure is an estimate, not a bill, and leaves out idle VMs.")
    if price and price.currency == currency:
        unit = "Outside Azure, a service unit" if azure else "A service unit"
        price_text = f"{price.amount:,.10f}".rstrip("0").removesuffix(".")
        sentences.append(f"{unit} costs {price_text} {currency}.")
    return " ".join(sentences)
