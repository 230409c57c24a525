"""Stand-ins for the GPU exporters, and for the proxies that sites put before a Prometheus."""

import ssl
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlencode

import trustme

from tests.support.program import http_get

# One GPU's lines, with the names and labels of each exporter's documentation.
_LINES = {
    "dcgm": 'DCGM_FI_DEV_GPU_UTIL{{gpu="{gpu}",UUID="GPU-{gpu}",device="nvidia{gpu}",'
    'modelName="NVIDIA A100",Hostname="gpu1",hpc_job="{job}"}} {percent}\n',
    "amd": 'gpu_gfx_activity{{gpu_id="{gpu}",hostname="gpu1",job_id="{job}"}} {percent}\n',
    "amd with its prefix": 'amd_gpu_gfx_activity{{gpu_id="{gpu}",job_id="{job}"}} {percent}\n',
    "jobstats": 'nvidia_gpu_duty_cycle{{minor_number="{gpu}",jobid="{job}"}} {percent}\n',
    "older jobstats": 'nvidia_gpu_duty_cycle{{minor_number="{gpu}"}} {percent}\n'
    'nvidia_gpu_jobId{{minor_number="{gpu}"}} {job}\n',
}


def exporter(kind, gpus):
    """Serves whatever the list `gpus` then holds: a job's id and a percent for each GPU."""

    def answer(request):
        lines = (_LINES[kind].format(gpu=n, job=job, percent=p) for n, (job, p) in enumerate(gpus))
        return 200, "".join(lines).encode()

    return _serving(answer)


def guard(url, authorizations, ca_file):
    """Passes requests on to `url`, over TLS, if they have one of these Authorization headers."""
    ca, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    ca.cert_pem.write_to_path(ca_file)
    ca.issue_cert("127.0.0.1").configure_cert(tls)

    def answer(request):
        is_known = request.headers["Authorization"] in authorizations
        return http_get(url + request.path) if is_known else (401, b"")

    return _serving(answer, tls)


def aligner(url):
    """Moves a range's start and end down to multiples of its step, as Thanos's frontend does."""

    def answer(request):
        path, _, query = request.path.partition("?")
        asked = dict(parse_qsl(query))
        step = int(asked["step"])
        asked |= {key: int(asked[key]) // step * step for key in ("start", "end")}
        return http_get(f"{url}{path}?{urlencode(asked)}")

    return _serving(answer)


@contextmanager
def _serving(answer, tls=None):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = answer(self)
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
