import hashlib
import subprocess

import pytest

from catalogctl.model.manifest import EMPTY_BLOB, Artifact, build_manifest, describe
from catalogctl.store.artifact_io import put_artifact
from catalogctl.store.open import open_store
from tests.support.cli import Cli
from tests.support.shop import BUNDLE, PRODUCTION, Shop
from tests.support.tools import tool

BUNDLE_FILE = f"bundles/{BUNDLE}.yaml"
FILES = {"a/b": "1", "a-b": "2", "config.json": "{}", ".cache/x": "3", "sub/.gitignore": "4", ".gitignore": "skipped"}


@pytest.fixture
def weights(tmp_path):
    for name, text in FILES.items():
        (tmp_path / "weights" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "weights" / name).write_text(text)
    return tmp_path / "weights"


def set_spec(shop, name, **keys):
    shop.update(name, spec=shop.read(name)["spec"] | keys)


def test_the_digest_is_model_signings(tmp_path, weights):
    from model_signing import hashing

    joined = b"".join(item.digest.digest_value for item in hashing.hash(weights).resource_descriptors())
    [found] = Shop.make(tmp_path / "shop").json("digest", "--weights", weights)["objects"]
    assert (found["kind"], found["digest"]) == ("weights", f"sha256:{hashlib.sha256(joined).hexdigest()}")


def test_verify_compares_a_folder_with_the_bundle(tmp_path, weights):
    shop = Shop.make(tmp_path / "shop")
    set_spec(shop, BUNDLE_FILE, weightDigest=shop.json("digest", "--weights", weights)["objects"][0]["digest"])
    shop.release()
    for ref in (PRODUCTION, BUNDLE):
        assert shop.json("verify", ref, "--weights", weights)["results"][0]["checks"][-1]["name"] == "weights"
    (weights / "a" / "b").write_text("other")
    for ref in (PRODUCTION, BUNDLE):
        assert shop.json("verify", ref, "--weights", weights, code=1)["error"]["code"] == "tampered"
    (tmp_path / "empty").mkdir()
    assert "holds no files" in shop("verify", BUNDLE, "--weights", tmp_path / "empty", code=1).err


def test_a_builders_signatures_open_the_gate_and_travel_with_the_bundle(tmp_path, registry_location):
    shop = Shop.make(tmp_path / "shop", labels={"production": {"signedWeights": True}})
    shop("keygen", "builder")
    policy = shop.read("trust.yaml")
    signers, roles = (
        policy["signers"] | {"builder": {"key": "keys/builder.pub"}},
        policy["roles"] | {"builder": ["builder"]},
    )
    shop.update("trust.yaml", signers=signers, roles=roles)
    store, refs = open_store(registry_location), []
    for repository, content in (("models", b"weights"), ("engine", b"image"), ("models", b"fallback")):
        artifact = Artifact(
            build_manifest("application/x-test", [describe(content, "application/x-test")]), (EMPTY_BLOB, content)
        )
        put_artifact(store.repository(repository), artifact, content.decode())
        refs.append(f"{registry_location.removeprefix('http://')}/{repository}@{artifact.digest}")
    store.close()
    set_spec(shop, BUNDLE_FILE, weightUri=refs[0], weightDigest=refs[0].partition("@")[2], servingImage=refs[1])
    set_spec(shop, "serving/support-serve-default.yaml", router={"fallbackModel": refs[2].partition("@")[2]})
    shop.push()
    offline = ["--use-signing-config=false", "--tlog-upload=false", "--yes"]
    for ref, what in zip(refs, ("weights", "serving image", "fallback model"), strict=True):
        assert f"no builder has signed the {what}" in shop("promote", BUNDLE, "--to", "production", code=1).err
        sign = [tool("cosign"), "sign", "--key", shop.cwd / "keys/builder.key", *offline, ref]
        subprocess.run(sign, env={"COSIGN_PASSWORD": "", "HOME": str(tmp_path)}, check=True, capture_output=True)
    before = shop.stored()
    shop("promote", BUNDLE, "--to", "production", "--dry-run")
    assert shop.stored() == before
    shop("promote", BUNDLE, "--to", "production")
    evidence = shop.json("resolve", PRODUCTION)["evidence"]
    assert sorted(item["summary"] for item in evidence if item["signer"] == "builder") == [
        "signed the fallback model",
        "signed the serving image",
        "signed the weights",
    ]
    shop.update("trust.yaml", roles=roles | {"builder": []})
    assert shop.json("verify", PRODUCTION, code=1)["error"]["code"] == "gate-closed"


def test_a_link_that_leads_to_itself_is_an_error_and_no_traceback(tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    assert "leads back to itself" in Cli(tmp_path)("digest", "--weights", "loop", code=3).err
    assert "no regular file" in Cli(tmp_path)("digest", "--weights", ".", code=1).err
