"""A CA as a site makes it, with `openssl req -x509` and no extensions of its choosing."""

import subprocess

import trustme


def plain_authority():
    """It has no keyUsage, which Python's defaults refuse from 3.13 on."""
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "-"]
    argv = ["openssl", "req", "-x509", *key, "-subj", "/CN=Site CA"]
    both = subprocess.run(argv, capture_output=True, check=True).stdout
    certificate = both.index(b"-----BEGIN CERTIFICATE")
    return trustme.CA.from_pem(both[certificate:], both[:certificate])
