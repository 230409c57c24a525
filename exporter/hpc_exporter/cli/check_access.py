"""What `check` says of the `access` section."""

from collections.abc import Iterator

from hpc_collectors.errors import CollectionError
from hpc_collectors.records import Advice
from hpc_exporter.config.schema import DROPPABLE_LABELS, Config
from hpc_exporter.web import munge
from hpc_exporter.web.guard import Guard


def access_advice(config: Config, guard: Guard) -> Iterator[Advice]:
    if not (access := config.access):
        return
    is_named = not config.drop_labels.issuperset(DROPPABLE_LABELS)
    if guard.admits_anyone and is_named and not access.public:
        yield Advice(
            "`access` shows users only their own jobs, but /metrics and the status page"
            " name people to anyone who reaches the port",
            "ask for a password with --web.config.file, and give `check` that option too;"
            " or set `drop_labels: [user, account]`",
        )
    if guard.admits_anyone and access.public and config.drop_labels:
        yield Advice(
            "`public` shows everybody's names and jobs to anyone who reaches the port,"
            " whatever `drop_labels` keeps out of /metrics",
            "turn `public` off, or ask for a password with --web.config.file",
        )
    for proxy in sorted(set(access.proxies) - guard.logins):
        yield Advice(
            f"the proxy {proxy} is no login, so nobody can come through it",
            "add it to `basic_auth_users` in --web.config.file, and give `check` that option too",
        )
    try:
        if access.munge:
            munge.user_of(munge.credential_for("check"), "check")
    except (CollectionError, munge.BadCredential) as error:
        yield Advice(
            f"MUNGE credentials cannot be checked: {error}",
            "start munged here, and put `munge` and `unmunge` on the daemon's PATH",
        )
