"""Whether a pod may run: a pure function of its claims, its namespace and the verified label."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from enum import StrEnum

from catalogctl.cluster.admission.images import OTHER_IMAGES, Image
from catalogctl.cluster.admission.review import BINDING, AdmissionRequest, Claims, claims_of
from catalogctl.cluster.desired import DesiredCell, engines_of
from catalogctl.cluster.placement import (
    BUNDLE_DIGEST,
    PRODUCT_LABEL,
    PROMPT_DIGEST,
    ROLE_LABEL,
    SERVING_CONFIG_DIGEST,
    TOOLSET_DIGEST,
    WEIGHT_DIGEST,
    Placement,
)
from catalogctl.model.bundle import Bundle
from catalogctl.model.errors import CatalogError
from catalogctl.model.value import Value

_MAX_SHOWN_LENGTH = 400


class Reason(StrEnum):
    UNREADABLE = "unreadable"
    UNCONFIGURED = "unconfigured"
    UNVERIFIED = "unverified"
    BINDING = "binding"
    UNPINNED = "unpinned"
    IMAGE = "image"
    UNANNOTATED = "unannotated"
    DIGEST = "digest"
    MIXED = "mixed"


class Denial(Value):
    reason: Reason
    message: str


class Namespace(Value):
    """All that is known of the request's namespace."""

    placement: Placement | None = None
    wanted: DesiredCell | None = None
    other_images: Sequence[Image] = ()
    # Why the label's last refresh failed.
    error: CatalogError | None = None
    # The API server saw a product label on it, which this replica may not have seen yet.
    labelled: bool = False
    # The policy's revoked digests.
    revoked: Collection[str] = ()


class _Way(Value):
    """One way to run a bundle: an engine with its weights, or no engine for a hosted model."""

    image: Image | None
    digests: Mapping[str, Collection[str | None]]

    def runs(self, image: Image) -> bool:
        return self.image is not None and bool(self.image.digest) and self.image.covers(image)

    def has(self, digests: Mapping[str, str]) -> bool:
        return all(digest in self.digests[key] for key, digest in digests.items())


def decide(request: AdmissionRequest, namespace: Namespace) -> Denial | None:
    kind = request.kind.kind
    try:
        claims = claims_of(kind, request.object)
        # Else a pod of a retired bundle could not report its status or lose a finalizer.
        if request.operation == "UPDATE" and claims == claims_of(kind, request.old_object):
            return None
    except ValueError as error:
        return Denial(Reason.UNREADABLE, f"the {shown(kind)} cannot be read: {shown(str(error))}")
    if kind == BINDING:
        return _judge_binding(claims)
    if namespace.placement:
        return _judge(claims, namespace)
    if namespace.labelled:
        return Denial(Reason.UNCONFIGURED, "the controller has not read this namespace's labels yet. Try again.")
    if claims.is_inference:
        return Denial(
            Reason.UNCONFIGURED,
            f"no product is served in this namespace, so nothing vouches for {_listed(claims)}. "
            f"Give the namespace the label {PRODUCT_LABEL}.",
        )
    return None


def shown(text: str) -> str:
    """Text from a request, fit for one line of a log or a terminal."""
    short = text if len(text) <= _MAX_SHOWN_LENGTH else f"{text[:_MAX_SHOWN_LENGTH]}..."
    return short if short and short.isprintable() else repr(short)


def _judge_binding(claims: Claims) -> Denial | None:
    """A binding's annotations and labels overwrite those of its pod, which the request does not show."""
    if not claims.digests and claims.role is None:
        return None
    named = _listed(claims) if claims.digests else ROLE_LABEL
    return Denial(Reason.BINDING, f"a binding may not set {named} on its pod. Set it in the pod itself.")


def _judge(claims: Claims, namespace: Namespace) -> Denial | None:
    for text in (*claims.images.values(), *claims.volumes.values()):
        if Image.parse(text).digest in namespace.revoked:
            return Denial(Reason.IMAGE, f"{shown(text)} is revoked in the trust policy. Use another image.")
    allowed = namespace.wanted.allowed.values() if namespace.wanted else ()
    ways = [way for gated in allowed for way in _ways(gated.bundle)]
    engines = _not_exempt(claims.images, namespace, ways)
    volumes = _not_exempt(claims.volumes, namespace, ways)
    if not (engines or volumes or claims.is_inference or claims.digests):
        return None
    if not ways:
        return _unverified(claims, namespace)
    among = f"current, canary or previous bundle of {namespace.placement}"
    if denial := _judge_images(claims, engines, ways, among):
        return denial
    weights = claims.digests.get(WEIGHT_DIGEST)
    if engines and weights is None:
        return Denial(
            Reason.UNANNOTATED,
            f"the pod runs {_listed(claims)} and has no {WEIGHT_DIGEST} annotation. Name the bundle's weights there.",
        )
    for key, digest in claims.digests.items():
        if not any(way.has({key: digest}) for way in ways):
            return Denial(
                Reason.DIGEST,
                f"{key} {shown(digest)} is in no {among}: it is unsigned, not promoted there, or no longer passes "
                "its gates. Promote its bundle first.",
            )
    for name, image in volumes.items():
        if image.digest != weights:
            return Denial(
                Reason.IMAGE,
                f"the volume {shown(name)} mounts {shown(claims.volumes[name])}, which is not the pod's "
                f"{WEIGHT_DIGEST}. If it holds no engine or weights, list it in the namespace's {OTHER_IMAGES}.",
            )
    if engines:
        ways = [way for way in ways if all(map(way.runs, engines.values()))]
    elif claims.is_inference and not (ways := [way for way in ways if way.image is None]):
        return Denial(
            Reason.IMAGE,
            f"the inference pod, with {_listed(claims)}, runs the serving image of no {among}. "
            f"If it is not an engine, take off the label {ROLE_LABEL}.",
        )
    if any(way.has(claims.digests) for way in ways):
        return None
    return Denial(Reason.MIXED, f"no single {among} binds {_listed(claims)}. Take them all from one bundle.")


def _judge_images(claims: Claims, engines: Mapping[str, Image], ways: list[_Way], among: str) -> Denial | None:
    for name, image in engines.items():
        if any(way.runs(image) for way in ways):
            continue
        runs = f"the container {shown(name)} runs {shown(claims.images[name])}"
        otherwise = f"if it is not an engine, list it in the namespace's annotation {OTHER_IMAGES}."
        if not image.digest:
            return Denial(Reason.UNPINNED, f"{runs}, which has no digest. Use the bundle's servingImage; {otherwise}")
        return Denial(Reason.IMAGE, f"{runs}, the serving image of no {among}. Promote its bundle first; {otherwise}")
    return None


def _ways(bundle: Bundle) -> Iterator[_Way]:
    parts: dict[str, Collection[str | None]] = {
        BUNDLE_DIGEST: (bundle.digest,),
        PROMPT_DIGEST: bundle.digests_of("prompt").values(),
        TOOLSET_DIGEST: (bundle.spec.toolset.digest,),
        SERVING_CONFIG_DIGEST: (bundle.spec.serving_config.digest,),
    }
    for image, weights in engines_of(bundle):
        if bool(image) == bool(weights):
            yield _Way(Image.parse(image) if image else None, {**parts, WEIGHT_DIGEST: (weights,)})


def _not_exempt(named: Mapping[str, str], namespace: Namespace, ways: list[_Way]) -> dict[str, Image]:
    """A serving image is never exempt. Its repository is exempt only digest by digest, as it holds other engines."""
    serving = [way.image for way in ways if way.image]

    def is_exempt(image: Image) -> bool:
        if any(image.digest == engine.digest for engine in serving):
            return False
        beside_engines = any(image.repository == engine.repository for engine in serving)
        return any(entry.covers(image) and (entry.digest or not beside_engines) for entry in namespace.other_images)

    return {name: image for name, text in named.items() if not is_exempt(image := Image.parse(text))}


def _unverified(claims: Claims, namespace: Namespace) -> Denial:
    wanted = namespace.wanted
    failure = next(iter({**wanted.failures, **wanted.canary_failures}.values()), None) if wanted else None
    error = failure or namespace.error
    cause = shown(error.message) if error else "nothing is promoted there, or the label has not been read yet"
    return Denial(
        Reason.UNVERIFIED,
        f"{namespace.placement} has no verified bundle to vouch for {_listed(claims)}: {cause}. "
        f"See `catalogctl verify {namespace.placement}`.",
    )


def _listed(claims: Claims) -> str:
    named = [f"{key} {shown(digest)}" for key, digest in claims.digests.items()]
    return ", ".join([*map(shown, list(dict.fromkeys(claims.images.values()))[:8]), *named])
