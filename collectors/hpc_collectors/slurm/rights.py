"""What PrivateData hides from whoever runs Slurm's tools."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial

from hpc_collectors import streams
from hpc_collectors.errors import CollectionError, CommandFailed
from hpc_collectors.privacy import SETTINGS_HOLD_SECONDS, Sightings, hidden_by
from hpc_collectors.records import Advice, HiddenJobs, Job
from hpc_collectors.remembered import Remembered
from hpc_collectors.scheduler import Part
from hpc_collectors.slurm import site
from hpc_collectors.slurm.inventory import Inventory
from hpc_collectors.slurm.runner import Runner
from hpc_collectors.slurm.site import has_word
from hpc_collectors.tools import Tools

# slurmctld answers squeue by the one file, and slurmdbd answers sacct by the other.
_SOURCES: dict[Part, tuple[str, str]] = {
    "queue": ("squeue", "slurm.conf"),
    "history": ("sacct", "slurmdbd.conf"),
}
# A small question that slurmdbd answers only for operators and those above them.
_OPERATORS_ONLY = ["-P", "show", "problem", "account=root", "users=root"]
_UNKNOWN = ""  # the account behind ssh or a wrapper
_ABOUT_USERS = ("jobs", "usage", "users", "accounts")


class Rights:
    def __init__(
        self, tools: Tools, run: Runner, inventory: Inventory, look: Callable[[Part], Iterable[Job]]
    ) -> None:
        self._tools = tools
        self._run = run
        self._inventory = inventory
        self._levels = Remembered(self._ask_levels, SETTINGS_HOLD_SECONDS)
        self.sightings = {part: Sightings(partial(look, part)) for part in _SOURCES}

    def forget(self) -> None:
        self._levels.forget()

    def hidden_jobs(self, part: Part) -> HiddenJobs | None:
        tool, file = _SOURCES[part]
        user = self._tools.runs_as(tool)
        if user == "root" or not has_word(self._settings(part), "PrivateData", "jobs"):
            return None
        if sees_all := self.sees_all(part):
            return None
        return hidden_by(f"PrivateData in {file}", user, is_certain=sees_all is not None)

    def privacy_setting(self) -> str | None:
        for part, (_, file) in _SOURCES.items():
            if any(has_word(self._settings(part), "PrivateData", word) for word in _ABOUT_USERS):
                return f"PrivateData in {file}"
        return None

    def advice(self) -> list[Advice]:
        advice: list[Advice] = []
        for part, (tool, file) in _SOURCES.items():
            with suppress(CollectionError):  # the history collector reports a dead slurmdbd
                found = site.privacy_advice(file, self._settings(part), self._tools.runs_as(tool))
                if found and not self._has_rights(part):
                    advice.append(found)
        return advice

    def sees_all(self, part: Part) -> bool | None:
        """Whether PrivateData hides nothing from us; None if that cannot be told."""
        has_rights = self._has_rights(part)
        is_unknown = not (has_rights or self._tools.runs_as(_SOURCES[part][0]))
        if is_unknown and self.sightings[part].several_users():
            return None if has_rights is False else True  # a coordinator is shown several, not all
        return has_rights

    def _has_rights(self, part: Part) -> bool | None:
        user = self._tools.runs_as(_SOURCES[part][0])
        settings = self._inventory.settings.get()
        if site.is_privileged(settings, user):
            return True
        if settings and not site.has_accounting(settings):  # then there are no operators
            return False if user else None
        if not user and self._tools.runs_as("sacctmgr"):  # it would answer for another account
            return None
        return self._levels.get().get(user or _UNKNOWN)

    def _settings(self, part: Part) -> Mapping[str, str]:
        if part == "queue":
            return self._inventory.settings.fresh(SETTINGS_HOLD_SECONDS)
        # sacct works while the controller is down, so this must too.
        known = self._inventory.settings.get()
        if known and not site.has_accounting(known):
            return {}
        return self._inventory.dbd_settings.fresh(SETTINGS_HOLD_SECONDS)

    def _ask_levels(self) -> dict[str, bool]:
        """Whether each account that runs a tool may see all; absent if slurmdbd does not say."""
        users = {self._tools.runs_as(tool) or _UNKNOWN for tool, _ in _SOURCES.values()}
        found = {user: self._ask_about(user) if user else self._try_as_operator() for user in users}
        return {user: sees_all for user, sees_all in found.items() if sees_all is not None}

    def _ask_about(self, user: str) -> bool:
        args = ["-nP", "show", "user", f"names={user}", "withcoord", "format=Admin,Coord"]
        for line in self._run("sacctmgr", args, streams.text).splitlines():
            level, _, accounts = line.partition("|")
            # A coordinator of root sees all once Slurm has added the accounts below it.
            coordinates_all = "root" in accounts.split(",") and accounts != "root"
            if level in ("Operator", "Administrator") or coordinates_all:
                return True
        return False

    def _try_as_operator(self) -> bool | None:
        try:
            answer = self._run("sacctmgr", _OPERATORS_ONLY, streams.text)
        except CommandFailed as error:
            if "permission denied" not in error.stderr:
                raise
            return False
        return "|Problem" in answer or None
