"""The Azure side of the demo's Slurm cluster. Its rates are made up, and its region says so."""

import json

from hpc_collectors.records import Job
from hpc_exporter.config.azure import MADE_UP_REGION, Azure, Rate
from hpc_exporter.demo.world import MEMORY_PER_CPU, SEATS_PER_NODE, World

_RATES = {
    "batch": Rate(region=MADE_UP_REGION, sku="Standard_D64s_v5", per_hour=3.2),
    "long": Rate(region=MADE_UP_REGION, sku="Standard_E64s_v5", per_hour=4.0),
    "gpu": Rate(region=MADE_UP_REGION, sku="Standard_NC64as_T4_v3", per_hour=12.0),
    "short": Rate(region=MADE_UP_REGION, sku="Standard_D64s_v5", spot=True, per_hour=0.6),
}
_ONE_WITHOUT_COMMENT_IN = 97  # as when the prolog fails
_BUDGETS = {"astro": 3000.0, "bio": 3000.0, "chem": 2500.0, "ml": 2000.0}

CONFIG = Azure(prices_url=None, rates=tuple(_RATES.values()), budgets=_BUDGETS)


def admin_comment(world: World, job: Job) -> str:
    if int(job.raw_id) % _ONE_WITHOUT_COMMENT_IN == 0:
        return ""
    host, _ = world.seat_of(job)
    rate, cpus = _RATES[host.queue], world.seat_cpus * SEATS_PER_NODE
    node = {
        "name": host.name,
        "location": rate.region,
        "vm_size": rate.sku,
        "spot": rate.spot,
        "nodearray": host.queue,
        "cpus": cpus,
        "pcpu_count": cpus // 2,
        "vcpu_count": cpus,
        "gpu_count": SEATS_PER_NODE if host.gpu_type else 0,
        "memgb": cpus * MEMORY_PER_CPU / 2**30,
    }
    return json.dumps([node])
