"""The settings of a Grid Engine site that make our figures incomplete."""

from collections.abc import Iterator, Sequence

from hpc_collectors.gridengine import requests
from hpc_collectors.gridengine.client import GridEngineSettings
from hpc_collectors.gridengine.site import Attributes, Site
from hpc_collectors.log_files import File
from hpc_collectors.records import Advice

NO_ACCOUNTING = Advice(
    "accounting is off, so ended jobs are not counted",
    "set accounting=true in reporting_params, with: qconf -mconf",
)


def advice(
    site: Site, settings: GridEngineSettings, scheduling: Attributes, files: Sequence[File]
) -> Iterator[Advice]:
    if not site.keeps_accounts:
        yield NO_ACCOUNTING
    if scheduling.get("schedd_job_info", "").lower() == "false":
        yield Advice(
            "schedd_job_info is off, so jobs that wait for resources or quotas have no reason",
            "turn it on with qconf -msconf; on a long queue that slows the scheduler down",
        )
    yield from _resources(site, settings)
    for where, jobs in (("ACCT", "ended"), ("SHARETREE", "running")):
        if site.reports_reserved_use(where):
            yield Advice(
                f"{where}_RESERVED_USAGE is on, so the use of {jobs} jobs is unknown",
                "if the site can do without it, take it out of execd_params with: qconf -mconf",
            )
    for name, environment in site.environments.items():
        if not environment.one_host and not environment.sees_tasks:
            yield Advice(
                f"parallel environment {name} does not start the tasks on other hosts, "
                "so the CPU use of its jobs is unknown",
                f"if its MPI can use qrsh, set control_slaves TRUE with: qconf -mp {name}",
            )
        elif not environment.one_host and not environment.one_record:
            yield Advice(
                f"parallel environment {name} accounts for each task apart, "
                "so the CPU use of its longer jobs is unknown once they end",
                f"set accounting_summary TRUE with: qconf -mp {name}",
            )
    if unread := [file.path for file in files if not file.is_readable]:
        yield Advice(
            f"the jobs in {unread[-1]} are left out, as only gzip, xz and bzip2 can be read",
            "have rotated accounting files compressed with one of those, or not at all",
        )


def _resources(site: Site, settings: GridEngineSettings) -> Iterator[Advice]:
    consumables = [each.name for each in site.resources if each.consumable != "NO"]
    gpus = [name for name in consumables if "gpu" in name.lower()]
    if not site.gpu and (gpus or settings.gpu_resource != "gpu"):
        yield Advice(
            f"Grid Engine has no resource {settings.gpu_resource}, so GPUs are not counted",
            f"set `gpu_resource` to one of: {', '.join(gpus or consumables)}",
        )
    memories = [name for name in consumables if "mem" in name or "_rss" in name or "_free" in name]
    if not site.memory:
        yield Advice(
            f"Grid Engine has no resource {settings.memory_resource}, so memory is not counted",
            "set `memory_resource` to a name from: qconf -sc",
        )
    elif site.memory.consumable == "NO" and memories:
        yield Advice(
            f"{site.memory.name} is not consumable, so it may not be how jobs ask for memory",
            f"set `memory_resource` to one of: {', '.join(memories)}",
        )
    elif not requests.measure_of_memory(site):
        yield Advice(
            f"{site.memory.name} may mean virtual or resident memory, so memory use is unknown",
            "if jobs also ask for h_vmem, h_rss or mem_free, set `memory_resource` to that",
        )
