"""Which keyless signatures verify, and which trusted roots load."""

import base64
import json

import pytest

from catalogctl.fetch.policy_file import load_trusted_root, parse_policy
from catalogctl.lint.checks.root_files import policy_problems
from catalogctl.model.envelope import Envelope
from catalogctl.model.errors import InvalidInput, Untrusted
from catalogctl.model.parse_yaml_json import parse_document
from catalogctl.model.statement import SIGNATURE, build_statement
from catalogctl.signing.keyless import open_keyless_signer
from catalogctl.verify.keyless_signatures import verified_identity
from tests.support.corpus import CORPUS, needs_corpus
from tests.support.sigstore import ISSUER, WORKFLOW, Sigstore, b64

STATEMENT, OTHER = (build_statement(["sha256:" + digit * 64], SIGNATURE, {}) for digit in "ab")


def identity(bundle, root):
    return verified_identity(Envelope.read(json.dumps(bundle).encode()), root, "root")


@pytest.fixture
def signed(sigstore, tmp_path):
    config = sigstore.write_files(tmp_path)
    return lambda *who: json.loads(open_keyless_signer(sigstore.token(*who), config).sign(STATEMENT))


@needs_corpus
@pytest.mark.parametrize("name", ["happy-path-intoto-in-dsse-v3", "rekor2-dsse-happy-path"])
def test_public_bundles(name, sigstore):
    folder = CORPUS / "sigstore" / name
    bundle = json.loads((folder / "bundle.sigstore.json").read_bytes())
    root = load_trusted_root(folder / "trusted_root.json")
    found = identity(bundle, root)
    assert found.issuer == "https://token.actions.githubusercontent.com"
    assert found.name.startswith("https://github.com/sigstore-conformance/")
    with pytest.raises(Untrusted):
        identity(bundle, sigstore.trusted_root)
    bundle["dsseEnvelope"]["payload"] = b64(STATEMENT)
    with pytest.raises(Untrusted):
        identity(bundle, root)


def renamed(material):
    der = base64.b64decode(material["certificate"]["rawBytes"])
    material["certificate"]["rawBytes"] = b64(der.replace(b"heads/main", b"heads/evil"))


CHANGES = {
    "statement": lambda bundle, material, other: bundle["dsseEnvelope"].update(payload=b64(OTHER)),
    "name in the certificate": lambda bundle, material, other: renamed(material),
    "another's certificate": lambda bundle, material, other: material.update(certificate=other["certificate"]),
    "no certificate at all": lambda bundle, material, other: material.update(certificate={"rawBytes": "AAAA"}),
    "another log entry": lambda bundle, material, other: material.update(tlogEntries=other["tlogEntries"]),
    "no log entry": lambda bundle, material, other: material.update(tlogEntries=[]),
    "no signed time": lambda bundle, material, other: material["tlogEntries"][0].pop("inclusionPromise"),
    "time": lambda bundle, material, other: (entry := material["tlogEntries"][0]).update(
        integratedTime=str(int(entry["integratedTime"]) + 1)
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_bundle_names_nobody(sigstore, signed, change):
    bundle = signed()
    assert identity(bundle, sigstore.trusted_root).name == WORKFLOW
    CHANGES[change](bundle, bundle["verificationMaterial"], signed("other@example.com")["verificationMaterial"])
    with pytest.raises(Untrusted):
        identity(bundle, sigstore.trusted_root)


def test_a_signature_logged_after_its_certificate_expired(sigstore, signed, monkeypatch):
    sigstore.log_skew = sigstore.lifetime * 2
    monkeypatch.setattr("catalogctl.signing.keyless.verified_identity", lambda *_: None)  # The signer's own check.
    with pytest.raises(Untrusted, match="not valid at"):
        identity(signed(), sigstore.trusted_root)


@pytest.mark.parametrize("part", ["certificateAuthorities", "tlogs", "ctlogs"])
def test_each_part_of_the_root_counts(sigstore, signed, part):
    with Sigstore() as other, pytest.raises(Untrusted):
        identity(signed(), sigstore.trusted_root | {part: other.trusted_root[part]})


def test_an_authority_counts_only_until_its_end(sigstore, signed):
    bundle, root = signed(), sigstore.trusted_root
    root["certificateAuthorities"][0]["validFor"]["end"] = "2999-01-01T00:00:00Z"
    assert identity(bundle, root).name == WORKFLOW
    root["certificateAuthorities"][0]["validFor"]["end"] = "2021-01-01T00:00:00Z"
    with pytest.raises(Untrusted):
        identity(bundle, root)


def policy(**keys):
    signers = {"ci": {"identity": WORKFLOW, "issuer": ISSUER}}
    head = {"apiVersion": "catalog.corp/v1", "kind": "TrustPolicy", "domain": "example.com"}
    return json.dumps(head | {"signers": signers, "roles": {"publisher": ["ci"]}, "labels": {"a": {}}} | keys).encode()


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({}, "ci signs keyless, but the policy has no trustedRoot"),
        ({"trustedRoot": {}}, "not a Sigstore trusted root"),
        ({"trustedRoot": "sigstore.json"}, "not a Sigstore trusted root"),
        ({"trustedRoot": "absent.json"}, "cannot read"),
        ({"trustedRoot": {"mediaType": "application/vnd.dev.sigstore.trustedroot+json"}}, "no certificate authority"),
    ],
)
def test_a_policy_without_a_usable_root_does_not_load(sigstore, tmp_path, keys, cause):
    sigstore.write_files(tmp_path)
    with pytest.raises(InvalidInput, match=cause):
        parse_policy(policy(**keys), "trust.yaml", tmp_path)


def test_a_root_with_a_broken_certificate_is_named_by_readers_and_by_lint(sigstore, signed, tmp_path):
    root = sigstore.trusted_root
    root["certificateAuthorities"][0]["certChain"]["certificates"][0]["rawBytes"] = "AAAA"
    with pytest.raises(InvalidInput, match="the trusted root cannot be used"):
        identity(signed(), root)
    document = parse_document(policy(trustedRoot=root, roles={"publisher": ["x", "y"]}), "trust.yaml")
    messages = [problem.message for problem in policy_problems(document, tmp_path)]
    assert ["no signer" in message for message in messages] == [True, True, False]
    assert "the trusted root cannot be used" in messages[2]
