"""MUNGE credentials, each made for one request. munged refuses one that it has seen before."""

import hashlib
import re
import threading

from hpc_collectors.errors import CannotStart, CommandFailed
from hpc_collectors.process import ProcessTools
from hpc_collectors.tools import Command

SCHEME = "MUNGE"

_TIMEOUT_SECONDS = 5
_CREDENTIAL = re.compile(r"MUNGE:[A-Za-z0-9+/=]{1,4096}:")
# Lower exit codes, such as 6 for the socket, are no fault of the credential. See munge(3).
_FIRST_CODE_OF_BAD_CREDENTIAL = 8
_CAUSES = {
    14: "it is invalid, or was made with another key",
    15: "it has expired, or the two machines' clocks differ",
    16: "it is from the future, so the two machines' clocks differ",
    17: "it has been used before",
}
_AT_ONCE = threading.Semaphore(2)  # anyone can send a credential, and each costs a process


class BadCredential(Exception):
    """Says why it proves nothing."""


def headers_for(target: str) -> dict[str, str]:
    """Proves this process's user for one request; raises CollectionError without MUNGE."""
    return {"Authorization": f"{SCHEME} {credential_for(target)}"}


def credential_for(target: str) -> str:
    return _run(Command("munge", stdin=_payload(target))).decode().strip()


def user_of(credential: str, target: str) -> str:
    """Who made it for this request. Raises CollectionError if munged cannot be asked."""
    if not _CREDENTIAL.fullmatch(credential):
        raise BadCredential("it is not what `munge` prints")
    try:
        with _AT_ONCE:
            said = _run(Command("unmunge", ["--keys=UID"], stdin=credential.encode()))
    except CommandFailed as error:
        if error.exit_code < _FIRST_CODE_OF_BAD_CREDENTIAL:
            raise
        raise BadCredential(_CAUSES.get(error.exit_code, str(error))) from None
    heading, _, payload = said.partition(b"\n\n")
    if payload != _payload(target):
        raise BadCredential("it was made for another request")
    user, uid = heading.decode(errors="replace").removeprefix("UID:").strip().rsplit(" ", 1)
    if user == "???":
        raise BadCredential(f"the daemon's machine has no user with the id {uid.strip('()')}")
    return user


def _payload(target: str) -> bytes:
    """`target` is the path and query as the daemon gets them, without a proxy's prefix."""
    return b"hpc-exporter " + hashlib.sha256(target.encode()).hexdigest().encode()


def _run(command: Command) -> bytes:
    tools = ProcessTools(_TIMEOUT_SECONDS)
    if not tools.has(command.tool):
        raise CannotStart(f"{command.tool} is not on PATH")
    return tools.run(command, b"".join)
