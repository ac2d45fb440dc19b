"""Makes signatures and attestations in cosign 2's format, at the tags `sha256-HEX.sig` and `.att`.

They are the only form in which Kyverno's ClusterPolicy reads what a key signed.
"""

import base64
from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from catalogctl.model.canonical_json import canonical
from catalogctl.model.digests import hex_of
from catalogctl.model.envelope import bytes_to_sign
from catalogctl.model.manifest import MANIFEST_TYPE, Artifact, Descriptor, Manifest, describe
from catalogctl.model.statement import PublicKey, build_statement
from catalogctl.model.value import Value, replace
from catalogctl.signing.signer import Signer
from catalogctl.verify.signatures import verifies

_SIGNATURE = "dev.cosignproject.cosign/signature"

Layer = tuple[Descriptor, bytes]


class _LegacyDsseSignature(msgspec.Struct):
    sig: bytes


class _LegacyDsseEnvelope(msgspec.Struct):
    signatures: list[_LegacyDsseSignature]


class LegacySignature(Value):
    product: str
    digest: str

    @property
    def tag(self) -> str:
        return f"sha256-{hex_of(self.digest)}.sig"

    @property
    def _payload(self) -> bytes:
        # No verifier compares the reference. Without the registry in it, it stays true in a mirror.
        names = {"identity": {"docker-reference": self.product}, "image": {"docker-manifest-digest": self.digest}}
        return canonical({"critical": {**names, "type": "cosign container image signature"}, "optional": None})

    def signed_by(self, signer: Signer) -> Layer:
        layer = describe(self._payload, "application/vnd.dev.cosign.simplesigning.v1+json")
        signature = base64.b64encode(signer.sign_bytes(self._payload)).decode()
        return replace(layer, annotations={_SIGNATURE: signature}), self._payload

    def is_in(self, layer: Layer, keys: Collection[PublicKey]) -> bool:
        """Returns whether `layer` is this signature, made by one of `keys`."""
        descriptor, payload = layer
        try:
            signature = base64.b64decode((descriptor.annotations or {}).get(_SIGNATURE, ""))
        except ValueError:
            return False
        return payload == self._payload and any(verifies(key, signature, self._payload) for key in keys)


class LegacyAttestation(Value):
    digest: str
    predicate_type: str
    predicate: Mapping[str, Any]

    @property
    def tag(self) -> str:
        return f"sha256-{hex_of(self.digest)}.att"

    @property
    def _statement(self) -> bytes:
        return build_statement([self.digest], self.predicate_type, self.predicate)

    def signed_by(self, signer: Signer) -> Layer:
        envelope = canonical(msgspec.json.decode(signer.sign(self._statement))["dsseEnvelope"])
        layer = describe(envelope, "application/vnd.dsse.envelope.v1+json")
        return replace(layer, annotations={_SIGNATURE: "", "predicateType": self.predicate_type}), envelope

    def is_in(self, layer: Layer, keys: Collection[PublicKey]) -> bool:
        """Returns whether `layer` is this attestation, signed by one of `keys`."""
        try:
            signatures = msgspec.json.decode(layer[1], type=_LegacyDsseEnvelope).signatures
        except (ValueError, RecursionError):
            return False
        signed = bytes_to_sign(self._statement)
        return any(verifies(key, signature.sig, signed) for signature in signatures for key in keys)


def legacy_artifact(layers: Collection[Layer]) -> Artifact:
    """Returns the image that holds these layers, as cosign 2 would write it."""
    descriptors = tuple(descriptor for descriptor, _ in layers)
    rootfs = {"type": "layers", "diff_ids": [descriptor.digest for descriptor in descriptors]}
    config = canonical({"architecture": "", "os": "", "config": {}, "rootfs": rootfs})
    described = describe(config, "application/vnd.oci.image.config.v1+json")
    manifest = Manifest(schema_version=2, media_type=MANIFEST_TYPE, config=described, layers=descriptors)
    return Artifact(canonical(manifest), (config, *(blob for _, blob in layers)))
