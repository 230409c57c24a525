"""Lets requests trust a site's own CA, as it did before Python 3.13."""

import ssl
from typing import Any

from requests.adapters import HTTPAdapter
from urllib3.util import create_urllib3_context


class SiteCaAdapter(HTTPAdapter):
    """Takes a CA without keyUsage, as `openssl req -x509` makes it. Names and dates are checked."""

    def cert_verify(self, conn: Any, url: str, verify: bool | str, cert: Any) -> None:
        super().cert_verify(conn, url, verify, cert)  # type: ignore[no-untyped-call]
        if verify:
            context = conn.conn_kw.setdefault("ssl_context", create_urllib3_context())
            context.verify_flags &= ~ssl.VERIFY_X509_STRICT
