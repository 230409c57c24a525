from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hpc_collectors.azure.vm import Host, parse_admin_comment
from tests.support.azure import F2, F2_SPOT, comment


def test_the_divisor_is_the_nodes_cpus_never_its_physical_cores():
    assert parse_admin_comment(comment(cpus=4, pcpu_count=2)).cpus == 4
    host = parse_admin_comment(comment(F2_SPOT, cpus=2, vcpu_count=4))
    assert (host.vm, host.cpus, host.cpus_guessed) == (F2_SPOT, 2, False)


def test_the_nodes_name_gpus_and_memory():
    host = parse_admin_comment(comment(name="c1-gpu-7", gpu_count=4, memgb=3.5))
    assert (host.name, host.gpus, host.memory) == ("c1-gpu-7", 4, 3584 << 20)
    assert parse_admin_comment(comment(gpu_count=0)).gpus == 0


@pytest.mark.parametrize("odd", [None, -1, True, [], 1e300])
def test_a_vm_keeps_its_price_without_them(odd):
    assert parse_admin_comment(comment(name=odd, gpu_count=odd, memgb=odd)) == Host(F2, 2)


@pytest.mark.parametrize("cpus", [-1, 0])
def test_threads_stand_in_for_unknown_cpus(cpus):
    host = parse_admin_comment(comment(cpus=cpus, vcpu_count=4))
    assert (host.cpus, host.cpus_guessed) == (4, True)


def test_a_regions_display_name_is_the_region():
    assert parse_admin_comment(comment(location="West Europe")).vm == F2


@pytest.mark.parametrize("text", ["", " ", "[]"])
def test_no_comment(text):
    assert parse_admin_comment(text) is None


@pytest.mark.parametrize(
    "text",
    [
        *("5", "null", "{}", "[5]", "[{}]", "moved by hand", comment()[:-9]),
        pytest.param('[{"x":' + "[" * 100_000, id="deep"),
        comment(cpus=0),
        comment(spot="False"),
        comment(vm_size="x' or armSkuName ne 'y"),
        comment(location="a/b"),
    ],
)
def test_a_comment_that_describes_no_vm(text):
    with pytest.raises(ValueError):
        parse_admin_comment(text)


@given(st.integers(0, len(comment())), st.text(max_size=4))
def test_a_damaged_comment_never_gives_a_divisor_below_one(place, text):
    with suppress(ValueError):
        host = parse_admin_comment(comment()[:place] + text + comment()[place + 1 :])
        assert host is None or host.cpus >= 1
