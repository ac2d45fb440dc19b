"""Copies one artifact between repositories, with the blobs and manifests that it names."""

from functools import partial

from catalogctl.fetch.product import ProductReader
from catalogctl.model.digests import digest_of
from catalogctl.model.errors import Malformed
from catalogctl.model.limits import MAX_BUNDLE_BYTES, MIB
from catalogctl.model.manifest import Descriptor, parse_manifest
from catalogctl.store.artifacts import read_blob
from catalogctl.store.store import Repository, Store
from catalogctl.util.concurrency import Memo

_MAX_INDEX_DEPTH = 4


class ArtifactCopier:
    """Copies children before their parent, checks every byte, and sends each blob once."""

    def __init__(self, source: ProductReader, target: Repository, store: Store, dry_run: bool) -> None:
        self._source = source
        self._target = target
        self._gather = store.gather
        self._dry_run = dry_run
        self._blobs: Memo[bool] = Memo()

    def copy_children(self, manifest: bytes, depth: int = 0) -> None:
        parsed = parse_manifest(manifest)
        blobs = [blob for blob in (parsed.config, *parsed.layers) if blob]
        if depth > _MAX_INDEX_DEPTH or not all(0 <= blob.size <= MAX_BUNDLE_BYTES for blob in blobs):
            raise Malformed(
                f"{digest_of(manifest)} is past the limit of {MAX_BUNDLE_BYTES // MIB} MiB a blob, "
                f"or of indexes {_MAX_INDEX_DEPTH} deep"
            )
        if not self._dry_run:
            self._gather(partial(self._blobs.get, (b.digest, b.size), partial(self._copy_blob, b)) for b in blobs)
            self._gather(partial(self._copy_manifest, child, depth + 1) for child in parsed.manifests or ())

    def copy(self, manifest: bytes, tag: str | None, depth: int = 0) -> None:
        self.copy_children(manifest, depth)
        if not self._dry_run:
            self._target.put_manifest(manifest, tag)

    def _copy_manifest(self, child: Descriptor, depth: int) -> None:
        if not self._target.has_manifest(child.digest):
            self.copy(self._source.manifest(child.digest, "the manifest"), None, depth)

    def _copy_blob(self, blob: Descriptor) -> bool:
        self._target.put_blob(read_blob(self._source.repository, blob))
        return True
