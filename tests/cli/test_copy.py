import pytest

from tests.support.cli import Cli
from tests.support.peers import SIGN, cosign_accepts_all, repository, trusting
from tests.support.registry import RealRegistry
from tests.support.shop import PRODUCT, PRODUCTION, Shop


def test_an_audit_runs_on_a_directory_with_the_registry_stopped(tmp_path):
    with RealRegistry(tmp_path / "registry") as registry:
        shop = Shop.make(tmp_path / "shop", f"{registry.url}/catalog")
        first = shop.release()
        then = shop.json("log", PRODUCTION)["records"][0]["time"]
        second = shop.release("Be brief.")
        shop("copy", "--to", tmp_path / "audit")
    auditor = Cli(tmp_path, {"CATALOG_REGISTRY": tmp_path / "audit", "CATALOG_TRUST": "shop/trust.yaml"})
    assert auditor.json("verify", "--all", "--history")["results"][0]["bundle_digest"] == second
    assert auditor.json("resolve", PRODUCTION, "--at", then)["bundle_digest"] == first


@pytest.mark.slow
def test_cosign_verifies_in_a_mirror_of_a_mirror(tmp_path, registry_location, peer):
    shop = Shop.make(tmp_path / "shop", f"{registry_location}/source")
    digest, env = shop.release(), {"COSIGN_PASSWORD": ""}
    peer("cosign", "generate-key-pair", "--output-key-prefix", "shop/keys/other", password=env["COSIGN_PASSWORD"])
    peer(*SIGN, "--key", "shop/keys/other.key", f"{repository(f'{registry_location}/source')}@{digest}")
    shop("copy", "--to", f"{registry_location}/near")
    shop("copy", "--registry", f"{registry_location}/near", "--to", "./carried")
    last = ("copy", "--registry", "./carried", "--to", f"{registry_location}/far")
    shop(*last)
    repo = repository(f"{registry_location}/far")
    cosign_accepts_all(peer, repo, shop.json("digest")["objects"])
    peer("cosign", "verify", *trusting("other"), f"{repo}@{digest}")
    assert shop.json(*last)["products"][0]["artifacts_copied"] == 0


def test_a_dry_run_counts_what_a_run_sends(shop):
    shop.release()
    planned = shop.json("copy", "--to", "./mirror", "--dry-run")["products"]
    assert not (shop.cwd / "mirror").exists()
    assert shop.json("copy", "--to", "./mirror")["products"] == planned
    assert "up to date" in shop("copy", "--to", "./mirror").out


def test_refusals(shop):
    shop("copy", "--to", "./mirror", code=3)
    shop.release()
    shop("copy", "--to", "./.catalog/registry", code=2)
    shop("copy", "--to", "./mirror", "--product", "other", code=3)
    for wrong in (("--interval", "1"), ("--watch", "--dry-run"), ("--watch", "--interval", "nan")):
        shop("copy", "--to", "./mirror", *wrong, code=2)
    shop("copy", "--to", "./mirror")
    shop("renew", f"{PRODUCT}:production", "--registry", "./mirror", "--force-mirror")
    assert "is ahead of the source" in shop("copy", "--to", "./mirror", code=4).err
