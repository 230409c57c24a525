"""Stands in for the certifi package, so that `requests` trusts what the system trusts."""

import os

_BUNDLES = (
    "/etc/ssl/certs/ca-certificates.crt",  # Debian, Ubuntu
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",  # RHEL, Fedora
    "/etc/ssl/ca-bundle.pem",  # SUSE
)


def where() -> str:
    return os.environ.get("SSL_CERT_FILE") or next(filter(os.path.exists, _BUNDLES), _BUNDLES[0])
