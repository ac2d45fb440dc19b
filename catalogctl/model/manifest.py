"""Builds and parses OCI manifests and indexes."""

import re
from collections.abc import Mapping, Sequence

import msgspec

from catalogctl.model.canonical_json import canonical
from catalogctl.model.digests import Digest, digest_of
from catalogctl.model.errors import RESTORE_HINT, NewerFormat, Tampered, WrongName
from catalogctl.model.value import Value, cached_property, decode

MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"
INDEX_TYPE = "application/vnd.oci.image.index.v1+json"
EMPTY_TYPE = "application/vnd.oci.empty.v1+json"
EMPTY_BLOB = b"{}"
TITLE = "org.opencontainers.image.title"

_OWN_TYPE = re.compile(r"application/vnd\.catalogctl\.([a-z-]+)\.v(\d+)\+json")


class Descriptor(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """A pointer to a blob or manifest. Unknown fields are ignored here and in `Manifest`, as other tools add them."""

    media_type: str
    digest: Digest
    size: int
    artifact_type: str | None = None
    annotations: dict[str, str] | None = None
    data: bytes | None = None


class Manifest(msgspec.Struct, frozen=True, omit_defaults=True, rename="camel"):
    """An image manifest, or an index if it has `manifests`."""

    schema_version: int
    media_type: str | None = None
    artifact_type: str | None = None
    config: Descriptor | None = None
    layers: tuple[Descriptor, ...] = ()
    manifests: tuple[Descriptor, ...] | None = None
    subject: Descriptor | None = None
    annotations: dict[str, str] | None = None


class Artifact(Value):
    """A manifest's exact bytes, with the blobs that it names."""

    manifest: bytes
    blobs: tuple[bytes, ...] = ()

    @cached_property
    def digest(self) -> str:
        return digest_of(self.manifest)

    @property
    def descriptor(self) -> Descriptor:
        return Descriptor(MANIFEST_TYPE, self.digest, len(self.manifest))


def media_type(kind: str) -> str:
    return f"application/vnd.catalogctl.{kind}.v1+json"


def kind_of(found: str | None) -> str | None:
    """Returns the kind that a catalogctl media type names, or None for any other media type."""
    match = _OWN_TYPE.fullmatch(found or "")
    if match and match[2] != "1":
        raise NewerFormat(
            f"{found} is version {match[2]} of the {match[1]} format, and this catalogctl reads version 1",
            hint="Upgrade catalogctl.",
        )
    return match[1] if match else None


def describe(content: bytes, content_type: str, *, inline: bool = False, title: str | None = None) -> Descriptor:
    """Returns the descriptor of `content`. With `inline`, it holds the content too, which saves readers a request."""
    return Descriptor(
        content_type,
        digest_of(content),
        len(content),
        annotations={TITLE: title} if title else None,
        data=content if inline else None,
    )


def build_manifest(
    artifact_type: str,
    layers: Sequence[Descriptor],
    *,
    subject: Descriptor | None = None,
    annotations: Mapping[str, str] | None = None,
) -> bytes:
    return canonical(
        Manifest(
            schema_version=2,
            media_type=MANIFEST_TYPE,
            artifact_type=artifact_type,
            config=describe(EMPTY_BLOB, EMPTY_TYPE),
            layers=tuple(layers),
            subject=subject,
            annotations=dict(annotations) if annotations else None,
        )
    )


def parse_manifest(data: bytes, expected_kind: str | None = None) -> Manifest:
    manifest = decode(data, Manifest, f"the manifest {digest_of(data)}")
    if expected_kind and kind_of(manifest.artifact_type) != expected_kind:
        raise WrongName(f"{digest_of(data)} is {manifest.artifact_type or 'an image'}, not a {expected_kind}")
    return manifest


def checked(data: bytes, digest: str, size: int | None = None) -> bytes:
    """Returns `data` if it has this digest and size, or raises Tampered. All that is read by digest passes here."""
    if size is not None and len(data) != size:
        raise Tampered(f"{digest} should have {size} bytes, but the store has {len(data)}", hint=RESTORE_HINT)
    if digest_of(data) != digest:
        raise Tampered(f"the bytes stored as {digest} have the digest {digest_of(data)}", hint=RESTORE_HINT)
    return data
