"""From the paths on a command line to the files to lint."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from catalogctl.lint.texts import Text
from catalogctl.model.errors import InvalidInput, NotFound, UsageError
from catalogctl.source import objects
from catalogctl.source.catalog import Catalog
from catalogctl.source.kinds import KINDS
from catalogctl.source.source_file import Problem, SourceFile
from catalogctl.source.tree import read_file

check_kind = objects.check_kind


def place_in(catalog: Catalog | None, path: Path) -> str | None:
    """`path` as the catalog names it, or None for a file that is in no catalog."""
    if not os.path.lexists(path):
        raise NotFound("there is no such file or folder", place=str(path), hint="Check the path.")
    relative = catalog.relative(path) if catalog else None
    if relative is None and (path.is_dir() or Catalog.find(path.parent)):
        message = f"this is outside the catalog {catalog.root}" if catalog else "this folder is not in a catalog"
        raise UsageError(message, place=str(path), hint="Name its catalog with -C, or name loose files one by one.")
    return relative


def loose_file(catalog: Catalog | None, path: Path, kind: str | None) -> SourceFile:
    """Its references are looked up in `catalog`. A relative path in a finding starts at that catalog."""
    if catalog and Path.cwd() != catalog.root:
        path = path.parent.resolve() / path.name
    try:
        return objects.loose_file(catalog, path, kind)
    except InvalidInput as error:
        source = SourceFile(kind or "", "", str(path), problems=[Problem("syntax", error)])
        with suppress(InvalidInput):
            source.text = Text.of(source.path, read_file(path, source.path)).content
        return source


def passed_over(catalog: Catalog, relative: str) -> Iterator[str]:
    """The hidden files and backups in the folders of the kinds, which are never read as sources."""
    for name, kind in KINDS.items():
        if relative.partition("/")[0] not in (".", kind.folder) or (catalog.root / kind.folder).is_symlink():
            continue
        listed = {entry.path for entry in catalog.loader.entries(name)}
        for folder, folders, files in os.walk(catalog.root / (kind.folder if relative == "." else relative)):
            folders[:] = [each for each in folders if not each.startswith(".")]
            prefix = Path(folder).relative_to(catalog.root).as_posix()
            yield from (path for file in files if (path := f"{prefix}/{file}") not in listed)
