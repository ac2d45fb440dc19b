"""Loads and compares the two arguments of `diff A B`, each of which is a bundle or a member."""

from dataclasses import dataclass, field
from pathlib import Path

from catalogctl.diff.bundles import Members, by_key, diff_bundles, diff_members, uses_of
from catalogctl.diff.change import Diff
from catalogctl.diff.json_schema.changes import SchemaUse
from catalogctl.model.bundle import Bundle
from catalogctl.model.errors import NotFound, UsageError
from catalogctl.model.member import Member
from catalogctl.source.catalog import Catalog
from catalogctl.source.file_kinds import KINDS
from catalogctl.source.file_tree import read_file
from catalogctl.source.find_sources import sources_at
from catalogctl.source.source_file import SourceFile


@dataclass(frozen=True)
class Side:
    # The name is as the user wrote it.
    name: str
    value: Bundle | Member
    # The targets are all that a member references, directly or not.
    targets: Members = field(default_factory=dict)
    # Only a draft bundle has an id.
    id: str | None = None

    @classmethod
    def of(cls, name: str, source: SourceFile) -> "Side":
        if source.kind == "bundle":
            return cls(name, source.draft().bundle, id=source.id)
        return cls(name, source.member(), by_key(each.member() for each in source.closure()))

    @property
    def kind(self) -> str:
        return "bundle" if isinstance(self.value, Bundle) else self.value.kind


def diff_sides(old: Side, new: Side, kind: str | None = None, uses: tuple[SchemaUse, ...] = ("input",)) -> Diff:
    """Returns the changes from `old` to `new`.

    When a bundle is compared with a member, its own member of that kind is used. For two bundles, `kind` keeps only the
    changes to that kind of member.
    """
    if isinstance(old.value, Bundle) and isinstance(new.value, Bundle):
        if kind == "schema":
            raise UsageError(
                "a bundle's schemas are compared where they are used", hint="Use --kind toolset or serving."
            )
        whole = diff_bundles(old.value, new.value, new.id)
        if kind in (None, "bundle"):
            return whole
        changes = [change for change in whole.changes if change.path.partition(":")[0].partition("/")[0] == kind]
        return Diff.of(changes, whole.bundles, whole.agents) if changes else Diff()
    (before, old_targets), (after, new_targets) = _member(old, new), _member(new, old)
    if before.kind != after.kind:
        raise UsageError(f"{old.name} is a {old.kind}, and {new.name} is a {new.kind}", hint="Name two of one kind.")
    return diff_members(before, after, old_targets, new_targets, uses)


def _member(side: Side, other: Side) -> tuple[Member, Members]:
    """Returns the member to compare and all that it references. For a bundle, it is the one that matches `other`."""
    if isinstance(side.value, Member):
        return side.value, side.targets
    assert isinstance(other.value, Member)
    bundle, kind = side.value, other.value.kind
    # The bundle's main member of each kind comes first among its links.
    ids = [other.value.id, *(link.id for each, link in bundle.spec.links() if each == kind and kind != "agent")]
    for id in ids:
        if member := bundle.member(kind, id):
            return member, by_key(bundle.members)
    raise NotFound(f"{side.name} has no {kind} {other.value.id}", hint="Compare the two bundles instead.")


def file_side(catalog: Catalog | None, name: str, path: Path, kind: str | None) -> Side:
    """Loads a source file, or a list of tools in a provider's own format."""
    if kind in (None, "toolset", "schema") and KINDS["toolset"].suffix(path.name) and _is_loose(path):
        from catalogctl.diff.provider_tool_lists import raw_toolset

        if toolset := raw_toolset(path.stem, read_file(path, name), name):
            return Side(name, toolset)
    sources = list(sources_at(catalog, path, kind))
    if len(sources) != 1:
        raise UsageError("several files include this one", place=name, hint="Name one of them, or use --base REV.")
    return Side.of(name, sources[0])


def _is_loose(path: Path) -> bool:
    """Returns whether the file lies outside the folders in which a catalog keeps its sources."""
    home = Catalog.find(path.parent)
    relative = home.relative(path) if home else None
    folder = (relative or "").partition("/")[0]
    return all(folder != each.folder for each in KINDS.values())


def schema_uses(catalog: Catalog | None, *sides: Side) -> tuple[SchemaUse, ...]:
    """Returns whether the catalog uses the schema that is being compared as an input, an output or both."""
    for side in sides:
        if catalog and isinstance(side.value, Member) and side.kind == "schema":
            loader = catalog.loader
            if side.value.id in loader.ids("schema"):
                users = (loader.load(entry).value for kind in ("toolset", "serving") for entry in loader.entries(kind))
                return tuple(uses_of(side.value.id, (user for user in users if isinstance(user, Member))))
    return ("input",)
