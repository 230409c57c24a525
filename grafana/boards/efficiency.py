from boards.layout import Board
from boards.panels import (
    AMOUNT,
    HIGHER_IS_BETTER,
    NOTABLE_IF_ANY,
    PERCENT,
    Column,
    Panel,
    graph,
    listing,
    number,
    ranking,
)
from boards.queries import in_range, or_zero, per_second, ratio, total

_MEASURED = "Not on OAR."  # which does not record what a job uses
_CPU = ("hpc_running_cpu_used_seconds", "hpc_running_cpu_measured_seconds")
_MEMORY = ("hpc_running_memory_used_bytes", "hpc_running_memory_measured_bytes")
_GPU = ("hpc_running_gpu_used_seconds", "hpc_running_gpu_measured_seconds")
_GPU_WASTED = "hpc_running_gpu_wasted_seconds"
_GPU_KNOWN = "Needs a source of GPU use."
_PAST_GPU = ("hpc_gpu_used_seconds_total", "hpc_gpu_measured_seconds_total")
_PAST_CPU = ("hpc_cpu_used_seconds_total", "hpc_cpu_measured_seconds_total")
_PAST_MEMORY = ("hpc_memory_used_byte_seconds_total", "hpc_memory_measured_byte_seconds_total")
_USER = "cluster, user"
_JOB = "max by (cluster, job_id, user, queue)"


def _idle_hours(resource: str, used: str, held: str, condition: str) -> Panel:
    return ranking(
        f"Idle {resource} hours by user",
        f"Held but not used, by jobs that ended in the time range. {condition}",
        "user",
        f"({total(in_range(held), 'user')} - {total(in_range(used), 'user')}) / 3600",
        AMOUNT,
        colour="orange",
    )


BOARD = Board(
    "hpc-efficiency",
    "Efficiency and waste",
    "Do running jobs use what they hold?",
    [
        [
            number(
                "CPU efficiency",
                f"CPU time used over CPUs times elapsed, of running jobs. {_MEASURED}",
                ratio(*_CPU),
                PERCENT,
                HIGHER_IS_BETTER,
            ),
            number(
                "Memory efficiency",
                f"Peak memory over memory held, of running jobs. {_MEASURED}",
                ratio(*_MEMORY),
                PERCENT,
                HIGHER_IS_BETTER,
            ),
            number(
                "GPU efficiency",
                f"Busy GPU time over GPUs times elapsed, of running jobs. {_GPU_KNOWN}",
                ratio(*_GPU),
                PERCENT,
                HIGHER_IS_BETTER,
            ),
            number(
                "Service units wasted",
                f"By running jobs so far: service units times 1 - CPU efficiency."
                f" GPU waste is counted apart. {_MEASURED}",
                total("hpc_service_units_wasted"),
                AMOUNT,
            ),
            number(
                "Wasted at the limit",
                f"Service units, if running jobs go on like this to their limits. {_MEASURED}",
                total("hpc_service_units_wasted_at_limit"),
                AMOUNT,
            ),
            number(
                "Waste findings",
                f"A job counts for each rule that it breaks; see `hpc-exporter waste`. {_MEASURED}",
                or_zero(total("hpc_wasteful_jobs"), _CPU[1]),
                steps=NOTABLE_IF_ANY,
            ),
            number(
                "Unmeasured jobs",
                "Running jobs whose use is unknown. They are in no efficiency or waste figure.",
                or_zero(total("hpc_unmeasured_jobs")),
            ),
        ],
        "Running jobs",
        [
            ranking(
                "Service units wasted by user",
                f"By running jobs so far. {_MEASURED}",
                "user",
                total("hpc_service_units_wasted", "user"),
                AMOUNT,
                colour="orange",
            ),
            listing(
                "Service units and efficiency per user",
                "Of running jobs. Where use is unknown, only the service units are shown.",
                Column("Service units", total("hpc_service_units", _USER), AMOUNT),
                Column("Wasted", total("hpc_service_units_wasted", _USER), AMOUNT),
                Column("CPU", ratio(*_CPU, _USER), PERCENT),
                Column("Memory", ratio(*_MEMORY, _USER), PERCENT),
            ),
        ],
        [
            listing(
                "Largest running jobs",
                "Those past the grace period, up to `max_job_series` for each cluster.",
                Column("Time limit used", f"{_JOB} (hpc_job_walltime_ratio)", PERCENT),
                Column("CPU", f"{_JOB} (hpc_job_cpu_efficiency_ratio)", PERCENT),
                Column("Memory", f"{_JOB} (hpc_job_memory_efficiency_ratio)", PERCENT),
            ),
        ],
        [
            graph(
                "Efficiency of running jobs",
                f"Used over held. {_MEASURED}",
                {"CPU": ratio(*_CPU), "memory": ratio(*_MEMORY)},
                PERCENT,
            ),
            graph(
                "Waste findings by rule",
                f"Running jobs that break each rule. {_MEASURED}",
                {"{{rule}}": total("hpc_wasteful_jobs", "rule")},
                stacked=True,
            ),
            graph(
                "Service units of running jobs",
                "So far, and if they run to their limits. By default one unit is one CPU hour.",
                {
                    "so far": total("hpc_service_units"),
                    "at the limit": total("hpc_service_units_at_limit"),
                },
                AMOUNT,
            ),
        ],
        "Running GPU jobs",
        [
            number(
                "GPU hours wasted",
                f"Held but not used, by running jobs so far. {_GPU_KNOWN}",
                f"{total(_GPU_WASTED)} / 3600",
                AMOUNT,
            ),
            number(
                "GPU waste findings",
                f"Running jobs whose GPUs are idle, little used or stranded. {_GPU_KNOWN}",
                or_zero(
                    total('hpc_wasteful_jobs{rule=~"idle_gpu|low_gpu|stranded_gpus"}'), _GPU[1]
                ),
                steps=NOTABLE_IF_ANY,
            ),
            number(
                "Unmeasured GPU jobs",
                "Their mean GPU use is unknown; `hpc-exporter check` says how to get a source.",
                or_zero(total("hpc_unmeasured_gpu_jobs")),
            ),
        ],
        [
            ranking(
                "GPU hours wasted by user",
                f"Held but not used, by running jobs so far. {_GPU_KNOWN}",
                "user",
                f"{total(_GPU_WASTED, 'user')} / 3600",
                AMOUNT,
                colour="orange",
            ),
            listing(
                "Largest running GPU jobs",
                f"Their mean GPU use, lowest first. {_GPU_KNOWN}",
                Column("GPU", f"{_JOB} (hpc_job_gpu_efficiency_ratio)", PERCENT),
                lowest_first=True,
            ),
            graph(
                "GPU efficiency over time",
                f"Used over held. A finished job counts whole when it ends. {_GPU_KNOWN}",
                {
                    "running jobs": ratio(*_GPU),
                    # Where only idleness can be measured, idle jobs must not stand for all.
                    "finished jobs": f"{ratio(*map(per_second, _PAST_GPU))} > 0",
                },
                PERCENT,
            ),
        ],
        "Finished jobs",
        [
            graph(
                "Efficiency of finished jobs",
                f"Used over held. A job counts whole when it ends. {_MEASURED}",
                {
                    "CPU": ratio(per_second(_PAST_CPU[0]), per_second(_PAST_CPU[1])),
                    "memory": ratio(per_second(_PAST_MEMORY[0]), per_second(_PAST_MEMORY[1])),
                },
                PERCENT,
            ),
            _idle_hours("CPU", *_PAST_CPU, _MEASURED),
            _idle_hours("GPU", *_PAST_GPU, _GPU_KNOWN),
        ],
    ],
)
