"""Reads and extends the `index.json` of an OCI image layout."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import msgspec
from oras.defaults import oci_ref_name_annotation

from catalogctl.model.manifest import INDEX_TYPE
from catalogctl.model.value import Value, replace

EMPTY_INDEX = msgspec.json.encode({"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": []})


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
