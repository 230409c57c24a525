"""What Slurm's `gres/gpuutil` and `gres/gpumem` prove about a job's GPUs.

They are last samples and peaks, never means, and what they measure depends on the vendor, the
release and MIG. docs/gpus.md has the table.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Literal

from hpc_collectors.records import Advice, Job, Node, Usage
from hpc_collectors.remembered import may_be_on_new_node
from hpc_collectors.scheduler import USE_PROMETHEUS
from hpc_collectors.slurm import site
from hpc_collectors.slurm.resources import GpuFigures
from hpc_collectors.slurm.sacct import Run
from hpc_collectors.slurm.sstat import LiveStep
from hpc_collectors.slurm.steps import has_gap

Vendor = Literal["nvidia", "amd"]

_MEASURES_FROM = (23, 2, 0)
_COUNTS_ALL_NVIDIA_GPUS_FROM = (24, 5, 1)
_MIG_TYPE = re.compile(r"(?<![a-z\d])([1-7]g|mig)(?![a-z])|\dg[._]\d+gb", re.IGNORECASE)
_SAMPLES_FOR_A_PEAK = 4  # a step's first sample comes before its program has reached the GPU
_NEGLIGIBLE = 0.05  # the part of a run that steps with fewer samples may take


class GpuReader:
    """Asks for the site's settings and nodes only once a job has GPU figures."""

    def __init__(
        self,
        vendor: Vendor | None,
        settings: Callable[[], Mapping[str, str]],
        has_mig: Callable[[Iterable[str]], Mapping[str, bool]],  # of at least these nodes
    ) -> None:
        self._vendor = vendor
        self._settings = settings
        self._has_mig = has_mig

    def read_ended(self, run: Run) -> None:
        """Adds to the job of a run that has ended what the peaks of its steps prove."""
        job, peaks = run.job, run.gpu_peaks
        if not (job.gpus and peaks and self._is_measured(job, [step.name for step in run.steps])):
            return
        job.gpu_memory_used = max(peak.memory for peak in peaks.values()) or None
        # Not a mean of 0: the peaks of busy jobs give none, so zeros would make up every total.
        if job.gpu_used is None and self._was_never_used(run, peaks, job.elapsed or 0):
            job.gpu_idle_for = job.elapsed

    def read_running(self, job: Job, usage: Usage, live: Sequence[LiveStep], run: Run) -> None:
        """Adds to `usage`, in which every step is accounted for, what their figures prove."""
        if not job.gpus:
            return
        peaks = {step.name: step.gpu_peak for step in live if step.gpu_peak} | run.gpu_peaks
        # The extern step holds only adopted ssh sessions, and often has no figures.
        samples = [step.gpu_now for step in live if step.gpu_now or step.name != "extern"]
        now = [sample for sample in samples if sample]
        names = [step.name for step in live] + [step.name for step in run.steps]
        if not ((peaks or now) and self._is_measured(job, names)):
            return
        held = sum(sample.memory for sample in now)
        usage.gpu_memory_used = max([held, *(peak.memory for peak in peaks.values())]) or None
        if self._was_never_used(run, peaks, usage.elapsed):
            usage.gpu_idle_for = usage.elapsed
            # Where busy jobs can have no mean, these zeros would make up the whole of every total.
            usage.gpu_used = 0.0 if self._vendor == "nvidia" else None
        if not now or len(now) < len(samples) or any(sample.percent is None for sample in now):
            return
        if self._vendor == "nvidia":
            percent = sum(sample.percent or 0 for sample in now)
            usage.gpu_busy = min(1.0, percent / 100 / sum(count for _, count in job.gpus))
        usage.gpu_is_idle = all(map(self._shows_no_use, now))

    def _is_measured(self, job: Job, step_names: Sequence[str]) -> bool:
        """Whether the figures cover all of the job's GPUs."""
        # Processes that reached the other nodes without srun may be in no step.
        if (job.nodes or 1) > 1 and not any(name.isdecimal() for name in step_names):
            return False
        if self._vendor == "amd":
            return True
        if _release(self._settings()) < _COUNTS_ALL_NVIDIA_GPUS_FROM:
            return False
        if all(kind for kind, _ in job.gpus):
            return not any(_MIG_TYPE.search(kind) for kind, _ in job.gpus)
        has_mig = self._has_mig(job.hosts if may_be_on_new_node(job) else ())
        return bool(job.hosts) and not any(has_mig.get(host, True) for host in job.hosts)

    def _shows_no_use(self, figures: GpuFigures) -> bool:
        """AMD's 0% can be that of a busy GPU, so there only the lack of any memory proves it."""
        return figures.percent == 0 and (self._vendor == "nvidia" or not figures.memory)

    def _was_never_used(self, run: Run, peaks: Mapping[str, GpuFigures], elapsed: int) -> bool:
        job, steps = run.job, run.steps
        if not all(map(self._shows_no_use, peaks.values())):
            return False
        if not (period := _sample_seconds(self._settings())):
            return False
        now = (job.started or 0) + elapsed
        sampled, unsampled = False, 0
        for step in steps:
            if step.name != "extern":
                seconds = (step.ended or now) - (step.started or now)
                if step.name in peaks and seconds >= _SAMPLES_FOR_A_PEAK * period:
                    sampled = True
                else:
                    unsampled += seconds
        is_whole = not has_gap(job.id, (step.name for step in steps))
        return sampled and is_whole and unsampled <= _NEGLIGIBLE * elapsed


def nodes_with_mig(nodes: Iterable[Node]) -> dict[str, bool]:
    """For each node with GPUs, whether any is a MIG slice, for which Slurm always reads 0."""
    return {
        node.name: any(_MIG_TYPE.search(kind) for kind, _ in node.gpus)
        for node in nodes
        if node.gpus
    }


def advice(settings: Mapping[str, str], vendor: Vendor | None) -> Advice | None:
    """What keeps Slurm's own figures from giving the mean use of each job's GPUs."""
    if not (site.has_accounting(settings) and site.gathers_usage(settings)):
        return Advice(
            "Slurm records GPU use only with slurmdbd and a JobAcctGatherType",
            f"set those up, or {USE_PROMETHEUS}",
        )
    release, tracked = _release(settings), settings.get("AccountingStorageTRES", "").split(",")
    if release < _MEASURES_FROM:
        return Advice("Slurm measures no GPU use before 23.02", USE_PROMETHEUS)
    if "disablegpuacct" in settings.get("JobAcctGatherParams", "").lower():
        return Advice(
            "JobAcctGatherParams has DisableGPUAcct, so Slurm measures no GPU use",
            f"take it out of slurm.conf, or {USE_PROMETHEUS}",
        )
    if "gres/gpuutil" not in tracked:
        return Advice(
            "AccountingStorageTRES lacks gres/gpuutil, so Slurm records no GPU use",
            "add gres/gpu there, and set AutoDetect=nvml or rsmi in gres.conf;"
            f" or {USE_PROMETHEUS}",
        )
    if vendor == "amd":
        return Advice(
            "Slurm's figures for AMD GPUs give their memory, but no mean use", USE_PROMETHEUS
        )
    if release < _COUNTS_ALL_NVIDIA_GPUS_FROM:
        return Advice(
            "before 24.05.1 Slurm measures only one of a job's NVIDIA GPUs, so its figures are"
            " not used",
            f"upgrade Slurm, or {USE_PROMETHEUS}",
        )
    if vendor is None:
        return Advice(
            "without `gpu_vendor`, Slurm's figures show only the GPUs that hold no memory at all",
            "for the mean use of NVIDIA GPUs set `gpu_vendor: nvidia`, with AutoDetect=nvml in"
            f" gres.conf; or {USE_PROMETHEUS}",
        )
    return None


def _release(settings: Mapping[str, str]) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d{1,9}", settings.get("SLURM_VERSION", ""))[:3]))


def _sample_seconds(settings: Mapping[str, str]) -> int:
    """From `30` or `task=30,energy=0`. At 0, a step is sampled only as it ends."""
    match = re.search(r"(?:^|task=)(\d{1,9})", settings.get("JobAcctGatherFrequency", "").lower())
    return int(match[1]) if match else 30
