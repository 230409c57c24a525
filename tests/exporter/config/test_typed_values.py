"""A value means what its writer meant, whatever YAML would make of it."""

import json
import signal

import pytest

from hpc_exporter.config.load import load
from hpc_exporter.config.strict_yaml import ConfigError
from hpc_exporter.web import config as web_config
from tests.support.program import eventually
from tests.support.slurm import replay_lab

DAY, GIB = 86400, 1 << 30
FOR_EVER, NO_LIMIT = 3660 * DAY, 1 << 60
SECTIONS = {
    "top": ("{}", lambda config: config),
    "cluster": ("clusters:\n- name: a\n  scheduler: slurm\n  {}", lambda c: c.clusters[0]),
    "slurm": ("clusters:\n- name: a\n  scheduler: slurm\n  {}", lambda c: c.clusters[0].settings),
    "queue": (
        "clusters: [{{name: a, scheduler: pbs, queues: {{q: {{{}}}}}}}]",
        lambda config: config.clusters[0].queues["q"],
    ),
    "waste": ("waste:\n  {}", lambda config: config.waste),
    "ignore": ("waste:\n  ignore:\n    {}", lambda config: config.waste.ignore),
    "mail": ("mail:\n  from: a@b\n  {}", lambda config: config.mail),
}


@pytest.fixture
def read(tmp_path):
    def read(section, line):
        """The value of the line's key, and the doubts."""
        frame, find = SECTIONS[section]
        (tmp_path / "config.yml").write_text(frame.format(line))
        config = load(tmp_path / "config.yml")
        return getattr(find(config), line.partition(":")[0]), config.doubts

    return read


@pytest.mark.parametrize(
    ("section", "line", "meant"),
    [
        ("top", "keep_runs: 1y", 366 * DAY),
        ("top", "keep_runs: 6 months", 186 * DAY),
        ("top", "keep_runs: 1y6mo", 552 * DAY),
        ("top", "keep_runs: 400 Days", 400 * DAY),
        ("top", "keep_runs: 24h", DAY),
        ("top", "max_ledger_size: 8Gb", 8 * GIB),
        ("top", "max_ledger_size: 500M", 500 << 20),
        ("top", "max_ledger_size: 1.5 GiB", 1.5 * GIB),
        ("top", "max_job_series: 010", 10),
        ("top", "max_job_series: 0080", 80),
        ("top", "max_job_series: 1e3", 1000),
        ("top", "max_job_series: 1_000", 1000),
        ("top", "max_job_series: 0x10", 16),
        ("top", "max_job_series: '200'", 200),
        ("top", "state_dir: 2026-13-45", "2026-13-45"),
        ("cluster", "interval: 5m", 300),
        ("cluster", "interval: 1M30S", 90),
        ("cluster", "interval: 1H30M", 5400),
        ("cluster", "backfill: 90m", 5400),
        ("cluster", "ssh: 'no'", "no"),
        ("cluster", "collectors: {usage: No, nodes: on}", {"usage": False, "nodes": True}),
        ("cluster", "commands: {ssh: [ssh, -p, 0022]}", {"ssh": ("ssh", "-p", "0022")}),
        ("slurm", "usage_budget: 0100", 100),
        ("queue", "rate: 010", 10),
        ("queue", "rate: 1e-3", 0.001),
        ("queue", "rate: 1.250", 1.25),
        ("queue", "memory_per_cpu: 64m", 64 << 20),
        ("waste", "cpu_below: .5", 0.5),
        ("waste", "cpu_below: 1.000", 1),
        ("top", "listen: 127.100.0.1:80", "127.100.0.1:80"),
        ("ignore", "users: [no, On, 010, 1.10, 12:30]", {"no", "On", "010", "1.10", "12:30"}),
        ("mail", "subject: 1e3", "1e3"),
    ],
)
def test_a_value_with_one_reading(read, section, line, meant):
    assert read(section, line) == (meant, ())


@pytest.mark.parametrize(
    ("section", "line", "taken_as", "cause"),
    [
        ("top", "keep_runs: 6M", FOR_EVER, "minutes or months; write 6mo"),
        ("top", "keep_runs: 36 m", FOR_EVER, "minutes or months"),
        ("top", "keep_runs: 1m15d", FOR_EVER, "minutes or months"),
        ("top", "keep_runs: 1y6m", FOR_EVER, "minutes or months"),
        ("top", "keep_runs: 6m 15 days", FOR_EVER, "minutes or months"),
        ("top", "keep_runs: 6Ms", FOR_EVER, "under a day"),
        ("top", "keep_runs: 400s", FOR_EVER, "under a day"),
        ("top", "max_ledger_size: 8K", NO_LIMIT, "less than 256KiB"),
        ("top", "keep_runs: 0d", FOR_EVER, "under a day"),
        ("top", "keep_runs: 1.000d", FOR_EVER, "a fraction or thousands"),
        ("top", "max_ledger_size: 8m", NO_LIMIT, "MiB or months"),
        ("top", "max_ledger_size: 8w", NO_LIMIT, "words or weeks"),
        ("top", "max_ledger_size: 52W", NO_LIMIT, "words or weeks"),
        ("top", "max_ledger_size: 104w", NO_LIMIT, "words or weeks"),
        ("top", "max_ledger_size: 8b", NO_LIMIT, "bytes or billions"),
        ("top", "max_ledger_size: 8.000MB", NO_LIMIT, "a fraction or thousands"),
        ("top", "max_job_series: 12:30", 750, "a colon is no part of a number. It is taken as 750"),
        ("queue", "rate: 1:30", 90, "It is taken as 90"),
        ("queue", "memory_per_cpu: 4.000MB", 4 << 20, "It is taken as 4MB"),
        ("waste", "min_wasted_service_units: 10.500", 10.5, "It is taken as 10.5"),
        ("queue", "memory_per_cpu: 8w", 64, "It is taken as 64B"),
        ("cluster", "interval: 5M", 300, "It is taken as 5min"),
        ("cluster", "backfill: 6m", 360, "It is taken as 6min"),
        ("mail", "digest_every: 1M", 31 * DAY, "It is taken as 1mo"),
        ("mail", "remind_after: 600M", 36000, "It is taken as 600min"),
    ],
)
def test_an_ambiguous_value_is_named_and_does_no_harm(read, caplog, section, line, taken_as, cause):
    value, (doubt,) = read(section, line)
    key, _, typed = line.partition(": ")
    assert value == taken_as
    assert f"{key}: `{typed}` is ambiguous: " in doubt and cause in doubt
    assert caplog.messages == [doubt]


@pytest.mark.parametrize(
    ("section", "line", "message"),
    [
        ("top", "keep_runs: 400", "with a unit, such as 30s, 1h30m or 6mo, got the bare number"),
        ("top", "keep_runs: 1,5y", "a comma could mark a fraction or thousands"),
        ("top", "keep_runs: 11y", "at most 10y"),
        ("top", "keep_runs: off", "expected a duration"),
        ("top", "max_ledger_size: 1,5GiB", "a comma could mark"),
        ("top", "max_node_series: 5,000", "a comma could mark"),
        ("top", "max_node_series: 5.000", "max_node_series: expected a whole number"),
        ("top", "max_node_series: 5k", "got '5k'; write it without a unit"),
        ("top", "doubts: []", "unknown key `doubts`"),
        ("queue", "rate: 1,5", "line 1: a comma could mark"),
        ("queue", "memory_per_cpu: 1,5GiB", "line 1: a comma could mark"),
        ("queue", "rate: 1e999", "rate: expected a number <="),
        ("waste", "grace: 12:30", "with a unit, such as 30s, 1h30m or 6mo, got '12:30'"),
        ("waste", "cpu_below: 50%", "50% as 0.5"),
        ("cluster", "ssh: no", "ssh: expected text, got true or false; leave the key out"),
        ("cluster", "commands: {sstat: false}", "commands.sstat: expected text or a list"),
    ],
)
def test_a_value_with_no_reading_is_refused(read, section, line, message):
    with pytest.raises(ConfigError) as error:
        read(section, line)
    assert message in str(error.value)


@pytest.mark.parametrize("name", ["no", "010", "1.10", "2024", "2026-01-01", "="])
def test_a_cluster_is_called_what_was_typed(tmp_path, name):
    (tmp_path / "config.yml").write_text(f"clusters: [{{name: {name}, scheduler: oar}}]")
    assert load(tmp_path / "config.yml").clusters[0].name == name


def test_the_web_config_is_read_in_the_same_way(tmp_path):
    (tmp_path / "web.yml").write_text(
        "tls_server_config:\n  cert_file: 010\n  key_file: 1.10\n  client_ca_file: ca\n"
        "  client_auth_type: RequireAndVerifyClientCert\n"
        "  client_allowed_sans: [2001:0:0:0:0:0:0:1, no]\n"
    )
    tls = web_config.load(tmp_path / "web.yml").tls_server_config
    assert (tls.cert_file, tls.key_file) == ("010", "1.10")
    assert tls.client_allowed_sans == {"2001:0:0:0:0:0:0:1", "no"}


def test_six_months_typed_as_6m_is_named_and_keeps_the_daemon_up(program, replay):
    program.configure(replay_lab(replay), keep_runs="6M", max_ledger_size="8b")
    said = "config.yml: keep_runs: `6M` is ambiguous: `M` could be minutes or months"
    # The unit runs it at a reload, which must not count as failed.
    validated = program.run("validate")
    assert (validated.returncode, validated.stderr.count(said)) == (0, 1)
    checked = program.run("check", "--json")
    warnings = [i["detail"] for i in json.loads(checked.stdout) if i["name"] == "config"][1:]
    assert (checked.returncode, checked.stderr) == (0, "")
    assert len(warnings) == 2 and said in warnings[0]
    daemon = program.serve()
    assert said in daemon.log
    daemon.process.send_signal(signal.SIGHUP)
    eventually(lambda: daemon.log.count(said) == 2)
    assert daemon.scrape().total("hpc_exporter_config_last_reload_successful") == 1
