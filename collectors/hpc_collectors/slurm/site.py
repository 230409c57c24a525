"""The site's Slurm settings, and which of them leave our figures incomplete."""

import math
import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from hpc_collectors import streams
from hpc_collectors.errors import CollectionError
from hpc_collectors.records import Advice

_CONFIG_FILES = (
    "/etc/slurm/slurm.conf",
    "/etc/slurm-llnl/slurm.conf",
    "/run/slurm/conf/slurm.conf",
)
_CLUSTER_NAME = re.compile(r'^\s*ClusterName\s*=\s*"?([^\s#"]+)', re.IGNORECASE | re.MULTILINE)
_PURGE_AFTER = re.compile(r"(\d{1,9}) ?(hour|day|month)", re.ASCII)
_PURGE_UNITS = {"hour": 3600, "day": 86400, "month": 28 * 86400}
NO_STEPS = Advice(
    "AccountingStorageEnforce has nosteps or nojobs: Slurm records no steps, so what jobs use of"
    " their CPUs and memory is unknown",
    "take nosteps and nojobs out of AccountingStorageEnforce in slurm.conf",
)
NO_MEMORY = Advice(
    "SelectTypeParameters does not schedule memory: what jobs hold of it is unknown, and so is"
    " their memory efficiency",
    "if you want these figures, use CR_Core_Memory or CR_CPU_Memory in slurm.conf",
)
_HIDDEN_BY_PRIVATE_DATA = {
    "jobs": "other users' jobs",
    "usage": "other users' fair share",
    "nodes": "the nodes",
    "partitions": "the partitions",
    "reservations": "the reservations",
}


def cluster_name_on_disk() -> str | None:
    """Unlike scontrol, slurm.conf answers while the controller is down."""
    for path in [os.environ["SLURM_CONF"]] if "SLURM_CONF" in os.environ else _CONFIG_FILES:
        with suppress(OSError):
            if match := _CLUSTER_NAME.search(Path(path).read_text(errors="replace")):
                return match[1].lower()
    return None


def parse_settings(chunks: Iterable[bytes]) -> dict[str, str]:
    """The `Key = value` lines of `show config`; the last of a repeated key wins."""
    pairs = (line.partition("=") for line in streams.text(chunks).splitlines())
    settings = {key.strip(): value.strip() for key, found, value in pairs if found}
    if "PrivateData" not in settings:
        raise CollectionError("output holds no configuration")
    return settings


def has_accounting(settings: Mapping[str, str]) -> bool:
    return "slurmdbd" in settings.get("AccountingStorageType", "")


def lifetime(dbd_settings: Mapping[str, str], of: str = "Job") -> int | None:
    """For how long slurmdbd keeps an ended job at the least; None is for ever."""
    match = _PURGE_AFTER.match(dbd_settings.get(f"Purge{of}After", ""))
    return int(match[1]) * _PURGE_UNITS[match[2]] if match else None


def kept_seconds(dbd_settings: Mapping[str, str], now: int, of: str = "Job") -> int | None:
    """How far back slurmdbd has every job or event. It purges months whole, on each first."""
    match = _PURGE_AFTER.match(dbd_settings.get(f"Purge{of}After", ""))
    if not match or match[2] != "month":
        return lifetime(dbd_settings, of)
    year, month = time.localtime(now)[:2]
    return now - int(time.mktime((year, month - int(match[1]), 1, 0, 0, 0, 0, 0, -1)))


def listed_seconds(settings: Mapping[str, str]) -> float:
    """For how long the controller keeps an ended job; 0 if that is unknown."""
    seconds = settings.get("MinJobAge", "").partition(" ")[0]
    return int(seconds) or math.inf if seconds.isdecimal() else 0


def gathers_usage(settings: Mapping[str, str]) -> bool:
    return settings.get("JobAcctGatherType") not in (None, "(null)", "jobacct_gather/none")


def keeps_steps(settings: Mapping[str, str]) -> bool:
    return keeps_jobs(settings) and not has_word(settings, "AccountingStorageEnforce", "nosteps")


def keeps_jobs(settings: Mapping[str, str]) -> bool:
    return not has_word(settings, "AccountingStorageEnforce", "nojobs")


def schedules_memory(settings: Mapping[str, str]) -> bool:
    """If it does not, the memory that Slurm shows for a job is only filled in."""
    is_known = "SelectType" in settings or "SelectTypeParameters" in settings
    return not is_known or "memory" in settings.get("SelectTypeParameters", "").lower()


def has_word(settings: Mapping[str, str], key: str, word: str) -> bool:
    """Whether a list such as PrivateData holds this word."""
    return word in re.split(r"[,\s]+", settings.get(key, "").lower())


def is_privileged(settings: Mapping[str, str], user: str | None) -> bool:
    return user in ("root", settings.get("SlurmUser", "").partition("(")[0])


def privacy_advice(file: str, settings: Mapping[str, str], user: str | None) -> Advice | None:
    private = (key for key in _HIDDEN_BY_PRIVATE_DATA if has_word(settings, "PrivateData", key))
    if hidden := [_HIDDEN_BY_PRIVATE_DATA[key] for key in private]:
        return Advice(
            f"PrivateData in {file} hides {' and '.join(hidden)} from ordinary users, silently",
            f"make the exporter's user an operator: sacctmgr add user {user or 'USER'}"
            " Account=root AdminLevel=Operator (without slurmdbd, run it as SlurmUser)",
        )
    return None


def gpu_advice(settings: Mapping[str, str]) -> Iterator[Advice]:
    has_gpus = "gpu" in settings.get("GresTypes", "").split(",")
    if has_gpus and "gres/gpu" not in settings.get("AccountingStorageTRES", "").split(","):
        yield Advice(
            "AccountingStorageTRES lacks gres/gpu: GPUs of active jobs are counted from their"
            " requests, and those of finished jobs are unknown",
            "add gres/gpu, and gres/gpu:TYPE for each type, to AccountingStorageTRES in slurm.conf",
        )


def measurement_advice(settings: Mapping[str, str]) -> Iterator[Advice]:
    if not keeps_steps(settings):
        yield NO_STEPS
    if not schedules_memory(settings):
        yield NO_MEMORY
