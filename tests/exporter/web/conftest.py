import gzip
import http.client
import socket
import ssl
import threading

import pytest
import trustme
import yaml

from hpc_exporter.config.values import Address
from hpc_exporter.metrics.exposition import Body
from hpc_exporter.web.published import Published
from hpc_exporter.web.server import WebServer


class Site:
    """A web server in this process, its files, and clients for it."""

    def __init__(self, folder):
        self.folder = folder
        self.file = folder / "web.yml"
        self.publish(b"hpc_jobs 1.0\n")
        self.ca = trustme.CA()
        self.ca.cert_pem.write_to_path(folder / "ca.crt")
        self.issue(self.ca)
        self.server = None
        self._clients = []

    def publish(self, plain, ready=True):
        self.published = Published(Body(plain, gzip.compress(plain, 1)), ready, [], None)

    def issue(self, ca):
        leaf = ca.issue_cert("127.0.0.1")
        leaf.cert_chain_pems[0].write_to_path(self.folder / "server.crt")
        leaf.private_key_pem.write_to_path(self.folder / "server.key")

    def configure(self, tls=None, **keys):
        if tls is not None:
            keys["tls_server_config"] = {"cert_file": "server.crt", "key_file": "server.key"} | tls
        self.file.write_text(yaml.safe_dump(keys))

    def start(self, address="127.0.0.1:0"):
        file = self.file if self.file.exists() else None
        self.server = WebServer(Address.parse(address), lambda: self.published, file)
        self.port = self.server.server_address[1]
        threading.Thread(target=self.server.serve_forever, args=[0.01], daemon=True).start()

    def trusting(self, ca=None, client_certificate=None):
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        (ca or self.ca).configure_trust(context)
        if client_certificate:
            client_certificate.configure_cert(context)
        return context

    def client(self, tls=None, host="127.0.0.1"):
        if tls:
            client = http.client.HTTPSConnection(host, self.port, timeout=8, context=tls)
        else:
            client = http.client.HTTPConnection(host, self.port, timeout=8)
        self._clients.append(client)
        return client

    def ask(self, path="/metrics", headers=None, method="GET", tls=None, client=None):
        client = client or self.client(tls)
        client.request(method, path, headers=headers or {})
        reply = client.getresponse()
        reply.body = reply.read()
        return reply

    def connect(self, tls=None):
        sock = socket.create_connection(("127.0.0.1", self.port), timeout=8)
        self._clients.append(tls.wrap_socket(sock, server_hostname="127.0.0.1") if tls else sock)
        return self._clients[-1]

    def close(self):
        for client in self._clients:
            client.close()
        if self.server:
            self.server.shutdown()
            self.server.server_close()


@pytest.fixture
def site(tmp_path):
    site = Site(tmp_path)
    yield site
    site.close()
