"""The whole way: slurmctld stops, and Alertmanager tells a receiver."""

import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
import yaml

from tests.support.program import eventually, free_port, http_get

FOLDER = Path(__file__).parents[2] / "deploy" / "prometheus"


@pytest.fixture
def receiver():
    class Webhook(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            server.alerts += json.loads(body)["alerts"]
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Webhook) as server:
        server.alerts = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def alertmanager(tmp_path, receiver):
    """Its address."""
    route = {"receiver": "test", "group_by": ["..."], "group_wait": "0s", "group_interval": "1s"}
    webhook = {"url": f"http://127.0.0.1:{receiver.server_port}/"}
    config = {"route": route, "receivers": [{"name": "test", "webhook_configs": [webhook]}]}
    (tmp_path / "alertmanager.yml").write_text(yaml.safe_dump(config))
    address = f"127.0.0.1:{free_port()}"
    argv = [
        *("prometheus-alertmanager", "--config.file=alertmanager.yml", "--storage.path=alerts"),
        f"--web.listen-address={address}",
        "--cluster.listen-address=",  # gossip would listen on every interface
    ]
    with subprocess.Popen(argv, cwd=tmp_path) as process:
        try:
            eventually(lambda: http_get(f"http://{address}/-/ready")[0] == 200)
            yield address
        finally:
            process.kill()


@pytest.fixture
def rule_file(tmp_path):
    """The shipped rules, without the minutes of waiting and with a site's own runbook page."""
    text = (FOLDER / "hpc-alerts.yml").read_text()
    rules = yaml.safe_load(text.replace("page: docs/alerts.md", "page: /wiki/hpc"))
    for rule in rules["groups"][0]["rules"]:
        if "for" in rule:
            rule["for"] = "2s"
    (tmp_path / "rules.yml").write_text(yaml.safe_dump(rules))
    return str(tmp_path / "rules.yml")


def test_a_stopped_controller_is_reported_and_resolved(
    program_as, prometheus, slurm_lab, alertmanager, receiver, rule_file
):
    program = program_as("nobody", slurm_lab.env)
    program.configure({"name": "lab", "scheduler": "slurm", "interval": "1s", "timeout": "3s"})
    (job,) = yaml.safe_load((FOLDER / "prometheus.yml").read_text())["scrape_configs"]
    target = {"targets": [program.serve().address], "labels": {"cluster": "of the target"}}
    server = prometheus(
        scrape_config=job | {"scrape_interval": "1s", "static_configs": [target]},
        rule_files=[rule_file],
        alerting={"alertmanagers": [{"static_configs": [{"targets": [alertmanager]}]}]},
    )

    def delivered(name, status="firing"):
        wanted = (name, status)
        return [a for a in receiver.alerts if (a["labels"]["alertname"], a["status"]) == wanted]

    # The lab has a node that is down, which shows that alerts flow before the outage.
    eventually(lambda: delivered("HpcNodesDown"))
    assert not delivered("HpcSchedulerUnreachable")

    with slurm_lab.stopped("slurmctld"):
        alert = eventually(lambda: delivered("HpcSchedulerUnreachable"))[0]
    assert (alert["labels"]["cluster"], alert["labels"]["severity"]) == ("lab", "critical")
    assert alert["annotations"] == {
        "summary": "The exporter cannot list the jobs of lab.",
        "description": "The scheduler may be down, and its job metrics will be withdrawn."
        " The exporter's page shows the error.",
        "runbook_url": "/wiki/hpc#hpcschedulerunreachable",
    }
    eventually(lambda: delivered("HpcSchedulerUnreachable", "resolved"))
    assert not delivered("HpcExporterDown") + delivered("HpcExporterMissing")
    assert {rule["health"] for rule in server.api("rules")["groups"][0]["rules"]} == {"ok"}
