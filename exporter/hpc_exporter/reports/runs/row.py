"""All that is known of one finished run. Its figures are those that `usage` adds up."""

from collections.abc import Callable
from datetime import datetime, tzinfo

from msgspec import Struct

from hpc_collectors.records import Ending, Job
from hpc_exporter.analysis.amounts import ratio_of
from hpc_exporter.analysis.efficiency import (
    cpu_measured,
    gpu_count,
    known_gpu_use,
    memory_measured,
    unit_rates,
)
from hpc_exporter.analysis.endings import reason_of
from hpc_exporter.analysis.energy import estimated_watts, own_joules
from hpc_exporter.cost.tariff import Cost, Tariff

_NO_ENDING = Ending()
_GIB = 1 << 30
_ALL_TIME = (0, 1 << 62)
_MOST_MINUTES = 32768  # to remember
_SECONDS = [f":{second:02}" for second in range(60)]


class Run(Struct, gc=False):
    """The fields are the CSV's columns, so a new one goes last. None and "" are unknown."""

    cluster: str
    job_id: str
    user: str
    account: str
    queue: str
    qos: str
    name: str
    state: str
    reason: str
    exit_code: int | None
    submitted: str | None
    started: str | None
    ended: str | None
    hosts: str
    cpus: int | None
    gpus: int
    memory_bytes: int | None
    cpu_hours: float | None
    gpu_hours: float | None
    service_units: float | None
    cost: float | None
    currency: str | None
    memory_gib_hours: float | None
    energy_kwh: float | None
    co2_kg: float | None
    energy_source: str | None
    wait_seconds: int | None
    elapsed_seconds: int | None
    time_limit_seconds: int | None
    nodes: int | None
    tasks: int | None
    gpu_type: str
    cpu_used_seconds: float | None
    cpu_efficiency: float | None
    peak_memory_bytes: int | None
    memory_efficiency: float | None
    gpu_efficiency: float | None
    peak_gpu_memory_bytes: int | None
    signal: int | None
    cancelled_by: str
    failed_node: str
    failed_step: str
    cause: str
    raw_id: str
    array_id: str
    count: int
    resized: bool
    interactive: bool
    whole_nodes: bool
    reservation: str
    job_types: str
    licenses: str
    comment: str
    output_path: str
    error_path: str


class _Minutes(dict[int, tuple[str, str]]):
    """What stands before and after the seconds of each minute's times; `isoformat` is slow."""

    def __init__(self, zone: tzinfo) -> None:
        self._zone = zone

    def __missing__(self, number: int) -> tuple[str, str]:
        if len(self) >= _MOST_MINUTES:
            self.clear()
        text = datetime.fromtimestamp(number * 60, self._zone).isoformat(timespec="minutes")
        self[number] = text[:-6], text[-6:]
        return self[number]


def row_maker(tariff: Tariff, zone: tzinfo) -> Callable[[Job], Run]:
    """What it returns runs a million times, so it makes few calls, and no `Amounts`."""
    cluster = tariff.cluster
    queues, energy = cluster.queues, cluster.energy

    minutes = _Minutes(zone)

    def row(job: Job) -> Run:
        submitted, started, ended = job.submitted, job.started, job.ended
        end, cpus, gpus = job.ending or _NO_ENDING, job.cpus, gpu_count(job) if job.gpus else 0
        cpu_hours = gpu_hours = memory_hours = units = cost = kwh = source = None
        if started is None:
            cpu_hours = gpu_hours = memory_hours = units = 0.0
        elif (seconds := job.elapsed) is not None:
            hours = seconds / 3600
            cpu_hours = None if cpus is None else cpus * seconds / 3600
            gpu_hours = gpus * hours
            memory_hours = job.memory * hours / _GIB if job.memory else None
            if (rate := unit_rates(job, queues)[0]) is not None:
                units = rate * seconds / 3600
                cost = tariff.cost_of_units(units)
            if job.whole_nodes and (joules := own_joules(job)):
                kwh, source = energy.kwh(joules), "measured"
            elif queues and (watts := estimated_watts(job, queues, cpus, gpus)) is not None:
                kwh, source = energy.kwh(watts * seconds), "estimated"
        if cluster.azure:
            cost = priced if isinstance(priced := tariff.cost(job, _ALL_TIME), Cost) else None
        used, peak = job.cpu_used, job.memory_used
        # In two parts, since Python is slow to gather more than 30 values.
        main = (
            cluster.name,
            job.id,
            job.user,
            job.account,
            job.queue,
            job.qos,
            job.name,
            job.state,
            reason_of(job),
            end.exit_code,
            _SECONDS[submitted % 60].join(minutes[submitted // 60]) if submitted else None,
            _SECONDS[started % 60].join(minutes[started // 60]) if started else None,
            _SECONDS[ended % 60].join(minutes[ended // 60]) if ended else None,
            " ".join(job.hosts),
            cpus,
            gpus,
            job.memory,
            cpu_hours,
            gpu_hours,
            units,
            cost.amount if cost else None,
            cost.currency if cost else None,
            memory_hours,
            kwh,
            None if kwh is None else energy.co2_kg(kwh),
            source,
            job.wait,
            job.elapsed,
            job.time_limit,
        )
        details = (
            job.nodes,
            job.tasks,
            " ".join([kind for kind, _ in job.gpus if kind]) if job.gpus else "",
            None if used is None else used + 0.0,
            used / held if used is not None and (held := cpu_measured(job)) else None,
            peak,
            peak / size if peak is not None and (size := memory_measured(job)) else None,
            ratio_of(known_gpu_use(job)) if gpus else None,
            job.gpu_memory_used,
            end.signal,
            end.cancelled_by,
            end.failed_node,
            end.step,
            end.cause,
            job.raw_id,
            job.array_id,
            job.count,
            job.ends_in_resize,
            job.interactive,
            job.whole_nodes,
            job.reservation,
            " ".join(job.kinds) if job.kinds else "",
            " ".join([f"{name}:{n}" for name, n in job.licenses]) if job.licenses else "",
            job.admin_comment,
            end.output_path,
            end.error_path,
        )
        return Run(*(main + details))

    return row
