"""Makes a folder that runs the program anywhere: a pruned conda-forge Python and locked wheels."""

import json
import platform
import re
import shutil
import subprocess
from collections.abc import Iterator
from importlib.metadata import distributions
from pathlib import Path

HERE = Path(__file__).parent
CHECKOUT = HERE.parents[1]
NAME = "hpc-exporter"
PACKAGE_FOLDER = f"/usr/lib/{NAME}"
OLDEST_GLIBC = 28  # RHEL 8 has 2.28

_UNUSED = """
    site-packages __pycache__ test idlelib tkinter turtledemo turtle.py ensurepip venv curses
    pydoc_data _pyrepl config-3.* *.orig _sysconfigdata_*conda*
    _tkinter.* _curses* readline.* _uuid.* _dbm.* _gdbm.* _test* _ctypes_test.* xx* _xx*
"""
_SYSTEM_ZONES = "/usr/share/zoneinfo:/usr/lib/zoneinfo:/usr/share/lib/zoneinfo"


def run(*argv: object) -> str:
    words = [str(word) for word in argv]
    return subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout


def conda_create(folder: Path, *args: object) -> None:
    channel = ("-c", "conda-forge", "--override-channels")
    run("micromamba", "create", "--quiet", "--yes", "--prefix", folder, *channel, *args)


def make_bundle(tree: Path, work: Path) -> None:
    conda = work / "python"
    # OpenSSL reads its config and plugins from a folder that is compiled in. It must be root's.
    relocated = ("--always-copy", "--relocate-prefix", PACKAGE_FOLDER)
    conda_create(conda, *relocated, "--file", HERE / "python.lock", "pip")
    python = (conda / "bin/python3").resolve()
    library = tree / "lib" / python.name
    site_packages = library / "site-packages"

    copied = _copy_python(python, tree)
    _install_program(python, site_packages, work)
    binaries = [tree / "libexec" / NAME, *tree.glob("lib/**/*.so*")]
    run("strip", "--strip-unneeded", *binaries)
    # Users cannot write here, so nothing would ever be cached.
    places = ("-s", tree, "-p", PACKAGE_FOLDER, "--invalidation-mode", "unchecked-hash")
    run(python, "-I", "-m", "compileall", "-qf", "-j0", *places, library)

    notices = [*_conda_notices(conda, copied), *_wheel_notices(site_packages)]
    documents = tree / "share/doc" / NAME
    shutil.copytree(CHECKOUT / "docs", documents / "docs")
    shutil.copy(CHECKOUT / "README.md", documents)
    (documents / "THIRD-PARTY-NOTICES").write_text("\n".join(notices))
    _write_manuals(python, site_packages, tree / "share", work)


def _copy_python(python: Path, tree: Path) -> list[Path]:
    """Copies the interpreter, its library and what they link to. Returns the originals."""
    conda = python.parents[1]
    library = tree / "lib" / python.name
    unused = shutil.ignore_patterns(*_UNUSED.split())
    shutil.copytree(conda / "lib" / python.name, library, ignore=unused)
    _install(python, tree / "libexec" / NAME)  # `ps` and `top` show this name
    _install(HERE / "runtime/launcher", tree / "bin" / NAME)
    for settings in library.glob("_sysconfigdata_*.py"):
        with settings.open("a") as file:
            file.write(f"\nbuild_time_vars['TZPATH'] = {_SYSTEM_ZONES!r}\n")
    modules = [conda / module.relative_to(tree) for module in library.glob("lib-dynload/*.so")]
    linked = {Path(path) for path in re.findall(r"=> (.+) \(0x", run("ldd", python, *modules))}
    shared = {conda / "lib" / path.name for path in linked if path.is_relative_to(conda)}
    for path in shared:
        _install(path, tree / "lib" / path.name)
    return [python, *shared]


def _install(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copyfile(source, target)
    target.chmod(0o755)


def _pip_install(python: Path, target: Path, *args: object) -> None:
    quiet = ("--quiet", "--disable-pip-version-check", "--root-user-action=ignore")
    run(python, "-I", "-m", "pip", "install", *quiet, "--no-compile", "--target", target, *args)


def _install_program(python: Path, site_packages: Path, work: Path) -> None:
    # Left to itself, pip takes wheels for the glibc of the machine that builds.
    tags = [*(f"manylinux_2_{minor}" for minor in range(OLDEST_GLIBC, 16, -1)), "manylinux2014"]
    platforms = [f"--platform={tag}_{platform.machine()}" for tag in tags]
    locked = ("--require-hashes", "--requirement", HERE / "requirements.lock")
    _pip_install(python, site_packages, "--no-deps", "--only-binary=:all:", *platforms, *locked)
    shutil.rmtree(site_packages / "bin")
    _pip_install(python, work / "program", "--no-deps", CHECKOUT)
    # The scripts and the record of the install name paths of the machine that builds.
    local = shutil.ignore_patterns("bin", "direct_url.json")
    shutil.copytree(work / "program", site_packages, ignore=local, dirs_exist_ok=True)
    for module in HERE.glob("runtime/*.py"):
        shutil.copy(module, site_packages)


def _write_manuals(python: Path, site_packages: Path, share: Path, work: Path) -> None:
    _pip_install(python, work / "tools", "shtab>=1.7,<2")
    man, completion = share / f"man/man1/{NAME}.1", share / "bash-completion/completions" / NAME
    for file in (man, completion):
        file.parent.mkdir(parents=True)
    path = f"PYTHONPATH={site_packages}:{work / 'tools'}"
    run("env", path, python, "-B", HERE / "manuals.py", man, completion)
    run("gzip", "-9n", man)


def _conda_notices(conda: Path, copied: list[Path]) -> Iterator[str]:
    names = {str(path.relative_to(conda)) for path in copied}
    locked = (HERE / "python.lock").read_text().split()
    for record in sorted(conda.glob("conda-meta/*.json")):
        package = json.loads(record.read_text())
        if names.isdisjoint(package["files"]):
            continue
        if f"{package['name']}={package['version']}" not in locked:
            raise SystemExit(f"{package['name']} is bundled, so add it to {HERE / 'python.lock'}")
        texts = Path(package["extracted_package_dir"], "info/licenses").rglob("*")
        yield _notice(package["name"], package["version"], package["license"], list(texts))


def _wheel_notices(site_packages: Path) -> Iterator[str]:
    for wheel in sorted(distributions(path=[str(site_packages)]), key=lambda w: w.name.lower()):
        if wheel.name != NAME:
            named = re.compile("licen[cs]e|copying|notice", re.IGNORECASE)
            texts = [
                site_packages / file
                for file in wheel.files or ()
                if file.parts[0].endswith(".dist-info") and named.search(str(file))
            ]
            licence = wheel.metadata.get("License-Expression") or "see below"
            if not texts:
                raise SystemExit(f"the wheel of {wheel.name} has no licence text to pass on")
            yield _notice(wheel.name, wheel.version, licence, texts)


def _notice(name: str, version: str, licence: str, files: list[Path]) -> str:
    texts = [file.read_text(errors="replace") for file in sorted(files) if file.is_file()]
    return "\n".join(["=" * 80, f"{name} {version} (licence: {licence})", "=" * 80, *texts])
