"""Finds out who sent a request."""

from email.message import Message

from hpc_exporter.config.access import Access
from hpc_exporter.view.asker import Asker
from hpc_exporter.web import munge

REMOTE_USER = "X-Remote-User"


def credential_in(headers: Message, access: Access | None) -> str | None:
    """The request's MUNGE credential, if such count here. It is yet to be checked."""
    scheme, _, credential = headers.get("Authorization", "").strip().partition(" ")
    is_munge = access and access.munge and scheme.upper() == munge.SCHEME
    return credential.strip() if is_munge else None


def asker_of(login: str | None, headers: Message, target: str, access: Access | None) -> Asker:
    """`login` is the one whose password was accepted. Raises what `munge.user_of` does."""
    if access is None:
        return Asker()
    name, is_vouched_for = login, False
    if login in access.proxies:
        name, is_vouched_for = _named_by_proxy(headers), True
    elif (credential := credential_in(headers, access)) is not None:
        name, is_vouched_for = munge.user_of(credential, target), True
    return Asker(name, access.public or name in access.admins, is_vouched_for)


def how_to_be_known(access: Access | None) -> str:
    """What nobody known is told."""
    if access is None:
        return "the daemon's config has no `access` section, so it answers no questions"
    ways = ["a login of its --web.config.file"]
    ways += [f"a user whom a proxy names in one {REMOTE_USER}"] * bool(access.proxies)
    ways += ["a MUNGE credential"] * access.munge
    return f"the daemon does not know who asks; it takes {', or '.join(ways)}"


def _named_by_proxy(headers: Message) -> str | None:
    """Of two names one may be the visitor's own invention, so neither counts."""
    names = headers.get_all(REMOTE_USER, [])
    if len(names) != 1:
        return None
    # http.server reads headers as Latin-1, and proxies pass on UTF-8.
    return names[0].encode("latin-1").decode(errors="replace").strip() or None
