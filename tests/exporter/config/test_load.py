from datetime import datetime

import pytest

from hpc_exporter.collection.collected import CONFIGURABLE
from hpc_exporter.config.load import load
from hpc_exporter.config.strict_yaml import ConfigError

GOOD = """\
# données
listen: ":10342"
clusters:
  - name: alpha
    scheduler: slurm
    interval: 1m30s
    collectors: {history: {interval: 5m}, usage: false}
  - name: beta
    scheduler: pbs
    source: nqstat
    projects: [w35]
    commands: {nqstat: [sudo, -n, nqstat]}
    queues:
      normal: {memory_per_cpu: 2GiB, rate: 1}
      24: {rate: 2}
"""
ALPHA = "clusters:\n  - name: alpha\n    scheduler: slurm\n"
BOMB = "a0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 10)
)


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / "config.yml"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return load(path, CONFIGURABLE)

    return read


def test_values_come_in_seconds_and_bytes(read):
    alpha, beta = read(GOOD).clusters
    assert (alpha.interval, alpha.timeout, alpha.collectors["history"].interval) == (90, 30, 300)
    assert beta.queues["normal"].memory_per_cpu == 2 * 1024**3
    assert beta.queues["24"].rate == 2
    assert list(beta.settings.projects) == ["w35"]


@pytest.mark.parametrize(
    "content",
    [
        GOOD.replace("\n", "\r\n").encode("utf-8-sig"),
        GOOD.encode("utf-16"),
        GOOD.replace("2GiB", "2 GB").replace("slurm", "Slurm").replace("1m30s", "90 S"),
        "---\n" + GOOD + "waste:\n  # grace: 5m\n",
    ],
)
def test_other_ways_of_saving_it_mean_the_same(read, content):
    assert read(content) == read(GOOD)


def test_days_begin_in_utc_or_in_the_reports_zone(read):
    def new_year(content):
        return datetime(2027, 1, 1, tzinfo=read(content).report_timezone).timestamp()

    assert new_year("") == 1_798_761_600
    assert new_year("report_timezone: Europe/Paris") == 1_798_761_600 - 3600


def test_an_empty_file_and_an_empty_azure_section(read):
    assert read("# nothing\n").listen == "127.0.0.1:10342"
    assert read(ALPHA + "    azure:\n").clusters[0].azure.currency == "USD"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("Listen: ':1'", "top level: unknown key `Listen` (did you mean `listen`?)"),
        (ALPHA + "    intervall: 5s", "clusters[0]: unknown key of a slurm cluster `intervall`"),
        (ALPHA + "    projects: [a]", "unknown key of a slurm cluster `projects`"),
        (ALPHA + "    name: again", "line 4: duplicate key `name`"),
        (ALPHA + "    interval: 30", "clusters[0].interval: expected a duration with a unit"),
        (ALPHA + "    timeout: 0s", "clusters[0].timeout: expected a duration of at least"),
        (ALPHA + "    usage_budget: 0", "clusters[0].usage_budget: expected a whole number >= 1"),
        (ALPHA + "    ssh: -oProxyCommand=x", "`ssh` must be one destination"),
        (ALPHA + "    commands: {sqeue: /x}", "commands: unknown tool `sqeue` (did you mean"),
        (ALPHA + "    collectors: {jobs: false}", "collectors: unknown collector `jobs`"),
        (
            ALPHA + "    queues: {a: {}, b: {memory_per_cpu: 2}}",
            "queues.b.memory_per_cpu: expected",
        ),
        (
            ALPHA + "    queues: {a: {rat: 1}, b: {rat: 1}}",
            "unknown key `rat` (did you mean `rate`",
        ),
        (ALPHA + "    queues: {a: {rate: .nan}}", "queues.a.rate: expected a number"),
        (ALPHA + ALPHA[10:], "clusters[1].name: duplicate name `alpha`"),
        (
            ALPHA.replace("slurm", "lsf"),
            "unknown scheduler `lsf`; expected one of gridengine, oar, pbs, slurm",
        ),
        (ALPHA.replace("name", "Name"), "unknown key `Name` (did you mean `name`?)"),
        ("clusters:\n  - name: a", "clusters[0]: missing key `scheduler`"),
        ("clusters: {name: a}", "clusters: expected a list"),
        ("clusters:\n\t- name: a", "indent with spaces, not tabs"),
        ("listen:\xa0':1'\nclusters: []", "holds a no-break space"),
        ("report_timezone: Paris", "report_timezone: expected a time zone such as Europe/Paris"),
        ("report_timezone: Europe", "expected a time zone such as Europe/Paris, got 'Europe'"),
        ("report_timezone: +2", "report_timezone: expected a time zone"),
        ("listen: 10342", "listen: expected an address"),
        ("drop_labels: [users]", "unknown label `users` (did you mean `user`?)"),
        ("waste: {cpu_below: 50}", "waste.cpu_below: expected a number <= 1"),
        ("mail: {from: a@b, to: {user}@b}", "line 1"),
        ('mail: {from: "a@b\\nBcc: c@d"}', "`from` must be one line"),
        ("state_dir: !!binary a", "line 1: failed to decode base64"),
        ("- a", "top level: expected keys with values, got a list"),
        ("# caf\xe9 au lait".encode("latin-1"), "save the file as UTF-8"),
        pytest.param("a: " + "[" * 5000, "nested deeper than 16", id="deep"),
        ("a: &a [*a]", "nested deeper than 16"),
        pytest.param(BOMB, "more than 50,000 values", id="aliases"),
        pytest.param("#" * 300_000, "larger than the limit", id="large"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_what_was_expected(read, tmp_path, content, message):
    with pytest.raises(ConfigError) as error:
        read(content)
    assert str(error.value).startswith(f"{tmp_path}/config.yml: ")
    assert message in str(error.value)
