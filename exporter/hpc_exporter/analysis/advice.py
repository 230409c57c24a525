"""Turns what a rule would advise into what a job's owner can safely do."""

import math
from collections.abc import Sequence

from hpc_collectors.records import Job, Request
from hpc_exporter.analysis.ceilings import Ceilings
from hpc_exporter.analysis.needs import Needs
from hpc_exporter.analysis.rules.rule import Verdict
from hpc_exporter.analysis.sizing import ONE_CPU, in_words
from hpc_exporter.render.text import size_text


def advice_on(
    job: Job, verdict: Verdict, requests: Sequence[Request], needs: Needs, ceilings: Ceilings
) -> tuple[str, Request | None]:
    """`requests` are those of all verdicts on the job: following one must not undo another."""
    if not verdict.request:
        return verdict.advice, None
    own, was_too_low, limits = needs.fitted(job, verdict.request, ceilings)
    sentences = [verdict.advice]
    if was_too_low or limits:
        sentences = [*[_evidence(needs, verdict.request)] * was_too_low, *limits]
        if own == Request():
            return " ".join((*sentences, "Check why it uses so little here.")), None
        sentences.append(f"Ask for {in_words(own)}.")
    least = (min(filter(None, part), default=None) for part in zip(*requests, strict=True))
    # To go without GPUs is for the owner to decide, so only that verdict asks for it.
    whole = needs.fitted(job, Request(*least)._replace(gpus=own.gpus), ceilings).request
    if whole != (own if was_too_low or limits else verdict.request):
        sentences.append(f"In all, ask for {in_words(whole)}.")
    return " ".join(sentences), whole


def _evidence(needs: Needs, wanted: Request) -> str:
    cpus = wanted.cpus and math.ceil(needs.busiest / ONE_CPU)
    is_about_time = wanted.time_limit or (wanted.cpus and (cpus or 0) <= wanted.cpus)
    used = Request(
        cpus=cpus,
        memory=(wanted.memory or wanted.cpus) and max(needs.peak, needs.too_little_memory),
        time_limit=max(needs.longest, needs.too_little_time) if is_about_time else None,
        gpus=None if wanted.gpus is None else math.ceil(needs.busiest_gpus),
    )
    return f"Less might not do: runs of this program have needed {in_words(used, size_text)}."
