"""How many requests the commands of every day make, and which of them do not wait for each other."""

import os
import threading
from collections import Counter
from pathlib import Path

import pytest

from benchmarks.workload import product_files
from tests.support.fake_registry import FakeRegistry, scopes_asked, write_docker_config
from tests.support.private_ca import server_context
from tests.support.shop import Shop

PRODUCTS = ("billing", "claims", "sales")
PUSH = ("push", *PRODUCTS, "--key", "keys/ci.key")


def pushed_catalog(folder, registry):
    registry.single_post = False
    shop = Shop.make(folder / "shop", f"{registry.url.removeprefix('https://')}/team")
    for product in PRODUCTS:
        shop.write(product_files(product))
    shop(*PUSH)
    return shop


@pytest.fixture
def catalog(tmp_path, fake_registry):
    return pushed_catalog(tmp_path, fake_registry)


def requests_by_product(registry):
    counts = Counter(each.path.split("/")[3] for each in registry.log)
    registry.reset()
    return [counts[product] for product in PRODUCTS]


def test_the_requests_of_each_job(catalog, fake_registry):
    assert max(requests_by_product(fake_registry)) <= 49
    catalog(*PUSH)
    assert requests_by_product(fake_registry) == [11, 11, 11]

    catalog.write(product_files("sales", release=2))
    catalog(*PUSH)
    uploads = Counter(each.method for each in fake_registry.log if "/blobs/uploads/" in each.path)
    # These are the prompt, the bundle and three statements. No upload is opened in vain.
    assert uploads == {"POST": 5, "PUT": 5}
    assert requests_by_product(fake_registry) == [11, 11, 42]


def test_the_look_for_owners_does_not_hold_up_the_look_for_bundles(catalog, fake_registry):
    asked_for_bundle, in_time = threading.Event(), []
    fake_registry.inject(lambda _: asked_for_bundle.set(), when=lambda each: "/sales/manifests/bundle_" in each.path)
    fake_registry.inject(
        lambda _: in_time.append(asked_for_bundle.wait(10)), when=lambda each: "/sales/manifests/owners" in each.path
    )
    catalog(*PUSH)
    assert in_time == [True]


def test_one_refused_product_stops_the_upload_of_all(catalog, fake_registry):
    for product in PRODUCTS:
        catalog.write(product_files(product, release=2))
    catalog.update("trust.yaml", products={"sales": {"roles": {"publisher": ["release"]}}})
    fake_registry.reset()
    assert "does not have the role publisher for sales" in catalog(*PUSH, code=1).err
    assert [each.path for each in fake_registry.log if each.method == "PUT" or each.body] == []


def test_a_push_behind_tls_asks_for_one_token(tmp_path, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    with FakeRegistry(tls=server_context(tmp_path)) as registry:
        registry.auth = "token"
        write_docker_config(Path(os.environ["DOCKER_CONFIG"]), auths={registry.host: {"auth": registry.basic}})
        pushed_catalog(tmp_path, registry)
    assert scopes_asked(registry) == [[f"repository:team/{product}:pull,push" for product in PRODUCTS]]
    assert [each.path for each in registry.log].count("/v2/") == 1


def test_a_promotion_makes_few_requests_and_loads_no_library_that_it_does_without(catalog, fake_registry):
    promote = ("promote", "sales", "--to", "production", "--all-cells")
    catalog(*promote)
    catalog.write(product_files("sales", release=2))
    catalog(*PUSH)
    (catalog.cwd / ".git").mkdir()
    fake_registry.reset()
    process = catalog.spawn(*promote, env={"PYTHONPROFILEIMPORTTIME": "1"})
    loaded = {line.rpartition("|")[2].strip() for line in process.communicate()[1].splitlines()}
    assert process.returncode == 0 and "urllib3" in loaded
    assert not loaded & {"git", "re2", "pydantic", "jinja2"}
    assert len(fake_registry.log) <= 54
