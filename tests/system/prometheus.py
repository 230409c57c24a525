"""Debian's Prometheus and VictoriaMetrics, on loopback."""

import json
import subprocess
from contextlib import closing
from http.client import HTTPConnection
from urllib.parse import urlencode

import pytest
import yaml

from tests.support.program import eventually, free_port, http_get


class Server:
    """A process with Prometheus's query API."""

    def api(self, path, **parameters):
        status, body = http_get(f"{self.url}/api/v1/{path}?{urlencode(parameters)}")
        assert status == 200, body
        return json.loads(body)["data"]

    def query(self, promql):
        """(labels, value) for each series."""
        result = self.api("query", query=promql)["result"]
        return [(series["metric"], float(series["value"][1])) for series in result]

    def value(self, promql):
        """That of the only series, or None if there is none."""
        found = self.query(promql)
        assert len(found) <= 1, found
        return found[0][1] if found else None

    def by(self, promql, *labels):
        """Values by these labels; with a single one, the keys are not tuples."""
        keyed = ((tuple(m.get(name, "") for name in labels), v) for m, v in self.query(promql))
        return {key if labels[1:] else key[0]: value for key, value in keyed}

    def stop(self):
        self.process.kill()
        self.process.wait()


class Prometheus(Server):
    def __init__(self, folder, targets, scrape_config=None, past=(), **config):
        """Scrapes each second. `scrape_config` and `config` add keys to its job and its file.

        It starts with the samples of `past`: lines of OpenMetrics, each with its time.
        """
        folder.mkdir()
        if past:
            (folder / "past").write_text("\n".join([*past, "# EOF\n"]))
            load = ["promtool", "tsdb", "create-blocks-from", "openmetrics", "past", "data"]
            subprocess.run(load, cwd=folder, check=True, capture_output=True)
        job = {"job_name": "hpc-exporter", "honor_labels": True}
        job |= {"static_configs": [{"targets": list(targets)}], **(scrape_config or {})}
        each_second = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        settings = {"scrape_configs": [job], **config}
        settings["global"] = each_second | config.get("global", {})
        (folder / "prometheus.yml").write_text(yaml.safe_dump(settings))
        address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{address}"
        argv = ["prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=data"]
        with (folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                [*argv, f"--web.listen-address={address}"], cwd=folder, stderr=log
            )

    def wait_until_ready(self):
        eventually(lambda: http_get(f"{self.url}/-/ready")[0] == 200)


class VictoriaMetrics(Server):
    def __init__(self, folder):
        address = f"127.0.0.1:{free_port()}"
        self.url = f"http://{address}"
        # By default it hides the last 30 seconds, and caches answers.
        at_once = ["-search.latencyOffset=1s", "-search.disableCache"]
        with (folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                [
                    "victoria-metrics",
                    f"-httpListenAddr={address}",
                    "-storageDataPath=data",
                    *at_once,
                ],
                cwd=folder,
                stderr=log,
            )

    def wait_until_ready(self):
        eventually(lambda: http_get(f"{self.url}/health")[0] == 200)

    def add(self, lines, **parameters):
        """Stores samples in the text format, each with its time."""
        path = f"/api/v1/import/prometheus?{urlencode(parameters)}"
        with closing(HTTPConnection(self.url.removeprefix("http://"), timeout=60)) as connection:
            connection.request("POST", path, "\n".join(lines))
            assert connection.getresponse().status == 204

    def flush(self):
        """Lets queries see what it has received."""
        assert http_get(f"{self.url}/internal/force_flush")[0] == 200


@pytest.fixture(scope="module")
def victoria_metrics(tmp_path_factory):
    server = VictoriaMetrics(tmp_path_factory.mktemp("store"))
    try:
        server.wait_until_ready()
        yield server
    finally:
        server.stop()
