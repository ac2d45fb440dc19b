"""The oras library builds the client's URLs, and its own client can pull what catalogctl pushes."""

import pytest
from oras.client import OrasClient

from catalogctl.source.catalog import Catalog
from catalogctl.store.location import parse_location
from catalogctl.store.registry import RegistryStore
from tests.support.shop import BUNDLE, PRODUCT, Shop


def test_the_oras_client_pulls_a_bundle(tmp_path, registry_location, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))  # oras reads ~/.docker whatever DOCKER_CONFIG says.
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    shop = Shop.make(tmp_path / "shop", registry=registry_location)
    reference = f"{registry_location.removeprefix('http://')}/{PRODUCT}@{shop.push()}"
    OrasClient(insecure=True).pull(reference, outdir=str(tmp_path / "pulled"))

    bundle = Catalog(shop.cwd).draft(BUNDLE).bundle
    expected = {f"{member.kind}/{member.id}.json": member.content for member in bundle.members}
    files = (tmp_path / "pulled").rglob("*.json")
    pulled = {path.relative_to(tmp_path / "pulled").as_posix(): path.read_bytes() for path in files}
    assert pulled == expected | {"bundle.json": bundle.content}


@pytest.mark.parametrize(
    ("location", "base"),
    [
        ("localhost/a/b", "https://localhost/v2/a/b"),
        ("http://registry/team.x", "http://registry/v2/team.x"),
        ("http://[::1]:5000", "http://[::1]:5000/v2"),
        ("docker.io/team", "https://registry-1.docker.io/v2/team"),
    ],
)
def test_no_host_is_taken_for_part_of_the_name(location, base):
    repository = RegistryStore(parse_location(location)).repository("shop")
    assert repository._manifest_url("v1").url == f"{base}/shop/manifests/v1"
