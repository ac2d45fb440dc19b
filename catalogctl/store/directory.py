"""Stores artifacts in a directory, as one OCI image layout for each product."""

import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from types import MappingProxyType
from typing import BinaryIO, TypeVar

import msgspec
from oras.defaults import (
    oci_blobs_dir,
    oci_image_index_file,
    oci_layout_file,
    oci_layout_version_pin,
)

from catalogctl.model.digests import digest_of, hex_of, is_digest
from catalogctl.model.errors import RESTORE_HINT, Malformed, Tampered, Unreachable
from catalogctl.model.limits import MAX_BUNDLE_BYTES, MAX_MANIFEST_BYTES, MIB
from catalogctl.model.manifest import Descriptor
from catalogctl.model.names import dns_label, is_product
from catalogctl.model.value import Value
from catalogctl.store import content_checks
from catalogctl.store.layout_index import EMPTY_INDEX, IndexAddition, LayoutIndex
from catalogctl.util.files import disk_errors, make_folder, write_atomically

T = TypeVar("T")

MAX_INDEX_BYTES = 512 * MIB
LOCK_SECONDS = 60.0


class _IndexBatch:
    """Manifests that are stored, and that the index will list once the batch ends."""

    def __init__(self, index: LayoutIndex | None) -> None:
        self.additions: dict[str, IndexAddition] = {}
        # While the batch holds the lock, nobody else can change the index, so it is read only once.
        self.locked_index = index
        self.is_open = True


# `concurrency.gather` hands this on to its threads, so that they join their caller's batch. Other threads do not.
_batches: ContextVar[Mapping[object, _IndexBatch]] = ContextVar("batches", default=MappingProxyType({}))


class _CachedIndex(Value):
    index: LayoutIndex
    stat_key: tuple[int, ...] = ()
    first_seen: float = 0.0
    # Whether an equal `stat_key` proves that the file is unchanged.
    settled: bool = False


class DirectoryStore:
    """A `Store` in a local directory."""

    def __init__(self, root: Path) -> None:
        self.location = str(root)
        self._root = root
        self._repositories: dict[str, DirectoryRepository] = {}

    def repository(self, product: str) -> "DirectoryRepository":
        if product not in self._repositories:  # With setdefault, threads that race get the same object.
            self._repositories.setdefault(product, DirectoryRepository(self._root / dns_label(product, "product")))
        return self._repositories[product]

    def products(self) -> list[str]:
        with disk_errors(self._root):
            try:
                folders = [folder for folder in self._root.iterdir() if is_product(folder.name)]
            except FileNotFoundError:
                return []
            return sorted(folder.name for folder in folders if (folder / oci_layout_file).exists())

    def expect_writes(self) -> None:
        pass

    def expect_products(self, products: Sequence[str]) -> None:
        pass

    def expect(self, product: str, tag: str) -> None:
        """Does nothing, because reading a file early saves no time."""

    def gather(self, calls: Iterable[Callable[[], T]]) -> list[T]:
        return [call() for call in calls]

    def close(self) -> None:
        """Does nothing, because no file stays open between calls."""


class DirectoryRepository:
    """One product's OCI image layout.

    Readers need no lock: content is written before the index names it, and every file is replaced whole.
    """

    has_referrers_api = False

    def __init__(self, root: Path) -> None:
        self._root = root
        self._index_path = root / oci_image_index_file
        self._blobs: Path = root / oci_blobs_dir / "sha256"
        self._cached = _CachedIndex(LayoutIndex.parse(EMPTY_INDEX))

    @property
    def _batch(self) -> _IndexBatch | None:
        batch = _batches.get().get(self)
        return batch if batch and batch.is_open else None

    def get_manifest(self, reference: str) -> bytes | None:
        with disk_errors(self._root):
            digest = self._resolve(reference)
            if digest is None:
                return None
            data = _read_file(self._path(digest), MAX_MANIFEST_BYTES)
        if data is None and reference != digest:
            raise Tampered(
                f"the tag {reference} names {digest}, which is missing", place=str(self._root), hint=RESTORE_HINT
            )
        return None if data is None else content_checks.checked_manifest(data, reference, digest)

    def has_manifest(self, reference: str) -> bool:
        with disk_errors(self._root):
            digest = self._resolve(reference)
            return digest is not None and (reference != digest or self._path(digest).exists())

    def get_blob(self, digest: str, size: int) -> bytes | None:
        with disk_errors(self._root):
            data = _read_file(self._path(content_checks.valid_digest(digest)), max(size, 0))
        return None if data is None else content_checks.checked_blob(data, digest, size)

    def tags(self, prefix: str = "") -> list[str]:
        pending = self._batch.additions if self._batch else {}
        with disk_errors(self._root):
            return sorted(filter(content_checks.is_tag, {*self._index().positions, *pending}))

    def referrers(self, digest: str) -> list[Descriptor] | None:
        return None

    def gather(self, calls: Iterable[Callable[[], T]]) -> list[T]:
        return [call() for call in calls]

    def put_blob(self, data: bytes) -> None:
        with disk_errors(self._root):
            self._create_layout()
            path = self._path(digest_of(data))
            try:
                intact = _read_file(path, len(data)) == data
            except Tampered:
                intact = False
            if not intact:
                write_atomically(path, data)

    def put_manifest(self, data: bytes, tag: str | None = None) -> None:
        manifest = content_checks.check_manifest_to_store(data, tag)
        digest = digest_of(data)
        with disk_errors(self._root):
            missing = [blob for blob in content_checks.blobs_of(manifest) if not self._path(blob).exists()]
            missing += [child.digest for child in manifest.manifests or () if not self.has_manifest(child.digest)]
            if missing:
                raise content_checks.MissingContent(missing[0], place=str(self._root))
            self.put_blob(data)
            addition = IndexAddition(content_checks.media_type_of(manifest), digest, len(data), tag)
            if batch := self._batch:
                batch.additions[tag or digest] = addition
                batch.additions.setdefault(digest, addition._replace(tag=None))
            elif self._index().digest_at(tag or digest) != digest:
                with self._locked():
                    self._write_index(self._index().adding([addition]))

    def copy_to(self, folder: Path) -> None:
        """Copies the layout to a new folder that nobody reads yet, without the wait for the disk after each file.

        The index is read first, so the copy has all that it names. A file that does not match its name is left out.
        """
        blobs = folder / oci_blobs_dir / "sha256"
        with disk_errors(self._root):
            index = self._index().data
            names = [path.name for path in self._blobs.iterdir() if is_digest(f"sha256:{path.name}")]
        with disk_errors(folder):
            blobs.mkdir(parents=True)
            for name in names:
                with suppress(Tampered):
                    data = _read_file(self._blobs / name, MAX_BUNDLE_BYTES)
                    if data is not None and hex_of(digest_of(data)) == name:
                        (blobs / name).write_bytes(data)
            (folder / oci_image_index_file).write_bytes(index)
        DirectoryRepository(folder)._create_layout()

    def expect_blobs(self, count: int) -> None:
        """Does nothing, because a file needs no upload session."""

    @contextmanager
    def batch(self, *, exclusive: bool = False) -> Iterator[None]:
        """Rewrites the index once for all manifests in the block, where once for each would take quadratic time."""
        with ExitStack() as lock:
            with disk_errors(self._root):
                if exclusive:
                    self._create_layout()
                    lock.enter_context(self._locked())
                batch = _IndexBatch(self._index() if exclusive else None)
            token = _batches.set({**_batches.get(), self: batch})
            try:
                yield
            finally:
                batch.is_open = False
                _batches.reset(token)
            if batch.additions:
                with disk_errors(self._root):
                    if not exclusive:
                        lock.enter_context(self._locked())
                    self._write_index((batch.locked_index or self._index()).adding(batch.additions.values()))

    def _write_index(self, index: LayoutIndex) -> None:
        write_atomically(self._index_path, index.data)
        self._cached = _CachedIndex(index)

    def _path(self, digest: str) -> Path:
        return self._blobs / hex_of(digest)

    def _resolve(self, reference: str) -> str | None:
        if (batch := self._batch) and reference in batch.additions:
            return batch.additions[reference].digest
        digest = self._index().digest_at(content_checks.valid_reference(reference))
        if digest is not None and not is_digest(digest):
            raise self._damaged(f"the tag {reference} names no SHA-256 digest")
        return digest

    def _index(self) -> LayoutIndex:
        if (batch := self._batch) and batch.locked_index:
            return batch.locked_index
        file = _open_regular_file(self._index_path)
        if file is None:
            if not self._blobs.exists():
                return LayoutIndex.parse(EMPTY_INDEX)
            # A writer makes the index before the blobs' folder, so it has just appeared or it was lost.
            file = _open_regular_file(self._index_path)
            if file is None:
                raise self._damaged("the file is missing")
        with file:
            return self._load(file)

    def _load(self, file: BinaryIO) -> LayoutIndex:
        """Returns the index in `file`, from the cache if the file has not changed.

        Inodes are reused and file times move in ticks, so two versions that are written in one tick can have the same
        stat key. The cache trusts a key only after the file was read a whole tick after that key was first seen.
        """
        cached, started = self._cached, time.monotonic()
        status = os.fstat(file.fileno())
        key = (status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
        if key == cached.stat_key and cached.settled:
            return cached.index
        if status.st_size > MAX_INDEX_BYTES:
            raise self._damaged(f"it passes the limit of {MAX_INDEX_BYTES // MIB} MiB")
        first_seen = cached.first_seen if key == cached.stat_key else time.monotonic()
        data = file.read(status.st_size)
        try:
            index = cached.index if data == cached.index.data else LayoutIndex.parse(data)
        except (msgspec.MsgspecError, UnicodeDecodeError, RecursionError) as error:
            raise self._damaged(str(error)) from None
        # A file system that keeps only whole seconds can have a tick of two.
        tick = 0.05 if status.st_ctime_ns % 10**9 else 2.05
        self._cached = _CachedIndex(index, key, first_seen, settled=started - first_seen > tick)
        return index

    def _damaged(self, cause: str) -> Malformed:
        return Malformed(f"the index is damaged: {cause}", place=str(self._index_path), hint=RESTORE_HINT)

    def _create_layout(self) -> None:
        marker = self._root / oci_layout_file
        if marker.exists() and self._index_path.exists():
            return
        make_folder(self._root)
        with self._locked():
            index = self._index()
            if not self._index_path.exists():
                write_atomically(self._index_path, index.data)
            write_atomically(marker, msgspec.json.encode({"imageLayoutVersion": oci_layout_version_pin}))

    @contextmanager
    def _locked(self) -> Iterator[None]:
        """Holds the operating system's file lock, which keeps out other threads too and ends with its process."""
        from filelock import FileLock, Timeout

        try:
            with FileLock(self._root / ".lock").acquire(timeout=LOCK_SECONDS, poll_interval=0.005):
                yield
        except Timeout:
            raise Unreachable(
                f"another writer has held the lock for {LOCK_SECONDS:g} s",
                place=str(self._root),
                hint="Wait for that process or end it, then try again.",
            ) from None


def _open_regular_file(path: Path) -> BinaryIO | None:
    try:
        # Without O_NONBLOCK, a named pipe in a file's place would hang the reader.
        descriptor = os.open(path, os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0))
    except FileNotFoundError:
        return None
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise Tampered("this is not a regular file", place=str(path), hint=RESTORE_HINT)
    return os.fdopen(descriptor, "rb")


def _read_file(path: Path, limit: int) -> bytes | None:
    """Returns at most `limit` + 1 bytes of a file, or None if it does not exist."""
    file = _open_regular_file(path)
    if file is None:
        return None
    with file:
        return file.read(min(limit, os.fstat(file.fileno()).st_size) + 1)
