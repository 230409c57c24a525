"""What `watch` shows: bars on a terminal, else a line or a JSON object for each poll."""

import json
import time
from collections.abc import Iterator
from typing import NamedTuple

from rich.console import Console, Group
from rich.table import Table
from rich.text import Text

from hpc_collectors.records import WAITING_STATES
from hpc_exporter.analysis.efficiency import time_use
from hpc_exporter.analysis.progress import Progress
from hpc_exporter.text import count_text, duration_text, printable, size_text

_WIDEST_BAR = 40
_NARROWEST_BAR = 10
_BESIDE_THE_BAR = 56  # columns for the label, the percentage and the figures
_NEAR_LIMIT = 0.9
_LOW_CPU = 0.5


class View(NamedTuple):
    job_id: str
    cluster: str | None = None
    progress: Progress | None = None  # of the last poll that succeeded
    received: float = 0  # monotonic
    problem: str = ""  # why the latest poll failed
    forgotten: bool = False
    runaway: bool = False

    @property
    def ended(self) -> bool:
        return self.forgotten or self.runaway or bool(self.progress and self.progress.ended)

    @property
    def age(self) -> float:
        return time.monotonic() - self.received


class Gauge(NamedTuple):
    label: str
    ratio: float | None
    figures: str
    alarming: bool = False

    @property
    def percent(self) -> str:
        return "" if self.ratio is None else f"{self.ratio:.0%}"


def as_bars(view: View, console: Console) -> Group:
    width = max(_NARROWEST_BAR, min(_WIDEST_BAR, console.width - _BESIDE_THE_BAR))
    full, empty = "#-" if console.options.ascii_only else "█░"
    bars = Table.grid(padding=(0, 1))
    bars.add_column(no_wrap=True)
    bars.add_column(no_wrap=True)
    bars.add_column(no_wrap=True, justify="right")
    bars.add_column(overflow="fold")
    for gauge in _gauges(view.progress):
        bar = Text()
        if gauge.ratio is not None:
            filled = round(min(1, gauge.ratio) * width)
            bar.append(full * filled, "red" if gauge.alarming else "green")
            bar.append(empty * (width - filled), "dim")
        bars.add_row(gauge.label, bar, gauge.percent, Text(gauge.figures))
    notes = [Text(printable(note)) for note in _notes(view)]
    if view.problem:
        notes.append(Text(printable(_outage(view)), "yellow"))
    elif not view.ended:
        notes.append(
            Text(f"Updated {_age_text(view.age)} ago. Ctrl-C leaves the job alone.", "dim")
        )
    return Group(Text(printable(_title(view)), "bold"), Text(_state(view)), bars, *notes)


def as_line(view: View) -> str:
    gauges = (
        f"{g.label} {g.percent} ({g.figures})" if g.percent else f"{g.label} {g.figures}"
        for g in _gauges(view.progress)
    )
    parts = [_state(view), *gauges, *_notes(view), *([_outage(view)] if view.problem else [])]
    return printable(f"{time.strftime('%F %T')} {_title(view)}: {' | '.join(parts)}")


def as_json(view: View) -> str:
    fields: dict[str, object] = {
        "job_id": view.job_id,
        "cluster": view.cluster,
        "ended": view.ended,
        "error": view.problem or None,
        "runaway": view.runaway,
    }
    if now := view.progress:
        time_used = time_use(now.job)
        fields |= {
            "age_seconds": round(view.age, 1),
            "name": now.job.name,
            "user": now.job.user,
            "queue": now.job.queue,
            "state": "ended" if view.forgotten else now.state,
            "tasks": now.states,
            "reason": _reason(now) if now.state in WAITING_STATES else None,
            "cpu_efficiency": now.cpu.ratio if now.cpu else None,
            "memory_efficiency": now.memory.ratio if now.memory else None,
            "memory_used_bytes": now.memory_used,
            "time_ratio": time_used.ratio if time_used else None,
            "elapsed_seconds": now.job.elapsed,
            "time_limit_seconds": now.job.time_limit,
            "service_units": now.service_units,
            "wasted_service_units": now.wasted_service_units,
        }
    return json.dumps(fields)


def _title(view: View) -> str:
    if not view.progress:
        return f"Job {view.job_id}"
    job = view.progress.job
    name = f" ({job.name})" if job.name else ""
    return f"Job {view.job_id}{name} of {job.user} in {job.queue} on {view.cluster}"


def _state(view: View) -> str:
    if not (now := view.progress):
        return "not seen yet"
    if view.forgotten:
        return f"ended; the scheduler no longer lists it (last seen {now.state})"
    if view.runaway:
        return "a runaway job: the scheduler has forgotten it, but accounting never heard its end"
    state = now.state
    if now.ended and state != "ended":
        state = f"ended: {state}"
    elif state in WAITING_STATES:
        state = f"{state}, because: {printable(_reason(now))}"
    if now.tasks > 1:
        state += f" ({', '.join(f'{n:,} {s}' for s, n in sorted(now.states.items()))})"
    return state


def _reason(now: Progress) -> str:
    reason = now.job.reason_text or now.job.reason
    return "the scheduler has given no reason yet" if reason in ("", "None", "Other") else reason


def _gauges(now: Progress | None) -> Iterator[Gauge]:
    if not now:
        return
    job = now.job
    if cpus := now.busy_cpus:
        figures = f"{cpus.used:.1f} of {count_text(round(cpus.held), 'CPU')} busy on average"
        yield Gauge("CPU", cpus.ratio, figures, cpus.ratio < _LOW_CPU)
    if memory := now.memory:
        figures = f"peak {size_text(memory.used)} of {size_text(memory.held)}"
        yield Gauge("Memory", memory.ratio, figures, memory.ratio > _NEAR_LIMIT)
    elif now.memory_used is not None:
        yield Gauge("Memory", None, f"peak {size_text(now.memory_used)}, none requested")
    if job.state in WAITING_STATES or job.elapsed is None or job.runaway:
        return
    if used := time_use(job):
        figures = f"{duration_text(used.used)} of {duration_text(used.held)}"
        yield Gauge("Time", used.ratio, figures, used.ratio > _NEAR_LIMIT)
    else:
        yield Gauge("Time", None, f"{duration_text(job.elapsed)}, no limit")


def _notes(view: View) -> Iterator[str]:
    if not (now := view.progress):
        return
    job = now.job
    if job.state in WAITING_STATES:
        wants = [
            *([count_text(job.cpus, "CPU")] if job.cpus else []),
            *([size_text(job.memory)] if job.memory else []),
            duration_text(job.time_limit) if job.time_limit else "no time limit",
        ]
        yield f"Asks for {', '.join(wants)}."
    elif view.runaway:
        yield "An administrator can close its record; on Slurm, with `sacctmgr show runawayjobs`."
    elif now.state == "cancelled" and not job.elapsed and not job.started:
        yield "It never started."
    elif not now.cpu and now.memory_used is None:
        yield "The scheduler reports no CPU or memory use for it."
    elif job.sampled_at is not None and (job.elapsed or 0) > job.sampled_at + 1:
        yield f"Use was last measured {duration_text(job.sampled_at)} into the run."
    if view.forgotten:
        yield f"These figures are from {_age_text(view.age)} ago."
    if view.ended and now.service_units is not None:
        wasted = now.wasted_service_units
        unused = "" if wasted is None else f", of which {wasted:,.2f} wasted"
        bound = "at most " if view.runaway else ""
        yield f"Service units: {bound}{now.service_units:,.2f}{unused}."


def _outage(view: View) -> str:
    age = f"; these figures are {_age_text(view.age)} old" if view.progress else ""
    return f"No answer, still trying{age}: {view.problem}"


def _age_text(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 600 else duration_text(seconds)
