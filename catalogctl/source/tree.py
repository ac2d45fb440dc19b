"""Lists and reads a catalog's files, on disk or in memory. Paths are relative to the catalog, with `/`."""

import os
import posixpath
import stat
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Protocol

from catalogctl.model.errors import InvalidInput
from catalogctl.model.limits import MAX_FILE_BYTES

_BACKUP_ENDINGS = ("~", "#", ".bak", ".orig", ".swp", ".swo", ".tmp")
_SYSTEM_FILES = ("Thumbs.db", "desktop.ini")
_CACHE_FOLDERS = ("__pycache__", "node_modules")


class Tree(Protocol):
    """The files of one catalog, wherever they are kept."""

    def files(self, folder: str) -> Iterable[str]:
        """Returns the paths below `folder`.

        A folder that cannot be listed is given as a file, so reading it says why.
        """

    def read(self, path: str) -> bytes: ...


class DirectoryTree:
    """The files on disk. It refuses a symbolic link that leaves the catalog."""

    def __init__(self, root: Path) -> None:
        self._root = Path(os.path.realpath(root))

    def files(self, folder: str) -> Iterator[str]:
        waiting = [folder] if os.path.lexists(self._root / folder) else []
        while waiting:
            current = waiting.pop()
            try:
                with os.scandir(self._inside(current)) as listing:
                    entries = [(entry.name, entry.is_dir(follow_symlinks=False)) for entry in listing]
            except (OSError, InvalidInput):
                yield current
                continue
            for name, is_folder in entries:
                if is_ignored(name, is_folder):
                    continue
                if is_folder:
                    waiting.append(f"{current}/{name}")
                else:
                    yield f"{current}/{name}"

    def read(self, path: str) -> bytes:
        return read_file(self._inside(path), path)

    def _inside(self, path: str) -> Path:
        real = Path(os.path.realpath(self._root / path))
        if not real.is_relative_to(self._root):
            raise InvalidInput("a symbolic link leaves the catalog", path=path, hint="Copy the file into the catalog.")
        return real


class MemoryTree:
    def __init__(self, contents: Mapping[str, bytes]) -> None:
        self._contents = contents

    def files(self, folder: str) -> Iterator[str]:
        return (path for path in self._contents if path.startswith(f"{folder}/"))

    def read(self, path: str) -> bytes:
        if path not in self._contents:
            raise InvalidInput("there is no such file", path=path, hint="Check the path.")
        return self._contents[path]


class ChangedTree:
    """Another tree as it would be with some files written and some removed."""

    def __init__(self, base: Tree, written: Mapping[str, bytes], removed: Collection[str]) -> None:
        self._base = base
        self._written = written
        self._removed = removed

    def files(self, folder: str) -> set[str]:
        added = (
            path for path in MemoryTree(self._written).files(folder) if not is_ignored(posixpath.basename(path), False)
        )
        return {*self._base.files(folder), *added}.difference(self._removed)

    def read(self, path: str) -> bytes:
        return self._written[path] if path in self._written else self._base.read(path)


class LooseFileTree:
    """The folder of a file that is in no catalog. `path` is how that file was named."""

    def __init__(self, path: Path) -> None:
        self._folder = DirectoryTree(path.parent)
        self._prefix = path.parent.as_posix()

    def files(self, folder: str) -> Iterator[str]:
        found = self._folder.files(posixpath.relpath(folder or ".", self._prefix))
        return (posixpath.normpath(posixpath.join(self._prefix, path)) for path in found)

    def read(self, path: str) -> bytes:
        return self._folder.read(posixpath.relpath(path, self._prefix))


def is_ignored(name: str, is_folder: bool) -> bool:
    """Returns whether a file or folder is hidden, a backup or a cache, and so no part of the catalog."""
    if name.startswith("."):
        return True
    return name in _CACHE_FOLDERS if is_folder else name.endswith(_BACKUP_ENDINGS) or name in _SYSTEM_FILES


def read_file(file: Path, shown_as: str) -> bytes:
    """Returns a regular file's bytes, up to one past the limit, so that `decode_text` can refuse a larger file."""
    try:
        status = file.stat()
        if not stat.S_ISREG(status.st_mode):
            what = "a linked or unreadable folder" if stat.S_ISDIR(status.st_mode) else "a pipe, socket or device"
            raise InvalidInput(f"this is {what}, not a regular file", path=shown_as, hint="Replace or remove it.")
        with file.open("rb") as stream:
            return stream.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InvalidInput(
            f"cannot read the file: {(error.strerror or 'unknown cause').lower()}",
            path=shown_as,
            hint="Check its permissions, and its target if it is a link.",
        ) from None
