"""The config keys of a PBS cluster."""

import re
from typing import Literal
from zoneinfo import ZoneInfo

from hpc_collectors.scheduler import Settings

_RESOURCE_NAME = re.compile(r"[A-Za-z][\w-]*", re.ASCII)
# What sites' hooks call peaks, memory and energy: none is a mean of GPU use.
_NOT_GPU_USE = re.compile(r"max|peak|mem|power|energy|^(cput|cpupercent|n[cg]pus|walltime)$")


class PbsSettings(Settings, frozen=True):
    source: Literal["qstat", "nqstat"] = "qstat"
    projects: tuple[str, ...] = ()
    timezone: str | None = None  # that of a qstat which ignores TZ
    gpu_mean_attribute: str | None = None  # under resources_used: percent, summed over the GPUs
    licenses: tuple[str, ...] = ()  # the server's resources that count licences
    accounting_dir: str | None = None  # read for ended runs, in place of `qstat -x`

    def __post_init__(self) -> None:
        if self.source == "nqstat" and not self.projects:
            raise ValueError("`source: nqstat` needs `projects`, such as [w35, w40]")
        if self.source != "nqstat" and self.projects:
            raise ValueError("`projects` is read only with `source: nqstat`")
        for project in self.projects:
            if not project or project.startswith("-") or not project.isprintable():
                raise ValueError(f"{project!r} in `projects` is not the name of a project")
        if self.accounting_dir is not None:
            if self.source == "nqstat":
                raise ValueError("`accounting_dir` is not read with `source: nqstat`")
            if not (self.accounting_dir.startswith("/") and self.accounting_dir.isprintable()):
                raise ValueError("`accounting_dir` must be a full path, which begins with /")
        for name in self.licenses:
            if not _RESOURCE_NAME.fullmatch(name):
                raise ValueError(f"{name!r} in `licenses` is not the name of a PBS resource")
        if self.gpu_resource is not None:
            _check_gpu_resource(self.gpu_resource)
        try:
            _ = self.zone
        except (KeyError, ValueError, OSError):
            raise ValueError(
                f"`timezone`: this machine knows no zone {self.timezone!r};"
                " give a name such as America/Denver"
            ) from None

    @property
    def zone(self) -> ZoneInfo | None:
        """None is UTC, which needs no zone database."""
        return None if self.timezone in (None, "UTC") else ZoneInfo(str(self.timezone))

    @property
    def gpu_resource(self) -> str | None:
        return self.gpu_mean_attribute and self.gpu_mean_attribute.removeprefix("resources_used.")


def _check_gpu_resource(name: str) -> None:
    if not _RESOURCE_NAME.fullmatch(name):
        raise ValueError(f"`gpu_mean_attribute`: {name!r} is not the name of a PBS resource")
    if _NOT_GPU_USE.search(name.lower()):
        raise ValueError(f"`gpu_mean_attribute`: {name} is not a mean of how busy the GPUs were")
