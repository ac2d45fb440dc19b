"""Artifacts into a repository, and blobs out of it."""

from functools import partial

from catalogctl.model.digests import digest_of
from catalogctl.model.errors import Tampered
from catalogctl.model.manifest import EMPTY_BLOB, Artifact, Descriptor, checked
from catalogctl.store.content import RESTORE_HINT, blobs_of, storable
from catalogctl.store.store import ReadRepository, Repository

_EMPTY_DIGEST = digest_of(EMPTY_BLOB)


def put_artifact(repo: Repository, artifact: Artifact, tag: str | None = None) -> None:
    """Store the blobs at once, then the manifest. The empty config goes along if the manifest names it."""
    blobs = dict.fromkeys(artifact.blobs)
    if _EMPTY_DIGEST in blobs_of(storable(artifact.manifest, tag)):
        blobs[EMPTY_BLOB] = None
    repo.gather(partial(repo.put_blob, blob) for blob in blobs)
    repo.put_manifest(artifact.manifest, tag)


def read_blob(repo: ReadRepository, descriptor: Descriptor) -> bytes:
    """The checked bytes that a descriptor names. The caller bounds its size."""
    if descriptor.data is not None:
        return checked(descriptor.data, descriptor.digest, descriptor.size)
    data = repo.get_blob(descriptor.digest, descriptor.size)
    if data is None:
        raise Tampered(f"the blob {descriptor.digest} is missing from the store", hint=RESTORE_HINT)
    return data
