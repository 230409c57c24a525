"""The rules of the design that no single module's tests would notice."""

import ast
from collections import defaultdict
from functools import cache
from graphlib import TopologicalSorter
from pathlib import Path

CHECKOUT = Path(__file__).parents[1]


@cache
def imports(top):
    """The names that each module under `top` imports."""
    found = {}
    for path in (CHECKOUT / top).rglob("*.py"):
        names = found[".".join(path.relative_to(CHECKOUT / top).with_suffix("").parts)] = set()
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                names.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                names.update(f"{node.module}.{alias.name}" for alias in node.names)
    return found


def test_collectors_know_neither_the_exporter_nor_prometheus():
    packages = {name.split(".")[0] for names in imports("collectors").values() for name in names}
    assert "msgspec" in packages
    assert not packages & {"hpc_exporter", "prometheus_client"}


def test_one_module_starts_processes():
    modules = imports("collectors") | imports("exporter")
    starters = [m for m, names in modules.items() if any(n.startswith("subprocess") for n in names)]
    assert starters == ["hpc_collectors.process"]


def test_no_two_files_import_each_other():
    modules = imports("collectors") | imports("exporter")
    needs = {
        module: {found for name in names for found in (name, name.rpartition(".")[0])}
        & modules.keys()
        for module, names in modules.items()
    }
    assert needs["hpc_exporter.daemon"]
    TopologicalSorter(needs).prepare()  # raises at a cycle


def test_the_exporters_folders_depend_on_each_other_one_way():
    needs = defaultdict(set)
    for module, names in imports("exporter").items():
        folder = module.split(".")[1]
        needs[folder] |= {n.split(".")[1] for n in names if n.startswith("hpc_exporter.")} - {
            folder
        }
    order = list(TopologicalSorter(needs).static_order())  # raises at a cycle
    assert order.index("analysis") < order.index("metrics") < order.index("cli")
