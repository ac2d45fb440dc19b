"""No two classes share a name, no modules import each other, and no test module imports another."""

import ast
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


def modules(package):
    paths = sorted((ROOT / package).rglob("*.py"))
    names = (".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__") for path in paths)
    return {name: ast.parse(path.read_text()) for name, path in zip(names, paths, strict=True)}


def imported(tree, known):
    """The modules of `known` that it imports anywhere: in a function or only for annotations too."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in known)
        elif isinstance(node, ast.ImportFrom) and node.module in known:
            for alias in node.names:
                submodule = f"{node.module}.{alias.name}"
                yield submodule if submodule in known else node.module


SOURCE = modules("catalogctl")


def test_no_class_name_is_defined_twice():
    homes = defaultdict(list)
    for name, tree in SOURCE.items():
        for node in ast.walk(tree):
            if isinstance(node, ast.ClassDef):
                homes[node.name].append(name)
    assert len(homes) > 100
    assert {name: found for name, found in homes.items() if len(found) > 1} == {}


def test_there_is_no_import_cycle():
    graph = {name: set(imported(tree, SOURCE)) for name, tree in SOURCE.items()}
    order = list(TopologicalSorter(graph).static_order())
    assert order.index("catalogctl.verify.what_is_served") < order.index("catalogctl.fetch.product_reader")


@pytest.mark.slow
def test_no_test_module_imports_another():
    tests = modules("tests")
    uses = {(name, other) for name, tree in tests.items() for other in imported(tree, tests)}
    assert ("tests.conftest", "tests.support.shop") in uses
    assert [use for use in uses if use[1].rpartition(".")[2].startswith(("test_", "conftest"))] == []
