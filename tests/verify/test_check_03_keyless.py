"""Check 3, for a keyless signer: the identity is the one in a certificate that the trusted root vouches for."""

import copy
import importlib
import json
import sys
from datetime import timedelta

import pytest
from cryptography import x509
from cryptography.hazmat import asn1
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec
from sigstore.models import Bundle

from catalogctl.model.envelope import Envelope
from catalogctl.model.errors import InvalidInput, Untrusted, UsageError
from catalogctl.model.statement import SIGNATURE, Identity, build_statement
from catalogctl.model.value import replace
from catalogctl.signing.keyless import open_keyless_signer
from catalogctl.verify.keyless_signatures import check_root_is_usable, identity_in, verified_identity
from catalogctl.verify.policy import Credential
from catalogctl.verify.signatures import read_evidence
from tests.support.sigstore import ISSUER, WORKFLOW, Sigstore
from tests.verify.scene import KEYS, START, A, B, Scene, refused

CI = Identity(WORKFLOW, ISSUER)
STATEMENT = build_statement([A.digest], SIGNATURE, {})
BROKEN_ROOT = {"mediaType": "none"}


@pytest.fixture(scope="module")
def signed(tmp_path_factory):
    """An envelope from a Sigstore instance on loopback, and that instance's trusted root."""
    with Sigstore() as sigstore:
        signer = open_keyless_signer(sigstore.token(), sigstore.write_files(tmp_path_factory.mktemp("sigstore")))
        return Envelope.read(signer.sign(STATEMENT)), sigstore.trusted_root


def signer_of(envelope, root, accepts=CI):
    scene = Scene()
    scene.credentials.append(Credential("ci", accepts))
    scene.document["trustedRoot"] = root
    return scene.run(read_evidence, scene.attach(envelope, A.digest)).signer.names


def test_a_keyless_signature_names_its_signer_only_under_the_trusted_root(signed):
    envelope, root = signed
    assert signer_of(envelope.data, root) == {"ci"}
    assert signer_of(envelope.data, root, Identity(WORKFLOW, "https://other.example.com")) == set()
    assert signer_of(envelope.data, None) == set()
    with refused(InvalidInput, "the trusted root cannot be used") as caught:
        signer_of(envelope.data, BROKEN_ROOT)
    assert caught.value.path == "trust.yaml"
    # The root is not even read unless there are both a certificate and a keyless signer.
    assert signer_of(envelope.data, BROKEN_ROOT, KEYS["spare"].principal) == set()
    assert signer_of(KEYS["stranger"].sign(STATEMENT), BROKEN_ROOT) == set()


def test_a_keyless_signature_over_another_statement_proves_nothing(signed):
    envelope, root = signed
    other = KEYS["stranger"].sign(build_statement([B.digest], SIGNATURE, {}))
    forged = json.loads(envelope.data)
    forged["dsseEnvelope"]["payload"] = json.loads(other)["dsseEnvelope"]["payload"]
    data = json.dumps(forged).encode()
    with refused(Untrusted, "does not verify"):
        verified_identity(Envelope.read(data), root, "trust.yaml")
    assert signer_of(data, root) == set()
    with refused(Untrusted, "not over the statement in its envelope"):
        verified_identity(replace(Envelope.read(other), data=envelope.data), root, "trust.yaml")


def test_an_authority_counts_only_for_certificates_that_end_before_it_does(signed):
    envelope, root = signed[0], copy.deepcopy(signed[1])
    end = Bundle.from_json(envelope.data).signing_certificate.not_valid_after_utc
    authority = root["certificateAuthorities"][0]
    authority["validFor"]["end"] = end.isoformat()
    assert verified_identity(envelope, root, "trust.yaml") == CI
    authority["validFor"]["end"] = (end - timedelta(seconds=1)).isoformat()
    with refused(Untrusted, "does not verify"):
        verified_identity(envelope, root, "trust.yaml")


def test_a_root_that_the_library_cannot_use_is_reported_with_its_file(signed):
    check_root_is_usable(signed[1], "root.json")
    for root, cause in ((BROKEN_ROOT, "mediaType"), (signed[1] | {"tlogs": []}, "log")):
        with refused(InvalidInput, cause) as caught:
            check_root_is_usable(root, "root.json")
        assert caught.value.path == "root.json"


def test_without_the_library_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "sigstore.models", None)
    monkeypatch.delitem(sys.modules, "catalogctl.verify.keyless_signatures")
    with refused(UsageError, "checking a keyless signature needs the extra `keyless`"):
        importlib.import_module("catalogctl.verify.keyless_signatures")


def certificate(names, issuers):
    """`issuers` has the text of each issuer extension, by the last number of its OID."""
    key, nobody = ec.generate_private_key(ec.SECP256R1()), x509.Name([])
    builder = x509.CertificateBuilder(nobody, nobody, key.public_key(), 1, START, START)
    builder = builder.add_extension(x509.SubjectAlternativeName(names), critical=True)
    for number, issuer in issuers.items():
        value = issuer.encode() if number == 1 else asn1.encode_der(issuer)
        builder = builder.add_extension(x509.UnrecognizedExtension(oid(number), value), critical=False)
    return builder.sign(key, hashes.SHA256())


def oid(number):
    return x509.ObjectIdentifier(f"1.3.6.1.4.1.57264.1.{number}")


EMAIL = x509.RFC822Name("a@example.com")


@pytest.mark.parametrize(
    ("name", "issuers", "identity"),
    [
        (EMAIL, {1: "hub"}, "a@example.com"),
        (x509.UniformResourceIdentifier(WORKFLOW), {8: "hub"}, WORKFLOW),
        (x509.OtherName(oid(7), asn1.encode_der("alice!example.com")), {1: "hub", 8: "hub"}, "alice!example.com"),
    ],
)
def test_a_certificate_names_an_email_an_address_or_a_user(name, issuers, identity):
    assert identity_in(certificate([name], issuers)) == Identity(identity, "hub")


@pytest.mark.parametrize(
    ("names", "issuers"),
    [
        ([EMAIL, x509.RFC822Name("b@example.com")], {1: "hub"}),
        ([EMAIL], {1: "hub", 8: "other"}),
        ([EMAIL], {}),
        ([x509.DNSName("example.com")], {1: "hub"}),
        ([x509.OtherName(oid(9), asn1.encode_der("alice"))], {1: "hub"}),
    ],
)
def test_a_certificate_names_exactly_one_identity_and_one_issuer(names, issuers):
    with refused(Untrusted, "exactly one identity and one issuer"):
        identity_in(certificate(names, issuers))
