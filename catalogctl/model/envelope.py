"""Wraps a signed statement as cosign 3 does: in a DSSE envelope, in a Sigstore bundle, in a referrer manifest."""

import base64
import hashlib
from typing import Any, Literal

from catalogctl.model.canonical_json import canonical
from catalogctl.model.digests import digest_of
from catalogctl.model.errors import Malformed
from catalogctl.model.limits import MAX_ENVELOPE_BYTES, MIB
from catalogctl.model.manifest import (
    EMPTY_BLOB,
    Artifact,
    Descriptor,
    build_manifest,
    describe,
    parse_manifest,
)
from catalogctl.model.statement import PublicKey
from catalogctl.model.value import Stored, Value, decode

ENVELOPE_TYPE = "application/vnd.dev.sigstore.bundle.v0.3+json"
PREDICATE_TYPE_ANNOTATION = "dev.sigstore.bundle.predicateType"

_PAYLOAD_TYPE = b"application/vnd.in-toto+json"
_MAX_INLINE_BYTES = 128 * 1024


class _Signature(Stored):
    sig: bytes
    keyid: str | None = None


class _Dsse(Stored):
    payload_type: Literal["application/vnd.in-toto+json"]
    payload: bytes
    signatures: tuple[_Signature]


class _SigstoreBundle(Stored):
    media_type: Literal["application/vnd.dev.sigstore.bundle.v0.3+json"]
    verification_material: dict[str, Any]
    dsse_envelope: _Dsse


class Envelope(Value):
    """A Sigstore bundle as its exact bytes, with the parts that a verifier needs."""

    data: bytes
    # These are the statement's bytes, which are not verified yet.
    payload: bytes
    signature: bytes
    _material: dict[str, Any]

    @classmethod
    def read(cls, data: bytes) -> "Envelope":
        bundle = decode(data, _SigstoreBundle, "a signature")
        dsse = bundle.dsse_envelope
        return cls(data, dsse.payload, dsse.signatures[0].sig, bundle.verification_material)

    @property
    def has_certificate(self) -> bool:
        return "certificate" in self._material

    def hints_at(self, key: PublicKey) -> bool:
        """Returns whether the envelope says that `key` signed it. Nothing signs that hint."""
        return bool(self._material.get("publicKey") == _hint(key))


def bytes_to_sign(payload: bytes) -> bytes:
    """Returns DSSE's pre-authentication encoding of a statement, which is what the signature covers."""
    return b"DSSEv1 %d %s %d %s" % (len(_PAYLOAD_TYPE), _PAYLOAD_TYPE, len(payload), payload)


def key_envelope(payload: bytes, signature: bytes, key: PublicKey) -> bytes:
    dsse = _Dsse("application/vnd.in-toto+json", payload, (_Signature(signature),))
    bundle = _SigstoreBundle("application/vnd.dev.sigstore.bundle.v0.3+json", {"publicKey": _hint(key)}, dsse)
    return canonical(bundle)


def referrer(envelope: bytes, predicate_type: str, subject: Descriptor) -> Artifact:
    """Returns the artifact that attaches `envelope` to one of its statement's subjects."""
    layer = describe(envelope, ENVELOPE_TYPE, inline=len(envelope) <= _MAX_INLINE_BYTES)
    annotations = {"dev.sigstore.bundle.content": "dsse-envelope", PREDICATE_TYPE_ANNOTATION: predicate_type}
    manifest = build_manifest(ENVELOPE_TYPE, [layer], subject=subject, annotations=annotations)
    return Artifact(manifest, (EMPTY_BLOB, envelope))


def subject_and_envelope(manifest: bytes) -> tuple[str, Descriptor]:
    parsed = parse_manifest(manifest)
    layers = parsed.layers
    if parsed.subject is None or len(layers) != 1 or layers[0].media_type != ENVELOPE_TYPE:
        raise Malformed(f"{digest_of(manifest)} is no signature, which has a subject and one layer of {ENVELOPE_TYPE}")
    if not 0 <= layers[0].size <= MAX_ENVELOPE_BYTES:
        raise Malformed(f"the signature {digest_of(manifest)} is past the limit of {MAX_ENVELOPE_BYTES // MIB} MiB")
    return parsed.subject.digest, layers[0]


def _hint(key: PublicKey) -> dict[str, str]:
    return {"hint": base64.b64encode(hashlib.sha256(key.der).digest()).decode()}
