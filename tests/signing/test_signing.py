import json

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ed25519

from catalogctl.model.envelope import Envelope
from catalogctl.model.errors import Denied, InvalidInput, Malformed, UsageError
from catalogctl.signing.keys import encrypted_pem, generate_key, load_private_key, load_public_key, public_pem
from catalogctl.signing.signer import KeySigner, open_signer
from catalogctl.verify.signatures import signing_key

KEY = generate_key()
SIGNER, OTHER = KeySigner(KEY), KeySigner(generate_key())


def pem(key, password=None):
    encryption = serialization.BestAvailableEncryption(password) if password else serialization.NoEncryption()
    return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption)


def test_an_envelope_names_its_key_whatever_its_hint_says():
    value = json.loads(SIGNER.sign(b"statement"))
    value["verificationMaterial"] = json.loads(OTHER.sign(b""))["verificationMaterial"]
    envelope = Envelope.read(json.dumps(value).encode())
    assert envelope.payload == b"statement"
    assert signing_key(envelope, [OTHER.principal, SIGNER.principal]) == SIGNER.principal
    assert signing_key(envelope, [OTHER.principal]) is None


@pytest.mark.parametrize(
    "edit",
    [
        lambda dsse: dsse.update(payloadType="text/plain"),
        lambda dsse: dsse.update(signatures=[]),
        lambda dsse: dsse.update(signatures=dsse["signatures"] * 2),
        lambda dsse: dsse.update(payload="not base64"),
        lambda dsse: dsse.update(extra=1),
    ],
)
def test_an_envelope_of_another_shape_is_refused(edit):
    value = json.loads(SIGNER.sign(b"statement"))
    edit(value["dsseEnvelope"])
    with pytest.raises(Malformed, match="a signature is not valid"):
        Envelope.read(json.dumps(value).encode())


@pytest.mark.parametrize("form", [lambda: encrypted_pem(KEY, b"open").encode(), lambda: pem(KEY, b"open")])
def test_an_encrypted_key_opens_only_with_its_password(form, tmp_path, monkeypatch):
    (tmp_path / "ci.key").write_bytes(b"\xef\xbb\xbf" + form().replace(b"\n", b"\r\n"))
    with pytest.raises(Denied, match="the password does not open this key"):
        open_signer(str(tmp_path / "ci.key")).sign(b"")
    monkeypatch.setenv("COSIGN_PASSWORD", "open")
    assert open_signer(str(tmp_path / "ci.key")).principal == SIGNER.principal


def test_a_key_from_the_environment(monkeypatch):
    with pytest.raises(UsageError, match="empty or not set"):
        open_signer("env://CI_SIGNING")
    monkeypatch.setenv("CI_SIGNING", pem(KEY).decode())
    assert open_signer("env://CI_SIGNING").principal == SIGNER.principal


def test_a_key_given_as_text_is_not_shown():
    text = pem(KEY).decode()
    for given in (text, "".join(text.splitlines()[1:-1])):
        with pytest.raises((UsageError, InvalidInput)) as caught:
            open_signer(given)
        assert text.splitlines()[1] not in str(caught.value)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (public_pem(SIGNER.principal).encode(), "this is a public key"),
        (pem(ed25519.Ed25519PrivateKey.generate()), "not an ECDSA P-256 key"),
        (pem(KEY).decode().encode("utf-16"), "not a private key in PEM form, in UTF-8"),
        (b"", "not a private key"),
    ],
    ids=["public", "ed25519", "utf-16", "empty"],
)
def test_what_is_no_signing_key_says_why(data, message):
    with pytest.raises(InvalidInput, match=message):
        load_private_key(data, b"", "ci.key")


def test_a_public_key_reads_back():
    assert load_public_key(public_pem(SIGNER.principal).encode(), "ci.pub") == SIGNER.principal
