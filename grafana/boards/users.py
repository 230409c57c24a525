from boards.layout import Board
from boards.panels import AMOUNT, PLAIN, SECONDS, Column, Panel, graph, listing, ranking
from boards.queries import WAITING, hours_held, in_range, total
from hpc_collectors.records import ACTIVE_STATES, FINAL_STATES

_RUNNING = '{state="running"}'
_FAILED = '{state=~"failed|timeout|out_of_memory|node_fail|boot_fail"}'
_USER = "cluster, user"
_USER_QUEUE = "cluster, user, queue"


def _leaderboard(title: str, states: str = "") -> Column:
    return Column(title, total(f"hpc_leaderboard_jobs{states}", _USER))


def _hours(resource: str, label: str) -> Panel:
    name = resource.upper()
    return ranking(
        f"{name} hours by {label}",
        f"{name}s times the hours that jobs held them in the time range, running jobs included.",
        label,
        hours_held(resource, label),
        AMOUNT,
    )


def _energy(label: str) -> Panel:
    return ranking(
        f"kWh by {label}",
        "Of the jobs that finished in the time range, whoever the user."
        " Needs the scheduler's measurement, or watts in the config.",
        label,
        f"{total(in_range('hpc_energy_joules_total'), label)} / 3600000",
        AMOUNT,
    )


BOARD = Board(
    "hpc-users",
    "Users",
    "Who holds the cluster now?",
    [
        [
            ranking(
                "CPUs by user",
                "Held by running jobs. On OAR, resources.",
                "user",
                total(f"hpc_jobs_cpus{_RUNNING}", "user"),
                colour="green",
            ),
            ranking(
                "GPUs by user",
                "Held by running jobs, all types together.",
                "user",
                total(f"hpc_jobs_gpus{_RUNNING}", "user"),
                colour="green",
            ),
            ranking(
                "Time reserved by user",
                "Time limit minus elapsed, summed over running and waiting jobs with a limit.",
                "user",
                total("hpc_user_reserved_seconds", "user"),
                SECONDS,
            ),
        ],
        "Leaderboard",
        [
            listing(
                "Jobs this hour",
                "Active jobs, and those that ended since the top of the hour.",
                _leaderboard("All"),
                _leaderboard("Running", _RUNNING),
                _leaderboard("Waiting", WAITING),
                _leaderboard("Completed", '{state="completed"}'),
                _leaderboard("Failed", _FAILED),
            ),
            listing(
                "Use per user and queue",
                "CPUs and GPUs are those of running jobs.",
                Column("Jobs", total("hpc_jobs", _USER_QUEUE)),
                Column("Running", total(f"hpc_jobs{_RUNNING}", _USER_QUEUE)),
                Column("CPUs", total(f"hpc_jobs_cpus{_RUNNING}", _USER_QUEUE)),
                Column("GPUs", total(f"hpc_jobs_gpus{_RUNNING}", _USER_QUEUE)),
            ),
        ],
        [
            graph(
                "Leaderboard jobs by state",
                "Ended jobs drop out at the top of each hour.",
                {"{{state}}": total("hpc_leaderboard_jobs", "state")},
                states=(*ACTIVE_STATES, *FINAL_STATES),
            ),
            graph(
                "CPUs held and asked for",
                "Allocated to running jobs, and requested by waiting ones.",
                {"{{state}}": total("hpc_jobs_cpus", "state")},
                states=ACTIVE_STATES,
            ),
            graph(
                "GPUs held and asked for",
                "Allocated to running jobs, and requested by waiting ones.",
                {"{{state}}": total("hpc_jobs_gpus", "state")},
                states=ACTIVE_STATES,
            ),
        ],
        "Use in the time range",
        [
            _hours("cpu", "user"),
            _hours("cpu", "account"),
            _hours("gpu", "user"),
            _hours("gpu", "account"),
        ],
        [_energy("account"), _energy("queue"), _energy("source")],
        "Who goes next",
        [
            listing(
                "Fair share",
                "From 0 to 1; higher goes first. Slurm only.",
                Column("Factor", f"max by ({_USER}, account) (hpc_user_fairshare_ratio)", PLAIN),
            ),
            listing(
                "Karma",
                "The highest among a user's jobs; lower goes first. OAR only.",
                Column("Karma", f"max by ({_USER_QUEUE}) (hpc_user_karma)", PLAIN),
                lowest_first=True,
            ),
        ],
    ],
)
