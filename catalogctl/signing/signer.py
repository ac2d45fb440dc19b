"""Defines what a signer does, and opens the signer for a key file, a variable or a KMS key."""

import os
from pathlib import Path
from typing import Protocol

from cryptography.hazmat.primitives.asymmetric import ec

from catalogctl.model.envelope import bytes_to_sign, key_envelope
from catalogctl.model.errors import InvalidInput, UsageError
from catalogctl.model.statement import Principal, PublicKey
from catalogctl.signing.keys import load_private_key, public_key_of, public_pem
from catalogctl.signing.kms import KmsSigner
from catalogctl.util.concurrency import in_background
from catalogctl.verify.signatures import ALGORITHM


class Signer(Protocol):
    @property
    def principal(self) -> Principal: ...

    def sign(self, statement: bytes) -> bytes:
        """Returns the statement in a signed envelope."""

    def sign_bytes(self, data: bytes) -> bytes:
        """Returns a bare signature in DER. A keyless signer cannot make one."""


class KeySigner:
    """Signs with a private key in memory, and contacts nobody."""

    def __init__(self, key: ec.EllipticCurvePrivateKey) -> None:
        self._key = key
        self.principal: PublicKey = public_key_of(key.public_key())

    def sign(self, statement: bytes) -> bytes:
        return key_envelope(statement, self.sign_bytes(bytes_to_sign(statement)), self.principal)

    def sign_bytes(self, data: bytes) -> bytes:
        return self._key.sign(data, ALGORITHM)


class _KeyFileSigner:
    """Decrypts its key in the background, because that is slow by design, while the command reads the registry."""

    def __init__(self, pem: bytes, password: bytes, place: str) -> None:
        self._signer = in_background(lambda: KeySigner(load_private_key(pem, password, place)))

    @property
    def principal(self) -> Principal:
        return self._signer().principal

    def sign(self, statement: bytes) -> bytes:
        return self._signer().sign(statement)

    def sign_bytes(self, data: bytes) -> bytes:
        return self._signer().sign_bytes(data)


def _open_kms_signer(uri: str) -> KmsSigner | None:
    """Returns the signer for the key that `uri` names, or None if it names no supported service."""
    if uri.startswith("hashivault://"):
        from catalogctl.signing.vault import VaultSigner

        return VaultSigner(uri)
    if uri.startswith("awskms://"):
        from catalogctl.signing.aws_kms import AwsSigner

        return AwsSigner(uri)
    return None


def open_signer(key: str, password: str | None = None) -> Signer:
    """Returns the signer for a key file, `env://NAME` or a KMS URI. The password defaults to COSIGN_PASSWORD."""
    if remote := _open_kms_signer(key):
        return remote
    pem, place = read_key_material(key)
    return _KeyFileSigner(pem, os.fsencode(password or os.environ.get("COSIGN_PASSWORD", "")), place)


def read_key_material(key: str) -> tuple[bytes, str]:
    """Returns the PEM of a key, and a name for the key that is safe to show. For a KMS key it is the public half."""
    if "-----BEGIN" in key or "\n" in key:
        raise UsageError(
            "the key was given as text, not as its place",
            hint="Give a file, or env://NAME for a variable that holds it.",
        )
    if key.startswith("env://"):
        if not (value := os.environ.get(key.removeprefix("env://"))):
            raise UsageError("that variable is empty or not set", place=key, hint="Set it to the key's PEM text.")
        return os.fsencode(value), key
    if remote := _open_kms_signer(key):
        return public_pem(remote.principal).encode(), key
    if "://" in key:
        raise UsageError(
            f"keys at {key.partition('://')[0]}:// are not supported",
            hint="Give a file, env://NAME, hashivault://NAME or awskms:///KEY.",
        )
    try:
        return Path(key).read_bytes(), key
    except OSError as error:
        # A long name that is no file may be the key itself, in base64.
        raise InvalidInput(
            f"cannot read the key: {error.strerror}",
            path=key if len(key) < 160 else None,
            hint="Name a key file with --key or CATALOG_KEY.",
        ) from None
