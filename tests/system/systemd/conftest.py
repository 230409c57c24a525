import shutil

import pytest

from tests.system.systemd.machine import booted


@pytest.fixture(scope="package")
def systemd_lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("systemd")
    with booted(folder) as machine:
        yield machine
    shutil.rmtree(folder)


@pytest.fixture
def machine(systemd_lab):
    yield systemd_lab
    systemd_lab.clean_up()


@pytest.fixture
def packaged(machine):
    machine.sh("dpkg -i /srv/new.deb")
    return machine
