"""What a command's View asks its scheduler for, as the daemon has it from its collectors."""

from hpc_collectors.budgets import Budgets
from hpc_collectors.errors import CollectionError, NotApplicable
from hpc_collectors.records import HiddenJobs
from hpc_collectors.scheduler import Part
from hpc_exporter.analysis.leaderboard import top_of_hour
from hpc_exporter.collection.active_jobs import ActiveJobs
from hpc_exporter.collection.collected import COLLECTORS, Collected, Health
from hpc_exporter.ledger import progress
from hpc_exporter.ledger.store import Ledger
from hpc_exporter.view.snapshot import Snapshot


def budgets(latest: Collected) -> Budgets:
    if latest.budgets:
        return latest.budgets
    if health := latest.health.get("budgets"):
        raise CollectionError(health.last_error)
    if why := _off(latest).get("budgets"):
        raise NotApplicable(latest.not_applicable.get("limits", why))
    return Budgets()  # its scheduler keeps none


def hidden_jobs(latest: Collected, ledger: Ledger, part: Part) -> HiddenJobs | None:
    if part == "queue":
        return latest.queue.hidden if isinstance(latest.queue, ActiveJobs) else None
    with ledger.transaction(write=False) as db:
        read = progress.load(db, latest.cluster.name)
    if read and any(span.end > top_of_hour(latest.now) for span in read.hidden):
        return HiddenJobs(read.hidden_why, None)
    return None


def state_of_read(snapshot: Snapshot) -> tuple[dict[str, Health], dict[str, str]]:
    """Of the collectors that a command would have run: their health, and why any is off."""
    read = [collector for collector in COLLECTORS.values() if collector.was_read(snapshot.answers)]
    names = {each.name for collector in read for each in (*collector.required, collector)}
    names -= {"runs"}  # the runs tell their own gaps
    return (
        {name: snapshot.health[name] for name in sorted(names & snapshot.health.keys())},
        {name: why for name, why in _off(snapshot).items() if name in names},
    )


def _off(latest: Collected) -> dict[str, str]:
    switches = latest.cluster.collectors
    off = {n: f"the config turns the {n} collector off" for n in switches if switches[n] is False}
    return {**latest.not_applicable, **off}
