"""Commands over many products, when the registry denies one."""

import json

import pytest

from tests.support.profiles import hosted
from tests.support.shop import BUNDLE, PRODUCT, Shop

READS = [("verify", "--all", "--history"), ("list",), ("status",), ("copy", "--to", "./mirror")]


@pytest.fixture
def registry():
    with hosted("docker-hub") as started:
        yield started


@pytest.fixture
def shop(tmp_path, registry):
    """Two products, of which `billing` is not pushed."""
    shop = Shop.make(tmp_path / "shop", registry.location)
    text = (shop.cwd / "bundles" / f"{BUNDLE}.yaml").read_text()
    (shop.cwd / "bundles" / "billing.yaml").write_text(text.replace(BUNDLE, "billing").replace(PRODUCT, "billing"))
    tools = shop.read("tools/support-tools-v4.json")
    del tools["allowlist"]
    (shop.cwd / "tools/support-tools-v4.json").write_text(json.dumps(tools))
    shop.release()
    return shop


def unread(document):
    return [(each["product"], each["seen_before"], each["error"]["code"]) for each in document["unread"]]


def test_an_unpushed_product_is_named_and_the_rest_are_read(shop, registry):
    registry.fake.reset()
    for command in READS:
        document = shop.json(*command)
        assert unread(document) == [("billing", False, "denied")]
        assert any("billing was not read" in warning for warning in document["warnings"])
        assert PRODUCT in str(document["results" if command[0] == "verify" else "products"])
    outcome = shop("verify", "--all")
    assert "Not verified, as access is denied: billing" in outcome.out and "billing/" not in outcome.out
    planned = shop.json("push", "--dry-run", "--key", "keys/ci.key")
    assert {each["product"]: each["changed"] for each in planned["bundles"]} == {"billing": True, PRODUCT: False}
    assert not any("push" in exchange.path for exchange in registry.fake.log)


def test_a_product_that_was_seen_does_not_vanish_in_silence(shop, registry):
    shop("push", "billing", "--key", "keys/ci.key")
    shop("promote", "billing", "--to", "production")
    shop("verify", "--all")
    registry.fake.denied.add("acme/billing")
    for command in [*READS, ("push", "--dry-run", "--key", "keys/ci.key")]:
        document = shop.json(*command, code=5 if command[0] in ("verify", "copy") else 0)
        assert unread(document) == [("billing", True, "denied")]
        assert any("read here before" in warning for warning in document["warnings"])
    assert "all ok" not in shop("verify", "--all", code=5).out
    assert (shop.cwd / "mirror" / PRODUCT).is_dir()


def test_a_product_that_releases_yaml_names_must_be_read_although_it_was_never_seen(shop):
    def release_only(product):
        releases = [{"product": product, "label": "production", "bundle": "sha256:" + "a" * 64, "cells": ["us-east"]}]
        shop.write({"releases.yaml": json.dumps({"releases": releases})})

    release_only(PRODUCT)
    shop("verify", "--all")
    release_only("billing")
    outcome = shop("verify", "--all", code=5)
    assert "all ok" not in outcome.out and "releases.yaml names it" in " ".join(outcome.err.split())
    shop("list")
    for broken in ("releases: [", "release: []"):
        shop.write({"releases.yaml": broken})
        assert "releases.yaml cannot be read" in " ".join(shop("verify", "--all", code=5).err.split())


def test_a_named_product_must_be_read(shop):
    assert shop.json("verify", "--all", "--product", PRODUCT, "--product", "billing", code=5)["results"]
    for command in ("list", "status"):
        shop(command, "billing", code=5)
        shop(command, "billing", PRODUCT, code=5)


def test_a_wrong_login_fails_every_command(shop, registry):
    registry.fake.expire_password()
    for command in [*READS, ("push", "--dry-run", "--key", "keys/ci.key")]:
        assert "docker login" in shop(*command, code=5).err


def test_the_first_push_of_all_can_be_tried_dry(tmp_path, registry):
    shop = Shop.make(tmp_path / "shop", registry.location)
    outcome = shop("push", "--dry-run", "--key", "keys/ci.key")
    assert "would push" in outcome.out and "taken for new" in outcome.err
    assert not registry.fake.created


def test_a_release_plan_takes_an_unpushed_product_for_new(shop):
    releases = [{"product": "billing", "label": "staging", "bundle": "billing", "cells": ["us-east"]}]
    (shop.cwd / "releases.yaml").write_text(json.dumps({"releases": releases}))
    assert [move["changed"] for move in shop.json("apply", "--dry-run")["moves"]] == [True]


def test_other_readers_take_an_unpushed_product_for_new(shop):
    for command in (("pull", "--owned"), ("export", "resources")):
        assert "billing is taken for new" in shop(*command).err


def test_the_first_copy_creates_the_mirrors_repositories(tmp_path, registry):
    shop = Shop.make(tmp_path / "shop")
    digest = shop.release()
    shop("copy", "--to", registry.location)
    assert digest in shop("list", "--json", "--registry", registry.location).out


def test_before_the_first_push_a_good_login_is_not_the_only_suspect(tmp_path, registry):
    shop = Shop.make(tmp_path / "shop", registry.location)
    for command in ("list", "status"):
        assert "Before the first `catalogctl push`" in shop(command, code=5).err
