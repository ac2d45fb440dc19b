"""Writes whole artifacts to a repository, and reads their blobs."""

from functools import partial

from catalogctl.model.digests import digest_of
from catalogctl.model.errors import RESTORE_HINT, Tampered
from catalogctl.model.manifest import EMPTY_BLOB, Artifact, Descriptor, checked
from catalogctl.store.content_checks import blobs_of, check_manifest_to_store
from catalogctl.store.lag import LagWatch
from catalogctl.store.store import ReadRepository, Repository

_EMPTY_DIGEST = digest_of(EMPTY_BLOB)


def put_artifact(repo: Repository, artifact: Artifact, tag: str | None = None, lag: LagWatch | None = None) -> None:
    """Stores the blobs in parallel, then the manifest. It adds the empty config if the manifest names it.

    With `lag`, it waits for a registry that does not know the new blobs yet.
    """
    blobs = dict.fromkeys(artifact.blobs)
    if _EMPTY_DIGEST in blobs_of(check_manifest_to_store(artifact.manifest, tag)):
        blobs[EMPTY_BLOB] = None
    repo.gather(partial(repo.put_blob, blob) for blob in blobs)
    put_manifest = partial(repo.put_manifest, artifact.manifest, tag)
    if lag:
        lag.write(put_manifest)
    else:
        put_manifest()


def read_blob(repo: ReadRepository, descriptor: Descriptor) -> bytes:
    """Returns the checked bytes that a descriptor names. The caller must bound its size."""
    if descriptor.data is not None:
        return checked(descriptor.data, descriptor.digest, descriptor.size)
    data = repo.get_blob(descriptor.digest, descriptor.size)
    if data is None:
        raise Tampered(f"the blob {descriptor.digest} is missing from the store", hint=RESTORE_HINT)
    return data
