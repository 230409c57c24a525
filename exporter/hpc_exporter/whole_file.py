"""Files that appear whole or not at all."""

import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from hpc_collectors.errors import CollectionError

_ACL = "system.posix_acl_access"


@contextmanager
def whole_file(path: Path) -> Iterator[Path]:
    """Gives a draft to write, which takes the place of `path` if the context ends well.

    A file that is replaced keeps its permissions, and its owner and group where we may set them.
    """
    target = path.resolve()
    draft = target.parent / f".{target.name}.{secrets.token_hex(4)}.tmp"
    try:
        if target.exists() and not target.is_file():  # renaming would replace /dev/null itself
            raise CollectionError(f"cannot write {path}: it is not a regular file")
        # Private until it has the permissions of the file that it replaces.
        draft.touch(0o600 if target.exists() else 0o666, exist_ok=False)
        with draft.open("rb") as file:
            yield draft
            with suppress(FileNotFoundError):
                _copy_access(target, file.fileno())
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise CollectionError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with suppress(OSError):
            draft.unlink()


def _copy_access(source: Path, descriptor: int) -> None:
    status = source.stat()
    # One at a time, since a user may give a file to a group but not to another user.
    for owner, group in ((-1, status.st_gid), (status.st_uid, -1)):
        with suppress(OSError):
            os.fchown(descriptor, owner, group)
    with suppress(OSError):  # most files have none
        os.setxattr(descriptor, _ACL, os.getxattr(source, _ACL))
    with suppress(PermissionError):  # some file systems have no modes
        os.fchmod(descriptor, stat.S_IMODE(status.st_mode))
