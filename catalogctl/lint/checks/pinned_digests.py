"""Checks that images and weights are named by digest, since a tag can move under a signed bundle."""

from collections.abc import Iterator

from catalogctl.lint.finding import Finding
from catalogctl.model.digests import is_digest
from catalogctl.model.parse_yaml_json import shown
from catalogctl.model.schema_validation import key_name
from catalogctl.source.source_file import SourceFile

_PLACES: dict[str, list[tuple[str, ...]]] = {
    "bundle": [("spec", "servingImage"), ("spec", "weightUri")],
    "model": [("servingImage",)],
    "serving": [("spec", "router", "fallbackModel")],
}


def check_pinned(source: SourceFile) -> Iterator[Finding]:
    for at in _PLACES[source.kind]:
        reference = source.document.get(*at)
        # The fallback model may be a weight digest alone; an image needs its repository.
        if isinstance(reference, str) and not _digest_in(reference, bare=source.kind == "serving"):
            error = source.error(
                at,
                f"{key_name(at)} is {shown(reference)}, not a repository with a digest, so what it names can change",
                "Write REPOSITORY@sha256:DIGEST; `crane digest` or `oras resolve` prints the digest.",
            )
            yield Finding.of("mutable-reference", error)


def check_weight_uri(bundle: SourceFile) -> Iterator[Finding]:
    uri, model = bundle.document.get("spec", "weightUri"), bundle.targets.get(("spec", "model"))
    weights = bundle.document.get("spec", "weightDigest") or (model and model.document.get("weightDigest"))
    if isinstance(uri, str) and weights and _digest_in(uri) not in (None, weights):
        error = bundle.error(
            ("spec", "weightUri"), "the digest in spec.weightUri is not the weightDigest", "Make the two the same."
        )
        yield Finding.of("pin-mismatch", error)


def _digest_in(reference: str, bare: bool = False) -> str | None:
    """Returns the digest of REPOSITORY@DIGEST, or None. With `bare`, a digest alone counts too."""
    repository, _, digest = reference.rpartition("@")
    return digest if (repository or bare) and is_digest(digest) else None
