"""Keyless releases from the command line, against a stand-in authority and log, checked by the real cosign too."""

import json

import pytest

from tests.support.shop import BUNDLE, PRODUCT, PRODUCTION, Shop
from tests.support.sigstore import CERTIFICATES, ENTRIES, ISSUER, WORKFLOW, Sigstore, without_ambient_identity

SIGNER = {"identity": WORKFLOW, "issuer": ISSUER}


@pytest.fixture
def sigstore(monkeypatch):
    without_ambient_identity(monkeypatch)
    with Sigstore() as instance:
        yield instance


def keyless_shop(folder, sigstore, registry=None):
    shop = Shop.make(folder / "shop", registry)
    shop.env = {"SIGSTORE_ID_TOKEN": sigstore.token()}
    shop.keyless = ("--keyless", "--sigstore-config", sigstore.write_files(shop.cwd))
    trust(shop, SIGNER)
    return shop


def trust(shop, signer):
    signers = shop.read("trust.yaml")["signers"] | {"ci": signer, "release": signer}
    shop.update("trust.yaml", signers=signers, trustedRoot="trusted_root.json")


@pytest.fixture
def ci_shop(tmp_path, sigstore):
    return keyless_shop(tmp_path, sigstore)


def release(shop, **options):
    return shop.json("push", BUNDLE, "--to", "production", *shop.keyless, **options)["bundles"][0]["digest"]


def test_a_release_takes_one_certificate_and_four_signatures_and_a_rerun_none(ci_shop, sigstore):
    digest = release(ci_shop)
    # Bundle and members together, provenance, the bundle's attestation, and the label's record.
    assert (sigstore.count(CERTIFICATES), sigstore.count(ENTRIES)) == (1, 4)
    release(ci_shop)
    assert sigstore.count(ENTRIES) == 4
    sigstore.reset()
    assert ci_shop.json("verify", PRODUCTION)["ok"]
    assert ci_shop.serves() == digest
    assert sigstore.log == []


def test_promote_and_roll_back(ci_shop):
    first = release(ci_shop)
    ci_shop.edit_prompt("Be brief.")
    ci_shop("push", BUNDLE, *ci_shop.keyless)
    ci_shop("promote", BUNDLE, "--to", "production", *ci_shop.keyless, "--identity-token", "env://SIGSTORE_ID_TOKEN")
    assert ci_shop.serves() != first
    ci_shop("rollback", PRODUCTION, *ci_shop.keyless)
    assert ci_shop.serves() == first


@pytest.mark.parametrize(
    ("signer", "accepted"),
    [
        ({"identity": WORKFLOW + "2"}, False),
        ({"identity": WORKFLOW, "issuer": ISSUER + "/"}, False),
        ({"identityPattern": r"^https://ci\.example\.com/shop/[a-z]+\.yml@refs/heads/main$"}, True),
        ({"identityPattern": "^.*$", "issuer": "https://other.example.com"}, False),
        # Each branch is anchored at one end only, and a search would find it.
        ({"identityPattern": r"^https://ci\.example\.com/shop|heads/main$"}, False),
    ],
)
def test_only_the_named_identity_and_issuer_verify(ci_shop, signer, accepted):
    digest = release(ci_shop)
    trust(ci_shop, {"issuer": ISSUER} | signer)
    for ref in PRODUCTION, f"{PRODUCT}@{digest}":
        assert ci_shop.json("verify", ref, code=0 if accepted else 1)["ok"] == accepted


def test_the_same_identity_from_another_instance_is_refused(ci_shop):
    digest = release(ci_shop)
    with Sigstore() as other:
        (ci_shop.cwd / "trusted_root.json").write_text(json.dumps(other.trusted_root))
    for ref in PRODUCTION, f"{PRODUCT}@{digest}":
        assert not ci_shop.json("verify", ref, code=1)["ok"]


def test_a_wrong_or_expired_token_publishes_nothing(ci_shop, sigstore):
    for token, code, cause in (
        (sigstore.token("x@example.com"), 1, "not a signer"),
        (sigstore.token(seconds=-60), 5, "expired"),
    ):
        outcome = ci_shop("push", BUNDLE, *ci_shop.keyless, code=code, env={"SIGSTORE_ID_TOKEN": token})
        assert cause in outcome.err
        assert token.split(".")[1] not in outcome.out + outcome.err
    assert (ci_shop.stored(), sigstore.count(ENTRIES)) == ({}, 0)


def test_cosign_and_catalogctl_agree_on_identity_and_issuer(tmp_path, sigstore, peer, registry_location):
    shop = keyless_shop(tmp_path, sigstore, registry_location)
    digest, repository = release(shop), f"{registry_location.removeprefix('http://')}/{PRODUCT}"

    def flags(identity=WORKFLOW, issuer=ISSUER):
        root = shop.cwd / "trusted_root.json"
        return "--trusted-root", root, "--certificate-identity", identity, "--certificate-oidc-issuer", issuer

    peer("cosign", "verify", *flags(), f"{repository}@{digest}")
    peer("cosign", "verify", *flags(), f"{repository}:production")
    peer("cosign", "verify-attestation", *flags(), "--type", "slsaprovenance1", f"{repository}@{digest}")
    shop("verify", *flags(), f"{PRODUCT}@{digest}")
    for wrong in flags(identity=WORKFLOW + "2"), flags(issuer="https://other.example.com"):
        assert "no matching CertificateIdentity" in peer("cosign", "verify", *wrong, f"{repository}@{digest}", ok=False)
        shop("verify", *wrong, f"{PRODUCT}@{digest}", code=1)


def test_a_reader_without_keyless_signers_never_loads_the_library(ci_shop):
    release(ci_shop)
    imports = {"PYTHONPROFILEIMPORTTIME": "1"}
    assert "sigstore.verify" in ci_shop.spawn("verify", PRODUCTION, env=imports).communicate()[1]
    trust(ci_shop, {"key": "keys/ci.pub"})
    process = ci_shop.spawn("verify", PRODUCTION, env=imports)
    assert "sigstore.verify" not in process.communicate()[1]
    assert process.returncode == 1


def test_a_signature_that_the_policys_readers_would_refuse_is_not_published(ci_shop):
    with Sigstore() as other:
        (ci_shop.cwd / "trusted_root.json").write_text(json.dumps(other.trusted_root))
    assert ci_shop.json("push", BUNDLE, *ci_shop.keyless, code=1)["error"]["code"] == "untrusted"
    assert ci_shop.json("list")["bundles"] == []


def test_a_second_keyless_push_without_a_policy_signs_nothing(ci_shop):
    (ci_shop.cwd / "trust.yaml").unlink()
    assert [ci_shop.json("push", BUNDLE, *ci_shop.keyless)["bundles"][0]["changed"] for _ in range(2)] == [True, False]
