"""Starts hpc-exporter on the bundled Python, with the system's CAs in place of its own."""

import contextlib
import os
import ssl
import sys
from pathlib import Path

import certifi

from hpc_exporter.cli.main import main

_set_compiled_in_paths = ssl.SSLContext.set_default_verify_paths


def _trust_the_system(context: ssl.SSLContext) -> None:
    _set_compiled_in_paths(context)  # it finds nothing, unless SSL_CERT_FILE or SSL_CERT_DIR is set
    if "SSL_CERT_FILE" not in os.environ and os.path.exists(certifi.where()):
        context.load_verify_locations(certifi.where())


def _restore_locale_variable() -> None:
    """Python sets LC_CTYPE if it starts in the C locale, and its children would inherit that."""
    given = Path("/proc/self/environ").read_bytes().split(b"\0")
    os.environ.pop("LC_CTYPE", None)
    for variable in given:
        if variable.startswith(b"LC_CTYPE="):
            os.environb[b"LC_CTYPE"] = variable.partition(b"=")[2]


ssl.SSLContext.set_default_verify_paths = _trust_the_system
with contextlib.suppress(OSError):
    _restore_locale_variable()
if __name__ == "__main__":
    del sys.argv[:2]  # leaves the launcher's name as it was called, and the arguments
    sys.exit(main())
