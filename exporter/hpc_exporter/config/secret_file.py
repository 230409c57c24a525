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
        text = Path(os.path.expanduser(path)).read_text("utf-8-sig")
    except OSError as error:
        raise CollectionError(f"cannot read `{key}` {path}: {error.strerror}") from None
    except UnicodeError:
        raise CollectionError(f"`{key}` {path} is not UTF-8 text") from None
    lines = [line for line in text.split("\n") if line.strip()]
    if len(lines) != 1 or "\0" in text:
        raise CollectionError(f"`{key}` {path} must hold one line of UTF-8 text")
    secret = lines[0] if keep_spaces else lines[0].strip()
    if secret != secret.strip():
        log.warning("`%s` %s has spaces around the password, which are sent with it", key, path)
    return secret
