"""Loads a file as one side of a comparison."""

from pathlib import Path

from catalogctl.diff.catalogs import uses_of
from catalogctl.diff.json_schema.changes import SchemaUse
from catalogctl.diff.sides import Side
from catalogctl.model.errors import UsageError
from catalogctl.model.member import Member
from catalogctl.source.catalog import Catalog
from catalogctl.source.find_sources import sources_at
from catalogctl.source.kinds import KINDS
from catalogctl.source.tree import read_file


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
