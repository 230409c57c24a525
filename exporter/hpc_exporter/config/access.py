"""The `access:` section: who may ask the daemon questions."""

from hpc_exporter.config.section import Name, Section


class Access(Section, frozen=True):
    public: bool = False
    munge: bool = False
    proxies: tuple[Name, ...] = ()
    admins: tuple[Name, ...] = ()
