"""What the common options come to: a config, and the tools and ledger that go with it."""

import argparse
import atexit
import math
import os
import pwd
import shutil
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec.structs import replace

from hpc_exporter.collection.cluster import Cluster, ToolMaker, real_tools
from hpc_exporter.collection.collected import CONFIGURABLE
from hpc_exporter.config import load
from hpc_exporter.config.access import Access
from hpc_exporter.config.schema import ClusterConfig, Config
from hpc_exporter.config.strict_yaml import ConfigError, not_one_of
from hpc_exporter.ledger.store import Ledger
from hpc_exporter.view.snapshot import Snapshot


class Session:
    def __init__(self, args: argparse.Namespace, for_owner: bool = False) -> None:
        self.demo: bool = args.demo
        self.log_level: str | None = args.log_level
        self.config_file = args.config_file or (None if self.demo else load.default_file())
        self.make_tools: ToolMaker = real_tools
        self._args = args
        self._demo_state = ""
        self._detected: tuple[ClusterConfig, ...] = ()
        self.config = self.read_config()
        # The site's config grants sudo to the daemon. An owner has no such right, and needs none.
        if for_owner and not args.config_file:
            own = tuple(map(_without_sudo, self.config.clusters))
            self.config = replace(self.config, clusters=own)

    def read_config(self) -> Config:
        config = load.load(self.config_file, CONFIGURABLE) if self.config_file else Config()
        config = replace(config, state_dir=self._args.state_dir or config.state_dir)
        if self.demo:
            return self._demo(config)
        if config.mail:
            from hpc_exporter.outputs.mail import validate

            validate(config.mail)
        if not config.clusters:
            self._detected = self._detected or load.detect_clusters()
            config = replace(config, clusters=self._detected)
        return config

    @property
    def ledger(self) -> Ledger:
        return Ledger(self.config.state_folder, converts=False)

    @property
    def asker(self) -> str | None:
        """The demo knows no caller."""
        return None if self.demo else caller()

    def clusters(self, ledger: Ledger | None = None) -> list[Cluster]:
        """All, or the one that --cluster names."""
        known = {cluster.name: cluster for cluster in self.config.clusters}
        wanted = getattr(self._args, "cluster", None)
        if wanted is not None and wanted not in known:
            raise ConfigError(f"--cluster: {not_one_of('cluster', wanted, known)}")
        chosen = [known[wanted]] if wanted else known.values()
        return [Cluster(self.config, cluster, self.make_tools, ledger) for cluster in chosen]

    def _demo(self, config: Config) -> Config:
        from hpc_exporter.demo import site

        if not self._demo_state and self._args.state_dir:
            self._demo_state = str(Path(self._args.state_dir, "demo"))
        elif not self._demo_state:
            self._demo_state = tempfile.mkdtemp(prefix="hpc-exporter-demo-")
            atexit.register(shutil.rmtree, self._demo_state, ignore_errors=True)
        self.make_tools = site.tool_maker(self._args.demo_jobs)
        config = replace(config, access=config.access or Access(public=True))
        return replace(
            config, clusters=site.CLUSTERS, state_dir=self._demo_state, mail=None, graphite=None
        )


def caller() -> str:
    """The name of who runs the command, which is empty if their id has none."""
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return ""


def state_folder(args: argparse.Namespace) -> Path:
    """Where the ledger is, without a look for schedulers."""
    file = args.config_file or load.default_file()
    config = load.load(file, CONFIGURABLE) if file else Config()
    return replace(config, state_dir=args.state_dir or config.state_dir).state_folder


def _without_sudo(cluster: ClusterConfig) -> ClusterConfig:
    commands = dict(cluster.commands)
    for tool, words in cluster.commands.items():
        names = [] if isinstance(words, str) else [os.path.basename(word) for word in words]
        if names[:1] == ["sudo"] and tool in names and not cluster.ssh:
            commands[tool] = words[names.index(tool) :]
    return replace(cluster, commands=commands)


def collect_once(
    clusters: Sequence[Cluster],
    catch_up_seconds: float = math.inf,
) -> list[Snapshot]:
    """Runs the collectors of every cluster side by side. Failures are logged."""
    with ThreadPoolExecutor(len(clusters)) as pool:
        try:
            return list(
                pool.map(lambda c: Snapshot.of(c.collect_once(None, catch_up_seconds)), clusters)
            )
        except BaseException:  # Ctrl-C: leaving the pool waits for the commands
            for cluster in clusters:
                cluster.close()
            raise


def exit_code(snapshots: Sequence[Snapshot]) -> int:
    return int(any(not health.up for snapshot in snapshots for health in snapshot.health.values()))
