"""Finds a job by its id, on whichever cluster has it, for a user who may not be the daemon's."""

import argparse
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from msgspec.structs import replace

from hpc_collectors.errors import CollectionError
from hpc_collectors.records import Job
from hpc_collectors.scheduler import Scheduler
from hpc_exporter.cli.session import Session
from hpc_exporter.config.schema import ClusterConfig
from hpc_exporter.config.strict_yaml import ConfigError

Source = tuple[ClusterConfig, Scheduler]


class Found(NamedTuple):
    source: Source
    jobs: list[Job]


class NotFound(CollectionError):
    """No cluster showed the job; `errors` has each one's answer."""

    def __init__(self, errors: dict[str, CollectionError]) -> None:
        super().__init__("; ".join(f"{cluster}: {error}" for cluster, error in errors.items()))
        self.errors = errors


def find_job(job_id: str, sources: Sequence[Source]) -> Found:
    """Asks all clusters side by side."""
    found, errors = [], {}
    pool = ThreadPoolExecutor(len(sources))
    try:
        for source, answer in [(source, pool.submit(source[1].job, job_id)) for source in sources]:
            try:
                found.append(Found(source, answer.result()))
            except CollectionError as error:
                errors[source[0].name] = error
    finally:
        pool.shutdown(wait=False)  # Ctrl-C must not wait for a frozen scheduler
    if not found:
        raise NotFound(errors)
    if found[1:]:
        names = " and ".join(each.source[0].name for each in found)
        raise ConfigError(f"{names} each have a job {job_id}; add --cluster")
    return found[0]


def owners_session(args: argparse.Namespace) -> Session:
    """The site's config grants sudo to the daemon. An owner has no such right, and needs none."""
    session = Session(args)
    if not args.config_file:
        own = tuple(map(_without_sudo, session.config.clusters))
        session.config = replace(session.config, clusters=own)
    return session


def _without_sudo(cluster: ClusterConfig) -> ClusterConfig:
    commands = dict(cluster.commands)
    for tool, words in cluster.commands.items():
        names = [] if isinstance(words, str) else [os.path.basename(word) for word in words]
        if names[:1] == ["sudo"] and tool in names and not cluster.ssh:
            commands[tool] = words[names.index(tool) :]
    return replace(cluster, commands=commands)
