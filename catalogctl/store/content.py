"""The rules about references and content that every back end shares."""

import re

from catalogctl.model.digests import is_digest
from catalogctl.model.errors import InvalidInput, Malformed, Tampered, Unreachable, UsageError
from catalogctl.model.limits import MAX_MANIFEST_BYTES, MIB
from catalogctl.model.manifest import INDEX_TYPE, MANIFEST_TYPE, Manifest, checked, parse_manifest

RESTORE_HINT = "Someone or something changed the store. Restore it from a copy."

_TAG = re.compile(r"[A-Za-z0-9_][A-Za-z0-9._-]{0,127}")


class MissingContent(Unreachable):
    """The store refused a manifest because it lacks something that the manifest names."""

    def __init__(self, detail: str, *, place: str) -> None:
        super().__init__(
            f"the store lacks content that a manifest names: {detail}",
            place=place,
            hint="Run the command again, when no garbage collection is running.",
        )


class ReadsLag(Unreachable):
    def __init__(self, what: str, *, place: str | None = None) -> None:
        super().__init__(
            f"the registry's reads lag: it does not show {what}, which it has just accepted",
            place=place,
            hint="Set `settle` in catalog.yaml, or CATALOG_SETTLE, to more seconds than it lags, and run this again.",
        )


def is_tag(text: str) -> bool:
    return _TAG.fullmatch(text) is not None


def valid_tag(text: str) -> str:
    if not is_tag(text):
        raise UsageError(f"{text[:200]!r} is not a valid tag", hint="Use up to 128 letters, digits, '.', '_' and '-'.")
    return text


def valid_digest(text: str) -> str:
    if not is_digest(text):
        raise UsageError(f"{text[:200]!r} is not a digest", hint="Write 'sha256:' and 64 lower-case hex digits.")
    return text


def valid_reference(text: str) -> str:
    """References become paths and URLs, so nothing but a tag or a digest may pass."""
    return valid_digest(text) if ":" in text else valid_tag(text)


def checked_manifest(data: bytes, reference: str, digest: str | None) -> bytes:
    """`data`, read up to one byte past the limit, if it is within the limit and has the digest."""
    if len(data) > MAX_MANIFEST_BYTES:
        raise Malformed(f"the manifest {reference} passes the limit of {MAX_MANIFEST_BYTES // MIB} MiB")
    return checked(data, digest) if digest else data


def checked_blob(data: bytes, digest: str, size: int) -> bytes:
    """`data`, read up to one byte past `size`, if it is the blob."""
    if len(data) > size:
        raise Tampered(f"{digest} should have {size} bytes, but the store has more", hint=RESTORE_HINT)
    return checked(data, digest, size)


def storable(data: bytes, tag: str | None) -> Manifest:
    """The manifest that is about to be stored, unless no reader could get it back."""
    if tag is not None:
        valid_tag(tag)
    if len(data) > MAX_MANIFEST_BYTES:
        raise InvalidInput(f"a manifest of {len(data):,} bytes passes the limit of {MAX_MANIFEST_BYTES // MIB} MiB")
    return parse_manifest(data)


def media_type_of(manifest: Manifest) -> str:
    return manifest.media_type or (MANIFEST_TYPE if manifest.manifests is None else INDEX_TYPE)


def blobs_of(manifest: Manifest) -> list[str]:
    return [blob.digest for blob in (manifest.config, *manifest.layers) if blob]
