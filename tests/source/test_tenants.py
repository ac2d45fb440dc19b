"""`tenants` in a bundle file, and what releases.yaml makes of it."""

import pytest

from catalogctl.model.errors import InvalidInput
from catalogctl.source.catalog import Catalog
from catalogctl.source.releases_yaml import load_releases
from tests.support.catalog_files import write


def catalog_with(root, tenants_line):
    files = {
        "catalog.yaml": "cells: [east, west]",
        "prompts/p.md": "Hi",
        "models/m.yaml": "{provider: a, name: b}",
        "bundles/shop.yaml": f"spec:\n  prompt: p\n  model: m\n  cells: [east, west]\n  {tenants_line}\n",
    }
    return Catalog(write(root, files))


def releases_of(root, *entries):
    catalog = catalog_with(root, "tenants: [acme, Globex Inc]")
    lines = "".join(f"- {{product: shop, label: production, {entry}}}\n" for entry in entries)
    write(root, {"releases.yaml": "releases:\n" + lines.replace("DIGEST", catalog.draft("shop").bundle.digest)})
    return load_releases(root / "releases.yaml", "releases.yaml", catalog)


def test_tenants_are_read_and_change_no_digest(tmp_path):
    for_all = catalog_with(tmp_path / "all", "").draft("shop")
    for_two = catalog_with(tmp_path / "two", "tenants: [acme, Globex Inc]").draft("shop")
    assert (for_all.tenants, for_two.tenants) == ((), ("acme", "Globex Inc"))
    assert for_all.bundle.digest == for_two.bundle.digest


@pytest.mark.parametrize(
    "tenants", ["[]", "", "acme", "[a, a]", "[a/b]", "['a ']", "['']", "[7]", r'["a\tb"]', f"[{'a' * 129}]"]
)
def test_a_bad_list_is_refused_at_its_line(tmp_path, tenants):
    with pytest.raises(InvalidInput, match=r"bundles/shop\.yaml:5: .*tenant"):
        catalog_with(tmp_path, f"tenants: {tenants}").draft("shop")


@pytest.mark.parametrize(
    ("entry", "scopes"),
    [
        ("bundle: shop", {"east/acme", "west/acme", "east/Globex Inc", "west/Globex Inc"}),
        ("bundle: shop, cells: [west]", {"west/acme", "west/Globex Inc"}),
        ("bundle: shop, tenant: initech", {"east/initech", "west/initech"}),
        ("bundle: 'DIGEST', cells: [west], tenant: acme", {"west/acme"}),
    ],
)
def test_an_entry_without_a_tenant_goes_to_those_of_its_bundle_file(tmp_path, entry, scopes):
    file = releases_of(tmp_path, entry)
    assert not file.problems
    assert sorted(scope for release in file.releases for scope in release.scopes) == sorted(scopes)


def test_a_tenant_that_another_entry_names_is_reported_once(tmp_path):
    [problem] = releases_of(tmp_path, "bundle: shop, tenant: acme", "bundle: shop").problems
    assert (problem.line, problem.message) == (3, "shop/east/acme:production is also named on line 2")
