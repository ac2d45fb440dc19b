"""The real sigstore library signs against a stand-in certificate authority and log."""

import sys
from datetime import timedelta
from functools import partial
from importlib import import_module

import pytest
from cryptography import x509

from catalogctl.model.envelope import Envelope
from catalogctl.model.errors import Denied, InvalidInput, Unreachable, UsageError
from catalogctl.model.statement import SIGNATURE, Identity, build_statement
from catalogctl.signing.keyless import open_keyless_signer
from catalogctl.util.concurrency import gather
from catalogctl.verify.keyless_signatures import verified_identity
from tests.support.sigstore import CERTIFICATES, ENTRIES, ISSUER, WORKFLOW, Sigstore

STATEMENT = build_statement(["sha256:" + "a" * 64], SIGNATURE, {})


@pytest.fixture
def signer(sigstore, tmp_path):
    return partial(open_keyless_signer, config=sigstore.write_files(tmp_path))


def test_many_threads_share_one_certificate(sigstore, signer):
    envelopes = gather([partial(signer(sigstore.token()).sign, STATEMENT)] * 12)
    for envelope in map(Envelope.read, envelopes):
        assert envelope.payload == STATEMENT
        assert verified_identity(envelope, sigstore.trusted_root, "root") == Identity(WORKFLOW, ISSUER)
    assert (sigstore.count(CERTIFICATES), sigstore.count(ENTRIES)) == (1, 12)


def test_each_place_of_a_token_in_order(sigstore, signer, tmp_path, monkeypatch):
    with pytest.raises(Denied, match="no identity token"):
        signer(None).sign(STATEMENT)
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    with pytest.raises(Denied, match="id-token: write"):
        signer(None).sign(STATEMENT)
    monkeypatch.setenv("ACTIONS_ID_TOKEN_REQUEST_URL", f"{sigstore.url}/token?job=1")
    monkeypatch.setenv("ACTIONS_ID_TOKEN_REQUEST_TOKEN", "made-up")
    assert signer(None).principal.name == WORKFLOW
    monkeypatch.setenv("SIGSTORE_ID_TOKEN", sigstore.token("default@example.com"))
    monkeypatch.setenv("NAMED", sigstore.token("named@example.com"))
    (tmp_path / "token").write_text(f"\ufeff{sigstore.token('file@example.com')}\r\n")
    places = [None, "env://NAMED", str(tmp_path / "token"), sigstore.token("text@example.com")]
    assert [signer(place).principal.name.partition("@")[0] for place in places] == ["default", "named", "file", "text"]


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda s: s.token(seconds=-60), "has expired"),
        (lambda s: s.token(audience="other"), "Audience"),
        (lambda s: s.token()[:-8] + "A" * 8, "cannot verify"),
        (lambda s: "Bearer " + s.token(), "neither a JWT nor a file"),
        (lambda s: "env://" + s.token(), "empty or not set"),
    ],
)
def test_a_bad_token_is_denied_and_never_shown(sigstore, signer, make, cause):
    token = make(sigstore)
    with pytest.raises(Denied, match=cause) as caught:
        signer(token).sign(STATEMENT)
    assert not any(part in str(caught.value) for part in token.split(".")[1:])


def test_a_certificate_near_its_end_is_renewed_with_the_current_token(sigstore, signer, tmp_path):
    sigstore.lifetime, file = timedelta(seconds=30), tmp_path / "token"
    file.write_text(sigstore.token())
    signing = signer(str(file))
    signing.sign(STATEMENT), signing.sign(STATEMENT)
    assert sigstore.count(CERTIFICATES) == 2
    for token, cause in (sigstore.token(seconds=-60), "expired"), (sigstore.token("b@example.com"), "identity changed"):
        file.write_text(token)
        with pytest.raises(Denied, match=cause):
            signing.sign(STATEMENT)
    assert sigstore.count(ENTRIES) == 2


def test_a_certificate_outlives_its_token(sigstore, signer, tmp_path):
    (tmp_path / "token").write_text(sigstore.token())
    signing = signer(str(tmp_path / "token"))
    signing.sign(STATEMENT)
    (tmp_path / "token").write_text(sigstore.token(seconds=-60))
    assert Envelope.read(signing.sign(STATEMENT)).has_certificate


@pytest.mark.parametrize(("path", "cause"), [(CERTIFICATES, "certificate authority"), (ENTRIES, "transparency log")])
@pytest.mark.parametrize("fault", [400, 200])
def test_a_service_that_fails_is_named(sigstore, signer, path, cause, fault):
    sigstore.inject(fault, when=lambda exchange: exchange.path.startswith(path), times=None)
    with pytest.raises(Unreachable, match=cause):
        signer(sigstore.token()).sign(STATEMENT)


def test_a_signature_that_readers_would_refuse_is_not_handed_out(sigstore, signer):
    sigstore.log_skew = timedelta(hours=1)
    with pytest.raises(Unreachable, match="does not verify"):
        signer(sigstore.token()).sign(STATEMENT)


def test_a_certificate_with_two_names_is_refused(sigstore, signer):
    sigstore.extra_names = [x509.RFC822Name("second@example.com")]
    with pytest.raises(Denied, match="exactly one identity"):
        signer(sigstore.token()).sign(STATEMENT)


def test_an_instance_that_is_down(tmp_path):
    with Sigstore() as stopped:
        config = stopped.write_files(tmp_path)
    with pytest.raises(Unreachable, match="certificate authority") as caught:
        open_keyless_signer(stopped.token(), config).sign(STATEMENT)
    assert caught.value.code == "unreachable"


def test_a_wrong_config(sigstore, tmp_path):
    sigstore.write_files(tmp_path)
    (tmp_path / "token").write_text(token := sigstore.token())
    for name in "trusted_root.json", "token", "absent":
        with pytest.raises(InvalidInput, match="client trust config") as caught:
            open_keyless_signer(token, tmp_path / name)
        assert token[:20] not in str(caught.value)


def test_the_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "sigstore.models", None)
    monkeypatch.delitem(sys.modules, "catalogctl.signing.keyless")
    with pytest.raises(UsageError, match="keyless signing needs the extra `keyless`"):
        import_module("catalogctl.signing.keyless")
