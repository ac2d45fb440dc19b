"""Signs with a key that never leaves a key management service. Keys are named by cosign's URIs."""

from typing import Protocol

from catalogctl.model.envelope import bytes_to_sign, key_envelope
from catalogctl.model.errors import InvalidInput, Unreachable
from catalogctl.model.statement import PublicKey
from catalogctl.verify.signatures import verifies

CONNECT_SECONDS = 5
READ_SECONDS = 20


class RemoteKey(Protocol):
    """One version of one key. Rotating the key, or moving its alias, does not affect a run that has begun."""

    public_key: PublicKey

    def sign(self, data: bytes) -> bytes:
        """Returns the signature of the SHA-256 of `data`, in DER."""


class KmsSigner:
    """Signs with a remote key, and verifies each signature before it is used."""

    def __init__(self, key: RemoteKey, uri: str) -> None:
        self._key = key
        self._uri = uri
        self.principal = key.public_key

    def sign(self, statement: bytes) -> bytes:
        return key_envelope(statement, self.sign_bytes(bytes_to_sign(statement)), self.principal)

    def sign_bytes(self, data: bytes) -> bytes:
        signature = self._key.sign(data)
        if not verifies(self.principal, signature, data):
            raise Unreachable(
                "the service returned a signature that its public key does not verify",
                place=self._uri,
                hint="Nothing was published with it. Check whether the key was replaced, and run the command again.",
            )
        return signature


def wrong_key_type(uri: str, kind: object, hint: str) -> InvalidInput:
    return InvalidInput(f"the key is {kind}, not an ECDSA P-256 signing key", path=uri, hint=hint)
