"""Whose jobs the server shows to the user who runs qstat."""

import socket
from fnmatch import fnmatch

from hpc_collectors.pbs.attributes import Attributes
from hpc_collectors.pbs.client import short_name
from hpc_collectors.privacy import hidden_by
from hpc_collectors.records import HiddenJobs


def hidden_from(user: str | None, setting: str, server: Attributes) -> HiddenJobs | None:
    """None if the user is an operator or a manager here, and so sees all despite the setting."""
    hosts = _hosts_with_rights(server, user) if user else []
    # PBS goes by the name that it finds for this machine, which may be another than ours.
    if any(map(_is_this_host, hosts)):
        return None
    return hidden_by(setting, user, is_certain=bool(user) and not hosts)


def _hosts_with_rights(server: Attributes, user: str) -> list[str]:
    """Patterns for the hosts on which this user is an operator or a manager."""
    entries = f"{server.get('operators', '')},{server.get('managers', '')}".split(",")
    if user == "root":
        entries.append(f"root@{server.get('server_host', '')}")
    pairs = (entry.strip().partition("@") for entry in entries)
    return [host.lower() for name, _, host in pairs if name == user]


def _is_this_host(pattern: str) -> bool:
    name = socket.gethostname().lower()
    return fnmatch(name, pattern) or short_name(name) == short_name(pattern)
