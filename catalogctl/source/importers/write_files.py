"""Writes an import's files into a catalog: all of them, or none."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from catalogctl.model.errors import Conflict, InvalidInput
from catalogctl.source.catalog import Catalog
from catalogctl.source.importers.notes import safe_list
from catalogctl.source.importers.plan import NewFile
from catalogctl.util.files import disk_errors, write_atomically


def changed_files(catalog: Catalog, files: Iterable[NewFile], force: bool) -> list[NewFile]:
    """Returns the files that are new or differ. Raises Conflict if one would overwrite a file without `force`."""
    changed, in_the_way = [], []
    for file in files:
        target = catalog.root / file.path
        if not Path(os.path.realpath(target)).is_relative_to(catalog.root):
            raise InvalidInput(
                "a symbolic link leaves the catalog", path=file.path, hint="Nothing was written. Remove the link."
            )
        for entry in catalog.loader.ids(file.kind).get(file.id, ()):
            if entry.path != file.path:
                raise Conflict(
                    f"this file has the id that {file.path} would have",
                    place=entry.path,
                    hint="Nothing was written. Remove it, or choose another --id.",
                )
        with disk_errors(Path(file.path)):
            if os.path.lexists(target):
                if target.is_symlink() or not target.is_file():
                    raise Conflict("this is not a regular file", place=file.path, hint="Move it, or use another --id.")
                # Git may have checked the same file out with CRLF.
                if file.text.encode() in ((old := target.read_bytes()), old.replace(b"\r\n", b"\n")):
                    continue
                in_the_way.append(file.path)
        changed.append(file)
    if in_the_way and not force:
        others = f", as do {safe_list(in_the_way[1:])}" if in_the_way[1:] else ""
        raise Conflict(
            f"the file exists with other content{others}",
            place=in_the_way[0],
            hint="Nothing was written. Replace it with --force, or choose another --id.",
        )
    return changed


def write_files(catalog: Catalog, texts: Mapping[str, str]) -> None:
    with ExitStack() as undo:
        for path, text in texts.items():
            target = catalog.root / path
            with disk_errors(Path(path)):
                for folder in reversed(target.parents):
                    if not folder.exists():
                        undo.callback(_ignoring_errors, folder.rmdir)
                if target.exists():
                    undo.callback(_ignoring_errors, write_atomically, target, target.read_bytes())
                else:
                    undo.callback(_ignoring_errors, target.unlink)
                write_atomically(target, text.encode())
        undo.pop_all()


def _ignoring_errors(step: Callable[..., None], *arguments: object) -> None:
    """Runs one step of an undo. Its failure must not hide the error that caused the undo."""
    with suppress(OSError):
        step(*arguments)
