"""What happened around a run that failed, and whose fault it then looks like."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal, NamedTuple

from hpc_collectors.records import Job, Node, Request
from hpc_collectors.units import local_time
from hpc_exporter.analysis.efficiency import gpu_count
from hpc_exporter.analysis.endings import reason_of
from hpc_exporter.analysis.outages import Stay, exposed_from, killers
from hpc_exporter.analysis.post_mortem.cause import Cause
from hpc_exporter.analysis.post_mortem.tasks import kind_of
from hpc_exporter.analysis.post_mortem.words import Fault
from hpc_exporter.analysis.sizing import in_words
from hpc_exporter.analysis.suspects import Verdicts
from hpc_exporter.render.text import count_text, duration_text, size_text

NEAR_SECONDS = 1800  # others' runs that end within this of a run's end are looked at
NOTICED_WITHIN = 600  # a scheduler takes minutes to give a silent node up

_DEATHS = ("exit_code", "signal", "output_file", "launch_failed", "node_failure")
_JOB_ID = re.compile(r"(\b(?:job(?:_?id)?|step_?id|bipbip)\W{0,3})(\d+(?:_\d+)?)", re.IGNORECASE)
_OUT = ("down", "drained", "draining")
_FEWEST_TASKS = 3
_MOST_NAMED = 4  # nodes


class Clue(NamedTuple):
    sentence: str
    # `doubt` speaks against the cluster without proof, and `moved` only bears a doubt out.
    # `blind` is what could not be seen.
    points_to: Literal["job", "cluster", "doubt", "moved", "blind", ""] = ""


def whose_fault(cause: Cause, clues: Sequence[Clue]) -> Fault:
    """A false accusation is worse than none, so one weak clue only leaves the question open."""
    if cause.is_settled or cause.fault == "cluster":
        return cause.fault
    count = Counter(clue.points_to for clue in clues)
    if cause.fault == "nobody":
        return "cluster" if count["cluster"] else "nobody"
    if count["cluster"] or count["doubt"] + count["moved"] > 1:
        return "unknown" if count["job"] else "cluster"
    if count["job"]:
        return "unknown" if count["doubt"] else "job"
    # Slurm gives exit code 1 to every job on a node whose task prolog fails.
    return "unknown" if count["doubt"] or (count["blind"] and cause.exit_code == 1) else cause.fault


def of_array(run: Job, tasks: Sequence[Job]) -> Iterator[Clue]:
    """`tasks` are the runs of all the array's tasks, with this one among them."""
    ran = [task for task in tasks if task.ended is not None and task.hosts]
    if len({task.id for task in ran}) < 2 or not run.hosts:
        return
    kind = kind_of(run)
    alike = [task for task in ran if kind_of(task) == kind] or [run]
    completed = [task for task in ran if reason_of(task) == "completed"]
    shared = set(run.hosts).intersection(*(task.hosts for task in alike))
    elsewhere = sum(shared.isdisjoint(task.hosts) for task in completed)
    counts = f"Of its array's {len(ran):,} runs, {len(alike):,} ended so"
    if not shared:
        nodes = count_text(len({host for task in alike for host in task.hosts}), "node")
        yield Clue(f"{counts}, on {nodes}, and {len(completed):,} completed.", "job")
    elif completed and elsewhere == len(completed):
        is_telling = min(len(alike), elsewhere) >= _FEWEST_TASKS
        where = f"{'all ' * (len(alike) > 1)}on {hosts_text(shared)}"
        sentence = f"{counts}, {where}; {elsewhere:,} completed, but none there."
        yield Clue(sentence, "doubt" if is_telling else "")
    else:
        there = f"{len(completed) - elsewhere:,} completed there" if completed else "none completed"
        yield Clue(f"{counts}, on {hosts_text(shared)}, and {there}.")


def of_neighbours(run: Job, around: Iterable[Job], *, sees_all: bool) -> Iterator[Clue]:
    """Counts the other users' runs that ended at about that time; it names none."""
    hosts = set(blamed_hosts(run))
    others = [job for job in around if job.user != run.user and job.hosts]
    there = _Fates(job for job in others if not hosts.isdisjoint(job.hosts))
    where = f"on {hosts_text(hosts)} within {NEAR_SECONDS // 60} minutes of its end"
    if there.dead:
        is_telling = there.most_users_fail(2) or any(_was_lost_with(j, run) for j in there.dead)
        yield Clue(there.in_words(where), "doubt" if is_telling else "")
    elif sees_all:
        went_well = f", and {there.completed.total():,} completed" if there.completed else ""
        yield Clue(f"No other user's job died {where}{went_well}.")
    if (elsewhere := _Fates(j for j in others if hosts.isdisjoint(j.hosts))).most_users_fail(3):
        yield Clue(elsewhere.in_words("on other nodes then"), "doubt")


def of_suspects(run: Job, verdicts: Verdicts) -> Iterator[Clue]:
    for node in (*verdicts.suspects, *verdicts.hints):
        if node.node in run.hosts and node.since <= (run.ended or 0):
            if node in verdicts.suspects:
                yield Clue(f"Node {node.node} has been killing jobs: {node.evidence}", "cluster")
            else:  # no weight of its own, since it rests on the same runs as the other clues
                yield Clue(f"Node {node.node} may be killing jobs: {node.evidence}")


def of_outages(run: Job, stays: Iterable[Stay]) -> Clue | None:
    """The first of its nodes that went out while it ran, or just afterwards."""
    ended, hosts = run.ended or 0, blamed_hosts(run)
    began = [
        (phase, stay)
        for stay in stays
        for phase in stay.phases
        if stay.node in hosts and exposed_from(run) <= phase.start <= ended + NOTICED_WITHIN
    ]
    if not began:
        return None
    first, stay = min(began, key=lambda pair: pair[0].start)
    how = {"down": "went down", "drained": "was drained"}.get(first.state, "was taken out")
    after = max(first.start, run.started or 0) - ended
    when = f"{duration_text(after)} after its end" if after > 1 else "as it ended"
    sentence = f"Node {stay.node} {how} {'while it ran' if after < -1 else when}"
    sentence += _reason_text(run, first.reason)
    if killers(run, reason_of(run), {stay.node: [stay]}):
        return Clue(sentence, "cluster")
    return Clue(sentence, "" if stay.is_planned else "doubt")


def of_nodes_now(run: Job, nodes: Iterable[Node]) -> Clue | None:
    """For what no log has: Slurm logs a drain only once the node's last job has ended."""
    ended, hosts = run.ended or 0, blamed_hosts(run)
    for node in (node for node in nodes if node.name in hosts and node.state in _OUT):
        since = node.unavailable_since
        if since is None or exposed_from(run) <= since <= ended + NOTICED_WITHIN:
            when = f"since {local_time(since)}" if since else "now"
            sentence = f"Node {node.name} is {node.state} {when}{_reason_text(run, node.reason)}"
            return Clue(sentence, "doubt" if since else "")
    return None


def _reason_text(run: Job, reason: str) -> str:
    """Why a node is out, which may name somebody else's job."""
    own = {run.id, run.raw_id, run.array_id}
    told = _JOB_ID.sub(lambda match: match[0] if match[2] in own else f"{match[1]}*", reason)
    return f": {told}" if told else ", with no reason given."


def of_last_run(run: Job, last: Job) -> Clue:
    subject = f"The last run of that name, job {last.id} on {local_time(last.ended or 0)},"
    moved = bool(run.hosts and last.hosts) and set(run.hosts).isdisjoint(last.hosts)
    where = f" on {hosts_text(last.hosts)}" if moved else ""
    if kind_of(last) == kind_of(run):
        return Clue(f"{subject} ended in the same way{where}.", "job" if moved else "")
    if (reason := reason_of(last)) != "completed":
        return Clue(f"{subject} did not complete either ({reason.replace('_', ' ')}).")
    then, now = _request(last), _request(run)
    changed = Request(*(old if old != new else None for old, new in zip(then, now, strict=True)))
    had = [in_words(changed, size_text)] if changed != Request() else []
    had += [f"the queue {last.queue}"] * (last.queue != run.queue)
    differed = f"Unlike this one, it had {', and '.join(had)}." if had else "It asked for the same."
    took = f" in {duration_text(last.elapsed)}" if last.elapsed is not None else ""
    sentence = f"{subject} completed{where}{took}. {differed}"
    return Clue(sentence, "moved" if moved and not had else "")


def blamed_hosts(run: Job) -> tuple[str, ...]:
    failed = run.ending and run.ending.failed_node
    return (failed,) if failed else run.hosts


def hosts_text(hosts: Iterable[str]) -> str:
    names = sorted(set(hosts))
    more = f" and {len(names) - _MOST_NAMED:,} more" if names[_MOST_NAMED:] else ""
    return ", ".join(names[:_MOST_NAMED]) + more


class _Fates:
    """Of some runs: those that a node could have killed, and how many completed, by user."""

    def __init__(self, jobs: Iterable[Job]) -> None:
        reasons = [(job, reason_of(job)) for job in jobs]
        self.dead = [job for job, reason in reasons if reason in _DEATHS]
        self.completed = Counter(job.user for job, reason in reasons if reason == "completed")
        self._deaths = Counter(job.user for job in self.dead)

    def most_users_fail(self, fewest: int) -> bool:
        """Users are counted, since one broken script can outnumber all other runs."""
        return len(self._deaths - self.completed) >= max(fewest, len(self.completed) + 1)

    def in_words(self, where: str) -> str:
        jobs, users = count_text(len(self.dead), "job"), count_text(len(self._deaths), "other user")
        return f"{jobs} of {users} died {where}, and {self.completed.total() or 'none'} completed."


def _was_lost_with(other: Job, run: Job) -> bool:
    ended = run.ended or 0
    is_close = (other.started or 0) <= ended <= (other.ended or 0) + 1 <= ended + NOTICED_WITHIN
    return is_close and reason_of(other) == "node_failure"


def _request(run: Job) -> Request:
    return Request(run.cpus, run.memory, run.time_limit, gpu_count(run), run.nodes)
