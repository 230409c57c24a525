import pytest

from hpc_collectors.slurm.account_tree import parse_parents
from hpc_exporter.analysis.account_tree import AccountTree
from hpc_exporter.config.accounts import Account
from hpc_exporter.config.load import load
from hpc_exporter.config.strict_yaml import ConfigError

# As 22.05 and 24.11 print it; `old` has been deleted.
SACCTMGR = (
    b"Account|ParentName\nroot|\nbiology|root\ngenomics|biology\nold|genomics\nphysics|root\n"
)
SLURM = parse_parents([SACCTMGR]).records
OCTOBER = "from: 2026-10-01, until: 2026-10-31"


def accounts(tmp_path, text):
    (tmp_path / "c.yml").write_text(f"clusters: [{{name: a, scheduler: pbs, accounts: {text}}}]")
    return load(tmp_path / "c.yml").clusters[0].accounts


def test_slurms_tree():
    tree = AccountTree({}, SLURM)
    assert tree.path("old") == ("biology", "genomics", "old")
    assert [tree.department(a) for a in ("old", "stray", "root")] == ["biology", "stray", "root"]
    assert tree.with_all_below(["genomics", "stray"]) == {"genomics", "old", "stray"}
    assert tree.with_all_below(["root", "physics"]) == set()
    assert tree.is_within("stray", "root")
    assert not tree.is_within("biology", "genomics")


def test_the_configs_parent_wins_even_where_it_turns_slurms_tree_over():
    tree = AccountTree({"biology": Account(parent="old"), "physics": Account(leads=("a",))}, SLURM)
    assert tree.path("genomics") == ("old", "biology", "genomics")
    assert tree.path("physics") == ("physics",)


def test_periods_may_touch_and_resources_may_share_one(tmp_path):
    november = "cpu_hours: 1, from: 2026-11-01, until: 2026-11-01"
    text = f"[{{cpu_hours: 5, {OCTOBER}}}, {{gpu_hours: 1e3, {OCTOBER}}}, {{{november}}}]"
    allocations = accounts(tmp_path, f"{{007: {{allocations: {text}}}}}")["007"].allocations
    grants = [grant for each in allocations for grant in each.grants()]
    assert grants == [("cpu_hours", 5), ("gpu_hours", 1000), ("cpu_hours", 1)]


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("{x: {parent: a}, a: {parent: b}, b: {parent: a}}", "make a loop: a -> b -> a"),
        ("{a: {parent: a}}", "make a loop: a -> a"),
        ("{root: {parent: a}}", "root stands above all others"),
        (f"[{{{OCTOBER}}}]", r"accounts.a.allocations\[0\]: expected one of service_units"),
        (f"[{{cpu_hours: 0, {OCTOBER}}}]", "cpu_hours: expected a number > 0"),
        ("[{cpu_hours: 1, from: 1.10.2026, until: 2026-10-31}]", "from: expected a date as"),
        ("[{cpu_hours: 1, from: 2026-11-01, until: 2026-10-31}]", "after `until`"),
        (
            f"[{{cpu_hours: 1, from: 2026-10-31, until: 2026-12-31}}, {{cpu_hours: 1, {OCTOBER}}}]",
            "accounts.a: the allocations of cpu_hours from 2026-10-01 and from 2026-10-31 overlap",
        ),
    ],
)
def test_mistakes_are_named(tmp_path, text, error):
    with pytest.raises(ConfigError, match=error):
        accounts(tmp_path, f"{{a: {{allocations: {text}}}}}" if text[0] == "[" else text)
