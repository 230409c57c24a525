"""What PrivateData hides from whoever runs Slurm's tools."""

from collections.abc import Mapping
from contextlib import suppress

from hpc_collectors import streams
from hpc_collectors.errors import CollectionError, CommandFailed
from hpc_collectors.privacy import SETTINGS_HOLD_SECONDS, Sightings, hidden_by
from hpc_collectors.records import Advice, HiddenJobs
from hpc_collectors.remembered import Remembered
from hpc_collectors.scheduler import Part
from hpc_collectors.slurm import site
from hpc_collectors.slurm.access import has_word
from hpc_collectors.slurm.inventory import Inventory
from hpc_collectors.slurm.meter import Runner
from hpc_collectors.tools import Tools

# slurmctld answers squeue by the one file, and slurmdbd answers sacct by the other.
_SOURCES: dict[Part, tuple[str, str]] = {
    "queue": ("squeue", "slurm.conf"),
    "history": ("sacct", "slurmdbd.conf"),
}
# A small question that slurmdbd answers only for operators and those above them.
_OPERATORS_ONLY = ["-P", "show", "problem", "account=root", "users=root"]


class Rights:
    def __init__(self, tools: Tools, run: Runner, inventory: Inventory) -> None:
        self._tools = tools
        self._run = run
        self._inventory = inventory
        self._level = Remembered(self._ask_operator, SETTINGS_HOLD_SECONDS)
        self.sightings = {part: Sightings() for part in _SOURCES}

    def forget(self) -> None:
        self._level.forget()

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
            if has_word(self._settings(part), "PrivateData", "jobs"):
                return f"PrivateData in {file}"
        return None

    def advice(self) -> list[Advice]:
        advice: list[Advice] = []
        for part, (tool, file) in _SOURCES.items():
            with suppress(CollectionError):  # the history collector reports a dead slurmdbd
                found = site.privacy_advice(file, self._settings(part), self._tools.runs_as(tool))
                if found and not self.sees_all(part):
                    advice.append(found)
        return advice

    def sees_all(self, part: Part) -> bool | None:
        """Whether PrivateData hides nothing from us; None if that cannot be told."""
        user = self._tools.runs_as(_SOURCES[part][0])
        if not user and self.sightings[part].several_users:
            return True
        settings = self._inventory.settings.get()
        if site.is_privileged(settings, user):
            return True
        if not site.has_accounting(settings):  # then there are no operators
            return False if user else None
        is_operator = self._level.get().get("is_operator")
        # A wrapper around only one of the tools may well be sudo.
        return is_operator if is_operator or user == self._tools.runs_as("sacctmgr") else None

    def _settings(self, part: Part) -> Mapping[str, str]:
        if part == "queue":
            return self._inventory.settings.fresh(SETTINGS_HOLD_SECONDS)
        # sacct works while the controller is down, so this must too.
        known = self._inventory.settings.get()
        if known and not site.has_accounting(known):
            return {}
        return self._inventory.dbd_settings.fresh(SETTINGS_HOLD_SECONDS)

    def _ask_operator(self) -> dict[str, bool]:
        try:
            answer = self._run("sacctmgr", _OPERATORS_ONLY, streams.text)
        except CommandFailed as error:
            if "permission denied" not in error.stderr:
                raise
            return {"is_operator": False}
        return {"is_operator": True} if "|Problem" in answer else {}
