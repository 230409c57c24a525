"""Reads the passwords and tokens that the config keeps in files of their own."""

import logging
import os
from pathlib import Path

from hpc_collectors.errors import CollectionError

log = logging.getLogger(__name__)


def read_secret(key: str, path: str, *, keep_spaces: bool = False) -> str:
    """The one line of the file that `key` names. No message quotes any of it.

    `keep_spaces` is for a key whose working files may have them as part of the secret.
    """
    try:
        text = Path(os.path.expanduser(path)).read_text("utf-8-sig").strip("\n")
    except OSError as error:
        raise CollectionError(f"cannot read `{key}` {path}: {error.strerror}") from None
    except UnicodeError:
        raise CollectionError(f"`{key}` {path} is not UTF-8 text") from None
    line = text.strip()
    if keep_spaces and (line != text or "\n" in line):
        log.warning("`%s` %s has outer spaces or more lines, which are sent with it", key, path)
        return text
    if not line or "\n" in line or "\0" in line:
        raise CollectionError(f"`{key}` {path} must hold one line of UTF-8 text")
    return line
