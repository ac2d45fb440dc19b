"""Exports Kyverno policies that admit an inference pod only if it matches a bundle that a publisher signed."""

import base64
import json
import re
from collections.abc import Callable, Sequence
from typing import Any

from catalogctl.cluster.admission.pod_claims import CONTAINER_LISTS
from catalogctl.cluster.manifests import KubeObject, kube_object
from catalogctl.cluster.namespace_labels import (
    BUNDLE_DIGEST,
    INFERENCE,
    PRODUCT_LABEL,
    PROMPT_DIGEST,
    ROLE_LABEL,
    SERVING_CONFIG_DIGEST,
    TOOLSET_DIGEST,
    WEIGHT_DIGEST,
)
from catalogctl.model.errors import InvalidInput, UsageError
from catalogctl.model.parse_yaml_json import shown
from catalogctl.model.statement import BUNDLE_ATTESTATION, SIGNATURE, Identity, PublicKey
from catalogctl.model.value import Value
from catalogctl.signing.keys import public_pem
from catalogctl.store.location import RegistryLocation
from catalogctl.verify.policy import PUBLISHER, IdentityPattern, Policy

# Kyverno demands a log's address even when it is told to use no log.
_NO_LOG = "https://rekor.invalid"
_PUBLIC_AUTHORITY = "https://fulcio.sigstore.dev"
_DIGEST = "sha256:[0-9a-f]{64}"
_IMAGE = re.compile(rf"[A-Za-z0-9][A-Za-z0-9._:/-]*@{_DIGEST}")
# Python's look-arounds, back-references, atomic groups, conditions, comments and possessive repeats.
_NOT_IN_GO = re.compile(r"\(\?(?:[=!>(#]|<[=!]|P=)|\\[1-9Z]|(?<!\\)[*+?}]\+")
_OPTIONAL_DIGESTS = {
    PROMPT_DIGEST: "promptDigest",
    TOOLSET_DIGEST: "toolsetDigest",
    SERVING_CONFIG_DIGEST: "servingConfigDigest",
}
_INFERENCE_PODS = {"matchLabels": {ROLE_LABEL: INFERENCE}}

_UNNAMED = f"an inference pod needs a digest in each of the annotations {BUNDLE_DIGEST} and {WEIGHT_DIGEST}"
_UNSIGNED = "no publisher of this product signed and attested the bundle"
_OTHER_PRODUCT = "the bundle is another product's"
_OTHER_IMAGE = "an image is not the bundle's serving image"
_REVOKED = "the bundle, or a part of it, is revoked"
_UNPLACED = f"an inference pod needs a namespace whose label {PRODUCT_LABEL} names a product of the catalog"

_Credential = PublicKey | Identity | IdentityPattern


class Tuf(Value):
    """The TUF repository of a private Sigstore instance."""

    mirror: str
    root: bytes


class KyvernoExport(Value):
    """The settings of one export."""

    policy: Policy
    registry: RegistryLocation
    products: Sequence[str]
    # Whether these are all products, so that an inference pod of any other is refused.
    complete: bool = True
    # Images that may run beside the serving image.
    sidecars: Sequence[str] = ()
    tuf: Tuf | None = None
    warn: Callable[[str], None] = lambda message: None

    def __post_init__(self) -> None:
        for image in self.sidecars:
            if not _IMAGE.fullmatch(image):
                raise UsageError(f"the sidecar {shown(image)} is no image by digest", hint="Write NAME@sha256:HEX.")

    def repository(self, product: str) -> str:
        return "/".join(filter(None, (self.registry.host, self.registry.prefix, product)))

    def publishers(self, product: str) -> list[_Credential]:
        """Returns a product's publishers. Retired keys are left out, as Kyverno cannot tell when they still count."""
        names = self.policy.members(product, PUBLISHER)
        credentials = sorted(self.policy.credentials, key=lambda item: item.name)
        found = [item.accepts for item in credentials if item.name in names and item.retired_at is None]
        if not found:
            raise InvalidInput(
                f"{product} has no publisher with a key or identity in use",
                path=self.policy.origin,
                hint="List one under roles.publisher.",
            )
        return list(dict.fromkeys(found))

    @property
    def uses_keys(self) -> bool:
        return any(isinstance(each, PublicKey) for product in self.products for each in self.publishers(product))

    @property
    def has_private_sigstore(self) -> bool:
        authorities = (self.policy.trusted_root or {}).get("certificateAuthorities", ())
        return any(authority.get("uri") != _PUBLIC_AUTHORITY for authority in authorities)


def image_validating_policies(export: KyvernoExport) -> list[KubeObject]:
    """Returns the policies as ImageValidatingPolicy resources, which use CEL."""
    policies = [_image_validating_policy(export, product) for product in export.products]
    if export.complete:
        spec = _match_spec(_other_namespaces(export)) | {"validations": [{"expression": "false", "message": _UNPLACED}]}
        policies.append(kube_object("policies.kyverno.io/v1", "ValidatingPolicy", "catalog-unplaced") | {"spec": spec})
    return policies


def cluster_policies(export: KyvernoExport) -> list[KubeObject]:
    """Returns the policies as the older ClusterPolicy resources, which use JMESPath."""
    policies = [_cluster_policy(f"catalog-bundle-{product}", _rules(export, product)) for product in export.products]
    if export.complete:
        policies.append(
            _cluster_policy("catalog-unplaced", [_validate_rule("placed", _other_namespaces(export), {}, _UNPLACED)])
        )
    return policies


def _image_validating_policy(export: KyvernoExport, product: str) -> KubeObject:
    repository = export.repository(product)
    attestors = [
        {"name": f"publisher{number}", "cosign": _cosign(export, publisher)}
        for number, publisher in enumerate(export.publishers(product), 1)
    ]
    any_publisher = "[" + ", ".join(f"attestors.{attestor['name']}" for attestor in attestors) + "]"
    attested = "extractPayload(i, attestations.bundle).predicate"

    def annotation(key: str) -> str:
        return f"object.metadata.?annotations[?{_cel(key)}]"

    def has_digest(key: str) -> str:
        return f"{annotation(key)}.orValue('').matches({_cel(f'^{_DIGEST}$')})"

    image = f"{attested}.?servingImage.orValue('')"
    containers = " + ".join(f"object.spec.?{key}.orValue([])" for key in CONTAINER_LISTS)
    # The order matters, because Kyverno gives no payload before its signature is verified.
    checks = [
        (
            # `verifyImageSignatures` would take any statement by the key for a signature.
            f"verifyAttestationSignatures(i, attestations.signature, {any_publisher}) > 0 && "
            f"verifyAttestationSignatures(i, attestations.bundle, {any_publisher}) > 0",
            _UNSIGNED,
        ),
        (f"{attested}.product == {_cel(product)}", _OTHER_PRODUCT),
        (f"{annotation(WEIGHT_DIGEST)}.value() == {attested}.?weightDigest.orValue('')", _differs(WEIGHT_DIGEST)),
        (
            f"object.spec.containers.exists(c, c.image == {image}) && "
            f"({containers}).all(c, c.image == {image} || c.image in {_cel(sorted(set(export.sidecars)))})",
            _OTHER_IMAGE,
        ),
        *(
            (f"{annotation(key)}.orValue({attested}.{name}) == {attested}.{name}", _differs(key))
            for key, name in _OPTIONAL_DIGESTS.items()
        ),
    ]
    if revoked := sorted(export.policy.revoked):
        outside = ", ".join(f"{attested}.?{name}.orValue('')" for name in ("weightDigest", "fallbackModel"))
        is_bound = f"d in [{outside}] || {attested}.members.exists(m, m.digest == d)"
        checks.append((f"!{_cel(revoked)}.exists(d, i.endsWith(d) || {image}.endsWith(d) || {is_bound})", _REVOKED))
    named = f"[{_cel(f'{repository}@')} + {annotation(BUNDLE_DIGEST)}.value()]"
    spec = _match_spec(_namespaces_of(product)) | {
        "validationConfigurations": {"mutateDigest": False},
        **({} if export.registry.secure else {"credentials": {"allowInsecureRegistry": True}}),
        "matchImageReferences": [{"expression": f"ref.startsWith({_cel(f'{repository}@')})"}],
        "images": [{"name": "bundle", "expression": f"{has_digest(BUNDLE_DIGEST)} ? {named} : []"}],
        "attestors": attestors,
        "attestations": [
            {"name": "signature", "intoto": {"type": SIGNATURE}},
            {"name": "bundle", "intoto": {"type": BUNDLE_ATTESTATION}},
        ],
        "validations": [
            {"expression": f"{has_digest(BUNDLE_DIGEST)} && {has_digest(WEIGHT_DIGEST)}", "message": _UNNAMED},
            *({"expression": f"images.bundle.exists(i, {check})", "message": message} for check, message in checks),
        ],
    }
    return kube_object("policies.kyverno.io/v1", "ImageValidatingPolicy", f"catalog-bundle-{product}") | {"spec": spec}


def _match_spec(namespaces: KubeObject) -> KubeObject:
    pods = {
        "apiGroups": [""],
        "apiVersions": ["v1"],
        "operations": ["CREATE", "UPDATE"],
        "resources": ["pods", "pods/ephemeralcontainers"],
    }
    return {
        "validationActions": ["Deny"],
        "failurePolicy": "Fail",
        "webhookConfiguration": {"timeoutSeconds": 30},
        "autogen": {"podControllers": {"controllers": []}},
        "matchConstraints": {
            "namespaceSelector": namespaces,
            "objectSelector": _INFERENCE_PODS,
            "resourceRules": [pods],
        },
        # A refused pod must still be able to lose its finalizers.
        "matchConditions": [{"name": "not-terminating", "expression": "!has(object.metadata.deletionTimestamp)"}],
    }


def _cosign(export: KyvernoExport, publisher: _Credential) -> KubeObject:
    tuf = export.tuf
    source = {"tuf": {"mirror": tuf.mirror, "root": {"data": base64.b64encode(tuf.root).decode()}}} if tuf else {}
    if isinstance(publisher, PublicKey):
        pem = public_pem(publisher)
        # Without keys of a log here, Kyverno would look for them, although it uses none.
        unused = {"url": _NO_LOG, "rekorPubKey": pem, "ctLogPubKey": pem}
        return {
            "key": {"data": pem},
            "ctlog": {"insecureIgnoreTlog": True, "insecureIgnoreSCT": True, **unused},
        } | source
    if export.has_private_sigstore and not tuf:
        raise UsageError(
            "the policy trusts a private Sigstore instance, and Kyverno would trust the public one in its place",
            hint="Name the instance's TUF repository with --tuf-mirror and --tuf-root.",
        )
    log = export.policy.trusted_root["tlogs"][-1].get("baseUrl", _NO_LOG)
    return {"keyless": {"identities": [_identity(export, publisher)]}, "ctlog": {"url": log}} | source


def _identity(export: KyvernoExport, publisher: Identity | IdentityPattern) -> dict[str, str]:
    """Returns an identity as regular expressions, so that Kyverno reads no character as a wildcard or variable."""
    subject = re.escape(publisher.name) if isinstance(publisher, Identity) else publisher.pattern.pattern
    if isinstance(publisher, IdentityPattern) and (_NOT_IN_GO.search(subject) or "{{" in subject or "$(" in subject):
        raise InvalidInput(
            f"Kyverno cannot read the identityPattern {shown(subject)} as catalogctl does",
            path=export.policy.origin,
            hint="Write it in RE2's syntax, without {{ or $(.",
        )
    # Go looks for a match anywhere, and `^a|b$` is anchored at one end only.
    return {"issuerRegExp": f"^{re.escape(publisher.issuer)}$", "subjectRegExp": f"^(?:{subject})$"}


def _cluster_policy(name: str, rules: list[KubeObject]) -> KubeObject:
    webhook = {"failurePolicy": "Fail", "timeoutSeconds": 30}
    spec = {"background": False, "webhookConfiguration": webhook, "rules": rules}
    manifest = kube_object("kyverno.io/v1", "ClusterPolicy", name) | {"spec": spec}
    manifest["metadata"]["annotations"] = {"pod-policies.kyverno.io/autogen-controllers": "none"}
    return manifest


def _rules(export: KyvernoExport, product: str) -> list[KubeObject]:
    repository, namespaces = export.repository(product), _namespaces_of(product)
    form, entries = _attestor_entries(export, product)
    attestors = [{"count": 1, "entries": entries}]

    def annotation(key: str, pod: str = "object") -> str:
        return f'request.{pod}.metadata.annotations."{key}"'

    def images(pod: str = "object") -> str:
        return f"request.{pod}.spec.[{', '.join(CONTAINER_LISTS)}][].image"

    sidecars = _jmespath_list(export.sidecars)
    checks = [
        (f"product == '{product}'", _OTHER_PRODUCT),
        (f"{annotation(WEIGHT_DIGEST)} == (weightDigest || '')", _differs(WEIGHT_DIGEST)),
        ("contains(request.object.spec.containers[].image, servingImage || '')", _OTHER_IMAGE),
        # A filter cannot see `servingImage`, so the first and last of the sorted images stand for all.
        *(
            (f"(sort({images()} | [?!contains({sidecars}, @)])[{end}] || servingImage) == servingImage", _OTHER_IMAGE)
            for end in (0, -1)
        ),
        *((f"contains([`null`, {name}], {annotation(key)})", _differs(key)) for key, name in _OPTIONAL_DIGESTS.items()),
    ]
    if export.policy.revoked:
        bound = "[bundleDigest, weightDigest, fallbackModel, split(servingImage || '', '@')[-1], members[].digest][]"
        checks.append((f"length({bound} | [?contains({_jmespath_list(export.policy.revoked)}, @)]) == `0`", _REVOKED))
    verify = {
        "type": form,
        "imageReferences": ["*"],
        "failureAction": "Enforce",
        "mutateDigest": False,
        # The cache goes by the bundle alone, and would pass a second pod without comparing it.
        "useCache": False,
        **({} if export.registry.secure else {"imageRegistryCredentials": {"allowInsecureRegistry": True}}),
    }
    conditions = [{"all": [_condition(check) | {"message": message} for check, message in checks]}]
    attestation = {"type": BUNDLE_ATTESTATION, "attestors": attestors, "conditions": conditions}
    extractor = {
        "name": "bundle",
        "path": "/metadata/annotations",
        "value": BUNDLE_DIGEST,
        "jmesPath": f"join('', ['{repository}@', @])",
    }
    named = [f"regex_match('^{_DIGEST}$', {annotation(key)} || '')" for key in (BUNDLE_DIGEST, WEIGHT_DIGEST)]

    def compared(pod: str) -> str:
        digests = (annotation(key, pod) for key in (BUNDLE_DIGEST, WEIGHT_DIGEST, *_OPTIONAL_DIGESTS))
        return f'[request.{pod}.metadata.labels."{ROLE_LABEL}", {", ".join(digests)}, {images(pod)}]'

    # Kyverno may skip a bundle that it has verified for this pod before.
    unchanged = f"request.operation != 'UPDATE' || {compared('object')} == {compared('oldObject')}"
    return [
        _validate_rule("names-its-bundle", namespaces, _deny_unless(" && ".join(named)), _UNNAMED),
        _validate_rule(
            "keeps-its-digests",
            namespaces,
            _deny_unless(unchanged),
            "the digests and images of an inference pod cannot change: replace the pod",
            ("Pod", "Pod/ephemeralcontainers"),
        ),
        {
            "name": "signed-and-attested",
            "match": _match(namespaces, ("Pod",)),
            "preconditions": {
                "all": [_condition(" && ".join([*named, "!(request.object.metadata.deletionTimestamp)"]))]
            },
            "imageExtractors": {"Pod": [extractor]},
            "verifyImages": [verify | {"attestors": attestors, "attestations": [attestation]}],
        },
    ]


def _attestor_entries(export: KyvernoExport, product: str) -> tuple[str, list[KubeObject]]:
    """Returns the form of signature that a ClusterPolicy reads, and the entries for who may have made it."""
    publishers = export.publishers(product)
    keys = [public_pem(publisher) for publisher in publishers if isinstance(publisher, PublicKey)]
    identities = [_identity(export, publisher) for publisher in publishers if not isinstance(publisher, PublicKey)]
    if keys and identities:
        raise UsageError(
            f"{product} has publishers with keys and keyless ones, and a ClusterPolicy reads one form of signature",
            hint="Use --kind ImageValidatingPolicy.",
        )
    if keys:
        no_log = {"rekor": {"ignoreTlog": True, "url": _NO_LOG}, "ctlog": {"ignoreSCT": True}}
        return "Cosign", [{"keys": {"publicKeys": key, **no_log}} for key in keys]
    if export.has_private_sigstore:
        export.warn("A ClusterPolicy trusts the Sigstore instance of Kyverno's own TUF settings. Point them at yours.")
    log = export.policy.trusted_root["tlogs"][-1].get("baseUrl", _NO_LOG)
    return "SigstoreBundle", [{"keyless": {**identity, "rekor": {"url": log}}} for identity in identities]


def _validate_rule(
    name: str, namespaces: KubeObject, deny: KubeObject, message: str, kinds: Sequence[str] = ("Pod",)
) -> KubeObject:
    validate = {"failureAction": "Enforce", "message": message, "deny": deny}
    return {"name": name, "match": _match(namespaces, kinds), "validate": validate}


def _match(namespaces: KubeObject, kinds: Sequence[str]) -> KubeObject:
    resources = {"kinds": list(kinds), "operations": ["CREATE", "UPDATE"], "selector": _INFERENCE_PODS}
    return {"any": [{"resources": resources | {"namespaceSelector": namespaces}}]}


def _condition(expression: str) -> KubeObject:
    """Returns a condition that JMESPath evaluates. Kyverno's own operators read `*` and `?` as wildcards."""
    return {"key": f"{{{{ {expression} }}}}", "operator": "Equals", "value": True}


def _deny_unless(expression: str) -> KubeObject:
    return {"conditions": {"any": [_condition(f"!({expression})")]}}


def _namespaces_of(product: str) -> KubeObject:
    return {"matchLabels": {PRODUCT_LABEL: product}}


def _other_namespaces(export: KyvernoExport) -> KubeObject:
    return {"matchExpressions": [{"key": PRODUCT_LABEL, "operator": "NotIn", "values": list(export.products)}]}


def _differs(annotation: str) -> str:
    return f"the annotation {annotation} is not the bundle's"


def _cel(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _jmespath_list(names: Sequence[str] | frozenset[str]) -> str:
    """Returns a JMESPath literal. The names must be digests or checked images, which contain no backtick."""
    return f"`{json.dumps(sorted(set(names)))}`"
