"""The `index.json` of an OCI image layout."""

from collections.abc import Iterable
from typing import NamedTuple, Self

import msgspec
from oras.defaults import oci_ref_name_annotation

from catalogctl.model.manifest import INDEX_TYPE
from catalogctl.model.value import Value

EMPTY_INDEX = msgspec.json.encode({"schemaVersion": 2, "mediaType": INDEX_TYPE, "manifests": []})


class _Annotations(msgspec.Struct, frozen=True, gc=False):
    tag: str | None = msgspec.field(default=None, name=oci_ref_name_annotation)


class _Entry(msgspec.Struct, frozen=True, gc=False, omit_defaults=True, rename="camel"):
    media_type: str
    digest: str
    size: int
    annotations: _Annotations | None = None


class _Document(msgspec.Struct, rename="camel"):
    schema_version: int
    manifests: list[_Entry] | None  # Go tools write null for an empty list.


class Addition(NamedTuple):
    media_type: str
    digest: str
    size: int
    tag: str | None


class LayoutIndex(Value):
    """Never changed once made, so threads share it. What other tools wrote keeps its bytes."""

    data: bytes
    entries: list[_Entry]
    positions: dict[str, int]  # of each tag and each digest in `entries`
    _parts: tuple[dict[str, msgspec.Raw], list[bytes]] | None = None

    @classmethod
    def parse(cls, data: bytes) -> Self:
        entries = msgspec.json.decode(data, type=_Document).manifests or []
        positions = {entry.digest: position for position, entry in enumerate(entries)}
        for position, entry in enumerate(entries):
            if entry.annotations and (tag := entry.annotations.tag) and ":" not in tag:
                positions[tag] = position
        return cls(data, entries, positions)

    def digest_at(self, reference: str) -> str | None:
        position = self.positions.get(reference)
        return None if position is None else self.entries[position].digest

    def adding(self, additions: Iterable[Addition]) -> Self:
        """The index with these manifests. One that loses its tag stays listed."""
        fields, encoded = self._parts or self._split()
        entries, positions, encoded = self.entries.copy(), self.positions.copy(), encoded.copy()

        def place(entry: _Entry, position: int) -> None:
            entries[position : position + 1] = [entry]
            encoded[position : position + 1] = [msgspec.json.encode(entry)]
            positions[entry.digest] = position

        for media_type, digest, size, tag in additions:
            position = positions.get(tag or digest, len(entries))
            moved = entries[position] if position < len(entries) else None
            if moved and moved.digest == digest:
                continue
            place(_Entry(media_type, digest, size, _Annotations(tag) if tag else None), position)
            positions[tag or digest] = position
            if moved:
                others = (at for at, entry in enumerate(entries) if entry.digest == moved.digest)
                if (other := next(others, None)) is None:
                    place(msgspec.structs.replace(moved, annotations=None), len(entries))
                else:
                    positions[moved.digest] = other
        head = msgspec.json.encode(fields)[:-1]
        data = b"".join((head, b',"manifests":[\n', b",\n".join(encoded), b"\n]}\n"))
        return type(self)(data, entries, positions, (fields, encoded))

    def _split(self) -> tuple[dict[str, msgspec.Raw], list[bytes]]:
        fields = msgspec.json.decode(self.data, type=dict[str, msgspec.Raw])
        encoded = msgspec.json.decode(fields.pop("manifests"), type=list[msgspec.Raw] | None) or []
        return {name: value.copy() for name, value in fields.items()}, [bytes(entry) for entry in encoded]
