"""The real cosign, oras and crane read what catalogctl writes, and the other way round."""

import os

import pytest

from tests.support.peers import BUNDLE_TYPE, SIGN, attested, cosign_accepts_all, repository, trusting
from tests.support.registry import RealRegistry
from tests.support.shop import BUNDLE, PRODUCT, PRODUCTION, Shop


@pytest.fixture
def remote_shop(tmp_path, registry_location):
    return Shop.make(tmp_path / "shop", registry_location)


@pytest.fixture
def own_registry(tmp_path):
    with RealRegistry(tmp_path / "registry") as registry:
        yield registry


def test_cosign_verifies_bundle_members_label_and_attestations(remote_shop, peer, registry_location):
    repo, digest = repository(registry_location), remote_shop.release()
    cosign_accepts_all(peer, repo, remote_shop.json("digest")["objects"])
    assert peer("crane", "digest", f"{repo}:production") == remote_shop.json("log", PRODUCTION)["records"][0]["digest"]
    for reference in (f"{repo}@{digest}", f"{repo}:production"):
        assert "no matching" in peer("cosign", "verify", *trusting("pager"), reference, ok=False)
    peer("cosign", "verify-attestation", *trusting("pager"), "--type", BUNDLE_TYPE, f"{repo}@{digest}", ok=False)


def test_cosign_signs_with_a_key_from_keygen(remote_shop, peer, registry_location):
    digest, password = remote_shop.push(), os.urandom(8).hex()
    remote_shop("keygen", "new", env={"COSIGN_PASSWORD": password})
    verify = ("verify", f"{PRODUCT}@{digest}", "--key", "keys/new.pub")
    assert remote_shop.json(*verify, code=1)["error"]["code"] == "untrusted"
    peer(*SIGN, "--key", "shop/keys/new.key", f"{repository(registry_location)}@{digest}", password=password)
    assert remote_shop.json(*verify)["results"][0]["bundle_digest"] == digest


def test_catalogctl_signs_with_a_key_from_cosign(remote_shop, peer, registry_location):
    password = os.urandom(8).hex()
    for half in ("key", "pub"):
        (remote_shop.cwd / "keys" / f"ci.{half}").unlink()
    peer("cosign", "generate-key-pair", "--output-key-prefix", "shop/keys/ci", password=password)
    remote_shop.env["COSIGN_PASSWORD"] = password
    peer("cosign", "verify", *trusting("ci"), f"{repository(registry_location)}@{remote_shop.push()}")


def test_oras_carries_a_bundle_out_of_the_directory_with_its_signatures(tmp_path, peer, registry_location):
    shop, repo = Shop.make(tmp_path / "shop"), repository(registry_location)
    digest = shop.push()
    layout = f"shop/.catalog/registry/{PRODUCT}@{digest}"
    peer("oras", "cp", "-r", "--from-oci-layout", layout, "--to-plain-http", f"{repo}:copied")
    peer("cosign", "verify", *trusting("ci"), f"{repo}:copied")
    assert attested(peer, f"{repo}:copied", BUNDLE_TYPE)["bundleDigest"] == digest
    shop("promote", BUNDLE, "--to", "production", "--registry", registry_location)
    assert shop.json("verify", PRODUCTION, "--registry", registry_location)["results"][0]["bundle_digest"] == digest


def test_all_verifies_and_rolls_back_after_garbage_collection(tmp_path, peer, own_registry):
    location = f"{own_registry.url}/team"
    shop = Shop.make(tmp_path / "shop", location)
    first, objects = shop.release(), shop.json("digest")["objects"]
    second = shop.release("Be brief.")
    own_registry.garbage_collect()
    assert shop.json("verify", "--all", "--history")["results"][0]["bundle_digest"] == second
    cosign_accepts_all(peer, repository(location), objects)
    shop("rollback", PRODUCTION)
    assert shop.json("verify", "--all", "--history")["results"][0]["bundle_digest"] == first


def test_a_promotion_keeps_cosigns_signature_through_garbage_collection(tmp_path, peer, own_registry):
    location = f"{own_registry.url}/team"
    shop = Shop.make(tmp_path / "shop", location)
    digest = shop.push()
    # The new publisher has signed nothing, so only cosign's signature will count.
    for half in ("key", "pub"):
        (shop.cwd / "keys" / f"ci.{half}").unlink()
    shop("keygen", "ci")
    assert shop.json("promote", BUNDLE, "--to", "production", code=1)["error"]["code"] == "untrusted"
    reference = f"{repository(location)}@{digest}"
    peer(*SIGN, "--key", "shop/keys/ci.key", reference)
    shop("promote", BUNDLE, "--to", "production")
    own_registry.garbage_collect()
    assert shop.json("verify", PRODUCTION)["results"][0]["bundle_digest"] == digest
    peer("cosign", "verify", *trusting("ci"), reference)
