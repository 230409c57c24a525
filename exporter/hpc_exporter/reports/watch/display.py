"""What `watch` says of each poll: in words, as a line, or as a JSON object."""

import time
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from hpc_collectors.policies import Explanation
from hpc_collectors.records import WAITING_STATES
from hpc_exporter.analysis.amounts import ratio_of
from hpc_exporter.analysis.efficiency import gpu_count, time_use
from hpc_exporter.analysis.progress import Progress
from hpc_exporter.analysis.sizing import HowToAsk, in_words
from hpc_exporter.analysis.suggestion import Suggestion
from hpc_exporter.render.data import json_line
from hpc_exporter.render.text import age_text, count_text, duration_text, printable, size_text
from hpc_exporter.reports.explanation import explanation_lines
from hpc_exporter.view.missing import Missing

_NEAR_LIMIT = 0.9
_LOW_CPU = 0.5
_LOW_GPU = 0.25
_UNWRAPPED = 100_000  # columns


class Poll(NamedTuple):
    job_id: str
    cluster: str | None = None
    progress: Progress | None = None  # of the last poll that succeeded
    received: float = 0  # monotonic
    problem: str = ""  # why the latest poll failed
    forgotten: bool = False
    runaway: bool = False
    explanation: Explanation | None = None  # while it waits
    explanation_is_new: bool = False
    suggestion: Suggestion | None = None  # once it has ended
    how: HowToAsk = HowToAsk()  # the suggestion, in the scheduler's own terms
    missing: Sequence[Missing] = ()
    causes: Sequence[str] = ()  # once it has ended, as `why` gives them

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


def as_line(poll: Poll) -> str:
    gauges = (
        f"{g.label} {g.percent} ({g.figures})" if g.percent else f"{g.label} {g.figures}"
        for g in gauges_of(poll.progress)
    )
    parts = [state_of(poll), *gauges, *notes_of(poll), *([outage_of(poll)] if poll.problem else [])]
    if poll.explanation and poll.explanation_is_new:
        lines = explanation_lines(poll.explanation, time.time(), _UNWRAPPED)
        parts.append(" ".join(filter(None, map(str.strip, lines))))
    return printable(f"{time.strftime('%F %T')} {title_of(poll)}: {' | '.join(parts)}")


def as_json(poll: Poll) -> str:
    fields: dict[str, object] = {
        "job_id": poll.job_id,
        "cluster": poll.cluster,
        "ended": poll.ended,
        "error": poll.problem or None,
        "runaway": poll.runaway,
        "missing": poll.missing,
    }
    if now := poll.progress:
        fields |= {
            "age_seconds": round(poll.age, 1),
            "name": now.job.name,
            "user": now.job.user,
            "queue": now.job.queue,
            "state": "ended" if poll.forgotten else now.state,
            "tasks": now.states,
            "earlier_runs": now.earlier_runs,
            "reason": _reason(now) if now.state in WAITING_STATES else None,
            "cpu_efficiency": ratio_of(now.cpu),
            "memory_efficiency": ratio_of(now.memory),
            "memory_used_bytes": now.memory_used,
            "time_ratio": ratio_of(time_use(now.job)),
            "elapsed_seconds": now.job.elapsed,
            "time_limit_seconds": now.job.time_limit,
            "service_units": now.service_units,
            "wasted_service_units": now.wasted_service_units,
            "gpu_efficiency": ratio_of(now.gpu),
            "gpu_busy_ratio": ratio_of(now.gpu_now),
            "gpu_memory_used_bytes": now.gpu_memory_used,
            "explanation": poll.explanation,
            "causes": poll.causes,
            "suggestion": _request_keys(poll.suggestion, poll.how) if poll.suggestion else None,
        }
    return json_line(fields)


def _request_keys(suggestion: Suggestion, how: HowToAsk) -> dict[str, object]:
    request = suggestion.request
    return {
        "cpus": request.cpus,
        "nodes": request.nodes,
        "memory_bytes": request.memory,
        "time_limit_seconds": request.time_limit,
        "options": how.options,
        "edit": how.edit,
    }


def title_of(poll: Poll) -> str:
    if not poll.progress:
        return f"Job {poll.job_id}"
    job = poll.progress.job
    name = f" ({job.name})" if job.name else ""
    where = f" in {job.queue}" if job.queue else ""
    return f"Job {poll.job_id}{name} of {job.user}{where} on {poll.cluster}"


def state_of(poll: Poll) -> str:
    if not (now := poll.progress):
        return "not seen yet"
    if poll.forgotten:
        return f"ended; the scheduler no longer lists it (last seen {now.state})"
    if poll.runaway:
        return "a runaway job: the scheduler has forgotten it, but accounting never heard its end"
    state = now.state
    if now.ended and state != "ended":
        state = f"ended: {state}"
    elif state in WAITING_STATES:
        state = f"{state}, because: {printable(_reason(now))}"
    if now.tasks > 1:
        state += f" ({_counts(now.states)})"
    return state


def _counts(states: Mapping[str, int]) -> str:
    return ", ".join(f"{count:,} {state}" for state, count in sorted(states.items()))


def _reason(now: Progress) -> str:
    reason = now.job.reason_text or now.job.reason
    return "the scheduler has given no reason yet" if reason in ("", "None", "Other") else reason


def gauges_of(now: Progress | None) -> Iterator[Gauge]:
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
    for label, gpus, when in (("GPU", now.gpu, "on average"), ("GPU now", now.gpu_now, "just now")):
        if gpus:
            figures = f"{gpus.used:.1f} of {count_text(round(gpus.held), 'GPU')} busy {when}"
            yield Gauge(label, gpus.ratio, figures, gpus.ratio < _LOW_GPU)
    if now.gpu_memory_used:
        yield Gauge("GPU mem", None, f"peak {size_text(now.gpu_memory_used)}")
    if job.state in WAITING_STATES or job.elapsed is None or job.runaway:
        return
    if used := time_use(job):
        figures = f"{duration_text(used.used)} of {duration_text(used.held)}"
        yield Gauge("Time", used.ratio, figures, used.ratio > _NEAR_LIMIT)
    else:
        yield Gauge("Time", None, f"{duration_text(job.elapsed)}, no limit")


def notes_of(poll: Poll) -> Iterator[str]:
    if not (now := poll.progress):
        return
    job = now.job
    if job.state in WAITING_STATES:
        wants = [
            *([count_text(job.cpus, "CPU")] if job.cpus else []),
            *([size_text(job.memory)] if job.memory else []),
            *([count_text(gpu_count(job), "GPU")] if job.gpus else []),
            duration_text(job.time_limit) if job.time_limit else "no time limit",
        ]
        yield f"Asks for {', '.join(wants)}."
    elif poll.runaway:
        yield "An administrator can close its record; on Slurm, with `sacctmgr show runawayjobs`."
    elif now.state == "cancelled" and not job.elapsed and not job.started:
        yield "It never started."
    elif not now.cpu and now.memory_used is None:
        yield "The scheduler reports no CPU or memory use for it."
    elif job.sampled_at is not None and (job.elapsed or 0) > job.sampled_at + 1:
        yield f"Use was last measured {duration_text(job.sampled_at)} into the run."
    if job.gpus and job.started and not (now.gpu or now.gpu_now or poll.runaway):
        yield (
            "How busy its GPUs are is unknown."
            if not poll.ended
            else "Its mean GPU use is unknown."
        )
    if now.earlier_runs:
        yield f"Earlier runs: {_counts(now.earlier_runs)}."
    if poll.forgotten:
        yield f"These figures are from {age_text(poll.age)} ago."
    if poll.ended and now.service_units is not None:
        wasted = now.wasted_service_units
        unused = "" if wasted is None else f", of which {wasted:,.2f} wasted"
        bound = "at most " if poll.runaway else ""
        yield f"Service units: {bound}{now.service_units:,.2f}{unused}."
    yield from poll.causes
    if poll.suggestion:
        if any(request := poll.suggestion.request):
            yield from (f"Next time, ask for {in_words(request)}.", *poll.suggestion.limits)
        else:
            yield from poll.suggestion.in_words
        if poll.how.sentence:
            yield poll.how.sentence


def outage_of(poll: Poll) -> str:
    age = f"; these figures are {age_text(poll.age)} old" if poll.progress else ""
    return f"No answer, still trying{age}: {poll.problem}"
