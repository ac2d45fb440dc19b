"""Turns a definition, such as a prompt or a toolset, into an artifact with canonical bytes and a digest."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import msgspec

from catalogctl.model.canonical_json import canonical, keep_property_order
from catalogctl.model.definitions import DEFINITIONS, Definition, Link, Serving, Toolset
from catalogctl.model.manifest import EMPTY_BLOB, Artifact, build_manifest, describe, media_type
from catalogctl.model.value import cached_property, decode


@dataclass(frozen=True)
class Member:
    """One definition in a bundle: its kind, its id and its canonical JSON."""

    kind: str
    id: str
    content: bytes

    @classmethod
    def of(cls, id: str, definition: Definition) -> "Member":
        value = msgspec.to_builtins(definition)
        for path in definition.schema_paths:
            value = _with_ordered_schemas(value, path)
        return cls(definition.kind, id, canonical(value))

    @cached_property
    def definition(self) -> Definition:
        """Decodes the content. A draft is decoded too, so that it cannot differ from its published copy."""
        return decode(self.content, DEFINITIONS[self.kind], f"the {self.kind} {self.id}")

    @cached_property
    def artifact(self) -> Artifact:
        content_type = media_type(self.kind)
        return Artifact(
            build_manifest(content_type, [describe(self.content, content_type)]), (EMPTY_BLOB, self.content)
        )

    @property
    def digest(self) -> str:
        return self.artifact.digest

    @property
    def version(self) -> bytes:
        """Returns the content with the digests in its links blanked, so that it changes only with its own edits."""
        return relinked(self.content, self.definition.links(), lambda kind, link: Link(link.id, ""))

    @property
    def link(self) -> Link:
        return Link(self.id, self.digest)


def relinked(content: bytes, links: Iterable[tuple[str, Link]], target: Callable[[str, Link], Link]) -> bytes:
    """Returns stored content with each link replaced by what `target` gives, and every other byte unchanged."""
    for kind, link in dict.fromkeys(links):
        content = content.replace(canonical(link), canonical(target(kind, link)))
    return content


def _with_ordered_schemas(value: Any, path: tuple[str, ...]) -> Any:
    """Marks the JSON Schemas at a key path, so that `canonical` keeps the order of their properties."""
    if not path:
        return keep_property_order(value)
    step, rest = path[0], path[1:]
    if isinstance(value, dict):
        return {key: _with_ordered_schemas(item, rest) if step in ("*", key) else item for key, item in value.items()}
    return [_with_ordered_schemas(item, rest) for item in value]


EMPTY_TOOLSET = Member.of("", Toolset(tools=()))
EMPTY_SERVING = Member.of("", Serving())
