"""Writes an import's files into a catalog: all of them, or none."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path

from catalogctl.source.catalog import Catalog
from catalogctl.util.files import disk_errors, write_atomically


def write_files(catalog: Catalog, texts: Mapping[str, str], removed: Iterable[str]) -> None:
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
        for path in removed:
            target = catalog.root / path
            with disk_errors(Path(path)):
                undo.callback(_ignoring_errors, write_atomically, target, target.read_bytes())
                target.unlink()
        undo.pop_all()


def _ignoring_errors(step: Callable[..., None], *arguments: object) -> None:
    """Runs one step of an undo. Its failure must not hide the error that caused the undo."""
    with suppress(OSError):
        step(*arguments)
