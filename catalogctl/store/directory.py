"""Stores artifacts in a directory, as one OCI image layout for each product."""

import os
import stat
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self, TypeVar

import msgspec
from oras.defaults import (
    oci_blobs_dir,
    oci_image_index_file,
    oci_layout_file,
    oci_layout_version_pin,
    oci_ref_name_annotation,
)

from catalogctl.model.digests import digest_of, hex_of, is_digest
from catalogctl.model.errors import RESTORE_HINT, Malformed, Tampered, Unreachable
from catalogctl.model.limits import MAX_MANIFEST_BYTES, MIB
from catalogctl.model.manifest import INDEX_TYPE, Descriptor
from catalogctl.model.names import dns_label, is_dns_label
from catalogctl.model.value import Value, replace
from catalogctl.store import content_checks
from catalogctl.util.files import disk_errors, make_folder, write_atomically

T = TypeVar("T")

EMPTY_INDEX = msgspec.json.encode({"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": []})
MAX_INDEX_BYTES = 512 * MIB
LOCK_SECONDS = 60.0


class _IndexAnnotations(msgspec.Struct, frozen=True, gc=False):
    tag: str | None = msgspec.field(default=None, name=oci_ref_name_annotation)


class _IndexEntry(msgspec.Struct, frozen=True, gc=False, omit_defaults=True, rename="camel"):
    media_type: str
    digest: str
    size: int
    annotations: _IndexAnnotations | None = None


class _IndexFile(msgspec.Struct, rename="camel"):
    schema_version: int
    manifests: list[_IndexEntry] | None  # Go tools write null for an empty list.


class IndexAddition(NamedTuple):
    """A manifest to list in the index, with its tag if it has one."""

    media_type: str
    digest: str
    size: int
    tag: str | None


class LayoutIndex(Value):
    """The `index.json` of an OCI image layout. It is immutable, so threads can share it.

    What other tools wrote in it keeps its bytes.
    """

    data: bytes
    entries: list[_IndexEntry]
    # Where each tag and each digest is in `entries`.
    positions: dict[str, int]
    # The file's other fields and each entry, as JSON. They are split out at the first write.
    _parts: tuple[dict[str, msgspec.Raw], list[bytes]] | None = None

    @classmethod
    def parse(cls, data: bytes) -> Self:
        entries = msgspec.json.decode(data, type=_IndexFile).manifests or []
        positions = {entry.digest: position for position, entry in enumerate(entries)}
        for position, entry in enumerate(entries):
            if entry.annotations and (tag := entry.annotations.tag) and ":" not in tag:
                positions[tag] = position
        return cls(data, entries, positions)

    def digest_at(self, reference: str) -> str | None:
        position = self.positions.get(reference)
        return None if position is None else self.entries[position].digest

    def adding(self, additions: Iterable[IndexAddition]) -> Self:
        """Returns a new index with these manifests. A manifest that loses its tag stays listed without one."""
        fields, encoded = self._parts or self._split()
        entries, positions, encoded = self.entries.copy(), self.positions.copy(), encoded.copy()

        def place(entry: _IndexEntry, position: int) -> None:
            entries[position : position + 1] = [entry]
            encoded[position : position + 1] = [msgspec.json.encode(entry)]
            positions[entry.digest] = position

        for media_type, digest, size, tag in additions:
            position = positions.get(tag or digest, len(entries))
            displaced = entries[position] if position < len(entries) else None
            if displaced and displaced.digest == digest:
                continue
            place(_IndexEntry(media_type, digest, size, _IndexAnnotations(tag) if tag else None), position)
            positions[tag or digest] = position
            if displaced:
                others = (at for at, entry in enumerate(entries) if entry.digest == displaced.digest)
                if (other := next(others, None)) is None:
                    place(replace(displaced, annotations=None), len(entries))
                else:
                    positions[displaced.digest] = other
        head = msgspec.json.encode(fields)[:-1]
        data = b"".join((head, b',"manifests":[\n', b",\n".join(encoded), b"\n]}\n"))
        return type(self)(data, entries, positions, (fields, encoded))

    def _split(self) -> tuple[dict[str, msgspec.Raw], list[bytes]]:
        fields = msgspec.json.decode(self.data, type=dict[str, msgspec.Raw])
        encoded = msgspec.json.decode(fields.pop("manifests"), type=list[msgspec.Raw] | None) or []
        return {name: value.copy() for name, value in fields.items()}, [bytes(entry) for entry in encoded]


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
                folders = [folder for folder in self._root.iterdir() if is_dns_label(folder.name)]
            except FileNotFoundError:
                return []
            return sorted(folder.name for folder in folders if (folder / oci_layout_file).exists())

    def expect_writes(self) -> None:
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
        self._thread = threading.local()

    @property
    def _batch(self) -> dict[str, IndexAddition] | None:
        """Returns this thread's open batch. Other threads' writes are not part of it, and must show at once."""
        return getattr(self._thread, "batch", None)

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

    def tags(self) -> list[str]:
        with disk_errors(self._root):
            return sorted(filter(content_checks.is_tag, {*self._index().positions, *(self._batch or ())}))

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
            if self._batch is not None:
                self._batch[tag or digest] = addition
                self._batch.setdefault(digest, addition._replace(tag=None))
            elif self._index().digest_at(tag or digest) != digest:
                self._add([addition])

    def expect_blobs(self, count: int) -> None:
        """Does nothing, because a file needs no upload session."""

    @contextmanager
    def batch(self) -> Iterator[None]:
        """Rewrites the index once for all manifests in the block, where once for each would take quadratic time."""
        batch: dict[str, IndexAddition] = {}
        self._thread.batch = batch
        try:
            yield
        finally:
            self._thread.batch = None
        if batch:
            with disk_errors(self._root):
                self._add(batch.values())

    def _add(self, additions: Iterable[IndexAddition]) -> None:
        with self._locked():
            index = self._index().adding(additions)
            write_atomically(self._index_path, index.data)
            self._cached = _CachedIndex(index)

    def _path(self, digest: str) -> Path:
        return self._blobs / hex_of(digest)

    def _resolve(self, reference: str) -> str | None:
        if self._batch and reference in self._batch:
            return self._batch[reference].digest
        digest = self._index().digest_at(content_checks.valid_reference(reference))
        if digest is not None and not is_digest(digest):
            raise self._damaged(f"the tag {reference} names no SHA-256 digest")
        return digest

    def _index(self) -> LayoutIndex:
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
                hint="Wait for that process or end it, then run the command again.",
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
