"""From a config file, or from none, to a Config."""

import logging
import os
from collections.abc import Collection
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from hpc_collectors.errors import CollectionError
from hpc_collectors.process import ProcessTools
from hpc_collectors.registry import SCHEDULERS
from hpc_exporter.config import strict_yaml
from hpc_exporter.config.schema import DROPPABLE_LABELS, ClusterConfig, Config
from hpc_exporter.config.strict_yaml import ConfigError, not_one_of

log = logging.getLogger(__name__)
doubts_log = log.getChild("doubts")

DEFAULT_FILE = Path("/etc/hpc-exporter/config.yml")

_COMMON_KEYS = frozenset(ClusterConfig.__struct_fields__) - {"settings"}
_ON_WHEN_EMPTY = ("azure", "graphite")
_DETECTION_TIMEOUT = 20


def default_file() -> Path | None:
    return DEFAULT_FILE if os.access(DEFAULT_FILE, os.R_OK) else None


def load(path: Path, collectors: Collection[str] | None = None) -> Config:
    """`collectors` are the names that may stand under `collectors:`; None takes any."""
    document = _without_empty_keys(strict_yaml.read(path))
    entries = []
    doubts: list[str] = []
    if isinstance(document, dict) and isinstance(document.get("clusters"), list):
        entries, document["clusters"] = document["clusters"], []
    config = strict_yaml.convert(document, Config, path, doubts=doubts)
    for label in config.drop_labels - set(DROPPABLE_LABELS):
        raise ConfigError(f"{path}: drop_labels: {not_one_of('label', label, DROPPABLE_LABELS)}")
    clusters: dict[str, ClusterConfig] = {}
    for number, entry in enumerate(entries):
        key = f"clusters[{number}]"
        cluster = _cluster(_without_empty_keys(entry), path, key, collectors, doubts)
        if clusters.setdefault(cluster.name, cluster) is not cluster:
            problem = f"duplicate name `{cluster.name}`; expected one of its own for each cluster"
            raise ConfigError(f"{path}: {key}.name: {problem}")
    for doubt in doubts:
        doubts_log.warning("%s", doubt)
    return replace(config, clusters=tuple(clusters.values()), doubts=tuple(doubts))


class NoScheduler(CollectionError):
    """None is named, and none answers on PATH."""


def detect_clusters() -> tuple[ClusterConfig, ...]:
    """One cluster for each scheduler whose tools are on PATH."""
    clusters: dict[str, ClusterConfig] = {}
    problems = []
    for kind, scheduler in SCHEDULERS.items():
        try:
            name = scheduler(ProcessTools(_DETECTION_TIMEOUT)).detect()
        except CollectionError as error:
            problems.append(f"found {kind}'s tools, but not the cluster's name: {error}")
            continue
        if name:
            name = f"{name}-{kind}" if name in clusters else name
            clusters[name] = ClusterConfig(name, kind)
    if not clusters:
        raise NoScheduler(
            "; ".join(problems)
            or f"found the tools of no scheduler ({', '.join(SCHEDULERS)}) on PATH;"
            " add them to PATH, name a cluster in a --config.file, or try --demo"
        )
    for problem in problems:
        log.warning("%s", problem)
    return tuple(clusters.values())


def _cluster(
    entry: Any, path: Path, key: str, collectors: Collection[str] | None, doubts: list[str]
) -> ClusterConfig:
    own = {}
    if isinstance(entry, dict):
        own = {name: entry.pop(name) for name in list(entry) if name not in _COMMON_KEYS}
        if not {"name", "scheduler"} <= entry.keys():  # a misspelling is the likelier cause
            known = {n for s in SCHEDULERS.values() for n in s.settings_type.__struct_fields__}
            for name in sorted(own.keys() - known):
                raise ConfigError(f"{path}: {key}: {not_one_of('key', name, _COMMON_KEYS)}")
    cluster = strict_yaml.convert(entry, ClusterConfig, path, key, doubts)
    kind = SCHEDULERS.get(cluster.scheduler.strip().lower())
    if kind is None:
        problem = not_one_of("scheduler", cluster.scheduler, SCHEDULERS)
        raise ConfigError(f"{path}: {key}.scheduler: {problem}")
    own_keys = kind.settings_type.__struct_fields__
    for place, what, given, allowed in (
        (key, f"key of a {kind.name} cluster", own, (*_COMMON_KEYS, *own_keys)),
        (f"{key}.commands", "tool", cluster.commands, (*kind.tool_names, "ssh")),
        (f"{key}.collectors", "collector", cluster.collectors, collectors or cluster.collectors),
    ):
        for name in given:
            if name not in allowed:
                raise ConfigError(f"{path}: {place}: {not_one_of(what, name, allowed)}")
    settings = strict_yaml.convert(own, kind.settings_type, path, key, doubts)
    return replace(cluster, scheduler=kind.name, settings=settings)


def _without_empty_keys(section: Any) -> Any:
    """A section whose lines are all commented out reads as null, and means its defaults."""
    if not isinstance(section, dict):
        return section
    sections = (
        "clusters",
        "waste",
        "collectors",
        "commands",
        "queues",
        "accounts",
        "drop_labels",
        "energy",
    )
    return {
        key: {} if value is None and key in _ON_WHEN_EMPTY else value
        for key, value in section.items()
        if value is not None or key not in sections
    }
