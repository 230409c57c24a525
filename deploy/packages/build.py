"""Builds the tarball, the .deb and the .rpm into dist/. `make dist` runs it."""

import hashlib
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from string import Template

from bundle import CHECKOUT, HERE, NAME, PACKAGE_FOLDER, conda_create, make_bundle, run

DIST = CHECKOUT / "dist"
_NEEDED = {
    "micromamba": "conda-forge's installer, which brings the Python to bundle",
    "dpkg-deb": "in the package dpkg",
    "strip": "in the package binutils",
}
_XZ_LEVEL = 1  # higher ones take several times as long, for little less


def main() -> None:
    for tool, source in _NEEDED.items():
        if not shutil.which(tool):
            sys.exit(f"make dist needs {tool} on PATH: {source}")
    os.umask(0o022)
    with tempfile.TemporaryDirectory(prefix=f"{NAME}-dist-") as name, ThreadPoolExecutor() as pool:
        work = Path(name).resolve()
        rpmbuild = pool.submit(_find_rpmbuild, work)
        tree, out = work / "tree", work / "out"
        out.mkdir()
        make_bundle(tree, work)
        version = run(tree / "bin" / NAME, "--version").split()[-1]
        root = _package_root(tree, work / "root")
        for packing in [
            pool.submit(_pack_tarball, tree, version, out),
            pool.submit(_pack_deb, root, version, out),
            pool.submit(_pack_rpm, root, version, out, rpmbuild.result()),
        ]:
            packing.result()
        _publish(sorted(out.iterdir()))


def _find_rpmbuild(work: Path) -> str:
    if found := shutil.which("rpmbuild"):
        return found
    conda_create(work / "rpm-tools", "rpm-tools")
    return str(work / "rpm-tools/bin/rpmbuild")


def _package_root(tree: Path, root: Path) -> Path:
    """The files of both packages, in their places."""
    program = root / PACKAGE_FOLDER.lstrip("/")
    shutil.copytree(tree, program)
    share = (program / "share").rename(root / "usr/share")
    run(program / "bin" / NAME, "files", share / NAME, "--program", f"/usr/bin/{NAME}")
    for folder in ("usr/bin", "usr/lib/systemd/system"):
        (root / folder).mkdir(parents=True)
    (root / "usr/bin" / NAME).symlink_to(f"../lib/{NAME}/bin/{NAME}")
    shutil.move(share / NAME / f"systemd/{NAME}.service", root / "usr/lib/systemd/system")
    run("chmod", "-R", "u+w,go=rX", root)
    return root


def _pack_tarball(tree: Path, version: str, out: Path) -> None:
    top = tree.rename(tree.with_name(f"{NAME}-{version}-linux-{platform.machine()}"))
    installed = f"/opt/{NAME}/current/bin/{NAME}"
    run(top / "bin" / NAME, "files", top / "share" / NAME, "--program", installed)
    shutil.copy(HERE.parent / "install", top)
    shutil.copy(HERE.parent / "service.sh", top)
    owner = ("--owner=root:0", "--group=root:0", "--mode=u+w,go=rX", "--sort=name")
    run("tar", "-czf", out / f"{top.name}.tar.gz", *owner, "-C", top.parent, top.name)


def _script(call: str) -> str:
    """A package script. Each holds all that it needs, since some run when no file is installed."""
    parts = [(HERE.parent / "service.sh").read_text(), (HERE / "hooks.sh").read_text()]
    return "\n".join(["#!/bin/bash\nset -eu\nroot=", *parts, f"{call}\n"])


def _pack_deb(root: Path, version: str, out: Path) -> None:
    deb = root.with_name("deb")
    shutil.copytree(root, deb, symlinks=True, copy_function=os.link)
    files = [path for path in sorted(deb.rglob("*")) if path.is_file() and not path.is_symlink()]
    control = deb / "DEBIAN"
    control.mkdir()
    (control / "control").write_text(
        Template((HERE / "deb.control").read_text()).substitute(
            version=version,
            architecture=run("dpkg", "--print-architecture").strip(),
            kibibytes=sum(file.stat().st_size for file in files) // 1024,
        )
    )
    (control / "md5sums").write_text(_sums("md5", files, deb))
    for name, call in {
        "postinst": "case $1 in configure | abort-remove) after_install ;; esac",
        "prerm": "case $1 in remove) before_removal ;; esac",
        "postrm": "case $1 in remove) after_removal ;; purge) after_purge ;; esac",
    }.items():
        (control / name).write_text(_script(call))
        (control / name).chmod(0o755)
    run("dpkg-deb", "--root-owner-group", "-Zxz", f"-z{_XZ_LEVEL}", "--build", deb, out)


def _pack_rpm(root: Path, version: str, out: Path, rpmbuild: str) -> None:
    top = root.with_name("rpm")
    top.mkdir()
    for name, call in {
        "post": "after_install",
        # The argument counts the releases that stay installed.
        "preun": "[[ $1 != 0 ]] || before_removal",
        "postun": "[[ $1 != 0 ]] || after_removal",
    }.items():
        (top / name).write_text(_script(call).replace("%", "%%"))
    macros = {
        "_topdir": top,
        "_tmppath": top,
        "_rpmdir": out,
        "_binary_payload": f"w{_XZ_LEVEL}.xzdio",
        "our_version": version,
        "our_root": root,
    }
    defines = [f"--define={name} {value}" for name, value in macros.items()]
    run(rpmbuild, "-bb", "--quiet", "--nodeps", *defines, HERE / "rpm.spec")


def _sums(algorithm: str, files: list[Path], top: Path) -> str:
    return "".join(
        f"{hashlib.new(algorithm, file.read_bytes()).hexdigest()}  {file.relative_to(top)}\n"
        for file in files
    )


def _publish(packages: list[Path]) -> None:
    """Replaces the packages of the last build. The sums come last, and mark a whole build."""
    sums = _sums("sha256", packages, packages[0].parent)
    DIST.mkdir(exist_ok=True)
    for old in (DIST / "SHA256SUMS", *DIST.glob(f"{NAME}[-_]*")):
        old.unlink(missing_ok=True)
    for package in packages:
        print(f"dist/{package.name}  {package.stat().st_size / 1e6:.1f} MB")
        shutil.move(package, DIST)
    (DIST / "SHA256SUMS").write_text(sums)


if __name__ == "__main__":
    try:
        main()
    except subprocess.CalledProcessError as error:
        sys.exit(f"make dist: `{' '.join(error.cmd[:5])} ...` failed; its message is above")
