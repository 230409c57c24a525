"""The wheel and the tarball, run from outside the checkout. Tests in systemd/ install packages."""

import gzip
import http.server
import re
import ssl
import subprocess
import sys
import threading

import pytest
import trustme

from hpc_exporter.cli.main import COMMANDS
from tests.support.program import Program
from tests.support.scrape import Scrape
from tests.system import packages
from tests.system.packages import CHECKOUT

pytestmark = pytest.mark.timeout(1200)  # a test may have to wait for `make dist`


def output(*argv, **options):
    done = subprocess.run(argv, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def bundle(open_folder):
    packages.build()
    folder = open_folder() / "a folder"
    folder.mkdir()
    output("tar", "-xf", packages.package("tar.gz"), "--strip-components=1", "-C", folder)
    return folder


def test_the_wheel_gives_metrics_that_promtool_accepts(program_as):
    scrape = program_as("nobody").once("--demo")
    assert scrape.total("hpc_cluster_info") == 4
    checked = subprocess.run(
        ["promtool", "check", "metrics"], input=scrape.text, capture_output=True, text=True
    )
    assert (checked.returncode, checked.stdout + checked.stderr) == (0, "")


def test_pip_installs_from_git(tmp_path):
    venv = tmp_path / "venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    pip = [sys.executable, "-m", "pip", "--python", venv / "bin" / "python"]
    subprocess.run([*pip, "install", f"git+file://{CHECKOUT}"], check=True, capture_output=True)
    assert Program(tmp_path, venv / "bin" / "hpc-exporter").once("--demo").total("hpc_jobs") >= 360


def test_the_wheel_gives_the_unit_the_rules_and_the_dashboards(program_as):
    program = program_as("nobody")
    assert program.run("files", "out").returncode == 0
    out = program.folder / "out"
    output("systemd-analyze", "verify", "--recursive-errors=no", *out.glob("systemd/*.service"))
    output("promtool", "check", "config", out / "prometheus/prometheus.yml")
    dashboards = {file.name for file in CHECKOUT.glob("grafana/dashboards/*")}
    assert {file.name for file in out.glob("grafana/dashboards/*")} == dashboards


def test_the_bundle_runs_on_glibc_2_28(bundle, tmp_path):
    binaries = [bundle / "libexec/hpc-exporter", *bundle.glob("lib/**/*.so*")]
    needed = re.findall(r"GLIBC_2\.(\d+)", output("objdump", "-T", *binaries))
    assert max(map(int, needed)) <= 28

    old = tmp_path / "old"
    channel = ("-c", "conda-forge", "--override-channels")
    output("micromamba", "create", "-qy", "-p", old, *channel, "sysroot_linux-64=2.28", "libgcc")
    (glibc,) = old.glob("*/sysroot/lib64")
    python = [glibc / "ld-2.28.so", "--library-path", f"{glibc}:{old / 'lib'}", binaries[0], "-I"]
    script = "import bcrypt, os, ssl; bcrypt.gensalt(); print(os.confstr('CS_GNU_LIBC_VERSION'))"
    assert output(*python, "-c", script) == "glibc 2.28\n"
    scrape = Scrape(output(*python, "-m", "hpc_bundle", "-", "hpc-exporter", "once", "--demo"))
    assert scrape.total("hpc_jobs") > 100


def test_the_bundle_has_every_file_and_can_import_every_module(bundle):
    (installed,) = bundle.glob("lib/python*/site-packages")
    shipped = bundle / "share/hpc-exporter"
    for folder, place in {
        "exporter": installed,
        "collectors": installed,
        "deploy/systemd": shipped / "systemd",
        "deploy/prometheus": shipped / "prometheus",
        "grafana/dashboards": shipped / "grafana/dashboards",
    }.items():
        names = output("git", "ls-files", ":!tests", cwd=CHECKOUT / folder).split()
        assert names and [name for name in names if not (place / name).exists()] == []

    # Some are imported only on first use, and the bundle's standard library is pruned.
    script = """import pkgutil, hpc_collectors, hpc_exporter
for top in (hpc_collectors, hpc_exporter):
    for module in pkgutil.walk_packages(top.__path__, f"{top.__name__}."):
        __import__(module.name)
        print(module.name)"""
    imported = output(bundle / "libexec/hpc-exporter", "-I", "-c", script).split()
    assert "hpc_exporter.reports.status" in imported


def test_the_bundle_heeds_no_python_variable_and_adds_none_for_the_tools(bundle, tmp_path):
    (tmp_path / "link").symlink_to(bundle / "bin/hpc-exporter")
    (tmp_path / "yaml.py").write_text("raise SystemExit('not the bundled module')")
    tool = tmp_path / "squeue"
    tool.write_text(f"#!/bin/sh\n/bin/cat /proc/$$/environ >{tmp_path}/seen\n")
    tool.chmod(0o755)
    cluster = {"name": "a", "scheduler": "slurm", "commands": {"squeue": str(tool)}}
    given = {"PATH": "/nowhere", "PYTHONHOME": "/nowhere", "PYTHONPATH": str(tmp_path)}

    def seen_under(path, env):
        program = Program(tmp_path, path)
        program.configure(cluster, state_dir=str(tmp_path / "state"))
        subprocess.run(program.argv("once"), env=env, cwd=tmp_path, capture_output=True)
        names = {pair.partition("=")[0] for pair in (tmp_path / "seen").read_text().split("\0")}
        (tmp_path / "seen").unlink()
        return names

    # What the program itself tells squeue, such as its time format.
    ours = seen_under(Program(tmp_path).path, {"PATH": "/nowhere", "PYTHONCOERCECLOCALE": "0"})
    wanted = ours - {"PYTHONCOERCECLOCALE"} | set(given)
    assert seen_under(tmp_path / "link", given) - {"PWD"} == wanted


def test_the_bundle_takes_cas_and_time_zones_from_the_system(bundle, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ours.pem")
    trustme.CA().cert_pem.write_to_path(tmp_path / "other.pem")
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("localhost").configure_cert(context)
    server = http.server.HTTPServer(("127.0.0.1", 0), http.server.SimpleHTTPRequestHandler)
    server.socket = context.wrap_socket(server.socket, server_side=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()

    def passes(statement, system_cas):
        script = f"import hpc_bundle, requests, urllib.request, zoneinfo; {statement}"
        # The mount is private to this one command.
        mount = 'mount --bind "$0" /etc/ssl/certs/ca-certificates.crt && exec "$@"'
        python = [bundle / "libexec/hpc-exporter", "-I", "-c", script]
        argv = ["unshare", "--mount", "sh", "-c", mount, tmp_path / system_cas, *python]
        return subprocess.run(argv, env={"PATH": "/usr/bin"}).returncode == 0

    try:
        for fetch in ("requests.head", "urllib.request.urlopen"):  # the latter trusts as mail does
            statement = f"{fetch}('https://localhost:{server.server_port}/')"
            assert passes(statement, "ours.pem") and not passes(statement, "other.pem")
        assert passes("zoneinfo.ZoneInfo('Australia/Sydney')", "ours.pem")
    finally:
        server.shutdown()
        server.server_close()


def test_the_man_page_and_the_completion_know_every_command(bundle, tmp_path):
    source = gzip.decompress((bundle / "share/man/man1/hpc-exporter.1.gz").read_bytes())
    shown = subprocess.run(["man", "--warnings", "-l", "-"], input=source, capture_output=True)
    assert shown.stderr == b""
    assert re.findall(r"usage: hpc-exporter ([a-z-]+) ", shown.stdout.decode()) == list(COMMANDS)

    def offered(*words):
        script = """source "$0"; COMP_WORDS=(hpc-exporter "$@"); COMP_CWORD=$#
            $(complete -p hpc-exporter | grep -o '_shtab\\w*'); echo "${COMPREPLY[@]}" """
        completion = bundle / "share/bash-completion/completions/hpc-exporter"
        return output("bash", "-c", script, completion, *words, cwd=tmp_path).split()

    (tmp_path / "site.yml").touch()
    assert offered("") == list(COMMANDS)
    assert offered("once", "--out") == ["--output"]
    assert offered("serve", "--config.file", "si") == ["site.yml"]


def test_everything_that_is_locked_has_its_notice(bundle):
    locks = "".join(file.read_text() for file in CHECKOUT.glob("deploy/packages/*.lock"))
    notices = (bundle / "share/doc/hpc-exporter/THIRD-PARTY-NOTICES").read_text()
    named = re.findall(r"(?m)^(\S+) (\S+) \(licence: ", notices)
    assert {(name.lower().replace("_", "-"), version) for name, version in named} == set(
        re.findall(r"(?m)^([\w-]+)==?(\S+)", locks)
    )
    assert "Apache License" in notices and "PYTHON SOFTWARE FOUNDATION LICENSE" in notices
