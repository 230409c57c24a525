"""Finished runs like those of a large Slurm site, with all that the ledger records of them."""

import random

from hpc_collectors.records import Ending, Job

DAY, USERS, NODES = 86400, 2000, 2000
FIRST_ID = 20_000_000
STATES = {"completed": 76, "failed": 12, "cancelled": 7, "timeout": 4, "out_of_memory": 1}
WIDTHS = {1: 86, 2: 5, 4: 4, 8: 2.5, 16: 1.3, 32: 0.7, 128: 0.4, 512: 0.1}  # nodes: percent of runs
WORDS = ("relax", "md_prod", "train", "align", "wrf", "snakemake", "sweep", "post")
_STATES, _WIDTHS = (
    [choice for choice, share in shares.items() for _ in range(round(share * 10))]
    for shares in (STATES, WIDTHS)
)
_HOSTS = [f"node{number:04}" for number in range(NODES)] * 2


def site_run(number, ended, chance=None):
    """A third are tasks of arrays of 50, and two in five write their errors to a file apart."""
    chance = chance or random.Random(number)
    elapsed = min(int(chance.lognormvariate(7, 1.7)) + 1, 7 * DAY)
    started, user = ended - elapsed, chance.randrange(USERS)
    submitted = started - int(chance.lognormvariate(5, 2))
    state, nodes = chance.choice(_STATES), chance.choice(_WIDTHS)
    cpus = chance.choice((1, 1, 4, 16, 64)) if nodes == 1 else 64 * nodes
    first_node, has_gpu = chance.randrange(NODES), chance.random() < 0.1
    raw_id, task = FIRST_ID + number, number % 150
    array_id = str(raw_id - task + 49) if task < 50 else ""
    job_id = f"{array_id}_{task}" if array_id else str(raw_id)
    name, account = f"{chance.choice(WORDS)}-{chance.randrange(1000)}", f"account{user % 200}"
    log = f"/scratch/{account}/user{user}/{chance.choice(WORDS)}/run{number % 97}/{name}-{job_id}"
    return Job(
        id=job_id,
        raw_id=str(raw_id),
        array_id=array_id,
        user=f"user{user}",
        account=account,
        queue="gpu" if has_gpu else chance.choice(("short", "long")),
        state=state,
        name=name,
        cpus=cpus,
        memory=cpus << 32,
        nodes=nodes,
        gpus=(("a100", 1),) if has_gpu else (),
        submitted=submitted,
        eligible=submitted,
        started=started,
        ended=ended,
        elapsed=elapsed,
        time_limit=7 * DAY,
        cpu_used=chance.random() * cpus * elapsed,
        memory_used=chance.randrange(cpus << 22) << 10,
        hosts=tuple(_HOSTS[first_node : first_node + nodes]),
        qos="normal",
        billing=float(cpus),
        ending=Ending(
            state_word=state.upper(),
            exit_code=int(state == "failed"),
            signal=0,
            output_path=f"{log}.out",
            error_path=f"{log}.err" if chance.random() < 0.4 else "",
            energy=elapsed * cpus * 7,
        ),
    )
