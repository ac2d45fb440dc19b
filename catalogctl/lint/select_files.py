"""Works out which files to lint from the paths on a command line."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from catalogctl.lint.scanned_text import ScannedText
from catalogctl.model.errors import InvalidInput, NotFound, UsageError
from catalogctl.source import find_sources
from catalogctl.source.catalog import Catalog
from catalogctl.source.file_tree import read_file
from catalogctl.source.kinds import KINDS
from catalogctl.source.source_file import SourceFile, SourceProblem


def relative_path(catalog: Catalog | None, path: Path) -> str | None:
    """Returns `path` relative to the catalog, or None for a file that is in no catalog."""
    if not os.path.lexists(path):
        raise NotFound("there is no such file or folder", place=str(path), hint="Check the path.")
    relative = catalog.relative(path) if catalog else None
    if relative is None and (path.is_dir() or Catalog.find(path.parent)):
        message = f"this is outside the catalog {catalog.root}" if catalog else "this folder is not in a catalog"
        raise UsageError(message, place=str(path), hint="Name its catalog with -C, or name loose files one by one.")
    return relative


def loose_file(catalog: Catalog | None, path: Path, kind: str | None) -> SourceFile:
    """Loads a file from outside the kinds' folders, and looks its references up in `catalog`."""
    if catalog and Path.cwd() != catalog.root:
        path = path.parent.resolve() / path.name
    try:
        return find_sources.loose_file(catalog, path, kind)
    except InvalidInput as error:
        source = SourceFile(kind or "", "", str(path), problems=[SourceProblem("syntax", error)])
        with suppress(InvalidInput):
            source.text = ScannedText.of(source.path, read_file(path, source.path)).content
        return source


def ignored_files(catalog: Catalog, relative: str) -> Iterator[str]:
    """Yields the hidden files and backups in the kinds' folders, which are never read as sources."""
    for name, kind in KINDS.items():
        if relative.partition("/")[0] not in (".", kind.folder) or (catalog.root / kind.folder).is_symlink():
            continue
        listed = {entry.path for entry in catalog.loader.entries(name)}
        for folder, folders, files in os.walk(catalog.root / (kind.folder if relative == "." else relative)):
            folders[:] = [each for each in folders if not each.startswith(".")]
            prefix = Path(folder).relative_to(catalog.root).as_posix()
            paths = (f"{prefix}/{file}" for file in files)
            yield from (path for path in paths if path not in listed)
