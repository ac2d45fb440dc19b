"""Who made a keyless signature, checked offline by the sigstore library. Importing this module imports that library."""

import json
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from cryptography import x509

from catalogctl.model.envelope import Envelope
from catalogctl.model.errors import InvalidInput, Untrusted, missing_extra
from catalogctl.model.statement import Identity
from catalogctl.model.trusted_root import ROOT_HINT

try:
    from cryptography.hazmat import asn1
    from sigstore.models import Bundle, TrustedRoot
    from sigstore.verify import Verifier
    from sigstore_models.trustroot import v1 as trustroot
except ImportError:
    raise missing_extra("keyless", "checking a keyless signature") from None

_ISSUER_AS_TEXT = x509.ObjectIdentifier("1.3.6.1.4.1.57264.1.1")
_USERNAME = x509.ObjectIdentifier("1.3.6.1.4.1.57264.1.7")
_ISSUER_AS_DER = x509.ObjectIdentifier("1.3.6.1.4.1.57264.1.8")


def identity_in(certificate: x509.Certificate) -> Identity:
    """What the certificate claims, unverified. One with two names or issuers could pass as two signers."""
    names = list(certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value)
    issuers = {
        asn1.decode_der(str, item.value.value) if item.oid == _ISSUER_AS_DER else item.value.value.decode()
        for item in certificate.extensions
        if item.oid in (_ISSUER_AS_TEXT, _ISSUER_AS_DER)
    }
    if len(names) == 1 and len(issuers) == 1:
        if isinstance(name := names[0], x509.RFC822Name | x509.UniformResourceIdentifier):
            return Identity(name.value, issuers.pop())
        if isinstance(name, x509.OtherName) and name.type_id == _USERNAME:
            return Identity(asn1.decode_der(str, name.value), issuers.pop())
    raise Untrusted("the certificate does not name exactly one identity and one issuer")


def verified_identity(envelope: Envelope, trusted_root: Mapping[str, Any], origin: str) -> Identity:
    """Who signed exactly `envelope.payload`. Raises Untrusted with the reason, or InvalidInput for a broken root."""
    root = _usable_root(json.dumps(trusted_root), origin)
    try:
        bundle = Bundle.from_json(envelope.data)
        reading = _ReadIdentity()
        _, payload = _verifier(root, bundle.signing_certificate).verify_dsse(bundle, reading)
    except Exception as error:  # The library lets its parsers' own errors through.
        raise Untrusted(f"the keyless signature does not verify: {error}") from None
    # Two parsers have read the envelope, and they must have seen the same statement.
    if payload != envelope.payload or reading.identity is None:
        raise Untrusted("the keyless signature is not over the statement in its envelope")
    return reading.identity


def check_root_is_usable(trusted_root: Mapping[str, Any], origin: str) -> None:
    _usable_root(json.dumps(trusted_root), origin)


class _ReadIdentity:
    """The library hands over the certificate that it has verified. The trust policy judges the identity later."""

    identity: Identity | None = None

    def verify(self, cert: x509.Certificate) -> None:
        self.identity = identity_in(cert)


@lru_cache(maxsize=8)
def _usable_root(text: str, origin: str) -> trustroot.TrustedRoot:
    try:
        root = trustroot.TrustedRoot.from_json(text)
        Verifier(trusted_root=TrustedRoot(root))
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        raise InvalidInput(f"the trusted root cannot be used: {cause}", path=origin, hint=ROOT_HINT) from None
    return root


def _verifier(root: trustroot.TrustedRoot, certificate: x509.Certificate) -> Verifier:
    """The library goes on trusting an authority after the end that the root gives it, so those are left out here."""
    current = [
        authority
        for authority in root.certificate_authorities
        if authority.valid_for.end is None or certificate.not_valid_after_utc <= authority.valid_for.end
    ]
    return Verifier(trusted_root=TrustedRoot(root.model_copy(update={"certificate_authorities": current})))
