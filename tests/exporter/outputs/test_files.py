import os

import pytest

from hpc_exporter.whole_file import whole_file


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o444, 0o666])
def test_a_replaced_file_keeps_its_mode_and_owner(tmp_path, mode):
    target = tmp_path / "hpc.prom"
    target.write_text("old")
    target.chmod(mode)
    owner = (
        (1234, 5678) if os.geteuid() == 0 else (os.geteuid(), max([os.getegid(), *os.getgroups()]))
    )
    os.chown(target, *owner)
    with whole_file(target) as draft:
        draft.write_text("new")
        assert draft.stat().st_mode & 0o077 == 0
    status = target.stat()
    assert (target.read_text(), status.st_mode & 0o777) == ("new", mode)
    assert (status.st_uid, status.st_gid) == owner


def test_a_new_file_follows_the_umask(tmp_path):
    (tmp_path / "plain").write_text("")
    with whole_file(tmp_path / "whole") as draft:
        draft.write_text("new")
    assert (tmp_path / "whole").stat().st_mode == (tmp_path / "plain").stat().st_mode
