"""What `check` suggests for a cluster's `azure:` section."""

import json
from collections.abc import Iterator, Sequence

from hpc_collectors.azure.vm import parse_admin_comment
from hpc_collectors.records import Advice, Job, Listing, Node
from hpc_exporter.config.azure import Azure
from hpc_exporter.cost.placement import COMMENT_DELAY_SECONDS, NO_COMMENT, place


def cost_advice(config: Azure, jobs: Sequence[Job], nodes: Listing[Node]) -> Iterator[Advice]:
    """`jobs` are those in the queue and those that ended lately."""
    started = [job for job in jobs if job.started and not job.booting and config.covers(job.queue)]
    priced, uncommented = set(filter(config.covers, config.partitions)), set()
    has_gpus = any(config.partitions[queue].gpus for queue in priced)
    for job in started:
        placed = place(job, config)
        if not isinstance(placed, str):
            priced.add(job.queue)
            host = None if placed.from_partition else parse_admin_comment(job.admin_comment)
            has_gpus |= bool(job.gpus or (host and host.gpus))
        elif placed == NO_COMMENT and (job.ended or (job.elapsed or 0) >= COMMENT_DELAY_SECONDS):
            uncommented.add(job.queue)
    if config.only_partitions is None and priced and (own := uncommented - priced):
        # A partition whose nodes power down may be Azure's, though it has no job just now.
        sleeping = {
            q for node in nodes.records if node.state == "powered_down" for q in node.queues
        }
        azure = json.dumps(sorted(priced | (sleeping - own)), ensure_ascii=False)
        yield Advice(
            f"no job in {', '.join(sorted(own))} names an Azure VM, so all count as unpriced",
            "if those nodes are the site's own, list all of Azure's partitions under `azure`,"
            f" as in `only_partitions: {azure}`; else mend the prolog, or add them to `partitions`",
        )
    if nodes.queues and (unknown := set(config.only_partitions or ()) - nodes.queues):
        yield Advice(
            f"`only_partitions` has {', '.join(sorted(unknown))}, unknown to the scheduler",
            "spell each name as the scheduler does, since jobs in other partitions cost nothing",
        )
    if has_gpus and config.share == "cpus":
        yield Advice(
            "jobs on VMs with GPUs are charged by their CPUs alone, however many GPUs they hold",
            "set `share: largest` under `azure`, and give `gpus` for GPU sizes in `partitions`",
        )
